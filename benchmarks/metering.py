"""Wall time, processor time and memory of one leafscape command and its workers.

Memory is the peak, sampled twice a second, of the summed resident sizes of all its processes.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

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


def metered(*arguments):
    """Run `leafscape` with these arguments, and return what it and each of its steps took."""
    command = [Path(sys.executable).with_name("leafscape"), *arguments]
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
    return {
        "wall_seconds": round(time.monotonic() - start),
        "cpu_seconds": round(meter.seconds),
        "peak_gb": round(meter.peak_bytes / 1e9, 2),
        "cores": os.cpu_count(),
        "mean_load": round(sum(meter.loads) / len(meter.loads), 1),
        "steps": steps,
    }
