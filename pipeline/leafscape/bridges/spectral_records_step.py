"""The step that turns laboratory values and predictions of georeferenced spectra into records."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from leafscape.bridges import predicted_records as predicted
from leafscape.bridges import sample_records
from leafscape.bridges import spectral_inputs as inputs
from leafscape.bridges.sample_records import FATES, PLACE, SampleSettings
from leafscape.bridges.spectral_inputs import Column, Evidence
from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io import files, public
from leafscape.io.tables import Table
from leafscape.report.blocks import Section
from leafscape.spectra.library.store import Library, LibraryFacts, describe_library, open_library
from leafscape.spectra.prediction.kernels import REACH
from leafscape.spectra.prediction.loading import OneModel, load_models
from leafscape.spectra.prediction.models import Calibrated, Model
from leafscape.spectra.prediction.predicting import predict_library

_MOST_PAIRS_KEPT = 5_000
_DEAF_TO_ERRORS = ("categorical", "random_forest")


class SpectralRecordsSettings(SampleSettings):
    """Settings of the ``spectral_records`` step."""

    calibration: OneModel = Field(
        description="The folder of a `calibration`, `local_models` or `calibration_transfer` step, "
        "or `general`."
    )
    trait: list[str] = Field([], description="Which of its traits. Default: all.")
    library: Input | None = Field(
        None, description="The library that it was calibrated on. Any other is taken as a survey."
    )
    survey: Input | None = Field(None, description="A further library of georeferenced spectra.")
    prediction: Input | None = Field(None, description="The `prediction` step for `survey`.")
    transfer_bias: float = Field(
        0.3,
        ge=0,
        le=10,
        description="Prior SD of an offset that cross-validation cannot see, such as another "
        "instrument's, as a share of the trait's value. Laboratory records narrow it in the fit.",
    )
    cell_size: float = Field(0.5, ge=0, description="As in the `sites` step that follows.")

    @model_validator(mode="after")
    def _whole_sources(self) -> Self:
        if bool(self.survey) != bool(self.prediction) or not (self.library or self.survey):
            raise ValueError(
                "give the spectra to map: `library`, or `survey` with its `prediction`"
            )
        if self.model.startswith(_DEAF_TO_ERRORS):
            raise ValueError(
                f"the model {self.model} would take predictions for exact values; choose pooled, "
                f"or a linear or spatial one"
            )
        return self


def _header(library: LibraryFacts) -> Table:
    return sample_records.header(library.source, library.columns)


def _lacks_pfts(library: LibraryFacts, settings: SpectralRecordsSettings) -> bool:
    return not sample_records.place_columns(_header(library), settings)["pft"]


def _columns(
    units: Mapping[str, str], libraries: list[LibraryFacts], settings: SpectralRecordsSettings
) -> list[Column]:
    """Predictions are in their model's ``units``, or else in those of the first library."""
    first = libraries[0]
    stated = first.units | {heading: unit for heading, unit in units.items() if unit}
    columns = inputs.match_columns(first.source, list(units), stated, settings)
    for library in libraries:
        for column in columns:
            unit = library.units.get(library.find(column.heading) or "")
            if unit and not column.is_in(unit):
                raise InputError(
                    f"{library.source}: {column.heading!r} is in {unit}, but its calibration is in "
                    f"{column.unit}; give both in one unit"
                )
    return columns


def check(settings: SpectralRecordsSettings, planned: Planned) -> Estimate:
    """Settle each calibrated column's trait and unit, and find the coordinates and PFTs."""
    if settings.cell_size:
        Grid.at(settings.cell_size, "cell_size")
    given = filter(None, (settings.library, settings.survey))
    libraries = [describe_library(url, planned) for url in given]
    # With a survey, the calibration's own samples need no place.
    sample_records.require_places(_header(libraries[-1]), settings)
    if _lacks_pfts(libraries[-1], settings):
        for name in sample_records.life_form_files(settings):
            planned.will_read(str(public.fetch(name)))
    if (facts := planned.facts(settings.calibration)) is None:
        models = load_models(settings.calibration, settings.trait)
        units = {model.trait: model.units for model in models}
        for model in models:
            inputs.read_evidence(settings.calibration, model)
            model.check(libraries[0])
        beside = [inputs.SUMMARY, inputs.PREDICTIONS]
        indirect = [inputs.beside_store(settings.calibration, name) for name in beside]
        for url in filter(None, [*indirect, *(url for model in models for url in model.rasters)]):
            planned.will_read(url)
    elif "traits" in facts:
        units = {libraries[0].find(name) or name: "" for name in settings.trait or facts["traits"]}
        units |= facts.get("units", {})
    else:
        raise InputError(
            "calibration: need `general`, or the folder of a `calibration`, `calibration_transfer` "
            "or `local_models` step"
        )
    traits = [column.trait.name for column in _columns(units, libraries, settings)]
    rows = sum(library.rows for library in libraries)
    sources = filter(None, (settings.library, settings.survey))
    has_pfts = all((planned.facts(url) or {}).get("has_pfts") for url in sources)
    made = {"traits": traits, "records": rows, "has_pfts": has_pfts}
    return Estimate(disk=200 * rows * len(traits), facts=made)


