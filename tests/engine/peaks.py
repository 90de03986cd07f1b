"""Runs every kind of step in this process, and prints the memory of its largest task as JSON.

The peak of a task is how far the resident size rises during it, above a worker's libraries.
"""

import ctypes
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import leafscape
from leafscape.engine import execution, tasks
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.context import Context
from leafscape.engine.job_report import Report

JOB = Path(__file__).with_name("every_step.yaml")
peaks, running = defaultdict(int), []


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measured(function):
    def call(*arguments):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = resident("VmRSS")
        result = function(*arguments)
        peaks[running[-1]] = max(peaks[running[-1]], resident("VmHWM") - before)
        return result

    return call


def main(folder):
    begin = Context.__init__

    def noting(self, cluster, step, *rest):
        running.append(step.name)
        begin(self, cluster, step, *rest)

    Context.__init__ = noting
    execution._STEPS_AT_ONCE = 1
    execution._write_report = Report.begin = lambda *_: ""
    for name in ("_call", "apply_to_shards"):
        setattr(tasks, name, measured(getattr(tasks, name)))
    plan = leafscape.check(JOB, folder)
    with Cluster("threads") as cluster:
        client = cluster.client()
        libraries = resident("VmRSS")
        leafscape.run(JOB, folder, client)
    found = {s.name: (s.kind_name, s.estimate.task_memory, peaks[s.name]) for s in plan.steps}
    print(json.dumps([libraries, found]))


if __name__ == "__main__":
    main(sys.argv[1])
