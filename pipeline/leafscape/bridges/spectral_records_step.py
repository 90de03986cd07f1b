"""The step that turns laboratory values and predictions of georeferenced spectra into records."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from leafscape.bridges import predicted_records as predicted
from leafscape.bridges import sample_records
from leafscape.bridges.sample_records import FATES, PLACE, SampleSettings
from leafscape.bridges.spectral_results import Evidence, read_evidence, read_predictions, read_scans
from leafscape.bridges.spectral_traits import Column, match_columns
from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io import files
from leafscape.io.tables import Table
from leafscape.report.blocks import Section

_MOST_PAIRS_KEPT = 5_000
_DEAF_TO_ERRORS = ("categorical", "random_forest")


class SpectralRecordsSettings(SampleSettings):
    """Settings of the ``spectral_records`` step."""

    calibration: Input = Field(description="The folder of a `calibration` or `local_models` step.")
    library: Input | None = Field(None, description="The library that it was calibrated on.")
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
            raise ValueError("give `library`, or `survey` with its `prediction`, or all three")
        if self.model.startswith(_DEAF_TO_ERRORS):
            raise ValueError(
                f"the model {self.model} would take predictions for exact values; choose pooled, "
                f"or a linear or spatial one"
            )
        return self


def _header(url: str, planned: Planned) -> tuple[Table, int]:
    """A library's headings and units, and its number of rows."""
    if (facts := planned.facts(url)) is None:
        table = read_scans(url).table
        return table, len(table)
    if (library := facts.get("library")) is None:
        raise InputError(f"{files.redact(url)}: need the folder of a `spectral_library` step")
    table = sample_records.header(library.source, library.columns)
    table.units = library.units
    return table, library.rows


def _columns(
    headings: list[str], tables: list[Table], settings: SpectralRecordsSettings
) -> list[Column]:
    """Predictions are in the units of the calibration's library, which comes first if given."""
    first = tables[0]
    columns = match_columns(first.source, headings, first.units, settings)
    for table in tables[1:]:
        for column in columns:
            unit = table.units.get(table.find(column.heading) or "")
            if unit and not column.is_in(unit):
                raise InputError(
                    f"{table.source}: {column.heading!r} is in {unit}, but in {column.unit} in "
                    f"{first.source}; give both in one unit"
                )
    return columns


def check(settings: SpectralRecordsSettings, planned: Planned) -> Estimate:
    """Settle each calibrated column's trait and unit, and find the coordinates and PFTs."""
    if settings.cell_size:
        Grid.at(settings.cell_size, "cell_size")
    found = [_header(url, planned) for url in (settings.library, settings.survey) if url]
    tables, rows = [table for table, _ in found], sum(count for _, count in found)
    # With a survey, the calibration's own samples need no place.
    sample_records.require_places(tables[-1], settings)
    if (facts := planned.facts(settings.calibration)) is None:
        headings = list(read_evidence(settings.calibration))
    elif "traits" in facts:
        headings = [tables[0].find(name) or name for name in facts["traits"]]
    else:
        raise InputError("calibration: need the folder of a `calibration` or `local_models` step")
    traits = [column.trait.name for column in _columns(headings, tables, settings)]
    return Estimate(disk=200 * rows * len(traits), facts={"traits": traits, "records": rows})


@dataclass(frozen=True)
class _Source:
    """A library with its places and predictions. Each library has a bias of its own."""

    is_survey: bool
    table: Table
    places: pd.DataFrame
    predictions: Mapping[str, pd.DataFrame]

    @classmethod
    def read(cls, library: str, predictions: str, settings: SpectralRecordsSettings) -> Self:
        scans = read_scans(library)
        places = sample_records.read_places(scans.table, settings).assign(item=scans.labels)
        places = predicted.number_scans(places, scans.replicate_set, settings.cell_size)
        is_survey = predictions == settings.prediction
        return cls(is_survey, scans.table, places, read_predictions(predictions, scans))

    @property
    def name(self) -> str:
        """What its records have under ``calibration``."""
        return f"{'survey' if self.is_survey else 'library'} {files.name_of(self.table.source)}"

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
        if evidence.level and (level := self.table.find(evidence.level)):
            named = self.table.text(level)
            group = group.where(named == "", "named " + named)
        return self.places.assign(
            observed=column.converted(observed),
            predicted=column.converted(own["predicted"]),
            unpredicted=own["predicted"].isna(),
            outlier=own["outlier"],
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


def _calibration_errors(column: Column, evidence: Evidence, first: _Source) -> predicted.Errors:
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
    given = ((settings.library, settings.calibration), (settings.survey, settings.prediction))
    sources = [_Source.read(url, made, settings) for url, made in given if url and made]
    evidence = read_evidence(settings.calibration)
    columns = _columns(list(evidence), [source.table for source in sources], settings)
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
    last = sources[-1].table.source
    if table.empty:
        raise InputError(
            f"{last}: no spectrum gives a record ({sample_records.commonest_reasons(rows)}). "
            f"To map laboratory records alone, run global_maps."
        )
    sample_records.require_some_pft(table, last, settings)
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