@dataclass(frozen=True)
class _Source:
    """A library with its places and predictions. Each library has a bias of its own."""

    is_survey: bool
    library: Library
    places: pd.DataFrame
    predictions: Mapping[str, pd.DataFrame]

    @property
    def name(self) -> str:
        """What its records have under ``calibration``."""
        return f"{'survey' if self.is_survey else 'library'} {files.name_of(self.library.source)}"

    def scans(self, column: Column, evidence: Evidence, entered: np.ndarray) -> pd.DataFrame:
        """A row a scan, in the trait's units. ``entered`` has fingerprints that are records."""
        if (own := self.predictions.get(column.heading)) is None:
            raise InputError(f"prediction: it has no {column.heading!r}, so it is another model's")
        pairs = evidence.pairs
        if self.is_survey:
            known = pairs.groupby("fingerprint")["observed"].first()
            fingerprint, laboratory = own["fingerprint"], own["fingerprint"].map(known)
        else:
            aligned = pairs.reindex(self.places["item"]).reset_index(drop=True)
            fingerprint = aligned["fingerprint"].fillna(own["fingerprint"])
            laboratory = aligned["observed"]
        observed = own["observed"].fillna(laboratory)
        column.require_plausible(observed)
        group = self.places["cell"].astype(str)
        if evidence.level and (level := self.library.find(evidence.level)):
            named = self.library.text(level)
            group = group.where(named == "", "named " + named)
        added = (own["upper"] - own["predicted"]) * np.sqrt(1 - own["widening"] ** -2)
        return self.places.assign(
            observed=column.converted(observed),
            predicted=column.converted(own["predicted"]),
            unpredicted=own["predicted"].isna(),
            outlier=own["outlier"],
            batch_error=(added / REACH / own["predicted"].abs()).fillna(0),
            calibrated=laboratory.notna(),
            fingerprint=fingerprint,
            repeated=fingerprint.isin(entered),
            group=group,
        )

    def records(self, values: list[pd.DataFrame], calibration: str) -> pd.DataFrame:
        """Put the traits of each record in one row, with its place."""
        places = self.places.drop_duplicates("record").set_index("record")
        places = places.drop(columns=["item", "cell", "sample"])
        joined = places.join(pd.concat(values, axis=1), how="inner")
        return joined.assign(calibration=calibration)


def _read_sources(
    settings: SpectralRecordsSettings, models: list[Model], ctx: Context
) -> Iterator[_Source]:
    def source(is_survey: bool, library: Library, made: Mapping[str, pd.DataFrame]) -> _Source:
        columns = {name: library.values(name) for name in library.columns}
        table = Table(library.source, columns, np.arange(library.rows) + 1, "", library.units)
        places = sample_records.read_places(table, settings).assign(item=library.labels())
        places = predicted.number_scans(places, library.replicates(), settings.cell_size)
        return _Source(is_survey, library, places, made)

    if settings.library:
        library = open_library(settings.library)
        url = inputs.beside_store(settings.calibration, inputs.PREDICTIONS)
        is_calibrated = isinstance(models[0], Calibrated)
        if url and is_calibrated and (made := inputs.read_predictions(url, library)):
            yield source(False, library, made)
        else:
            results = predict_library(ctx, library, models)
            made = {each.model.trait: inputs.fingerprinted(each.frame()) for each in results}
            yield source(True, library, made)
    if settings.survey and settings.prediction:
        library = open_library(settings.survey)
        if (made := inputs.read_predictions(settings.prediction, library)) is None:
            raise InputError(
                f"{files.redact(settings.prediction)}: these are not the predictions for "
                f"{library.source}, whose samples differ; give the library that they were made for"
            )
        yield source(True, library, made)


