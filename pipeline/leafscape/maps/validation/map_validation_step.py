"""Score map models on cells that they were not fitted to."""

from functools import partial
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.maps.models.catalogue import MODEL_NAMES
from leafscape.maps.models.training import FittingSettings, ModelName, describe_sites, fit_memory
from leafscape.maps.sites import read_sites
from leafscape.maps.traits import Trait
from leafscape.maps.validation import evaluation
from leafscape.maps.validation.cross_validation import MOST_RECORDS_IN_ONE_TASK, predict_held_out
from leafscape.maps.validation.splits import PAPER_HOLDOUT, Holdout, read_holdout, split_sites
from leafscape.report.blocks import Section
from leafscape.stats.scores import score_rows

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
    whole = sites["records"] <= MOST_RECORDS_IN_ONE_TASK
    return Estimate(
        tasks=fits * len(traits),
        task_memory=max(fit_memory(model, sites, whole) for model in settings.models),
        disk=sites["records"] * len(traits) * len(settings.models) * 60,
        lower="traits",
    )


def run(settings: ValidationSettings, ctx: Context) -> None:
    """Fit every model to every fold, and pool the scores over the folds."""
    sites, models = read_sites(settings.sites), list(dict.fromkeys(settings.models))
    split = settings.listed_cells(list(sites.traits.values())) or settings.chosen_split
    folds, side = split_sites(sites, split, ctx.seed, settings.folds, settings.block_degrees)
    held_out = predict_held_out(sites, models, folds, settings.options(ctx.seed), ctx)
    described = {
        "split": "listed" if settings.holdout else settings.chosen_split,
        "folds": int(max(each.max() for each in folds.values())) + 1,
        "block_degrees": side,
        "traits": {name: trait.label for name, trait in sites.traits.items()},
    }
    ctx.write_json("split.json", described)

    tables: dict[Any, pd.DataFrame] = dict(list(held_out.groupby(["target", "model"], sort=False)))
    rows = [
        row
        for (trait, model), table in tables.items()
        for row in score_rows(
            trait, model, settings.chosen_split, evaluation.overall_metrics(table)
        )
    ]
    ctx.write_table("scores.csv", pd.DataFrame(rows, columns=_SCORES).dropna())
    if not tables:
        return
    ctx.write_bytes("held_out.parquet", held_out.drop(columns="pseudo_r2").to_parquet(index=False))
    for name, summarise in (
        ("calibration.csv", evaluation.calibration_curve),
        ("error_by_distance.csv", evaluation.error_by_distance),
        ("error_by_pft.csv", partial(evaluation.error_by, column="pft_name")),
        ("error_by_source.csv", partial(evaluation.error_by, column="source")),
    ):
        parts = pd.concat(
            {key: summarise(t) for key, t in tables.items()}, names=["target", "model"]
        )
        ctx.write_table(name, parts.reset_index(["target", "model"]))


def report(folder: str) -> list[Section]:
    """Show the scores, their calibration and the errors by distance, PFT and source."""
    from leafscape.maps.validation.report import score_sections

    return score_sections(folder)


STEP = StepKind(
    summary="Score map models on held-out cells: the paper's, random ones or spatial blocks.",
    settings=ValidationSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "scores.csv": "RMSE, R2, R2 of cell means, pseudo-R2, coverage, CRPS and bias.",
        "held_out.parquet": "Each held-out record, its prediction and its interval.",
        "calibration.csv": "The share of held-out records inside intervals of each level.",
        "error_by_distance.csv": "Scores by distance to the nearest training record.",
        "error_by_pft.csv": "Scores for each PFT.",
        "error_by_source.csv": "Scores for each source of records.",
        "split.json": "How the records were split.",
    },
    prominence=1,
)
