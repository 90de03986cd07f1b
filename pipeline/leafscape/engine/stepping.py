"""Running one step to the end, through passing faults, and publishing it."""

import copy
import logging
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.context import Context
from leafscape.engine.lock import Claim
from leafscape.engine.plan import PlannedStep
from leafscape.engine.provenance import PROVENANCE_FILE
from leafscape.engine.results import StepFiles
from leafscape.errors import RunError
from leafscape.io import files
from leafscape.io.checksums import file_checksums
from leafscape.io.layout import listing_skipped_rows
from leafscape.io.stores import LostChunksError
from leafscape.version import code_digest

log = logging.getLogger("leafscape")
_FILES_PER_CHECKSUM_TASK = 200
_FRUITLESS_ATTEMPTS = 4
_RESUME = "Finished work is kept; run the same command to resume"


def run_step(
    step: PlannedStep,
    places: StepFiles,
    provenance: dict[str, Any],
    previous: dict[str, Any] | None,
    cluster: Cluster,
    claim: Claim,
) -> None:
    """Run a step. After a store's error it resumes from its checkpoints, while it gains ground."""
    log.info("%s: started", step.name)
    started = time.monotonic()
    client = cluster.client()
    saved = fruitless = 0
    while True:
        context = Context(client, places, copy.deepcopy(provenance), previous)
        try:
            checksums = _stage(step, context, places)
            break
        except Exception as error:
            _raise_if_cluster_failed(error, cluster, client)
            if isinstance(error, LostChunksError):
                places.discard_work()
            elif not files.is_passing(error):
                raise
            saved, before = max(saved, len(files.walk(places.work))), saved
            fruitless = 0 if saved > before else fruitless + 1
            if fruitless == _FRUITLESS_ATTEMPTS:
                raise
            log.warning("  %s: %s; resuming", type(error).__name__, error)
            time.sleep(0.5 * 2**fruitless)
    claim.confirm()
    settings = step.settings.model_dump(mode="json")
    places.publish(
        {"code": code_digest(), "settings": settings, "failure": context.failure}, checksums
    )
    places.keep_only(context.kept_in_use)
    log.info("%s: done in %.1f s", step.name, time.monotonic() - started)


def _stage(step: PlannedStep, context: Context, places: StepFiles) -> dict[str, str]:
    """Have the step write its files, and return their checksums, which the workers compute."""
    with context.client.as_current(), listing_skipped_rows() as skipped:
        step.kind.run(step.settings, context)
    context.leave_out([s for s, _ in skipped], [line for _, line in skipped], [*skipped.values()])
    context.close()
    names = [name for name in places.staged() if name != PROVENANCE_FILE]
    written = sorted({name.split("/")[0] for name in names})
    context.write_json(PROVENANCE_FILE, {**context.provenance, "files": written})
    names.append(PROVENANCE_FILE)
    checksums = _checksums(context.client, [context.path(name) for name in names])
    return dict(zip(names, checksums, strict=True))


def _checksums(client: Client, urls: Sequence[str]) -> list[str]:
    size = _FILES_PER_CHECKSUM_TASK
    batches = [urls[start : start + size] for start in range(0, len(urls), size)]
    futures = client.map(file_checksums, batches, pure=False)
    return [checksum for batch in client.gather(futures) for checksum in batch]


def _raise_if_cluster_failed(error: Exception, cluster: Cluster, client: Client) -> None:
    if cluster.trouble:
        raise RunError(f"{cluster.trouble}. {_RESUME}") from error
    if isinstance(error, KilledWorker):
        raise RunError(
            f"every worker that ran the task {str(error.task).partition('-')[0]} died, most likely "
            f"for want of memory or time. {_RESUME}, with larger workers"
        ) from error
    lost = isinstance(error, CancelledError | CommClosedError | ClosedClientError)
    if lost or client.status != "running":
        raise RunError(f"the connection to the scheduler was lost. {_RESUME}") from error
