"""From a library and its settings to the problems that a calibration method solves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import call

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.runner import Runner
from leafscape.engine.step import Input, Planned, Settings
from leafscape.errors import InputError
from leafscape.spectra.library.kernels.replicates import link, unnamed_scans
from leafscape.spectra.library.store import Library, LibraryFacts, describe_library
from leafscape.spectra.models.applying import (
    batches,
    compounds_of,
    leave_out,
    positions_in,
    read_on_grid,
    trait_name,
    trait_values,
)
from leafscape.spectra.models.model import WIDEST_GAP
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.validation.grouping import group_rows
from leafscape.spectra.validation.kernels.folds import Folds, nested_folds
from leafscape.stats.folds import codes
from leafscape.stats.seeds import generator

SPLIT = "nested_grouped"
FEWEST_SAMPLES = 6
MOST_BYTES_IN_MEMORY = 150e6
MOST_ROWS_IN_MEMORY = 20_000
SUBSET_ROWS = 2000
_MOST_BYTES_HELD = 250e6
_RAGGED_END = 0.03  # of the range, at each end
_MOST_MISSING = 0.1  # share of spectra that may lack a band before the band is given up


@dataclass(frozen=True)
class Problem:
    """One trait to calibrate. Arrays have an entry for each of ``rows``, which ascend."""

    trait: str
    library: Library
    rows: np.ndarray
    observed: np.ndarray
    wavelengths: np.ndarray
    samples: np.ndarray  # replicates share a code
    folds: Folds
    split: str  # the name of the folds in scores.csv
    group_names: np.ndarray
    levels: dict[str, np.ndarray]  # group codes of each grouping column
    notes: list[str]
    warnings: list[str]
    streamed: bool  # too large for memory
    held: np.ndarray  # the positions whose spectra are at hand: all, some (if streamed) or none
    held_spectra: np.ndarray

    @property
    def units(self) -> str:
        """The trait's unit, if the library states one."""
        stated = {self.library.units.get(own, "") for own in compounds_of(self.library, self.trait)}
        return stated.pop() if len(stated) == 1 else ""

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The spectra of these samples on ``wavelengths``, without gaps."""
        if len(self.held) == len(self.rows):
            return self.held_spectra[positions]
        return read_on_grid(self.library, self.rows[positions], self.wavelengths)

    def read_chunks(self, chunks: list[slice]) -> Iterator[tuple[slice, np.ndarray]]:
        """The positions and spectra of the samples in each of these chunks of the library."""
        for chunk in chunks:
            rows = self.rows[positions := positions_in(self.rows, chunk)]
            wanted = chunk if len(rows) == chunk.stop - chunk.start else rows
            yield positions, read_on_grid(self.library, wanted, self.wavelengths)

    def gather(self, runner: Runner, positions: np.ndarray) -> np.ndarray:
        """As :meth:`read`, with the workers reading a large library in single precision."""
        if not self.streamed:
            return self.read(positions)
        some = replace(self.without_spectra(), rows=self.rows[positions])
        tasks = batches(self.library, some.rows)
        return np.concatenate(runner.map(_gather, tasks, "reading", "batches", {"problem": some}))

    def without_spectra(self) -> "Problem":
        """Only what a pass over the library needs, as every worker has to load it."""
        nothing = np.empty(0, dtype=np.int64)
        unread = dict.fromkeys(
            ("observed", "samples", "group_names", "held", "held_spectra"), nothing
        )
        folds = Folds(nothing, self.folds.outer.astype("i2"), self.folds.cell.astype("i2"))
        return replace(self, levels={}, folds=folds, **unread)  # type: ignore[arg-type]

    def typical(self) -> np.ndarray:
        """The mean spectrum; if streamed, that of the samples at hand."""
        return (self.held_spectra if len(self.held) else self.read()).mean(axis=0)

    def in_memory(self) -> "Problem":
        """This problem or, if it is streamed, the same on the random samples that are at hand."""
        if not self.streamed:
            return self
        subset = self.take(self.held, self.held_spectra)
        if subset.folds.count > 1 and subset.folds.cell.max() > 1:
            return subset
        # The subset has missed the small groups, so its folds fall back on samples, or on rows.
        units = subset.samples if subset.samples.max() > 1 else np.arange(len(subset.rows))
        return replace(subset, folds=Folds(units, units % 3, units % 3))

    def take(self, positions: np.ndarray, spectra: np.ndarray) -> "Problem":
        """The same problem on some of its samples, which have these spectra."""
        return replace(
            self,
            rows=self.rows[positions],
            observed=self.observed[positions],
            samples=codes(self.samples[positions]),
            folds=self.folds.take(positions),
            group_names=self.group_names[positions],
            levels={name: codes(level[positions]) for name, level in self.levels.items()},
            streamed=False,
            held=np.arange(len(positions)),
            held_spectra=spectra,
        )


@dataclass(frozen=True)
class Survey:
    """The rows that have gaps, their missing bands as packed bits, and the spectra of some rows."""

    wavelengths: np.ndarray
    gapped: np.ndarray
    missing: np.ndarray
    held: np.ndarray
    spectra: np.ndarray

    def usable(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the bands to use for these rows, and of the rows that have them all.

        A ragged end costs bands, as does a gap that many spectra share. Other gaps cost rows.
        """
        among = np.isin(self.gapped, rows)
        patterns, pattern_of_row, counts = np.unique(
            self.missing[among], axis=0, return_inverse=True, return_counts=True
        )
        missing = np.unpackbits(patterns, axis=1, count=len(self.wavelengths)).astype(bool)
        margin = _RAGGED_END * np.ptp(self.wavelengths)
        low, high = self.wavelengths[0] + margin, self.wavelengths[-1] - margin
        inside = (self.wavelengths > low) & (self.wavelengths < high)
        blank = missing.sum(axis=1) == len(self.wavelengths)
        lacking = np.einsum("p,pb->b", counts * ~blank, missing)
        bands = lacking <= _MOST_MISSING * (len(rows) - counts[blank].sum())
        lost = blank | missing[:, bands & inside].any(axis=1)
        bands &= ~missing[~lost].any(axis=0)
        return bands, ~np.isin(rows, self.gapped[among][lost[pattern_of_row.ravel()]])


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

    def check_columns(self, library: LibraryFacts) -> None:
        """Check that the library has the traits and the groups."""
        for column in self.group:
            library.require(column)
        for trait in self.trait:
            for column in compounds_of(library, trait):
                library.check_numeric(column)
        if len(library.wavelengths) < 2:
            raise InputError(f"{library.source}: a calibration needs at least two wavelengths")


