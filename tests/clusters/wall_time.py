"""Keeps two-core Slurm jobs busy for several of their lifetimes, and counts the jobs that served.

.ci/with-services .venv/bin/python tests/clusters/wall_time.py
"""

import subprocess
import tempfile
from pathlib import Path

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.dispatch import Dispatcher

PROFILE = (
    "kind: slurm\ninterface: lo\nmaximum_jobs: 1\nwalltime: 1m\nwait: 90s\nshared_folder: {}\n"
)


def jobs_that_served(folder, seconds):
    (profile := folder / "slurm.yaml").write_text(PROFILE.format(folder))
    tasks = [f"sleep 1; echo $SLURM_JOB_ID # {number}" for number in range(2 * seconds)]
    with Cluster(profile) as cluster:
        dispatcher = Dispatcher(cluster, 0, str(folder / "work"), str(folder / "kept"))
        return sorted(map(int, set(dispatcher.map(subprocess.getoutput, tasks))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("the work ended, in the jobs", jobs_that_served(Path(scratch), 150))
