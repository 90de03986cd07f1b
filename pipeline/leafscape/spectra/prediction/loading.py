"""Finding the models that ``model`` names: general, a store, or a table of coefficients."""

import os
import re
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BeforeValidator, Field

from leafscape.engine.step import Input
from leafscape.errors import InputError
from leafscape.io import cells, files, stores
from leafscape.io.models import from_dataset
from leafscape.io.tables import Table, read_table
from leafscape.spectra.general import shipped
from leafscape.spectra.models.model import KIND, TraitModel, read_models
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.models.published import read_equation
from leafscape.spectra.prediction.models import (
    Calibrated,
    General,
    Model,
    Published,
    StoredTransfers,
    general_trait,
)


def _only(given: Any) -> Any:
    """A job lists the places that its model may come from, of which all but one are empty."""
    if isinstance(given, list) and len(given) != 1:
        raise ValueError("give either `table` and `trait`, or `calibration`")
    return given[0] if isinstance(given, list) else given


OneModel = Annotated[
    Literal["general"] | Input, Field(union_mode="left_to_right"), BeforeValidator(_only)
]
Transform = Literal["none", "sqrt", "log", "log10"]
TRANSFERRED = "transferred"
"""The attribute that marks the model.zarr of a transfer."""
_BAND = re.compile(r"([^\W\d_]*)[_ .]?(\d+(?:\.\d+)?) ?(?:nm)?", re.IGNORECASE)
_BAND_PREFIXES = ("", "wave", "wavelength", "x", "r", "wl", "nm", "reflectance", "absorbance")
_COMPONENTS = re.compile(r"[_ .]\d+[_ .]comps$")
_SCALED = re.compile(r"(sqrt|log10|log|ln)(?:\((.+)\)|[_ .]+(.+))", re.IGNORECASE)
_NAMED_ONLY_BY_POSITION = ("coefs", "coef", "coefficient", "coefficients", "x", "v1", "value")


def load_models(
    source: Any, traits: list[str] | None = None, transform: str | None = None
) -> list[Model]:
    """The models of these traits, or of all."""
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    if isinstance(source, pd.DataFrame) or (isinstance(source, str) and _is_table(source)):
        return _chosen(read_coefficients(read_table(source), traits, transform), traits)
    if transform:
        raise InputError("transform: it is for a table of coefficients; other models know theirs")
    if isinstance(source, TraitModel):
        return _chosen([Calibrated(source.trait, source)], traits)
    if isinstance(source, str) and source == shipped.NAME:
        fitted = shipped.general_model()
        return _chosen([General(trait, fitted) for trait in fitted.traits], traits)
    dataset = source if isinstance(source, xr.Dataset) else stores.open_store(source, KIND)
    if dataset.attrs.get(TRANSFERRED):
        return _chosen(list(from_dataset(dataset, StoredTransfers).transferred.values()), traits)
    return _chosen([Calibrated(model.trait, model) for model in read_models(dataset)], traits)


def _is_table(source: str) -> bool:
    return source != shipped.NAME and not source.endswith(".zarr") and not files.is_folder(source)


def _chosen(models: list[Any], traits: list[str] | None) -> list[Model]:
    chosen = {}
    for trait in traits or ():
        named = [m for m in models if m.trait == trait]
        named = named or [m for m in models if cells.key(m.trait) == cells.key(trait)]
        if not named and (found := general_trait(trait)):
            named = [m for m in models if (own := m.as_general()) and own[0] == found[0]]
        if not named:
            known = ", ".join(model.trait for model in models)
            raise InputError(f"trait: the model has no {trait!r}; choose from {known}")
        chosen[named[0].trait] = named[0]
    return list(chosen.values()) or models


def read_coefficients(
    table: Table, traits: list[str] | None = None, transform: str | None = None
) -> list[Published]:
    """Read PLSR coefficients as R's pls and spectratrait write them.

    The table has a row for the intercept and for each band, and a column for each trait. Or it has
    a column for each of those, and a row for each member of an ensemble, which are averaged.
    """
    if intercept := table.find("intercept"):
        labels = [intercept, *(name for name in table.columns if _BAND.fullmatch(name))]
        columns = {"coefficients": table.matrix(labels).mean(axis=0)}
    else:
        labels = table.text(table.columns[0]).tolist()
        if "intercept" not in map(cells.key, labels) or len(table.columns) < 2:
            raise InputError(
                f"{table.source}: need a model.zarr, or a table of coefficients whose first column "
                "names (Intercept) and then each band, as in Wave_500"
            )
        columns = {name: table.numbers(name) for name in table.columns[1:]}
    if transform and len(columns) > 1 and not traits:
        raise InputError(f"{table.source}: it has several models; say which `trait` to transform")
    name = traits[0] if traits and len(columns) == len(traits) == 1 else None
    return [
        _equation(table.source, labels, heading, values, name, transform)
        for heading, values in columns.items()
    ]


def _equation(
    source: str,
    labels: list[str],
    heading: str,
    values: np.ndarray,
    name: str | None,
    transform: str | None,
) -> Published:
    stated, trait = "", _COMPONENTS.sub("", heading.rpartition("~")[0].strip() or heading)
    if scaled := _SCALED.fullmatch(trait):
        stated, trait = scaled[1].lower().replace("ln", "log"), scaled[2] or scaled[3]
    if stated and transform and stated != transform:
        raise InputError(f"{source}: transform is {transform}, but the heading is {heading!r}")
    if cells.key(trait) in _NAMED_ONLY_BY_POSITION:
        trait = files.name_of(source).split(".")[0]
    described = name or trait, transform or stated or "none"
    if "~" in heading:
        _, wavelengths, quantity, predictor = read_equation(labels, heading, values)
        return Published(*described, quantity, wavelengths, predictor)
    intercepts, bands, quantities = [], {}, set()
    for label, value in zip(labels, values, strict=True):
        found = _BAND.fullmatch(label)
        if not np.isfinite(value):
            raise InputError(f"{source}: {label!r} has no coefficient under {heading!r}")
        if cells.key(label) == "intercept":
            intercepts.append(value)
        elif not found or found[1].lower() not in _BAND_PREFIXES or float(found[2]) in bands:
            raise InputError(f"{source}: {label!r} names no further band, as Wave_500 would")
        else:
            bands[float(found[2])] = value
            quantities.add("absorbance" if found[1].lower() == "absorbance" else "reflectance")
    if len(intercepts) > 1 or len(bands) < 2 or len(quantities) > 1:
        raise InputError(f"{source}: need one intercept, and two or more bands of one quantity")
    wavelengths, coefficients = np.array(sorted(bands.items())).T
    predictor = PlsPredictor(
        recipe="none",
        factors=0,
        wavelengths=wavelengths,
        reference=None,
        coefficients=coefficients,
        intercept=float(intercepts[0]),
        vip=np.full(len(bands), np.nan),
    )
    return Published(*described, quantities.pop(), wavelengths, predictor)
