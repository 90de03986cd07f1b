"""Nested cross-validation of PLS on a library larger than memory, in two passes.

The first pass sums cross-products for each cell of rows. Every inner and outer fit, and its error,
follows from those sums. The second pass predicts each row with its own fold's model.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leafscape.engine.context import Context
from leafscape.engine.tasks import load_checkpoint, save_checkpoint
from leafscape.errors import RunError
from leafscape.io import files
from leafscape.io.packing import digest, pack, unpack
from leafscape.spectra.calibration.choices import Choices, make_choices
from leafscape.spectra.calibration.kernels.nested_pls import Split, nested_splits
from leafscape.spectra.calibration.linear import treat
from leafscape.spectra.calibration.splits import Target
from leafscape.spectra.models.applying import batches, positions_in, read_on_grid
from leafscape.spectra.pls.kernels.moments import Moments, cross_products
from leafscape.spectra.pls.kernels.pls import PLS
from leafscape.spectra.pretreat.kernels.recipes import Treated
from leafscape.spectra.validation.problems import Problem

_SUMS_PER_MERGE = 16
_FITS_AT_ONCE = 64

Sums = dict[tuple[int, int], np.ndarray]
"""Cross-products by the position of the recipe and by cell."""


def fit_streamed(
    ctx: Context, target: Target, recipes: list[str], factors: int
) -> tuple[list[Choices], np.ndarray, dict[int, tuple[Treated, PLS]]]:
    """Each trait's choices, the out-of-fold predictions, and each recipe's final model."""
    problem, folds = target.problem, target.problem.folds
    typical = [treat(problem.in_memory(), recipe) for recipe in recipes]
    means = target.traits.mean(axis=0)
    origins = [np.concatenate([own.spectra.mean(axis=0), means]) for own in typical]
    tasks = batches(problem.library, problem.rows)
    shared = {"target": _light(target), "recipes": recipes}
    url = _sum_products(ctx, tasks, {**shared, "origins": origins})
    splits = nested_splits(folds)
    fitting = {"url": url, "splits": splits, "kept": folds.count, "factors": factors}
    work = [(position, origin, len(means)) for position, origin in enumerate(origins)]
    errors, models = zip(*ctx.map(_fit, work, "fitting", "recipes", fitting), strict=True)
    choices = make_choices(problem, recipes, list(errors))
    chosen = [
        (position, column, fold, model.coefficients[count - 1, :, column], intercept)
        for column, own in enumerate(choices)
        for fold, (position, count) in enumerate(own.by_fold)
        for model in [models[position][fold]]
        for intercept in [model.intercepts[count - 1, column]]
    ]
    parts = ctx.map(_predict, tasks, "cross-validating", "batches", {**shared, "chosen": chosen})
    finals = {at: (own.without_spectra(), models[at][-1]) for at, own in enumerate(typical)}
    return choices, np.concatenate(parts), finals


def _light(target: Target) -> Target:
    """The target without what the passes do not read, as every worker loads it."""
    nothing = np.empty(0, dtype=np.int64)
    unread = dict.fromkeys(("observed", "samples", "group_names", "held", "held_spectra"), nothing)
    return replace(target, problem=replace(target.problem, levels={}, **unread))  # type: ignore[arg-type]


def _read(problem: Problem, chunks: list[slice]) -> Iterator[tuple[slice, np.ndarray]]:
    for chunk in chunks:
        positions = positions_in(problem.rows, chunk)
        rows = problem.rows[positions]
        whole = len(rows) == chunk.stop - chunk.start
        yield (
            positions,
            read_on_grid(problem.library, chunk if whole else rows, problem.wavelengths),
        )


def _sum_products(ctx: Context, tasks: list[list[slice]], shared: dict) -> str:
    """Sum in a tree of files, so that no process holds more than two sets of sums."""
    folder = ctx.scratch(f"sums-{digest([shared['origins'], shared['target'].problem.trait])[:16]}")
    urls = [files.join(folder, f"0-{number}") for number in range(len(tasks))]
    ctx.map(_sum_chunks, zip(urls, tasks, strict=True), "summing products", "batches", shared)
    while len(urls) > 1:
        starts = range(0, len(urls), _SUMS_PER_MERGE)
        merges = [(f"{urls[at]}+", urls[at : at + _SUMS_PER_MERGE]) for at in starts]
        ctx.map(_merge, merges, "merging sums", "batches")
        urls = [url for url, _ in merges]
    return urls[0]


def _sum_chunks(
    task: tuple[str, list[slice]], target: Target, recipes: list[str], origins: list[np.ndarray]
) -> None:
    url, chunks = task
    problem, sums = target.problem, Sums()
    for positions, spectra in _read(problem, chunks):
        cells = problem.folds.cell[positions]
        for position, (recipe, origin) in enumerate(zip(recipes, origins, strict=True)):
            treated = treat(problem, recipe, positions, spectra=spectra).spectra
            for cell, products in cross_products(treated, target.traits[positions], cells, origin):
                _add(sums, (position, cell), products)
    save_checkpoint(url, pack(sums))


def _add(sums: Sums, key: tuple[int, int], products: np.ndarray) -> None:
    sums[key] = sums[key] + products if key in sums else products


def _load(url: str) -> Sums:
    if (packed := load_checkpoint(url)) is None:
        raise RunError(f"{files.redact(url)} was lost or damaged; run again with --redo")
    return unpack(packed)


def _merge(task: tuple[str, list[str]]) -> None:
    sums = Sums()
    for url in task[1]:
        for key, products in _load(url).items():
            _add(sums, key, products)
    save_checkpoint(task[0], pack(sums))


def _fit(
    task: tuple[int, np.ndarray, int], url: str, splits: list[Split], kept: int, factors: int
) -> tuple[list[np.ndarray], list[PLS]]:
    """Every split's errors; and the models of the first ``kept`` splits, then that of all rows."""
    position, origin, traits = task
    own = sorted((cell, part) for (at, cell), part in _load(url).items() if at == position)
    moments = Moments(origin, np.stack([part for _, part in own]), len(origin) - traits)
    errors: list[np.ndarray] = []
    models: list[PLS] = []
    for start in range(0, len(splits), _FITS_AT_ONCE):
        some = splits[start : start + _FITS_AT_ONCE]
        fitted = moments.fit(some, factors)
        errors += map(moments.squared_errors, fitted, some)
        models += fitted[: max(0, kept - start)]
    return errors, models + moments.fit([()], factors)


def _predict(
    chunks: list[slice],
    target: Target,
    recipes: list[str],
    chosen: list[tuple[int, int, int, np.ndarray, float]],
) -> np.ndarray:
    problem, parts = target.problem, []
    for positions, spectra in _read(problem, chunks):
        predicted = np.empty(target.traits[positions].shape)
        treated: dict[int, np.ndarray] = {}
        for position, column, fold, coefficients, intercept in chosen:
            if (rows := problem.folds.outer[positions] == fold).any():
                if position not in treated:
                    recipe = recipes[position]
                    treated[position] = treat(problem, recipe, positions, spectra=spectra).spectra
                predicted[rows, column] = treated[position][rows] @ coefficients + intercept
        parts.append(predicted)
    return np.concatenate(parts)
