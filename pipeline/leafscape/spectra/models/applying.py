"""Applying models to a library of any size, a chunk at a time."""

from functools import partial
from operator import call

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.spectra.library.store import Library, LibraryFacts
from leafscape.spectra.models.model import WIDEST_GAP, TraitModel, prepare
from leafscape.spectra.pretreat.kernels.pretreatments import covered
from leafscape.stats import scores

_CHUNKS_PER_TASK = 8
NO_PREDICTION = f"the spectrum has a gap wider than {WIDEST_GAP:g} nm in the model's range"
_ALWAYS_FINE_ENOUGH = 12.0  # nm
_COARSEST_RATIO = 2.5


def check_coverage(library: LibraryFacts, needed: np.ndarray, trait: str) -> None:
    """Refuse a library that lacks some of the wavelengths, or has them far too coarsely."""
    given = library.wavelengths
    needed_step = float(np.median(np.diff(needed)))
    # Grids seldom end on the same wavelength, and half a band at an end changes nothing.
    near_an_end = np.abs(needed[:, None] - given[[0, -1]]).min(axis=1) <= needed_step / 2
    needs = f"the model of {trait} needs {needed[0]:g} to {needed[-1]:g} nm"
    if len(lacking := needed[~(covered(given, needed) | near_an_end)]):
        raise InputError(
            f"{library.source}: {needs}, but these spectra ({given[0]:g} to {given[-1]:g} nm) do "
            f"not cover {len(lacking)} of its bands, between {lacking[0]:g} and {lacking[-1]:g} "
            "nm. Calibrate again with `wavelengths` set to a range that both have"
        )
    step = float(
        np.median(np.diff(given)[np.searchsorted(given, needed).clip(1, len(given) - 1) - 1])
    )
    if step > max(_ALWAYS_FINE_ENOUGH, _COARSEST_RATIO * needed_step):
        raise InputError(
            f"{library.source}: {needs} in steps of {needed_step:g} nm, but these spectra have "
            f"steps of {step:g} nm. Calibrate on spectra of this resolution"
        )


def check_applicable(library: LibraryFacts, model: TraitModel) -> None:
    """Refuse a library that the model cannot be applied to."""
    check_coverage(library, model.wavelengths, model.trait)
    model.predictor.placement.check()
    for column in model.columns:
        library.require(column)


def apply_models(
    runner: Runner,
    library: Library,
    models: list[TraitModel],
    known: list[np.ndarray] | None = None,
) -> list[dict[str, np.ndarray]]:
    """For each model, the numeric columns of predictions.csv, with every row of the library.

    ``known`` has, for each model, ascending rows that need their distances but no prediction.
    """
    needed = {column for model in models for column in model.columns}
    shared = {
        "library": library,
        "models": models,
        "columns": {column: library.values(column) for column in sorted(needed)},
        "known": known or [np.empty(0, dtype=np.int64)] * len(models),
    }
    applying = partial(runner.map, _apply, batches(library), "predicting", "batches", shared)
    traits = [model.trait for model in models if has_trait(library, model.trait)]
    parts, observed = runner.together(
        call, [applying, lambda: {trait: trait_values(library, trait) for trait in traits}]
    )
    found = []
    for model, values in zip(models, np.concatenate(parts, axis=1), strict=True):
        predicted, t2, q, unfamiliar = values.T
        lower, upper = model.interval(predicted)
        found.append(
            {
                "predicted": predicted,
                "lower": lower,
                "upper": upper,
                "outlier": ~((t2 <= 1) & (q <= 1) & (unfamiliar == 0)),
                "observed": observed.get(model.trait, np.nan * predicted),
                "t2_ratio": t2,
                "q_ratio": q,
            }
        )
    return found