def check_problem(settings: ProblemSettings, planned: Planned) -> LibraryFacts:
    """Check that the library has the columns, and describe it."""
    settings.check_columns(library := describe_library(settings.table, planned))
    return library


def fits_in_memory(rows: int, bands: int) -> bool:
    """Whether one task may hold this many spectra, with the copies that fitting makes."""
    return rows <= MOST_ROWS_IN_MEMORY and 8 * rows * bands <= MOST_BYTES_IN_MEMORY


def load_problems(
    library: Library,
    settings: ProblemSettings,
    runner: Runner,
    span: tuple[float, float] = (0, np.inf),
    together: bool = False,
    streaming: bool | None = None,
) -> list[Problem]:
    """A problem for each trait that has enough samples, on the bands within ``span``.

    With ``together``, all traits share the rows that have them all. ``streaming`` overrides the
    choice by size.
    """
    names = [trait_name(library, trait) for trait in settings.trait]
    reading = [partial(trait_values, library, trait) for trait in settings.trait]
    declared, *columns = runner.together(call, [library.replicates, *reading])
    values = dict(zip(names, columns, strict=True))
    known = _known_rows(runner, library, values, together)
    wavelengths = library.wavelengths[bands_between(library.wavelengths, *span)]
    streamed = {
        trait: not fits_in_memory(len(rows), len(wavelengths)) if streaming is None else streaming
        for trait, rows in known.items()
    }
    measured = [column for trait in values for column in compounds_of(library, trait)]
    held = _rows_to_hold(runner.seed, known, streamed, declared, len(wavelengths))
    rows_read = (union_of(known.values()), union_of(held.values()))
    groups = [library.require(name) for name in settings.group]
    linking, where = {"traits": measured, "groups": groups}, {"library": library}
    [replicates], survey, spelt = runner.together(
        call,
        [
            partial(runner.map, Library.replicates, [library], "linking scans", "tables", linking),
            partial(_survey_library, runner, library, wavelengths, *rows_read),
            partial(runner.map, _spellings, groups, "reading groups", "columns", where),
        ],
    )
    texts = {name: pd.Categorical.from_codes(*own) for name, own in zip(groups, spelt, strict=True)}
    problems: list[Problem] = []
    for trait, rows in known.items():
        bands, whole = survey.usable(rows)
        reason = f"not used for {trait}: the spectrum has a gap wider than {WIDEST_GAP:g} nm"
        leave_out(runner, library, rows[~whole], reason)
        rows = rows[whole]
        if obstacle := _obstacle(values[trait][rows], replicates[rows], bands):
            _skip(
                runner, library, trait, obstacle, last_chance=not problems and trait == [*known][-1]
            )
            continue
        observed = values[trait][rows]
        leading = next(iter(values.values()))[rows] if together else observed
        positions = np.flatnonzero(np.isin(rows, held[trait]))
        spectra = survey.spectra[np.ix_(survey.held.searchsorted(rows[positions]), bands)]
        samples, is_held = replicates[rows], len(positions) == len(rows)
        if (is_held or not streamed[trait]) and not library.names_its_replicates():
            scans = spectra if is_held else read_on_grid(library, rows, wavelengths[bands])
            linked = link(samples, unnamed_scans(scans, leading, library.crossed(groups)[rows]))
            samples = linked if linked.max() + 1 >= FEWEST_SAMPLES else samples
        grouping = group_rows(samples, {name: text[rows] for name, text in texts.items()}, leading)
        notes = _replicate_notes(declared[rows], samples) + grouping.notes
        rng = generator(runner.seed, "calibration folds")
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
                warnings=_censoring(runner, library, trait),
                streamed=streamed[trait],
                held=positions,
                held_spectra=spectra,
            )
        )
    return problems


