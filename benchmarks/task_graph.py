"""The tasks of a run as the scheduler saw them, and how long they would take on more workers."""

import heapq
import math
import time
from dataclasses import dataclass, field

from distributed import SchedulerPlugin


@dataclass
class Task:
    submitted: float
    after: list
    start: float = math.nan
    stop: float = math.nan


@dataclass(eq=False)
class Recorder(SchedulerPlugin):
    """Notes when each task was handed over, what it takes, and when it ran."""

    tasks: dict = field(default_factory=dict)

    def update_graph(self, scheduler, *, tasks, **_):
        for key in tasks:
            after = [each.key for each in scheduler.tasks[key].dependencies]
            self.tasks.setdefault(key, Task(time.time(), after))

    def transition(self, key, start, finish, *_, startstops=(), **__):
        for span in startstops:
            if span["action"] == "compute" and key in self.tasks:
                self.tasks[key].start, self.tasks[key].stop = span["start"], span["stop"]

    def finished(self):
        return {key: task for key, task in self.tasks.items() if task.stop >= task.start}


def busy_seconds(tasks):
    """The time in which some task was running."""
    covered, end = 0.0, -math.inf
    for start, stop in sorted((task.start, task.stop) for task in tasks.values()):
        covered += max(0, stop - max(start, end))
        end = max(end, stop)
    return covered


def replayed(tasks, workers, overhead, copies=1):
    """The seconds that the graph would take, with each task standing for ``copies`` like it.

    A task waits for those that it takes, and for every task that had ended when it was handed over,
    since the client may have been waiting for that. Handing one over takes ``overhead`` seconds.
    """
    free, ends = [0.0] * workers, {}
    by_stop = sorted(tasks, key=lambda key: -tasks[key].stop)
    handed = 0.0
    for key, task in sorted(tasks.items(), key=lambda item: (item[1].submitted, item[1].start)):
        while by_stop and tasks[by_stop[-1]].stop < task.submitted:
            handed = max(handed, ends.get(by_stop.pop(), 0))
        ready = max((ends.get(each, 0) for each in task.after), default=0)
        for _ in range(copies):
            handed += overhead
            end = max(heapq.heappop(free), ready, handed) + task.stop - task.start
            heapq.heappush(free, end)
            ends[key] = max(end, ends.get(key, 0))
    return max(ends.values())
