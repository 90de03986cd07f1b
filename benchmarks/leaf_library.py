"""The leaf_shapes job on a simulated library of the paper's size, from files to permuted LDA.

    python benchmarks/leaf_library.py [--leaves 182707] [--families 141] [--folder DIR]

Simulating the files is not timed. Memory is the peak, sampled twice a second, of the summed
resident sizes of the client and all its workers. The folder needs 4 GB.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd
import psutil

import leafscape

STEP_START = re.compile(r"(\w+): started")
STEP_END = re.compile(r"(\w+): done")


class Meter(threading.Thread):
    """Follows the processor time and the memory of a process and its descendants."""

    def __init__(self, pid):
        super().__init__(daemon=True)
        self.root = psutil.Process(pid)
        self.seconds_by_process = {}
        self.peak_bytes = 0
        self.loads = []

    @property
    def seconds(self):
        return sum(list(self.seconds_by_process.values()))

    def run(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            while True:
                resident = 0
                for process in [self.root, *self.root.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        resident += process.memory_info().rss
                        self.seconds_by_process[process.pid] = sum(process.cpu_times()[:2])
                self.peak_bytes = max(self.peak_bytes, resident)
                self.loads.append(os.getloadavg()[0])
                time.sleep(0.5)


def measure(library, output):
    settings = [f"leaves={library}/leaves", f"labels={library}/labels.csv"]
    settings += ["label=family", "clade=clade"]
    command = [str(Path(sys.executable).with_name("leafscape")), "run", "leaf_shapes"]
    command += ["--output", str(output), *(f"--set={setting}" for setting in settings)]
    start, began, steps = time.monotonic(), {}, {}
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    meter = Meter(job.pid)
    meter.start()
    for line in job.stdout:
        print(line, end="", flush=True)
        if found := STEP_START.search(line):
            began[found[1]] = (time.monotonic(), meter.seconds)
        elif (found := STEP_END.search(line)) and found[1] in began:
            wall, used = began[found[1]]
            steps[found[1]] = {
                "wall_seconds": round(time.monotonic() - wall),
                "cpu_seconds": round(meter.seconds - used),
                "peak_gb_so_far": round(meter.peak_bytes / 1e9, 2),
            }
    if job.wait():
        raise SystemExit(job.returncode)
    tests = pd.read_csv(output / "classes" / "permutations.csv", index_col="model")
    return {
        "wall_seconds": round(time.monotonic() - start),
        "cpu_seconds": round(meter.seconds),
        "peak_gb": round(meter.peak_bytes / 1e9, 2),
        "cores": os.cpu_count(),
        "mean_load": round(sum(meter.loads) / len(meter.loads), 1),
        "steps": steps,
        "components": int(tests["descriptors"]["persistent_homology"]),
        "accuracy": tests["accuracy"].round(4).to_dict(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leaves", type=int, default=182_707)
    parser.add_argument("--families", type=int, default=141)
    parser.add_argument("--folder", help="keep the files here; by default they are deleted")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(arguments.folder or temporary)
        sizes = {"leaves": arguments.leaves, "families": arguments.families}
        library = leafscape.run_step(
            "simulate_leaves", folder / "library", species=10, imbalance=1, **sizes
        )
        print(json.dumps({**sizes, **measure(library, folder / "results")}))


if __name__ == "__main__":
    main()
