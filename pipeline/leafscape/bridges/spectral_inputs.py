"""What the spectra steps give: predictions, the evidence for their errors, and which traits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.bridges.sample_records import PLACE
from leafscape.errors import InputError
from leafscape.io import files, stores
from leafscape.io.cells import as_text, key
from leafscape.io.documents import read_json
from leafscape.io.tables import Table, read_result
from leafscape.maps import units
from leafscape.maps.records.settings import RecordSettings, for_file
from leafscape.maps.records.trait_columns import read_trait
from leafscape.maps.traits import Trait
from leafscape.spectra.general.kernels import Agreement
from leafscape.spectra.library.store import Library
from leafscape.spectra.models.model import KIND
from leafscape.spectra.prediction.models import General, Model, Published

PREDICTIONS, SUMMARY = "predictions.csv", "summary.json"
_REQUIRED: dict[str, type] = {"sample": str, "trait": str, "outlier": bool}
_REQUIRED |= dict.fromkeys(("predicted", "observed", "upper", "t2_ratio"), float)
_PAIRS = ["observed", "predicted", "group", "t2_ratio"]
_FINGERPRINT_DECIMALS = 9


@dataclass(frozen=True)
class Evidence:
    """What is known of one trait's errors, in the units of its model.

    ``pairs`` has ``observed``, out-of-fold ``predicted``, ``group`` and ``fingerprint``, by label.
    The general model has no pairs, but their ``agreement``.
    """

    pairs: pd.DataFrame
    level: str | None = None  # the column whose groups were held out
    agreement: Agreement | None = None


def beside_store(model: str, name: str) -> str | None:
    """A file of the step that wrote this model, if it is there."""
    store = None if model == General.KIND else stores.find_store(model, KIND)
    return url if store and files.exists(url := files.join(files.parent_of(store), name)) else None


def read_evidence(url: str, model: Model) -> Evidence:
    """Read the evidence for one of the models at ``url``."""
    if isinstance(model, Published):
        raise InputError(
            "calibration: published coefficients say nothing of their errors, which a map needs. "
            "Measure them with calibration_transfer, and give its folder"
        )
    if isinstance(model, General):
        no_pairs = fingerprinted(pd.DataFrame(columns=_PAIRS, dtype=float))
        return Evidence(no_pairs, agreement=model.fitted.agreement[model.position])
    summary = read_json(found) if (found := beside_store(url, SUMMARY)) else []
    level = next((entry["level"] for entry in summary if entry["trait"] == model.trait), None)
    pairs = stores.open_store(url, KIND)[_PAIRS].sel(trait=model.trait).to_dataframe()
    return Evidence(fingerprinted(pairs.rename_axis(None)).dropna(subset="observed"), level)


def read_predictions(url: str, library: Library) -> dict[str, pd.DataFrame] | None:
    """A step's predictions by heading, with a row for every scan; None if of another library."""
    is_folder = files.is_folder(url)
    folder, name = (url, PREDICTIONS) if is_folder else (files.parent_of(url), files.name_of(url))
    try:
        rows = read_result(folder, name, dtype=_REQUIRED | {"widening": float})
        rows = rows[list(_REQUIRED)].assign(widening=rows.get("widening", 1.0))
    except (FileNotFoundError, KeyError, ValueError) as error:
        raise InputError(
            f"{files.redact(url)}: need the folder of a calibration or prediction step, with its "
            f"{PREDICTIONS} as it was written"
        ) from error
    by_heading = {
        str(heading): fingerprinted(own).reset_index(drop=True)
        for heading, own in rows.groupby("trait", sort=False)
    }
    labels = list(map(as_text, library.labels()))
    is_its = all(own["sample"].tolist() == labels for own in by_heading.values())
    return by_heading if by_heading and is_its else None


def fingerprinted(rows: pd.DataFrame) -> pd.DataFrame:
    """A spectrum's distance in the final model tells it from all others, whatever its label."""
    return rows.assign(fingerprint=rows["t2_ratio"].round(_FINGERPRINT_DECIMALS))


@dataclass(frozen=True)
class Column:
    """A calibrated column of a library."""

    source: str
    heading: str
    unit: str
    trait: Trait

    def converted(self, values: pd.Series) -> pd.Series:
        """Values in the trait's units, with NaN for those that it cannot take."""
        converted = units.convert(values.to_numpy(float), self.unit, self.trait)
        wrong = units.impossible(converted, self.trait) | values.isin(units.GAP_CODES).to_numpy()
        return pd.Series(np.where(wrong, np.nan, converted), values.index)

    def is_in(self, unit: str) -> bool:
        """Whether this is another spelling of the column's unit."""
        if not units.suits(unit, self.trait):
            return False
        one, other = (units.convert(np.arange(1.0, 3), u, self.trait) for u in (unit, self.unit))
        return np.allclose(one, other)

    def require_plausible(self, values: pd.Series) -> None:
        """Refuse laboratory values that must be in another unit."""
        measured = values[~values.isin(units.GAP_CODES)].to_numpy(float)
        try:
            units.require_plausible(units.convert(measured, self.unit, self.trait), self.trait)
        except units.UnitError as error:
            raise InputError(
                f"{self.source}, column {self.heading!r}, read as {self.unit}: {error}. Give its "
                f"unit with `units: {{{self.heading}: UNIT}}`."
            ) from None


def match_columns(
    source: str, headings: Sequence[str], stated: Mapping[str, str], settings: RecordSettings
) -> list[Column]:
    """Find each calibrated column's trait and unit by the rules for tables of records."""
    traits = settings.wanted_traits()
    for setting, allowed in (
        ("units", [*headings, *(trait.name for trait in traits)]),
        ("columns", [*PLACE, *(trait.name for trait in traits)]),
    ):
        for name in getattr(settings, setting):
            if key(name.rpartition(":")[2]) not in map(key, allowed):
                raise InputError(f"{setting}: {name!r} is none of {', '.join(allowed)}")
    chosen = for_file(settings.columns, source)
    matched: dict[str, Column] = {}
    for heading in headings:
        probe = Table(source, {heading: np.ones(1)}, np.ones(1, int), "", dict(stated))
        named = [trait for trait in traits if key(chosen.get(trait.name, "")) == key(heading)]
        for trait in named or traits:
            if used := read_trait(probe, trait.model_copy(update={"typical": None}), settings)[1]:
                break
        else:
            raise InputError(
                f"{source}: the calibrated column {heading!r} is none of the traits "
                f"{', '.join(trait.name for trait in traits)}. Say which it is with `columns: "
                f"{{TRAIT: {heading}}}`, and add a new trait to `declared_traits`."
            )
        if trait.name in matched:
            raise InputError(
                f"{source}: {matched[trait.name].heading!r} and {heading!r} both hold "
                f"{trait.name}; calibrate only one"
            )
        matched[trait.name] = Column(source, heading, used[0]["units"], trait)
    return list(matched.values())
