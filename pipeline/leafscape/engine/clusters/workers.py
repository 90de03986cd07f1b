"""How a worker is set up for leafscape's tasks."""

import logging
import os
import sys

from distributed import Worker, WorkerPlugin
from threadpoolctl import threadpool_limits

from leafscape.io import files

# Dask gives each task a thread; libraries that start more would only compete for the same cores,
# and their sums would depend on how many there are.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
ONE_THREAD["OPENCV_FOR_THREADS_NUM"] = "1"
# By default Dask has glibc hand every freed array back to the system, and workers then spend up to
# half their time in page faults. With these they keep some freed memory for the next array.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
ENVIRONMENT = ONE_THREAD | ALLOCATOR
DASK_SETTINGS = {
    # Workers die at wall-time limits and on spot machines through no fault of their tasks.
    "distributed.scheduler.allowed-failures": 10,
    # The sampling profiler costs a tenth of a busy worker's time.
    "distributed.worker.profile.enabled": False,
    # By default every scheduler, nanny and worker wakes 50 times a second, on the workers' cores.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.worker.memory.monitor-interval": "250ms",
    **{f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in ALLOCATOR.items()},
}


class WorkerSetup(WorkerPlugin):
    """One BLAS and numba thread for each task, whatever the worker's environment said."""

    name = "leafscape"
    idempotent = True

    def __init__(self, own_cluster: bool) -> None:
        self.own_cluster = own_cluster

    def setup(self, worker: Worker) -> None:
        # The variables reach libraries that load later, and threadpoolctl those already loaded.
        late = {"NUMBA_NUM_THREADS"} if "numba" in sys.modules else set()  # numba refuses a change
        os.environ.update({name: "1" for name in ONE_THREAD if name not in late})
        threadpool_limits(1)
        # Dask's sampling profiler is dear, and can deadlock Python 3.11 (python/cpython#106883).
        unwanted = self.own_cluster or sys.version_info < (3, 12)
        if unwanted and (profiler := worker.periodic_callbacks.pop("profile", None)):
            profiler.stop()
        if self.own_cluster:
            # Results go to the store, not to memory, so a paused worker has nothing to free and
            # would wait for ever. One that outgrows its limit is restarted instead.
            worker.memory_manager.memory_pause_fraction = False
            logging.getLogger("distributed.worker.memory").setLevel(logging.ERROR)

    def teardown(self, worker: Worker) -> None:
        files.drop_copies()
