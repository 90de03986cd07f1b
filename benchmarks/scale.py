"""How run time grows with the input and shrinks with workers, on workers of 2 GB.

    python benchmarks/scale.py [--only maps,fit,auto,pls,shapes] [--size 1] [--folder DIR]

Each workload takes its defaults, and runs at a tenth of its size and in full on two workers, and in
full on one. Only the step itself is timed, on a warm cluster. The maps use the public grids and
records; the sites, spectra and leaves are simulated. What is prepared in the folder is reused.
"""

import argparse
import contextlib
import json
import logging
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from task_graph import Recorder, busy_seconds, replayed

import leafscape
from leafscape.engine.clusters import launch
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.dispatch import Dispatcher

STORE_BYTES_PER_SECOND = 5e9  # assumed of a parallel file system, for the projection only
PROJECTED_WORKERS = (100, 1000)
VEGETATED_CELLS_AT_1_KM = 200_000_000


def maps(share, step):
    rows = round(1800 * math.sqrt(share))
    covariates = step("covariates", resolution=180 / rows)
    fit = step("trait_fit", sites=step("sites", covariates=covariates))
    cells = int(leafscape.open(covariates)["vegetated"].sum())
    return cells, "trait_maps", {"fit": fit, "covariates": covariates}


def fit(share, step):
    count = round(1_000_000 * share)
    world = step("simulate_map_inputs", resolution=1, sites=count, records_per_site=1)
    return (
        count,
        "trait_fit",
        {"sites": step("sites", records=world, covariates=world, cell_size=0)},
    )


def calibration(count, step, method):
    library = step("simulate_spectra", samples=count, replicates=1, sites=50, spacing=2)
    settings = {"table": library, "trait": "leaf_n", "group": "site", "method": method}
    return count, "calibration", settings


def auto(share, step):
    return calibration(round(100_000 * share), step, "auto")


def pls(share, step):
    return calibration(round(1_000_000 * share), step, "pls")


def shapes(share, step):
    count = round(30_000 * share)
    outlines = step("leaf_outlines", leaves=step("simulate_leaves", leaves=count) / "leaves")
    return count, "leaf_descriptors", {"outlines": outlines}


class StepClock(logging.Handler):
    """Notes when the engine says that a step has started and is done."""

    def emit(self, record):
        if record.msg.endswith(": started"):
            self.started = record.created
        elif ": done in" in record.msg:
            self.done = record.created


@dataclass
class Timing:
    seconds: float
    tasks: dict
    bytes_moved: int
    worker_bytes: int

    @property
    def serial(self):
        return self.seconds - busy_seconds(self.tasks)

    def projected(self, workers, overhead, copies=1, serial=None):
        parallel = replayed(self.tasks, workers, overhead, copies)
        moving = copies * self.bytes_moved / STORE_BYTES_PER_SECOND
        return round((serial or self.serial) + max(parallel, moving), 1)


def worker_usage():
    counters = psutil.Process().io_counters()
    # Not getrusage's peak, which a worker inherits from the client that started it.
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return counters.read_chars + counters.write_chars, peak


def timed(client, folder, kind, settings):
    clock, log = StepClock(), logging.getLogger("leafscape")
    log.setLevel(logging.INFO)
    log.addHandler(clock)
    before = client.run(worker_usage).values()
    client.cluster.scheduler.add_plugin(recorder := Recorder(), name="recorder")
    with tempfile.TemporaryDirectory(dir=folder) as output:
        leafscape.run_step(kind, output, client, **settings)
    client.cluster.scheduler.remove_plugin("recorder")
    log.removeHandler(clock)
    after = client.run(worker_usage).values()
    moved = sum(usage[0] for usage in after) - sum(usage[0] for usage in before)
    peak = max(usage[1] for usage in after)
    return Timing(clock.done - clock.started, recorder.finished(), moved, peak)


def task_overhead(client, folder, count=1000):
    """The client's and scheduler's processor time for one task that does nothing."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        start = time.process_time()
        Dispatcher(Cluster(client), 0, work, work).map(abs, range(count))
        return (time.process_time() - start) / count


@contextlib.contextmanager
def workers(count, folder):
    profile = folder / "workers.yaml"
    profile.write_text(f"kind: local\nworkers: {count}\nmemory: 2GB\n")
    with Cluster(profile) as cluster:
        yield cluster.client()


def measure(workload, size, folder):
    with workers(2, folder) as client:

        def prepared(share):
            place = folder / f"{workload.__name__}-{share:g}"
            return workload(
                share, lambda kind, **rest: leafscape.run_step(kind, place / kind, client, **rest)
            )

        shares = (size / 100, size / 10, size)
        (_, *warm_up), (few, *small), (many, *large) = map(prepared, shares)
        timed(client, folder, *warm_up)
        tenth, full = timed(client, folder, *small), timed(client, folder, *large)
        overhead = task_overhead(client, folder)
    with workers(1, folder) as client:
        timed(client, folder, *warm_up)
        alone = timed(client, folder, *large)
    projections = {n: full.projected(n, overhead) for n in PROJECTED_WORKERS}
    if workload is maps:
        # The serial time is carried on in a straight line from the two sizes that were measured.
        slope = max(0, full.serial - tenth.serial) / (many - few)
        serial = full.serial + slope * (VEGETATED_CELLS_AT_1_KM - many)
        copies = round(VEGETATED_CELLS_AT_1_KM / many)
        projections["1 km, 1000"] = full.projected(1000, overhead, copies, serial)
    return {
        "size": many,
        "seconds_at_a_tenth": round(tenth.seconds, 1),
        "seconds": round(full.seconds, 1),
        "seconds_on_one_worker": round(alone.seconds, 1),
        "growth": round(full.seconds / tenth.seconds * 10 * few / many, 2),
        "two_workers": round(alone.seconds / full.seconds, 2),
        "serial_share": round(full.serial / full.seconds, 3),
        "tasks": len(full.tasks),
        "overhead_ms_per_task": round(1000 * overhead, 1),
        "gb_moved": round(full.bytes_moved / 1e9, 1),
        "peak_worker_gb": round(full.worker_bytes / 1e9, 2),
        "projected_not_measured_seconds": projections,
    }


def main():
    workloads = {workload.__name__: workload for workload in (maps, fit, auto, pls, shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(workloads))
    parser.add_argument("--size", type=float, default=1, help="as a multiple of the usual sizes")
    parser.add_argument("--folder", help="keep the prepared inputs here")
    arguments = parser.parse_args()
    # The window of tasks that 1,000 workers get, so that it is not recorded as a dependency.
    launch._MIN_IN_FLIGHT = 4000
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(arguments.folder or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.only.split(","):
            results[name] = measure(workloads[name], arguments.size, folder)
            print(name, json.dumps(results[name]), flush=True)
    worst = {"growth": max, "two_workers": min, "serial_share": max}
    summary = {key: pick(each[key] for each in results.values()) for key, pick in worst.items()}
    print(json.dumps(summary | results))


if __name__ == "__main__":
    main()
