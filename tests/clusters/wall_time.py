"""Keeps two-core Slurm jobs busy for several of their lifetimes, and counts the jobs that served.

.ci/with-services .venv/bin/python tests/clusters/wall_time.py
"""

import os
import tempfile
import time
from pathlib import Path

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.dispatch import Dispatcher


def job_after_a_second(_):
    time.sleep(1)
    return int(os.environ["SLURM_JOB_ID"])


def jobs_that_served(folder, seconds):
    (profile := folder / "slurm.yaml").write_text(
        f"kind: slurm\ninterface: lo\nmaximum_jobs: 1\nwalltime: 1m\nshared_folder: {folder}\n"
        f"prologue: [export PYTHONPATH={Path(__file__).parent}]\n"
    )
    with Cluster(profile) as cluster:
        dispatcher = Dispatcher(cluster, 0, str(folder / "work"), str(folder / "kept"))
        return sorted(set(dispatcher.map(job_after_a_second, range(2 * seconds))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("the work ended, in the jobs", jobs_that_served(Path(scratch), 150))