def metrics_of(observed: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """RMSE, R2, bias and RPD; of a single sample, only those that it has."""
    measures = [scores.rmse, scores.r2, scores.bias, scores.rpd]
    measures = measures if np.ptp(observed) > 0 else [scores.rmse, scores.bias]
    return {measure.__name__: measure(observed, predicted) for measure in measures}


def _apply(
    chunks: list[slice],
    library: Library,
    models: list[TraitModel],
    columns: dict[str, np.ndarray],
    known: list[np.ndarray],
) -> np.ndarray:
    parts = []
    for chunk in chunks:
        values = np.full((len(models), chunk.stop - chunk.start, 4), np.nan)
        read_for = None
        for model, rows, result in zip(models, known, values, strict=True):
            is_interpolated = not np.isin(model.wavelengths, library.wavelengths).all()
            recipe = (model.wavelengths.tobytes(), model.quantity, model.seams)
            if is_interpolated or recipe != read_for:
                read_for, grid = recipe, (model.wavelengths, model.quantity, model.typical)
                spectra = read_on_grid(library.with_steps_removed(model.seams), chunk, *grid)
            whole = np.isfinite(spectra.sum(axis=1))
            result[:, 1:3], result[:, 3] = model.screen.distances(spectra), 0
            wanted = whole.copy()
            wanted[rows[positions_in(rows, chunk)] - chunk.start] = False
            if wanted.any():
                own = {name: columns[name][chunk][wanted] for name in model.columns}
                result[wanted, 0] = model.predict(spectra[wanted], own)
                result[wanted, 3] = model.unfamiliar(own)
                result[wanted & ~np.isfinite(result[:, 0])] = np.nan
        parts.append(values)
    return np.concatenate(parts, axis=1)


def compounds_of(library: LibraryFacts, trait: str) -> list[str]:
    """The columns that add up to a trait. It is an error if one is missing."""
    parts = [part.strip() for part in trait.split("+") if part.strip()]
    if library.find(trait) or len(parts) < 2:
        return [library.require(trait)]
    return [library.require(part) for part in parts]


def trait_name(library: LibraryFacts, trait: str) -> str:
    """The trait as the library spells it."""
    return "+".join(compounds_of(library, trait))


def trait_values(library: Library, trait: str) -> np.ndarray:
    """The trait of every row, NaN where it is unknown."""
    total = np.sum([library.numbers(name) for name in compounds_of(library, trait)], axis=0)
    return np.where(np.isfinite(total), total, np.nan)


def has_trait(library: LibraryFacts, trait: str) -> bool:
    """Whether the library has numbers for this trait."""
    names = [trait] if library.find(trait) else trait.split("+")
    return all(name.strip() and library.find(name) in library.numeric for name in names)


def is_censored(library: Library, trait: str) -> np.ndarray:
    """Mark the rows in which the laboratory gave a limit for the trait, or for a part of it."""
    columns = compounds_of(library, trait) if has_trait(library, trait) else []
    return np.any(
        [np.zeros(library.rows), *(library.censored(own) != "" for own in columns)], axis=0
    )


def read_on_grid(
    library: Library,
    rows: np.ndarray | slice,
    wavelengths: np.ndarray,
    quantity: str | None = None,
    typical: np.ndarray | None = None,
) -> np.ndarray:
    """Read some rows, and :func:`prepare` them."""
    given = (library.read(rows), library.wavelengths, library.quantity)
    return prepare(*given, wavelengths, quantity or library.quantity, typical)


def batches(library: Library, rows: np.ndarray | None = None) -> list[list[slice]]:
    """The chunks that hold these rows, bundled into tasks whatever the number of workers."""
    chunks = library.chunks()
    if rows is not None:
        chunks = [chunks[index] for index in np.unique(rows // library.chunk_rows)]
    size = max(1, min(_CHUNKS_PER_TASK, len(chunks) // 16))
    return [chunks[start : start + size] for start in range(0, len(chunks), size)]


def positions_in(rows: np.ndarray, chunk: slice) -> slice:
    """Where the rows of a chunk are among ascending ``rows``."""
    return slice(*np.searchsorted(rows, [chunk.start, chunk.stop]).tolist())


def leave_out(runner: Runner, library: Library, rows: np.ndarray, reason: str) -> None:
    """List these rows of a library as left out."""
    if len(rows):
        runner.leave_out(library.source, library.labels()[rows], reason)
