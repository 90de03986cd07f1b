"""Work done and work left: a bar on a terminal, plain lines in a log."""

import functools
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("leafscape")
_SECONDS_BETWEEN_LINES = 15
_changing_bars = threading.Lock()


@contextmanager
def progress(label: str, unit: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call as each unit of work ends. Long units are not left in silence."""
    if done:
        log.info("  %s: %d of %d %s kept from before", label, done, total, unit)
    if sys.stderr.isatty() and done < total:
        with _bar(label, unit, total, done) as advance_bar:
            yield advance_bar
        return
    started, ended = time.monotonic(), threading.Event()

    def advance() -> None:
        nonlocal done
        done += 1
        if done == total:
            log.info("  %s: %d of %d %s", label, done, total, unit)

    def report() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            seconds = time.monotonic() - started
            log.info("  %s: %d of %d %s after %.0f s", label, done, total, unit, seconds)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield advance
    finally:
        ended.set()


@functools.cache
def _bars() -> Any:
    """One display for all the steps that are running."""
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("  {task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[unit]}", markup=False),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    )


@contextmanager
def _bar(label: str, unit: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    with _changing_bars:
        bars = _bars()
        task = bars.add_task(label, total=total, completed=done, unit=unit)
        bars.start()
    try:
        yield lambda: bars.advance(task)
    finally:
        with _changing_bars:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
