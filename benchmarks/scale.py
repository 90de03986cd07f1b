"""How run time grows with the input and shrinks with workers, on workers of 2 GB.

    python benchmarks/scale.py [--only maps,fit,pls] [--model spatial_narrow] [--folder DIR]

Each workload runs at a tenth of its size and in full on two workers, and in full on one. Only the
step itself is timed, on a warm cluster. The maps use the public grids and records; the sites and
spectra are simulated. The folder needs 5 GB, and what is prepared there is reused.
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
import xarray as xr
from distributed import get_task_stream

import leafscape
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.dispatch import Dispatcher

STORE_BYTES_PER_SECOND = 5e9  # assumed of a parallel file system, for the projection only
PROJECTED_WORKERS = (100, 1000)


def maps(share, model, step):
    rows = round(3600 * math.sqrt(share))
    covariates = step("covariates", resolution=180 / rows)
    sites = step("sites", covariates=covariates, traits="sla")
    fit = step("trait_fit", sites=sites, model=model)
    cells = int(xr.open_zarr(covariates / "covariates.zarr", chunks=None)["vegetated"].sum())
    return cells, "trait_maps", {"fit": fit, "covariates": covariates}


def fit(share, model, step):
    count = round(1_000_000 * share)
    world = step("simulate_map_inputs", resolution=1, sites=count, records_per_site=1, traits="sla")
    sites = step("sites", records=world, covariates=world, cell_size=0)
    return count, "trait_fit", {"sites": sites, "model": model}


def pls(share, _, step):
    count = round(1_000_000 * share)
    library = step("simulate_spectra", samples=count, replicates=1, sites=50, spacing=2)
    settings = {"table": library, "trait": "leaf_n", "group": "site", "method": "pls"}
    return count, "calibration", {**settings, "streaming": True}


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
    stages: list  # for each stretch of time in which some task runs, its tasks' durations
    serial: float
    bytes_moved: int
    worker_bytes: int

    def projected(self, workers, overhead):
        """No stage ends before its longest task, or before the client has handed them all out."""
        parallel = sum(
            max(sum(stage) / workers, max(stage), len(stage) * overhead) for stage in self.stages
        )
        return self.serial + max(parallel, self.bytes_moved / STORE_BYTES_PER_SECOND)


def stages_of(tasks):
    """Group tasks into stages, which end whenever no task is running; also the time in stages."""
    spans = [
        (s["start"], s["stop"]) for t in tasks for s in t["startstops"] if s["action"] == "compute"
    ]
    stages, covered, end = [], 0.0, -math.inf
    for start, stop in sorted(spans):
        if start > end:
            stages.append([])
        stages[-1].append(stop - start)
        covered += max(0, stop - max(start, end))
        end = max(end, stop)
    return stages, covered


def worker_usage():
    import resource

    counters = psutil.Process().io_counters()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return counters.read_chars + counters.write_chars, peak


def timed(client, folder, kind, settings):
    clock, log = StepClock(), logging.getLogger("leafscape")
    log.setLevel(logging.INFO)
    log.addHandler(clock)
    before = client.run(worker_usage).values()
    with tempfile.TemporaryDirectory(dir=folder) as output, get_task_stream(client) as stream:
        leafscape.run_step(kind, output, client, **settings)
    log.removeHandler(clock)
    after = client.run(worker_usage).values()
    stages, covered = stages_of(stream.data)
    seconds = clock.done - clock.started
    moved = sum(usage[0] for usage in after) - sum(usage[0] for usage in before)
    return Timing(seconds, stages, seconds - covered, moved, max(usage[1] for usage in after))


def task_overhead(client, folder, count=1000):
    """The client's and scheduler's processor time for one task that does nothing."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        start = time.process_time()
        Dispatcher(client, 0, work, work).map(abs, range(count))
        return (time.process_time() - start) / count


@contextlib.contextmanager
def workers(count, folder):
    profile = folder / "workers.yaml"
    profile.write_text(f"kind: local\nworkers: {count}\nmemory: 2GB\n")
    with Cluster(profile) as cluster:
        yield cluster.client()


def measure(workload, model, folder):
    with workers(2, folder) as client:

        def prepared(share):
            place = folder / f"{workload.__name__}-{share}"
            return workload(
                share,
                model,
                lambda kind, **rest: leafscape.run_step(kind, place / kind, client, **rest),
            )

        (_, *warm_up), (few, *small), (many, *large) = map(prepared, (0.01, 0.1, 1))
        timed(client, folder, *warm_up)
        tenth, full = timed(client, folder, *small), timed(client, folder, *large)
        overhead = task_overhead(client, folder)
    with workers(1, folder) as client:
        timed(client, folder, *warm_up)
        alone = timed(client, folder, *large)
    return {
        "size": many,
        "seconds_at_a_tenth": round(tenth.seconds, 1),
        "seconds": round(full.seconds, 1),
        "seconds_on_one_worker": round(alone.seconds, 1),
        "growth": round(full.seconds / tenth.seconds * 10 * few / many, 2),
        "two_workers": round(alone.seconds / full.seconds, 2),
        "serial_seconds": round(full.serial, 1),
        "tasks": sum(map(len, full.stages)),
        "overhead_ms_per_task": round(1000 * overhead, 1),
        "gb_moved": round(full.bytes_moved / 1e9, 1),
        "peak_worker_gb": round(full.worker_bytes / 1e9, 2),
        "projected_seconds": {n: round(full.projected(n, overhead), 1) for n in PROJECTED_WORKERS},
    }


def main():
    workloads = {workload.__name__: workload for workload in (maps, fit, pls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(workloads))
    parser.add_argument("--model", default="spatial_narrow", help="for the maps and the fit")
    parser.add_argument(
        "--folder", help="keep the prepared inputs here; by default they are deleted"
    )
    arguments = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(arguments.folder or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.only.split(","):
            results[name] = measure(workloads[name], arguments.model, folder)
            print(name, json.dumps(results[name]), flush=True)
    growth = max(result["growth"] for result in results.values())
    two_workers = results.get("fit", {}).get("two_workers")
    print(
        json.dumps(
            {"growth": growth, "two_workers": two_workers, "model": arguments.model, **results}
        )
    )


if __name__ == "__main__":
    main()
