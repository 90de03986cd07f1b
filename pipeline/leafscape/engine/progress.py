"""Work done and work left: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("leafscape")
_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(label: str, unit: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call as each unit of work ends."""
    if done:
        log.info("  %s: %d of %d %s kept from before", label, done, total, unit)
    if sys.stderr.isatty():
        columns = [
            TextColumn("  {task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn(unit, markup=False),
            TimeRemainingColumn(elapsed_when_finished=True),
        ]
        with Progress(*columns, console=Console(stderr=True), disable=done == total) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda: bar.advance(task)
        return
    last_line = time.monotonic()

    def advance() -> None:
        nonlocal done, last_line
        done += 1
        if done == total or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            log.info("  %s: %d of %d %s", label, done, total, unit)
            last_line = time.monotonic()

    yield advance
