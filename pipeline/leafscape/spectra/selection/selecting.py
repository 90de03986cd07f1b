"""Which samples to send to the laboratory."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.runner import Runner, current_runner
from leafscape.engine.step import Input, Settings
from leafscape.errors import InputError
from leafscape.spectra.library.columns import merge_rows
from leafscape.spectra.library.kernels.replicates import group_moments
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.library.store import Library, LibraryFacts, is_scan_counter
from leafscape.spectra.pretreat.kernels import recipes
from leafscape.spectra.selection import kernels as selection
from leafscape.spectra.selection import projection
from leafscape.stats.pca import Components

# Euclidean distances use every component while the scores stay under this many values.
MOST_SCORES = 20_000_000


class SelectionSettings(Settings):
    """How many samples to pick, and in which space."""

    table: Input = Field(description="A spectral library, or the step that writes one.")
    count: int | None = Field(
        None, ge=1, description="How many samples to pick. Without it, SELECT goes by `h`."
    )
    method: Literal["select", "kennard_stone"] = Field(
        "select",
        description="SELECT picks a sample from each dense neighbourhood; Kennard-Stone picks "
        "samples as far apart as can be.",
    )
    h: float = Field(0.6, gt=0, description="The H within which SELECT counts samples as alike.")
    pretreatment: str | None = Field(
        None,
        description="The recipe applied first, as in calibration, or none. By default log(1/R), "
        "a first derivative and SNV.",
    )
    components: float = Field(
        0.95,
        gt=0,
        description="How many principal components or, below 1, their share of variance.",
    )
    distance: Literal["mahalanobis", "euclidean"] = Field(
        "mahalanobis", description="Kennard-Stone's distance: between scores, or between spectra."
    )
    keep_isolated: bool = Field(
        True, description="Whether SELECT picks samples with no neighbour, as WinISI does."
    )
    max_h: float | None = Field(
        None, gt=0, description="Never pick samples farther than this H from the centre (often 3)."
    )
    outlier_level: float = Field(
        0.999, gt=0.5, lt=1, description="The confidence level of the limits on T2 and Q."
    )
    drop_outliers: bool = Field(
        False, description="Never pick samples beyond those limits. By default they are flagged."
    )


def _recipe(settings: SelectionSettings, facts: LibraryFacts) -> str:
    return settings.pretreatment or recipes.default_recipes(facts.wavelengths)[0]


@dataclass(frozen=True)
class Selection:
    """The picks in order, every sample with its distances, and what was used to pick."""

    picked: pd.DataFrame
    samples: pd.DataFrame
    summary: dict[str, Any]


def select_samples(spectra: Any, count: int | None = None, **settings: Any) -> pd.DataFrame:
    """Pick the samples that cover the variation of some spectra, for the laboratory to analyse.

    Parameters
    ----------
    spectra : Dataset, DataFrame, str or path
        What ``read_spectra`` gives, or what it reads.
    count : int, optional
        How many samples. Without it, SELECT picks as many as the variation calls for.
        About 20 serve to transfer a model to a new campaign.
    **settings
        Other settings of the step ``sample_selection``, such as ``method`` and ``drop_outliers``.

    Returns
    -------
    pandas.DataFrame
        The picks in order: ``sample``, ``order``, their distances ``h``, ``t2`` and ``q``,
        ``outlier``, and the library's columns.

    Raises
    ------
    InputError
        If the spectra cannot be read, or a setting does not suit them.

    Examples
    --------
    >>> len(select_samples("public:spectra/ely2019.csv", 20))
    20
    """
    options = SelectionSettings.checked(table="the spectra", count=count, **settings)
    runner = current_runner()
    library = as_library(spectra, runner)
    check_selection(options, library)
    return runner.annotated(select_from(runner, library, options).picked)


def check_selection(settings: SelectionSettings, facts: LibraryFacts) -> int:
    """Check that the method has what it needs; return how many bands the recipe leaves."""
    if settings.method == "kennard_stone" and settings.count is None:
        raise InputError("Kennard-Stone needs `count`, the number of samples to pick")
    if settings.method == "select" and settings.distance == "euclidean":
        raise InputError("SELECT goes by H; `distance` is for the method kennard_stone")
    if settings.components > 1 and settings.components % 1:
        raise InputError("`components` is a whole number, or a share below 1")
    probe = np.linspace(0.2, 0.6, len(facts.wavelengths))[None]
    treated = recipes.pretreat(_recipe(settings, facts), probe, facts.wavelengths, facts.quantity)
    if (bands := len(treated.wavelengths)) > projection.MOST_BANDS:
        raise InputError(
            f"{facts.source}: {bands:,} bands after the pretreatment, and the limit is "
            f"{projection.MOST_BANDS:,}; add `resample` to `pretreatment`"
        )
    return bands


def select_from(runner: Runner, library: Library, settings: SelectionSettings) -> Selection:
    """Place every sample in the space of principal components, then pick."""
    treated = projection.treat_library(library, _recipe(settings, library))
    every = runner.remember("components", lambda: projection.fit_library(runner, treated))
    model = every.leading(settings.components)
    kept = len(model.variances)
    wanted = MOST_SCORES // library.rows if settings.distance == "euclidean" else 2
    scoring = every.leading(max(kept, wanted))
    shared = {"treated": treated, "scoring": scoring, "model": model}
    parts = runner.map(projection.project_chunk, library.chunks(), "projecting", "chunks", shared)
    usable, scores, q = (np.concatenate(part) for part in zip(*parts, strict=True))
    gap = f"its spectrum has a gap of over {projection.WIDEST_FILLED_GAP:g} nm in the range used"
    unusable = library.labels()[~usable]
    runner.leave_out(library.source, unusable, gap)

    # A sample goes to the laboratory once, however often it was scanned.
    codes, names = pd.factorize(library.names()[usable])
    count, total, _ = group_moments(np.column_stack([q, scores]), codes, len(names))
    q, scores = total[:, 0] / count[:, 0], total[:, 1:] / count[:, 1:]
    limits = model.limits(q, settings.outlier_level)
    samples = _describe(names, scores, q, kept, limits)
    picks, h = runner.remember("picks", lambda: _pick(settings, samples, scores, scoring, kept))
    samples["selected"] = np.isin(np.arange(len(samples)), picks)
    t2_limit, q_limit = (limit if np.isfinite(limit) else None for limit in limits)
    summary: dict[str, Any] = settings.model_dump(exclude={"table"}) | {
        "h": h,
        "pretreatment": treated.recipe,
        "components": kept,
        "explained": every.explained[: max(kept, 2)],
        "t2_limit": t2_limit,
        "q_limit": q_limit,
    }
    picked = _list_for_laboratory(library, samples.iloc[picks])
    return Selection(picked, samples.sort_values("h", kind="stable"), summary)


def _describe(
    names: np.ndarray, scores: np.ndarray, q: np.ndarray, kept: int, limits: tuple[float, float]
) -> pd.DataFrame:
    t2_limit, q_limit = limits
    t2 = (scores[:, :kept] ** 2).sum(axis=1)
    first, second = np.pad(scores[:, :2], [(0, 0), (0, 2)])[:, :2].T
    return pd.DataFrame(
        {
            "sample": names,
            "h": selection.center(scores[:, :kept]) if kept else 0.0,
            "t2": t2,
            "q": q,
            "outlier": (t2 > t2_limit) | (q > q_limit),
            "pc1": first,
            "pc2": second,
        }
    )


def _pick(
    settings: SelectionSettings,
    samples: pd.DataFrame,
    scores: np.ndarray,
    scoring: Components,
    kept: int,
) -> tuple[np.ndarray, float | None]:
    """The picks in order, and the H of SELECT."""
    barred = samples["outlier"] & settings.drop_outliers | (
        samples["h"] > (settings.max_h or np.inf)
    )
    rows = np.flatnonzero(~barred)
    if not len(rows):
        raise InputError("`max_h` and `drop_outliers` leave no sample to pick")
    if not kept:
        return rows[: settings.count or 1], None  # the spectra are all the same
    points = scores[rows, :kept]
    if settings.method == "kennard_stone":
        if settings.distance == "euclidean":
            points = scores[rows] * np.sqrt(scoring.variances)
        return rows[selection.kennard_stone(points, settings.count or 1)], None
    if settings.count is None:
        return rows[selection.select(points, settings.h, settings.keep_isolated)], settings.h
    picks, h = selection.select_count(points, settings.count, settings.keep_isolated)
    return rows[picks], h or None


def _list_for_laboratory(library: Library, picked: pd.DataFrame) -> pd.DataFrame:
    """The picks in order, with the library's columns to help find each sample."""
    listed = picked[["sample", "h", "t2", "q", "outlier"]].reset_index(drop=True)
    listed.insert(1, "order", np.arange(1, len(listed) + 1))
    if not len(listed):
        return listed
    pick_of_row = pd.Index(listed["sample"]).get_indexer(library.names())
    rows = pick_of_row >= 0
    described = [name for name in library.columns if not is_scan_counter(name)]
    columns = merge_rows(library.metadata().loc[rows, described], pick_of_row[rows])
    columns = columns.convert_dtypes()  # a year is 1993, not 1993.0
    clashing = {name: f"{name} (library)" for name in columns if name.lower() in listed}
    return pd.concat([listed, columns.rename(columns=clashing)], axis=1)
