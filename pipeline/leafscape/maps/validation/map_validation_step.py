"""Score map models on cells that they were not fitted to."""

from functools import partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from leafscape.engine.context import Context
from leafscape.engine.runner import LEFT_OUT_COLUMNS, ScopedRunner
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io.packing import digest
from leafscape.maps.models.catalogue import MODEL_NAMES, get_model
from leafscape.maps.models.holdout import PAPER_HOLDOUT, Holdout, read_holdout
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.kernels.splits import BLOCK_DEGREES, block_folds, random_cells
from leafscape.maps.models.training import (
    FEWEST_RECORDS,
    FittingSettings,
    ModelName,
    describe_sites,
    predictors_for,
    training_data,
)
from leafscape.maps.sites import Sites, read_sites
from leafscape.maps.traits import Trait
from leafscape.maps.validation import evaluation
from leafscape.maps.validation.cross_validation import (
    Trial,
    listed_folds,
    plan_trials,
    pool_folds,
    run_trial,
    scorable,
)
from leafscape.report.blocks import Section
from leafscape.stats.scores import score_rows
from leafscape.stats.seeds import generator

_MOST_RECORDS_IN_ONE_TASK = 30_000  # above this, each fit is sharded over the cluster instead
_SMALLEST_HALVED = 1  # degrees; a block half as wide is about one cell
_SCORES = ["target", "model", "split", "metric", "value"]


class ValidationSettings(FittingSettings):
    """Settings of the ``map_validation`` step."""

    models: list[ModelName] = Field(
        list(MODEL_NAMES), min_length=1, description="The models to score."
    )
    split: Literal["paper", "random", "blocks"] | None = Field(
        None,
        description="`paper`: the cells that Butler et al. held out. `random`: 15% of the cells "
        "in each of three latitude zones. `blocks`: folds of spatial blocks. "
        "Default: `blocks`, or `paper` with a `holdout`.",
    )
    holdout: Input | None = Field(
        None,
        description="The cells to hold out, in place of the paper's or random ones: a table with "
        "`dists` (the records' cell numbers), or `lat` and `lon`, and optionally `trait`.",
    )
    folds: int = Field(5, ge=2, le=100, description="Folds of `blocks`.")
    block_degrees: float | None = Field(
        None,
        ge=0.01,
        le=180,
        description="Side of a block. Default: 10, halved until a regional data set has a block "
        "for every fold.",
    )

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.holdout and self.split == "blocks":
            raise ValueError("`holdout` names the cells to hold out, so it cannot go with `blocks`")
        return self

    @property
    def chosen_split(self) -> str:
        """The split, with its default filled in."""
        return self.split or ("paper" if self.holdout else "blocks")

    def listed_cells(self, traits: list[Trait]) -> Holdout | None:
        """Read the cells to hold out, if a file names them."""
        if self.holdout or self.split == "paper":
            return read_holdout(self.holdout or PAPER_HOLDOUT, traits)
        return None


def check(settings: ValidationSettings, planned: Planned) -> Estimate:
    """Check that listed cells can be found among the records."""
    sites = describe_sites(settings.sites, planned)
    traits = [Trait.model_validate(trait) for trait in sites["traits"]]
    holdout = settings.listed_cells(traits)
    if holdout and holdout.by_number and not sites["paper_cells"]:
        raise InputError(
            f"{holdout.source if settings.holdout else 'split=paper'}: cells are held out by "
            "number, and the records have no `dists` column. Choose split=blocks or split=random, "
            "or give a `holdout` with `lat` and `lon`."
        )
    fits = len(settings.models) * (settings.folds if settings.chosen_split == "blocks" else 1)
    return Estimate(
        tasks=fits * len(traits),
        task_memory=sites["records"] * 600 + 2e8,
        disk=sites["records"] * len(traits) * len(settings.models) * 60,
        lower="neighbours",
    )


def _blocks(
    settings: ValidationSettings, data: TrainingData, seed: int
) -> tuple[np.ndarray, float]:
    """Give each record's fold, and the side of the blocks."""
    assert data.cell_position is not None
    lat, lon = data.cell_position.T
    degrees = settings.block_degrees or BLOCK_DEGREES
    while True:
        dealt = block_folds(lat, lon, generator(seed, "blocks"), degrees, settings.folds)
        if (
            dealt.max() + 1 == settings.folds
            or settings.block_degrees
            or degrees < _SMALLEST_HALVED
        ):
            return dealt, degrees
        degrees /= 2