def _spellings(column: str, library: Library) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and the text of each code."""
    return pd.factorize(library.text(column))


def _known_rows(
    runner: Runner,
    library: Library,
    values: dict[str, np.ndarray],
    together: bool,
) -> dict[str, np.ndarray]:
    present = {trait: np.isfinite(column) for trait, column in values.items()}
    if not (labelled := np.any(list(present.values()), axis=0)).any():
        raise InputError(f"{library.source}: no sample has a number for {', '.join(values)}")
    complete = np.ones(library.rows, dtype=bool)
    for column, has_it in (present if together else {}).items():
        lacking = np.flatnonzero(labelled & complete & ~has_it)
        leave_out(runner, library, lacking, f"not used to calibrate: no value of {column}")
        complete &= has_it
    if not (labelled & complete).any():
        raise InputError(f"{library.source}: no sample has all of {', '.join(present)}")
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
            turn, last = rank[rows] * len(rank) + rows, min(SUBSET_ROWS, len(rows)) - 1
            held[trait] = rows[np.argpartition(turn, last)[:SUBSET_ROWS]]
        else:
            held[trait] = rows if 8 * in_memory * bands <= _MOST_BYTES_HELD else rows[:0]
    return held


def union_of(rows: Iterable[np.ndarray]) -> np.ndarray:
    """The rows that are in any of these sets, ascending."""
    return np.flatnonzero(np.bincount(np.concatenate(list(rows))))


def _obstacle(observed: np.ndarray, replicates: np.ndarray, bands: np.ndarray) -> str | None:
    if bands.sum() < 2:
        return "its spectra have no range of wavelengths in common"
    if (count := np.count_nonzero(np.bincount(replicates))) < FEWEST_SAMPLES:
        return f"{count} samples have a value and a spectrum; at least {FEWEST_SAMPLES} are needed"
    return "it has the same value in every sample" if np.ptp(observed) == 0 else None


def _skip(runner: Runner, library: Library, trait: str, obstacle: str, last_chance: bool) -> None:
    if last_chance:
        raise InputError(f"{library.source}: {trait} cannot be calibrated: {obstacle}")
    reason = f"trait not calibrated: {obstacle}"
    runner.leave_out(library.source, trait, reason)


def _headline_first(levels: dict[str, np.ndarray], level: str | None) -> dict[str, np.ndarray]:
    return dict(sorted(levels.items(), key=lambda item: item[0] != level))


def _replicate_notes(declared: np.ndarray, samples: np.ndarray) -> list[str]:
    named, found = (np.count_nonzero(np.bincount(own)) for own in (declared, samples))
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


def _survey_library(
    runner: Runner, library: Library, wavelengths: np.ndarray, rows: np.ndarray, held: np.ndarray
) -> Survey:
    """Look for gaps in ``rows``, and fetch the spectra of those of them that are ``held``."""
    shared = {"library": library, "wavelengths": wavelengths, "rows": rows, "held": held}
    parts = runner.map(_survey, batches(library, rows), "reading spectra", "batches", shared)
    gapped, missing, spectra = map(np.concatenate, zip(*(c for p in parts for c in p), strict=True))
    return Survey(wavelengths, gapped, missing, held, spectra)


def _survey(
    chunks: list[slice],
    library: Library,
    wavelengths: np.ndarray,
    rows: np.ndarray,
    held: np.ndarray,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    found = []
    for chunk in chunks:
        spectra = read_on_grid(library, chunk, wavelengths)
        own = rows[positions_in(rows, chunk)] - chunk.start
        gapped = own[np.isnan(spectra.sum(axis=1)[own])]
        missing = np.packbits(np.isnan(spectra[gapped]), axis=1)
        wanted = held[positions_in(held, chunk)] - chunk.start
        found.append((gapped + chunk.start, missing, spectra[wanted]))
    return found


def _gather(chunks: list[slice], problem: Problem) -> np.ndarray:
    return np.concatenate([spectra for _, spectra in problem.read_chunks(chunks)], dtype="f4")


def _censoring(runner: Runner, library: Library, trait: str) -> list[str]:
    """List the samples for which the laboratory gave a limit, and say what that does."""
    ends = {"low": 0, "high": 0}
    for column in sorted({*compounds_of(library, trait)} & {*library.censored_columns}):
        texts = library.censored(column)
        for text in sorted(set(texts) - {""}):
            rows = np.flatnonzero(texts == text)
            ends["high" if text.startswith((">", "\u2265")) else "low"] += len(rows)
            reason = f"not used for {trait}: {column} is censored ({text})"
            leave_out(runner, library, rows, reason)
    return [
        f"The {end} end of {trait} is censored: {count:,} laboratory values are only limits, and "
        f"were neither fitted nor scored. Predictions near or past the limit are likely too "
        f"{'high' if end == 'low' else 'low'}, and the scores do not cover them."
        for end, count in ends.items()
        if count
    ]
