"""Starting or joining a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from leafscape.errors import InputError

log = logging.getLogger("leafscape")


@contextmanager
def connect(cluster: "str | Client") -> Iterator[Client]:
    """A client of ``local``, ``threads``, a scheduler's address, or a client as it is."""
    if isinstance(cluster, Client):
        yield cluster
    elif cluster in ("local", "threads"):
        in_process = cluster == "threads"
        with (
            LocalCluster(
                n_workers=1 if in_process else CPU_COUNT,
                threads_per_worker=1,
                processes=not in_process,
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address=None if in_process else "127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.ERROR,
            ) as started,
            Client(started, set_as_default=False) as client,
        ):
            if not in_process:
                log.info("dashboard: %s", client.dashboard_link)
            yield client
    elif "://" in cluster:
        with Client(cluster, set_as_default=False) as client:
            yield client
    else:
        raise InputError(f"--cluster {cluster}: need local, threads or a scheduler's address")
