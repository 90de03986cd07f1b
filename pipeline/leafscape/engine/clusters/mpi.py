"""The ranks of one ``mpiexec`` as a cluster, through dask-mpi."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask_mpi import initialize, send_close_signal
from distributed import Client, Security
from distributed.system import MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr
from mpi4py import MPI

from leafscape.engine.clusters.local import LOOPBACK_ANY_PORT
from leafscape.engine.clusters.profiles import Mpi
from leafscape.errors import InputError

log = logging.getLogger("leafscape")
_TLS = "distributed.comm.tls"


@contextmanager
def start_mpi(profile: Mpi) -> Iterator[Client]:
    """A client on rank 1. The other ranks serve it, then exit."""
    world = MPI.COMM_WORLD
    if world.size < 3:
        raise InputError(
            "--cluster mpi: need at least 3 ranks (scheduler, client, worker); start leafscape "
            "with `mpiexec -n 4 leafscape run ...`"
        )
    on_this_node = world.Split_type(MPI.COMM_TYPE_SHARED).size
    made = Security.temporary() if world.rank == 0 else None
    certificate, key = world.bcast(made and (made.tls_ca_file, made.tls_scheduler_key))
    security = {"distributed.comm.require-encryption": True, f"{_TLS}.ca-file": certificate}
    for role in ("scheduler", "worker", "client"):
        security |= {f"{_TLS}.{role}.cert": certificate, f"{_TLS}.{role}.key": key}
    with dask.config.set(security), silence_logging_cmgr(logging.CRITICAL):
        try:
            is_client = initialize(
                interface=profile.interface,
                protocol="tls",
                memory_limit=profile.memory or MEMORY_LIMIT // on_this_node,
                dashboard_address=LOOPBACK_ANY_PORT,
                worker_options={"dashboard_address": LOOPBACK_ANY_PORT},
                exit=False,
            )
        except (Exception, KeyboardInterrupt) as error:
            # The other ranks would wait for this one for ever.
            log.error("MPI rank %d failed: %r", world.rank, error.__cause__ or error)
            world.Abort(1)
        if not is_client:
            raise SystemExit(0)
        try:
            with Client(set_as_default=False) as client:
                yield client
        finally:
            send_close_signal()
