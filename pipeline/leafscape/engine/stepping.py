"""Running one step to the end, through transient errors, and publishing it."""

import copy
import logging
import time
from collections.abc import Callable
from typing import Any

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.context import Context
from leafscape.engine.plan import PlannedStep
from leafscape.engine.provenance import PROVENANCE_FILE
from leafscape.engine.results import StepFiles
from leafscape.io import files
from leafscape.io.checksums import file_checksums
from leafscape.io.stores import LostChunksError
from leafscape.version import code_digest

log = logging.getLogger("leafscape")
_BYTES_PER_CHECKSUM_TASK = 50_000_000
_BYTES_PER_REQUEST = 250_000  # what could be read in the time of opening a file
_FRUITLESS_ATTEMPTS = 4


def run_step(
    step: PlannedStep,
    places: StepFiles,
    provenance: dict[str, Any],
    previous: dict[str, Any] | None,
    cluster: Cluster,
    confirm: Callable[[], None],
) -> None:
    """Run a step. After a store's error it resumes from its checkpoints, while it gains ground.

    ``confirm`` raises if the result must not be published after all.
    """
    log.info("%s: started", step.name)
    started = time.monotonic()
    saved = fruitless = 0
    while True:
        context = Context(cluster, places, copy.deepcopy(provenance), previous)
        try:
            checksums = _stage(step, context, places)
            break
        except Exception as error:
            cluster.raise_if_failed(error)
            if isinstance(error, LostChunksError):
                places.discard_work()
            # Two threads that import one library from different ends can find it half loaded.
            elif not files.is_transient(error) and "partially initialized" not in str(error):
                raise
            saved, before = max(saved, len(files.walk(places.work))), saved
            fruitless = 0 if saved > before else fruitless + 1
            if fruitless == _FRUITLESS_ATTEMPTS:
                raise
            log.warning("  %s: %s; resuming", type(error).__name__, error)
            time.sleep(0.5 * 2**fruitless)
    confirm()
    settings = step.settings.model_dump(mode="json")
    places.publish(
        {"code": code_digest(), "settings": settings, "failure": context.failure}, checksums
    )
    places.keep_only(context.kept_in_use)
    log.info("%s: done in %.1f s", step.name, time.monotonic() - started)


def _stage(step: PlannedStep, context: Context, places: StepFiles) -> dict[str, str]:
    """Have the step write its files, and return their checksums."""
    with context.listing_omissions():
        step.kind.run(step.settings, context)
    context.close()
    staged = [entry for entry in places.staged() if entry.name != PROVENANCE_FILE]
    written = sorted({entry.name.split("/")[0] for entry in staged})
    context.write_json(PROVENANCE_FILE, {**context.provenance, "files": written})
    batches: dict[int, list[str]] = {0: [context.path(PROVENANCE_FILE)]}
    total = 0
    for entry in staged:
        batches.setdefault(total // _BYTES_PER_CHECKSUM_TASK, []).append(entry.url)
        total += entry.size + _BYTES_PER_REQUEST
    if len(batches) == 1:
        found = [file_checksums(batches[0])]
    else:
        found = context.gather(file_checksums, [*batches.values()])
    names = [PROVENANCE_FILE, *(entry.name for entry in staged)]
    return dict(zip(names, (checksum for batch in found for checksum in batch), strict=True))