def _calibration_errors(column: Column, evidence: Evidence, first: _Source) -> predicted.Errors:
    if evidence.agreement:
        return predicted.general_errors(evidence.agreement, column)
    pairs = evidence.pairs
    column.require_plausible(pairs["observed"])
    pairs = pairs.assign(
        **{name: column.converted(pairs[name]) for name in ("observed", "predicted")}
    )
    places = None if first.is_survey else first.places.set_index("item")
    return predicted.calibration_errors(pairs, evidence.level is not None, places, column.trait)


def _describe(
    source: _Source, column: Column, errors: predicted.Errors, values: pd.DataFrame
) -> dict[str, Any]:
    pairs = errors.pairs.iloc[:: 1 + len(errors.pairs) // _MOST_PAIRS_KEPT]
    return {
        "source": source.name,
        "is_survey": source.is_survey,
        "trait": column.trait.model_dump(mode="json"),
        "column": column.heading,
        "unit": column.unit,
        "basis": errors.basis,
        "has_skill": errors.usable is not None,
        "measurement": errors.measurement and asdict(errors.measurement),
        "records": len(values),
        "errors": {
            name.removeprefix(f"{column.trait.name}_"): values[name].median()
            for name in values.columns[1:]
        },
        "pairs": {name: pairs[name].round(5).tolist() for name in ("observed", "predicted")},
    }


def run(settings: SpectralRecordsSettings, ctx: Context) -> None:
    """Make each library's laboratory and predicted records, and account for every scan."""
    models = load_models(settings.calibration, settings.trait)
    sources = list(_read_sources(settings, models, ctx))
    evidence = {model.trait: inputs.read_evidence(settings.calibration, model) for model in models}
    units = {model.trait: model.units for model in models}
    columns = _columns(units, [source.library for source in sources], settings)
    cross_validated = [_calibration_errors(c, evidence[c.heading], sources[0]) for c in columns]
    entered = {column.heading: np.empty(0) for column in columns}
    records, account, described = [], [], []
    for source in sources:
        measured, estimated = [], []
        for column, errors in zip(columns, cross_validated, strict=True):
            trait = column.trait
            scans = source.scans(column, evidence[column.heading], entered[column.heading])
            if source.is_survey:
                errors = predicted.survey_errors(scans, trait) or errors
            scans = predicted.sort_scans(scans, errors, trait)
            entered[column.heading] = scans["fingerprint"][scans["lat"].notna()].dropna().to_numpy()
            measured.append(predicted.laboratory_values(scans, trait))
            estimated.append(
                predicted.predicted_values(scans, errors, trait, settings.transfer_bias)
            )
            used = np.where(scans["measured"], "in a laboratory record", "in a predicted record")
            about = {"library": source.name, "trait": trait.name, "used": used}
            account.append(scans[["item", "reason"]].assign(**about))
            described.append(_describe(source, column, errors, estimated[-1]))
            if errors.usable is None:
                ctx.log(f"no skill for {trait.name} in {source.name}: its predictions add nothing")
        records += [source.records(measured, ""), source.records(estimated, source.name)]

    table, rows = pd.concat(records, ignore_index=True), pd.concat(account, ignore_index=True)
    last = sources[-1].library.source
    if table.empty:
        raise InputError(
            f"{last}: no spectrum gives a record ({sample_records.commonest_reasons(rows)}). "
            f"To map laboratory records alone, run global_maps."
        )
    sample_records.require_some_pft(
        table, last, settings, _lacks_pfts(sources[-1].library, settings)
    )
    ctx.write_table("records.csv", table[list(dict.fromkeys([*PLACE, *table]))])
    ctx.write_json("measurement.json", described)
    sample_records.write_account(ctx, rows)
    count = int((table["calibration"] != "").sum())
    ctx.log(f"{count:,} predicted and {len(table) - count:,} laboratory records")


def report(folder: str) -> list[Section]:
    """Show how predictions became records, and what became of each scan."""
    from leafscape.bridges.report import spectral_sections

    return spectral_sections(folder)


STEP = StepKind(
    summary="Turn georeferenced spectra into trait records, each prediction with its errors.",
    settings=SpectralRecordsSettings,
    check=check,
    run=run,
    report=report,
    prominence=1,
    outputs={
        "records.csv": "laboratory and predicted records; the latter have `TRAIT_error`, "
        "`TRAIT_site_error`, `TRAIT_bias` and `calibration`",
        "measurement.json": "for each library and trait, how predictions depend on the truth",
        FATES: "each library's scans, by what became of them",
    },
)
