"""Cluster profiles: what ``--cluster`` names."""

from typing import Annotated, Any, Literal

import pydantic
from dask.utils import parse_bytes, parse_timedelta
from pydantic import Field

from leafscape.engine.jobfile import suggest
from leafscape.errors import InputError
from leafscape.folders import shipped
from leafscape.io import files
from leafscape.io.documents import read_yaml


def _seconds(value: Any) -> float:
    if str(value).count(":") == 2:
        days, _, clock = str(value).rpartition("-")
        hours, minutes, seconds = map(int, clock.split(":"))
        return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds
    try:
        return parse_timedelta(value)
    except (KeyError, ValueError, TypeError, IndexError):
        raise ValueError("need a time such as 90s, 30m or 04:00:00") from None


Duration = Annotated[float, pydantic.BeforeValidator(_seconds), Field(gt=0)]
Size = Annotated[int, pydantic.BeforeValidator(lambda size: parse_bytes(str(size))), Field(ge=1e8)]


class Profile(pydantic.BaseModel):
    """What every kind of cluster has."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    kind: str
    wait: Duration = Field(120, description="How long to go without any worker before giving up.")

    @property
    def worker_memory(self) -> int | None:
        """The bytes that one task may use, if the profile says."""
        return getattr(self, "memory", None)


class Local(Profile):
    """Worker processes on this machine."""

    workers: int | None = Field(None, ge=1, description="Default: one a core, as memory allows.")
    memory: Size | None = Field(None, description="Of each worker. Default: an equal share.")


class Threads(Profile):
    """One worker inside the client's process, for debugging and for very small jobs."""


class Scheduler(Profile):
    """A scheduler that is running already."""

    address: str | None = Field(None, description="Default: DASK_SCHEDULER_ADDRESS.")
    scheduler_file: str | None = Field(None, description="The file that the scheduler wrote.")
    tls_ca_file: str | None = Field(None, description="For a tls:// scheduler: its authority.")
    tls_cert: str | None = Field(None, description="The client's certificate.")
    tls_key: str | None = Field(None, description="The client's key.")


class Batch(Profile):
    """Workers as Slurm or PBS jobs, submitted as they are needed."""

    kind: Literal["slurm", "pbs"]
    wait: Duration = Field(3600, description="How long to go without any worker before giving up.")
    cores: int = Field(2, ge=1, description="Of each batch job; each core runs one worker.")
    memory: Size = Field(4_000_000_000, description="Of each batch job.")
    walltime: Duration = Field(3600, ge=60, description="Of each batch job.")
    minimum_jobs: int = Field(1, ge=1, description="Batch jobs kept while the client works alone.")
    maximum_jobs: int = Field(8, ge=1, description="The most batch jobs at one time.")
    queue: str | None = Field(None, description="The partition or queue.")
    account: str | None = Field(None, description="The account to charge.")
    interface: str | None = Field(None, description="The workers' network, as ib0.")
    scheduler_interface: str | None = Field(
        None,
        description="The client's. Default: `interface` if it has that, or else its usual one.",
    )
    directives: list[str] = Field([], description="More options for sbatch or qsub.")
    prologue: list[str] = Field([], description="Shell lines that start each batch job.")
    shared_folder: str = Field(
        "~/.cache/leafscape", description="Seen by every node; holds logs and the TLS keys."
    )

    @property
    def worker_memory(self) -> int:
        return self.memory // self.cores


class Mpi(Profile):
    """The ranks of ``mpiexec leafscape run``: a scheduler, the client, and workers."""

    memory: Size | None = Field(None, description="Of each worker. Default: a rank's share.")
    interface: str | None = Field(None, description="The network that joins the nodes, as ib0.")


class Gateway(Profile):
    """A cluster from a Dask Gateway server."""

    wait: Duration = Field(900, description="How long to go without any worker before giving up.")
    address: str | None = Field(None, description="Default: from Dask's own configuration.")
    auth: Literal["basic", "jupyterhub", "kerberos"] | None = Field(None, description="As above.")
    maximum_workers: int = Field(16, ge=1, description="The most workers at one time.")
    options: dict[str, Any] = Field({}, description="Cluster options that the server offers.")


class Kubernetes(Profile):
    """A cluster from the Dask operator."""

    wait: Duration = Field(900, description="How long to go without any worker before giving up.")
    image: str = Field(description="An image with the same leafscape as the client.")
    namespace: str = Field("default", description="Where the cluster runs.")
    workers: int = Field(8, ge=1, description="Worker pods, of one core each.")
    memory: Size = Field(2_000_000_000, description="Of each worker.")
    service_account: str | None = Field(None, description="Gives pods access to the buckets.")
    secrets: list[str] = Field([], description="Secrets whose keys become environment variables.")


KINDS: dict[str, type[Profile]] = {
    "local": Local,
    "threads": Threads,
    "scheduler": Scheduler,
    "slurm": Batch,
    "pbs": Batch,
    "mpi": Mpi,
    "gateway": Gateway,
    "kubernetes": Kubernetes,
}


def load_profile(cluster: str) -> Profile:
    """The profile for a name in ``deploy/``, a YAML file or a scheduler's address."""
    if cluster.startswith(("tcp://", "tls://")) or cluster.rpartition(":")[2].isdecimal():
        return Scheduler(kind="scheduler", address=cluster)
    built_in = shipped("deploy")
    place = f"--cluster {files.redact(cluster)}"
    if cluster not in built_in and not files.exists(cluster):
        raise InputError(f"{place}: no such profile or file; {suggest(cluster, built_in)}")
    document = read_yaml(str(built_in.get(cluster, cluster)))
    kind = str(document.get("kind")) if isinstance(document, dict) else ""
    if kind not in KINDS:
        raise InputError(f"{place}: need a `kind`; {suggest(kind, KINDS)}")
    try:
        return KINDS[kind].model_validate({k: v for k, v in document.items() if v is not None})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0]
        unknown = f"unknown setting; {suggest(key, KINDS[kind].model_fields)}"
        cause = unknown if problem["type"] == "extra_forbidden" else problem["msg"]
        hint = f" (`leafscape init {kind}` writes a profile to edit)" if cluster in built_in else ""
        raise InputError(f"{place}: {key}: {cause.removeprefix('Value error, ')}{hint}") from None
