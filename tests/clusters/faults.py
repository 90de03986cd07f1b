"""Runs the three-domain job through seeded faults, and compares the result to a clean run.

python tests/clusters/faults.py FAULTS [SEED]
"""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
from three_domains import JOB, command, differences

from leafscape import InputError
from leafscape.io.journal import require_finished

KINDS = ["worker", "client", "scheduler", "reset", "busy", "full", "walltime", "rerun"]
WEIGHTS = [3, 2, 1, 2, 2, 1, 2, 2]
BURST = 8  # failures in a row, more than one operation is retried
PATIENCE_SECONDS = 300


class Rig:
    """A scheduler, two workers and the client, each a process of ours that can be killed."""

    def __init__(self, folder):
        self.folder = folder
        self.faults = folder / "faults"
        self.faults.mkdir()
        # fsspec finds the store through a package's entry point, in every process.
        plugin = folder / "site/flaky-1.dist-info"
        plugin.mkdir(parents=True)
        (plugin / "METADATA").write_text("Name: flaky\nVersion: 1\n")
        (plugin / "entry_points.txt").write_text("[fsspec.specs]\nflaky = flaky_store:FlakyStore\n")
        path = os.pathsep.join([str(plugin.parent), str(Path(__file__).parent)])
        self.environment = {**os.environ, "FLAKY_FAULTS": str(self.faults), "PYTHONPATH": path}
        self.environment["PYTHONFAULTHANDLER"] = "1"
        self.log = (folder / "log").open("w")
        self.client = self.scheduler = None
        self.workers = []
        self.start_cluster()

    def start(self, arguments):
        return subprocess.Popen(arguments, env=self.environment, stdout=self.log, stderr=self.log)

    def dask(self, *arguments):
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.start([sys.executable, "-m", "dask", *arguments, *quiet])

    def start_worker(self):
        return self.dask("worker", self.address, "--no-nanny", "--nthreads", "1")

    def start_cluster(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.dask("scheduler", "--port", str(port))
        self.workers = [self.start_worker(), self.start_worker()]

    def start_client(self, output, *changes):
        self.url = output
        line = command("run", JOB, "--cluster", self.address, "--output", output, *changes)
        self.client = self.start(line)

    def interrupt_a_rerun(self):
        """Run with other inputs until that has replaced a step's result, and kill it there."""
        stop(self.client)
        output = Path(self.url.removeprefix("flaky://"))

        def replaced():
            found = (path.read_text() for path in output.glob("*/provenance.json"))
            return any('"seed": 99' in text for text in found)

        deadline = time.monotonic() + PATIENCE_SECONDS
        while not replaced():
            assert time.monotonic() < deadline, "the rerun hangs"
            if self.client.poll() is not None:
                self.start_client(self.url, "--set", "seed=99")
            time.sleep(0.05)
        stop(self.client)
        with pytest.raises(InputError, match="has not finished"):
            require_finished(str(output))

    def strike(self, kind, rng):
        if kind == "worker":
            stop(self.workers.pop(rng.randrange(2)))
            self.workers.append(self.start_worker())
        elif kind == "walltime":  # a queue's warning to every worker at once, and later new ones
            for worker in self.workers:
                worker.terminate()
            time.sleep(1)
            stop(*self.workers)
            self.workers = [self.start_worker(), self.start_worker()]
        elif kind == "rerun":
            self.interrupt_a_rerun()
        elif kind == "client":
            stop(self.client)
        elif kind == "scheduler":
            stop(self.scheduler, *self.workers)
            self.start_cluster()
        else:
            for number in range(1 if kind == "full" else rng.randint(1, BURST)):
                (self.faults / f"{kind}-{rng.random()}-{number}").touch()

    def close(self):
        stop(self.client, self.scheduler, *self.workers)
        self.log.close()


def stop(*processes):
    for process in filter(None, processes):
        process.kill()
        process.wait()


def activity(output):
    """The files under an output; a change shows that the run is at work."""
    return {
        (folder, name)
        for folder, _, names in os.walk(output)
        for name in names
        if not folder.endswith("locks")
    }


def disturbed_run(rig, output, url, kinds, rng, changes_between):
    """Run to the end, striking each time the run has made a random amount of progress."""
    struck = []
    rig.start_client(url)
    seen, changes, due = activity(output), 0, rng.randint(1, 2 * changes_between)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (status := rig.client.poll()) != 0:
        if time.monotonic() > deadline:
            rig.client.send_signal(signal.SIGABRT)  # it logs where each thread is
            rig.client.wait()
            raise AssertionError("the run hangs")
        if status is not None:
            assert status in (1, -9), f"a fault ended in exit status {status}"
            rig.start_client(url)
        time.sleep(0.05)
        now = activity(output)
        if now != seen:
            changes, seen = changes + len(now - seen), now
            deadline = time.monotonic() + PATIENCE_SECONDS
        if kinds and changes >= due and rig.client.poll() is None:
            struck.append(kinds.pop())
            rig.strike(struck[-1], rng)
            changes, due = 0, rng.randint(1, 2 * changes_between)
    return struck


def survive(folder, reference, count, seed):
    """Strike ``count`` faults over as many runs as it takes; each must end as the clean run did."""
    rng = random.Random(seed)
    kinds = [*KINDS, *rng.choices(KINDS, WEIGHTS, k=max(0, count - len(KINDS)))]
    rng.shuffle(kinds)
    changes_between = max(1, len(activity(reference)) // min(len(kinds), 12))
    struck, runs = Counter(), 0
    with contextlib.closing(Rig(folder)) as rig:
        while kinds:
            runs += 1
            output = folder / f"run{runs}"
            url = f"flaky://{output}"
            try:
                struck.update(disturbed_run(rig, output, url, kinds, rng, changes_between))
                different = differences(output, reference, url)
                assert not different, f"run {runs} differs in {different}"
            except AssertionError as error:
                raise AssertionError(f"{error}\n{(folder / 'log').read_text()[-12000:]}") from None
    return struck, runs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        clean = Path(scratch) / "clean"
        subprocess.run(command("run", JOB, "--output", clean), check=True, capture_output=True)
        struck, runs = survive(Path(scratch), clean, int(sys.argv[1]), int([*sys.argv, 0][2]))
    print(f"{runs} runs equal the clean run after {struck.total()} faults: {dict(struck)}")
