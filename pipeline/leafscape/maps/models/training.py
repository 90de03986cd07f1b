"""From a sites store to the data and options that a model is fitted with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from leafscape.engine.step import Input, Planned, Settings
from leafscape.errors import InputError
from leafscape.io.stores import open_store
from leafscape.maps.models.catalogue import MODEL_NAMES
from leafscape.maps.models.interface import FitOptions, Model, TrainingData
from leafscape.maps.sites import Sites

FEWEST_RECORDS = 5


def _known_model(name: str) -> str:
    if name.lower() not in MODEL_NAMES:
        raise ValueError(f"there is no model {name!r}; choose from {', '.join(MODEL_NAMES)}")
    return name.lower()


ModelName = Annotated[str, AfterValidator(_known_model)]


class ModelSettings(Settings):
    """The settings of a map model's fit."""

    neighbours: int | None = Field(
        None, ge=1, le=200, description="Neighbours of each site in the NNGP. Spatial models: 15."
    )
    range_km: tuple[float, float] | None = Field(
        None,
        description="Shortest and longest range of the spatial models' field, the distance at "
        "which its correlation is 5%. Default: the paper's prior, 9.6 to 382 km.",
    )
    effective_draws: int | None = Field(
        None,
        ge=20,
        le=4000,
        description="Effective posterior draws at which a spatial fit has converged. "
        "Default: 400, or 50 above 10,000 sites.",
    )
    shards: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Regions that a fit is cut into; results do not depend on it. "
        "Default: one for every 16,384 sites, and at least two.",
    )

    @model_validator(mode="after")
    def _ordered_range(self) -> Self:
        if self.range_km and not 0 < self.range_km[0] < self.range_km[1]:
            raise ValueError("write `range_km` as shortest,longest, both above zero")
        return self

    def options(self, seed: int) -> FitOptions:
        """Give the options that models read."""
        return FitOptions(
            neighbours=self.neighbours,
            shards=self.shards,
            seed=seed,
            range_km=self.range_km,
            effective_draws=self.effective_draws,
        )


class FittingSettings(ModelSettings):
    """The settings of every step that fits map models."""

    sites: Input = Field(description="Records joined to covariates: the folder of a `sites` step.")


def cell_centres(lat: np.ndarray, lon: np.ndarray, degrees: float) -> np.ndarray:
    """Give (point, 2) centres of the cells around points, or the points if ``degrees`` is 0."""
    offsets = np.column_stack([lat + 90, (lon + 180) % 360])
    if degrees:
        # As on the grid, a point on an edge goes south and west.
        offsets = (np.ceil(np.round(offsets / degrees, 9)) - 0.5) * degrees
    return np.column_stack([offsets[:, 0] - 90, offsets[:, 1] % 360 - 180])


def cell_positions(sites: Sites) -> np.ndarray:
    """Give the (record, 2) place of each record's cell."""
    # On a grid the field's value belongs to the cell, and so to the pixel that maps it.
    degrees = 0 if sites.from_table else sites.cell_size
    return cell_centres(sites.dataset["cell_lat"].values, sites.dataset["cell_lon"].values, degrees)


def describe_sites(url: str, planned: Planned) -> dict[str, Any]:
    """Give the attributes and the number of records of a sites store, made or planned."""
    if (facts := planned.facts(url)) is None:
        store = open_store(url, "sites")
        return store.attrs | {"records": store.sizes["record"]}
    if "site_values" not in facts:
        raise InputError("sites: need the folder of a `sites` step")
    return dict(facts)


def fit_memory(model: str, sites: Mapping[str, Any], whole: bool = False) -> float:
    """Estimate the bytes of a fit's largest task, or of the ``whole`` fit done in one."""
    records, traits = sites["records"], len(sites["traits"])
    if model != "pooled":
        return (1.5e7 + 250 * records) * (2 if whole else 1)
    weights = traits * (69 + len(sites["covariates"]) + 9 * len(sites["scheme"]["pfts"]))
    return 2.5e7 + (7 if whole else 4) * 8 * weights**2 + (300 if whole else 120) * records * traits


def offered_predictors(described: Mapping[str, Any], model: Model) -> list[str]:
    """Name the covariates that a model gets, before any screening."""
    wide = model.all_covariates and not described["chosen"]
    return list(described["covariates" if wide else "predictors"])


def predictors_for(
    sites: Sites, model: Model, traits: Sequence[str], training: np.ndarray | None = None
) -> list[str]:
    """Name one fit's covariates. Screening sees only the records marked as ``training``."""
    if not sites.screened:
        return offered_predictors(sites.dataset.attrs, model)
    kept: list[str] = []
    for trait in traits:
        measured = np.isfinite(sites.dataset[trait].values)
        kept += sites.of(
            trait, training=None if training is None else training[measured]
        ).predictors
    return list(dict.fromkeys(kept))


def training_data(sites: Sites, models: Sequence[Model] = ()) -> TrainingData:
    """Gather every record, in the store's order, with the covariates that these models may use."""
    store, traits = sites.dataset, list(sites.traits.values())
    offered = [name for model in models for name in offered_predictors(store.attrs, model)]
    names = tuple(dict.fromkeys(offered))
    columns = [sites.covariate_names.index(name) for name in names]

    def by_trait(ending: str) -> np.ndarray:
        table = np.zeros((store.sizes["record"], len(traits)))
        for column, trait in enumerate(traits):
            if trait.name + ending in store:
                table[:, column] = np.nan_to_num(store[trait.name + ending].values)
        return table

    loading, cover = by_trait("_bias"), None
    if "pft_fraction" in store:
        cover = np.nan_to_num(store["pft_fraction"].values)
        cover = cover / np.maximum(cover.sum(axis=1, keepdims=True), 1e-30)
    return TrainingData(
        traits=tuple(trait.name for trait in traits),
        log_scale=tuple(trait.is_log for trait in traits),
        values=np.column_stack([trait.to_model(store[trait.name].values) for trait in traits]),
        lat=store["lat"].values,
        lon=store["lon"].values,
        cell=store["cell"].values,
        pft=store["pft"].values.astype(int),
        species=store["species"].values,
        covariates=store["covariate_value"].values[:, columns].astype(float),
        covariate_names=names,
        pft_names=tuple(sites.scheme.names),
        pft_group=sites.scheme.group_index,
        group_names=tuple(sites.scheme.groups),
        error_sd=by_trait("_error"),
        site_error_sd=by_trait("_site_error"),
        bias_loading=loading,
        bias_source=np.where(loading != 0, store["calibration"].values[:, None], -1),
        cell_position=cell_positions(sites),
        cover=cover,
    )


def _renumbered(codes: np.ndarray) -> np.ndarray:
    """Number from 0 in the same order, keeping -1."""
    present = np.bincount(codes + 1, minlength=1)[1:] > 0
    return np.append(np.cumsum(present) - 1, -1)[codes]


def data_for(
    model: Model, data: TrainingData, traits: Sequence[str], predictors: Sequence[str]
) -> TrainingData:
    """Narrow the data to what one fit may use, keeping no trace of the rest."""
    data = data.using(predictors).select(traits)
    if model.needs_pft:
        data = data.take(data.pft >= 0)
    return replace(data, species=_renumbered(data.species))
