"""What Slurm or PBS says of one batch job. None stands for no answer."""

import re
import subprocess
from collections.abc import Callable
from typing import NamedTuple

_ENDED = "no longer in the queue"
_SLURM_ALIVE = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "REQUEUE", "RESIZING")


class JobState(NamedTuple):
    """Whether a job may yet bring workers, and its state in the queue's own words."""

    alive: bool
    words: str


def _answer(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr


def slurm_state(job_id: str) -> JobState | None:
    """Ask ``scontrol``."""
    answer = _answer("scontrol", "show", "job", job_id)
    if found := re.search(r"JobState=(\w+) Reason=(\S+)", answer):
        reason = "" if found[2] == "None" else f" ({found[2]})"
        return JobState(found[1].startswith(_SLURM_ALIVE), found[1] + reason)
    return JobState(False, _ENDED) if "Invalid job id" in answer else None


def pbs_state(job_id: str) -> JobState | None:
    """Ask ``qstat``."""
    answer = _answer("qstat", "-f", job_id)
    if found := re.search(r"job_state = (\w)", answer):
        comment = re.search(r"comment = (.*)", answer.replace("\n\t", ""))
        words = f"in state {found[1]}" + (f" ({comment[1]})" if comment else "")
        return JobState(found[1] not in "CEFX", words)
    return JobState(False, _ENDED) if re.search("Unknown Job|has finished", answer) else None


QUEUES: dict[str, Callable[[str], JobState | None]] = {"slurm": slurm_state, "pbs": pbs_state}
