"""From a library and its settings to the problems that a calibration method solves."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Input, Planned, Settings
from leafscape.errors import InputError
from leafscape.spectra.calibration.grouping import group_rows
from leafscape.spectra.calibration.interface import WIDEST_GAP, Problem, read_on_grid
from leafscape.spectra.calibration.kernels.nesting import nested_folds
from leafscape.spectra.calibration.survey import Survey, survey_library
from leafscape.spectra.calibration.traits import compounds_of, trait_name, trait_values
from leafscape.spectra.library.kernels.replicates import link, unnamed_scans
from leafscape.spectra.library.store import Library, LibraryFacts, describe_library, open_library
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.stats.seeds import generator

SPLIT = "nested_grouped"
FEWEST_SAMPLES = 6
MOST_BYTES_IN_MEMORY = 150e6
MOST_ROWS_IN_MEMORY = 20_000
SUBSET_ROWS = 2000
_MOST_BYTES_HELD = 250e6


class ProblemSettings(Settings):
    """The settings that every calibration has."""

    table: Input = Field(description="The spectral library, with columns of traits and groups.")
    trait: list[str] = Field(
        min_length=1,
        max_length=100,
        description="Columns to calibrate. `a+b+c` is the sum of those columns.",
    )
    group: list[str] = Field(
        [],
        description="Columns whose groups are held out whole, such as `site,plot`. The headline "
        "score uses the first, or another that it is nested in. Replicates always stay together.",
    )
    folds: int = Field(
        10, ge=3, le=100, description="Most outer folds. Up to this many groups get one each."
    )


def check_problem(settings: ProblemSettings, planned: Planned) -> LibraryFacts:
    """Check that the library has the columns, and describe it."""
    library = describe_library(settings.table, planned)
    for column in settings.group:
        library.require(column)
    for trait in settings.trait:
        for column in compounds_of(library, trait):
            library.check_numeric(column)
    if len(library.wavelengths) < 2:
        raise InputError(f"{library.source}: a calibration needs at least two wavelengths")
    return library


def fits_in_memory(rows: int, bands: int) -> bool:
    """Whether one task may hold this many spectra, with the copies that fitting makes."""
    return rows <= MOST_ROWS_IN_MEMORY and 8 * rows * bands <= MOST_BYTES_IN_MEMORY


def load_problems(
    settings: ProblemSettings,
    ctx: Context,
    columns: Sequence[str] = (),
    span: tuple[float, float] = (0, np.inf),
    together: bool = False,
    streaming: bool | None = None,
) -> list[Problem]:
    """A problem for each trait that has enough samples, on the bands within ``span``.

    Rows that lack one of ``columns`` are left out. With ``together``, all traits share the rows
    that have them all. ``streaming`` overrides the choice by size.
    """
    library = open_library(settings.table)
    values = {trait_name(library, trait): trait_values(library, trait) for trait in settings.trait}
    known = _known_rows(ctx, library, values, columns, together)
    wavelengths = library.wavelengths[bands_between(library.wavelengths, *span)]
    streamed = {
        trait: not fits_in_memory(len(rows), len(wavelengths)) if streaming is None else streaming
        for trait, rows in known.items()
    }
    measured = [column for trait in values for column in compounds_of(library, trait)]
    replicates = library.replicates(measured, settings.group)
    texts = {library.require(column): library.text(column) for column in settings.group}
    held = _rows_to_hold(ctx.seed, known, streamed, replicates, len(wavelengths))
    survey = survey_library(ctx, library, wavelengths, _union(known), _union(held))
    problems: list[Problem] = []
    for trait, rows in known.items():
        bands, whole = survey.usable(rows)
        reason = f"not used for {trait}: the spectrum has a gap wider than {WIDEST_GAP:g} nm"
        leave_out(ctx, library, rows[~whole], reason)
        rows = rows[whole]
        if obstacle := _obstacle(values[trait][rows], replicates[rows], bands):
            _skip(ctx, library, trait, obstacle, last_chance=not problems and trait == [*known][-1])
            continue
        observed = values[trait][rows]
        leading = next(iter(values.values()))[rows] if together else observed
        positions = np.flatnonzero(np.isin(rows, held[trait]))
        spectra = survey.spectra[np.ix_(survey.held.searchsorted(rows[positions]), bands)]
        samples, is_held = replicates[rows], len(positions) == len(rows)
        if (is_held or not streamed[trait]) and not library.names_its_replicates():
            scans = spectra if is_held else read_on_grid(library, rows, wavelengths[bands])
            groups = library.crossed(settings.group)[rows]
            linked = link(samples, unnamed_scans(scans, leading, groups))
            samples = linked if linked.max() + 1 >= FEWEST_SAMPLES else samples
        grouping = group_rows(samples, {name: text[rows] for name, text in texts.items()}, leading)
        notes = _replicate_notes(library.replicates()[rows], samples) + grouping.notes
        rng = generator(ctx.seed, "calibration folds")
        problems.append(
            Problem(
                trait=trait,
                library=library,
                rows=rows,
                observed=observed,
                wavelengths=wavelengths[bands],
                samples=grouping.samples,
                folds=nested_folds(grouping.groups, grouping.samples, settings.folds, rng),
                split=SPLIT,
                group_names=grouping.names,
                levels=_headline_first(grouping.levels, grouping.level),
                notes=notes + _band_notes(survey, bands),
                streamed=streamed[trait],
                held=positions,
                held_spectra=spectra,
            )
        )
    return problems


def leave_out(ctx: Context, library: Library, rows: np.ndarray, reason: str) -> None:
    """List these rows of a library as left out."""
    if len(rows):
        items = {"source": library.source, "item": library.labels()[rows], "reason": reason}
        ctx.leave_out(**items)


def _known_rows(
    ctx: Context,
    library: Library,
    values: dict[str, np.ndarray],
    columns: Sequence[str],
    together: bool,
) -> dict[str, np.ndarray]:
    present = {trait: np.isfinite(column) for trait, column in values.items()}
    if not (labelled := np.any(list(present.values()), axis=0)).any():
        raise InputError(f"{library.source}: no sample has a value of {', '.join(values)}")
    needed = {column: library.text(column) != "" for column in columns}
    complete = np.ones(library.rows, dtype=bool)
    for column, has_it in (needed | present if together else needed).items():
        lacking = np.flatnonzero(labelled & complete & ~has_it)
        leave_out(ctx, library, lacking, f"not used to calibrate: no value of {column}")
        complete &= has_it
    if not (labelled & complete).any():
        raise InputError(f"{library.source}: no sample has all of {', '.join(needed | present)}")
    return {trait: np.flatnonzero(has_it & complete) for trait, has_it in present.items()}


def _rows_to_hold(
    seed: int,
    known: dict[str, np.ndarray],
    streamed: dict[str, bool],
    replicates: np.ndarray,
    bands: int,
) -> dict[str, np.ndarray]:
    """All rows if memory allows; of a streamed trait, the rows of some random samples."""
    in_memory = sum(len(rows) for trait, rows in known.items() if not streamed[trait])
    rank = generator(seed, "calibration subset").permutation(replicates.max() + 1)[replicates]
    held = {}
    for trait, rows in known.items():
        if streamed[trait]:
            held[trait] = rows[np.argsort(rank[rows], kind="stable")[:SUBSET_ROWS]]
        else:
            held[trait] = rows if 8 * in_memory * bands <= _MOST_BYTES_HELD else rows[:0]
    return held


def _union(rows: dict[str, np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(list(rows.values())))


def _obstacle(observed: np.ndarray, replicates: np.ndarray, bands: np.ndarray) -> str | None:
    if bands.sum() < 2:
        return "its spectra have no range of wavelengths in common"
    if (count := len(np.unique(replicates))) < FEWEST_SAMPLES:
        return f"{count} samples have a value and a spectrum; at least {FEWEST_SAMPLES} are needed"
    return "it has the same value in every sample" if np.ptp(observed) == 0 else None


def _skip(ctx: Context, library: Library, trait: str, obstacle: str, last_chance: bool) -> None:
    if last_chance:
        raise InputError(f"{library.source}: {trait} cannot be calibrated: {obstacle}")
    reason = f"trait not calibrated: {obstacle}"
    ctx.leave_out(library.source, trait, reason)


def _headline_first(levels: dict[str, np.ndarray], level: str | None) -> dict[str, np.ndarray]:
    return dict(sorted(levels.items(), key=lambda item: item[0] != level))


def _replicate_notes(declared: np.ndarray, samples: np.ndarray) -> list[str]:
    named, found = len(np.unique(declared)), len(np.unique(samples))
    if found == named:
        return []
    return [
        f"Some rows with different names repeat a laboratory value or a spectrum as replicates "
        f"do, so {named:,} names count as {found:,} samples. `sample_column` names replicates."
    ]


def _band_notes(survey: Survey, bands: np.ndarray) -> list[str]:
    edges = np.flatnonzero(np.diff(~bands, prepend=False, append=False)).reshape(-1, 2)
    ranges = [f"{survey.wavelengths[a]:g} to {survey.wavelengths[b - 1]:g}" for a, b in edges]
    return [f"Not used, as some spectra lack them: {', '.join(ranges)} nm."] if ranges else []