def _folds(
    settings: ValidationSettings, sites: Sites, data: TrainingData, seed: int
) -> tuple[dict[str, np.ndarray], float | None]:
    """Give each trait's folds, and the side of the blocks if there are any."""
    if holdout := settings.listed_cells(list(sites.traits.values())):
        numbers = sites.dataset["paper_cell"].values
        folds = {t: listed_folds(holdout, t, data, numbers) for t in data.traits}
        if all(each.max() < 0 for each in folds.values()):
            raise InputError(f"{holdout.source}: no record lies in any of the cells to hold out")
        return folds, None
    if settings.chosen_split == "random":
        assert data.cell_position is not None
        chosen = random_cells(data.cell_position[:, 0], data.cell, generator(seed, "random"))
        return dict.fromkeys(data.traits, chosen), None
    dealt, degrees = _blocks(settings, data, seed)
    return dict.fromkeys(data.traits, dealt), degrees


def _unscored(name: str, trait: str, data: TrainingData, folds: np.ndarray, scored: int) -> str:
    """Say why a model has no score for some or all of a trait's held-out records; else nothing."""
    usable = scorable(data, trait, get_model(name).needs_pft)
    if not usable.any():
        return "the model needs PFTs, and no record of the trait has one"
    if not (held_out := int((usable & (folds >= 0)).sum())):
        return "no usable record of the trait is held out"
    if scored < held_out:
        return (
            f"{held_out - scored:,} of {held_out:,} held-out records are not scored: without "
            f"their fold, under {FEWEST_RECORDS} are left to learn from"
        )
    return ""


def run(settings: ValidationSettings, ctx: Context) -> None:
    """Fit every model to every fold, and pool the scores over the folds."""
    sites, names = read_sites(settings.sites), list(dict.fromkeys(settings.models))
    data = training_data(sites, [get_model(name) for name in names])
    folds, block_degrees = _folds(settings, sites, data, ctx.seed)
    trials = [
        Trial(name, learned, scored, fold, predictors)
        for name in reversed(names)  # the slowest come last in the list, and should start first
        for learned, scored, fold in plan_trials(name, data, folds)
        for predictors in [
            predictors_for(sites, get_model(name), learned, folds[scored[0]] != fold)
        ]
    ]
    options = settings.options(ctx.seed)
    if len(data) <= _MOST_RECORDS_IN_ONE_TASK:
        shared = {"data": data, "folds": folds, "options": options}
        results = ctx.map(run_trial, trials, label="validating", unit="fits", shared=shared)
    else:
        results = [
            ctx.remember(
                key, partial(run_trial, trial, data, folds, options, ScopedRunner(ctx, key))
            )
            for trial, key in zip(trials, map(digest, trials), strict=True)
        ]

    pooled = pool_folds(trials, results)
    wanted = [(trait, name) for trait in data.traits for name in names]
    counts = {key: len(table) for key, (table, _) in pooled.items()}
    skipped = [
        ("validation", f"scores of {name} for {trait}", reason)
        for trait, name in wanted
        if (reason := _unscored(name, trait, data, folds[trait], counts.get((trait, name), 0)))
    ]
    ctx.leave_out(**pd.DataFrame(skipped, columns=LEFT_OUT_COLUMNS))
    _write_results(ctx, settings, {key: pooled[key] for key in wanted if key in pooled})
    described = {
        "split": "listed" if settings.holdout else settings.chosen_split,
        "folds": int(max(each.max() for each in folds.values())) + 1,
        "block_degrees": block_degrees,
        "traits": {name: trait.label for name, trait in sites.traits.items()},
    }
    ctx.write_json("split.json", described)


def _write_results(
    ctx: Context,
    settings: ValidationSettings,
    pooled: dict[tuple[str, str], tuple[pd.DataFrame, float]],
) -> None:
    rows = [
        row
        for key, (table, fit) in pooled.items()
        for row in score_rows(
            *key, settings.chosen_split, evaluation.metrics(table) | {"pseudo_r2": fit}
        )
    ]
    ctx.write_table("scores.csv", pd.DataFrame(rows, columns=_SCORES).dropna())
    if not pooled:
        return
    tables = {key: table for key, (table, _) in pooled.items()}

    def joined(parts: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(parts, names=["target", "model"]).reset_index(["target", "model"])

    ctx.write_bytes("held_out.parquet", joined(tables).to_parquet(index=False))
    for name, summarise in (
        ("calibration.csv", evaluation.calibration_curve),
        ("error_by_distance.csv", evaluation.error_by_distance),
    ):
        ctx.write_table(name, joined({key: summarise(table) for key, table in tables.items()}))


def report(folder: str) -> list[Section]:
    """Show the scores, their calibration and how errors grow with distance."""
    from leafscape.maps.validation.report import score_sections

    return score_sections(folder)


STEP = StepKind(
    summary="Score map models on held-out cells: the paper's, random ones or spatial blocks.",
    settings=ValidationSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "scores.csv": "RMSE, R2, pseudo-R2, coverage, CRPS and bias of each trait and model.",
        "held_out.parquet": "Each held-out record, its prediction and its interval.",
        "calibration.csv": "The share of held-out records inside intervals of each level.",
        "error_by_distance.csv": "Scores by distance to the nearest training record.",
        "split.json": "How the records were split.",
    },
    prominence=1,
)
