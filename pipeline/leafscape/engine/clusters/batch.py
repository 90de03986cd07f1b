"""Workers as Slurm or PBS jobs, through dask-jobqueue."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dask_jobqueue import PBSCluster, SLURMCluster
from distributed import Client, Security, Status

from leafscape.engine.clusters.local import LOOPBACK_ANY_PORT
from leafscape.engine.clusters.profiles import Batch
from leafscape.engine.clusters.workers import ENVIRONMENT
from leafscape.errors import InputError, RunError

log = logging.getLogger("leafscape")
_CLUSTERS = {"slurm": SLURMCluster, "pbs": PBSCluster}


def job_options(profile: Batch) -> dict[str, Any]:
    """What dask-jobqueue needs to write one batch job's script."""
    seconds = int(profile.walltime)
    # Workers leave at different times, and all before the batch system would kill them.
    margin = min(600, max(20, seconds // 10))
    return {
        "job_name": "leafscape",
        "cores": profile.cores,
        "processes": profile.cores,
        "memory": f"{profile.memory}B",
        "walltime": f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "queue": profile.queue,
        "account": profile.account,
        "interface": profile.interface,
        "job_extra_directives": profile.directives,
        "job_script_prologue": [
            *profile.prologue,
            *(f"export {name}={value}" for name, value in ENVIRONMENT.items()),
        ],
        "worker_extra_args": [
            *("--lifetime", f"{seconds - margin}s", "--lifetime-stagger", f"{margin // 4}s"),
            *("--no-dashboard", "--dashboard-address", LOOPBACK_ANY_PORT),
        ],
    }


@contextmanager
def start_batch(profile: Batch) -> Iterator[Client]:
    """An adaptive cluster under TLS. Leaving it, for whatever reason, cancels its batch jobs."""
    cluster_class: Any = _CLUSTERS[profile.kind]
    submit = cluster_class.job_cls.submit_command
    if not shutil.which(submit):
        raise InputError(f"--cluster: `{submit}` is not on this machine's PATH; use a login node")
    shared = Path(profile.shared_folder).expanduser().absolute()
    (shared / "logs").mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=shared) as keys,
        cluster_class(
            **job_options(profile),
            security=_throwaway_credentials(Path(keys)),
            log_directory=str(shared / "logs"),
            scheduler_options={"dashboard_address": LOOPBACK_ANY_PORT},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        log.info("submitting %s jobs; their logs go to %s", profile.kind, shared / "logs")
        try:
            cluster.sync(_submit_first_job, cluster)
        except RuntimeError as error:
            for job in cluster.workers.values():
                job.status = Status.failed  # or closing the cluster fails in its turn
            cause = str(error).rpartition("stderr:")[2].strip()
            raise RunError(f"`{submit}` refused the worker job: {cause}") from error
        # A place in the queue is dear, so idle workers stay for five minutes.
        cluster.adapt(
            minimum_jobs=profile.minimum_jobs,
            maximum_jobs=max(profile.minimum_jobs, profile.maximum_jobs),
            interval="1s",
            wait_count=300,
        )
        yield client


def _throwaway_credentials(folder: Path) -> Security:
    """A new key, in a folder that only this user can enter."""
    made = Security.temporary()
    files = {"cert": folder / "cert.pem", "key": folder / "key.pem"}
    files["cert"].write_text(str(made.tls_ca_file))
    files["key"].write_text(str(made.tls_scheduler_key))
    roles = ("scheduler", "worker", "client")
    paths = {f"tls_{role}_{part}": str(file) for role in roles for part, file in files.items()}
    return Security(require_encryption=True, tls_ca_file=str(files["cert"]), **paths)


async def _submit_first_job(cluster: Any) -> None:
    """On the cluster's own loop a refusal is raised; from outside it would only be logged."""
    cluster.scale(jobs=1)
    await cluster
