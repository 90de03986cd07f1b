"""Clusters on this machine, which listen on loopback only, and schedulers that run already."""

import logging
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.system import MEMORY_LIMIT

from leafscape.engine.clusters import profiles
from leafscape.errors import InputError, RunError

LOOPBACK_ANY_PORT = "127.0.0.1:0"
_WORKER_BYTES = 2_000_000_000


def worker_count(profile: profiles.Local) -> int:
    """One worker a core, unless memory runs out first."""
    affordable = MEMORY_LIMIT // (profile.memory or _WORKER_BYTES)
    return profile.workers or max(1, min(CPU_COUNT, affordable))


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keep new worker processes from running the user's script again as they start."""
    script = sys.modules["__main__"]
    stand_in = types.ModuleType("__main__")
    vars(stand_in).update({**vars(script), "__spec__": None, "__file__": None})
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = script


@contextmanager
def start_local(profile: profiles.Local) -> Iterator[Client]:
    """Single-threaded worker processes."""
    workers = worker_count(profile)
    with (
        _main_script_hidden(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=profile.memory or MEMORY_LIMIT // workers,
            host="127.0.0.1",
            dashboard_address=LOOPBACK_ANY_PORT,
            worker_dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def start_threads(profile: profiles.Threads) -> Iterator[Client]:
    """One worker in this process, with no dashboard."""
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            memory_limit=None,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": LOOPBACK_ANY_PORT},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def join_scheduler(profile: profiles.Scheduler) -> Iterator[Client]:
    """A client of a running scheduler, which is left running."""
    address = profile.address or dask.config.get("scheduler-address", None)
    if not address and not profile.scheduler_file:
        raise InputError("--cluster: give the scheduler's address, or set DASK_SCHEDULER_ADDRESS")
    security = profile.tls_ca_file and Security(
        tls_ca_file=profile.tls_ca_file,
        tls_client_cert=profile.tls_cert,
        tls_client_key=profile.tls_key,
        require_encryption=True,
    )
    try:
        client = Client(
            None if profile.scheduler_file else address,
            scheduler_file=profile.scheduler_file,
            security=security or None,
            timeout=min(profile.wait, 20),
            set_as_default=False,
        )
    except OSError as error:
        place = profile.scheduler_file or address
        raise RunError(f"no scheduler answers at {place}; is it running? ({error})") from error
    with client:
        yield client
