"""From one library's scans and predictions of one trait to records that carry their errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.bridges.kernels import Measurement, fit_measurement
from leafscape.bridges.sample_records import first_reason
from leafscape.bridges.spectral_inputs import Column
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.maps import units
from leafscape.maps.records.merging import NO_COORDINATES
from leafscape.maps.traits import Trait
from leafscape.spectra.general.kernels import Agreement

FEWEST_SURVEY_PAIRS, FEWEST_SURVEY_CELLS = 30, 3
GROUPED, UNGROUPED, SURVEY = "held-out groups", "held-out samples", "the survey's own samples"
CAMPAIGNS = "held-out campaigns"
_SAME_SITE_DECIMALS = 2  # of a degree: about a kilometre
_NO_INFORMATION = 1.4  # SD of a log. Readers take a larger one for an SD in the trait's units.


@dataclass(frozen=True)
class Errors:
    """A measurement model and the pairs behind it, on the map model's scale."""

    basis: str
    pairs: pd.DataFrame  # a row a sample: observed, predicted, group and scans
    scan_variance: float  # among the scans of one sample
    measurement: Measurement | None

    @property
    def usable(self) -> Measurement | None:
        """The model, if the predictions say enough about the truth to use it."""
        return self.measurement if self.measurement and self.measurement.has_skill else None


def _numbered(*columns: pd.Series | np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(dict(enumerate(map(np.asarray, columns))))
    return frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()


def number_scans(places: pd.DataFrame, replicate_set: np.ndarray, cell_size: float) -> pd.DataFrame:
    """Add each scan's ``cell``, ``sample`` and ``record``, which is a species at a site."""
    lat, lon = (places[name].fillna(0).to_numpy() for name in ("lat", "lon"))
    position = Grid.at(cell_size, "cell_size").locate(lat, lon) if cell_size else (lat, lon)
    cell = _numbered(*position, places["lat"].isna())
    # Names such as 1, 2, 3 may start again at each site.
    sample = _numbered(replicate_set, cell, places["species"])
    first = places.iloc[np.unique(sample, return_index=True)[1][sample]]
    unnamed = np.where(places["species"] == "", sample, -1)
    record = _numbered(first["species"], first["pft"], first["lat"], first["lon"], unnamed)
    return places.assign(cell=cell, sample=sample, record=record)


def _errors(basis: str, scans: pd.DataFrame, trait: Trait) -> Errors:
    scans = scans.dropna(subset=["observed", "predicted"])
    scaled = {name: trait.to_model(scans[name].to_numpy()) for name in ("observed", "predicted")}
    samples = scans.assign(**scaled).groupby("sample")
    pairs = samples[["observed", "predicted"]].mean()
    pairs = pairs.assign(group=samples["group"].first(), scans=samples.size())
    scatter = np.nan_to_num(samples["predicted"].var().mean())
    truth, predicted, group = (pairs[name].to_numpy() for name in pairs.columns[:3])
    fitted = fit_measurement(truth, predicted, group, trait.is_log)
    return Errors(basis, pairs, float(scatter), fitted)


def calibration_errors(
    pairs: pd.DataFrame, grouped: bool, places: pd.DataFrame | None, trait: Trait
) -> Errors:
    """Learn from out-of-fold pairs. ``places`` has the library's lat and lon, by label.

    Folds that split sites hide the error that a site shares. The pairs then count as one group,
    which leaves that error to its prior.
    """
    names = pairs.index.astype(str).str.replace(r"#\d+$", "", regex=True)
    pairs = pairs.assign(sample=_numbered(names, pairs["group"], pairs["observed"]))
    if grouped and places is not None:
        sites = places.reindex(pairs.index)[["lat", "lon"]].round(_SAME_SITE_DECIMALS)
        groups_at_site = pairs["group"].groupby([sites["lat"], sites["lon"]]).transform("nunique")
        grouped = not (groups_at_site > 1).mean() > 0.5
    if grouped:
        return _errors(GROUPED, pairs, trait)
    return _errors(UNGROUPED, pairs.assign(group=0), trait)


def general_errors(agreement: Agreement, column: Column) -> Errors:
    """The general model's errors. A survey is one more campaign, with an offset of its own.

    Its campaigns name no sites, so the error within one is split evenly, as the prior has it.
    """
    trait = column.trait
    if not trait.is_log:
        raise InputError(f"declared_traits: the general model needs {trait.name} to be log-normal")
    means = column.converted(pd.Series(np.exp([agreement.centre, agreement.level])))
    centre, level = trait.to_model(means.to_numpy()).tolist()
    measurement = Measurement(
        samples=agreement.samples,
        groups=agreement.campaigns,
        power=0.0,
        span=(level, level, level),
        r2=agreement.r2,
        centre=centre,
        level=level,
        level_se=agreement.campaign_sd,
        slope=agreement.slope,
        slope_se=agreement.slope_se,
        own_sd=agreement.own_sd / np.sqrt(2),
        group_sd=agreement.own_sd / np.sqrt(2),
    )
    no_pairs = pd.DataFrame(columns=["observed", "predicted", "group", "scans"], dtype=float)
    return Errors(CAMPAIGNS, no_pairs, 0.0, measurement)


def survey_errors(scans: pd.DataFrame, trait: Trait) -> Errors | None:
    """Learn from a survey's own laboratory values, if it has enough at enough sites."""
    own = scans[~scans["outlier"] & ~scans["calibrated"]].dropna(subset=["observed", "predicted"])
    if own["sample"].nunique() < FEWEST_SURVEY_PAIRS or own["cell"].nunique() < FEWEST_SURVEY_CELLS:
        return None
    return _errors(SURVEY, own.assign(group=own["cell"]), trait)


def sort_scans(scans: pd.DataFrame, errors: Errors, trait: Trait) -> pd.DataFrame:
    """Add each scan's ``reason`` to be left out, and whether its sample is ``measured``."""
    measured = scans["observed"].notna().groupby(scans["sample"]).transform("any")
    unshrunk = scans["predicted"].to_numpy()
    if measurement := errors.usable:
        unshrunk = trait.from_model(measurement.unshrunk(trait.to_model(unshrunk)))
    impossible = np.isnan(unshrunk) | units.impossible(unshrunk, trait)
    reasons = {
        NO_COORDINATES: scans["lat"].isna(),
        "the same spectrum is in the calibration's library": scans["repeated"],
        "the calibration has no skill": ~measured & (measurement is None),
        "the spectrum could not be predicted": ~measured & scans["unpredicted"],
        "the spectrum lies outside the calibration": ~measured & scans["outlier"],
        f"the predicted {units.impossible_reason(trait)}": ~measured & impossible,
    }
    return scans.assign(measured=measured, reason=first_reason(reasons))


def laboratory_values(scans: pd.DataFrame, trait: Trait) -> pd.DataFrame:
    """By record, the mean of its samples' laboratory values."""
    kept = scans[scans["measured"] & (scans["reason"] == "")]
    by_sample = kept.groupby(["record", "sample"])["observed"].mean()
    return by_sample.groupby("record").mean().to_frame(trait.name)


def predicted_values(
    scans: pd.DataFrame, errors: Errors, trait: Trait, transfer_bias: float
) -> pd.DataFrame:
    """By record, the mean of its samples' unshrunk predictions, and its three errors."""
    kept = scans[~scans["measured"] & (scans["reason"] == "")]
    if kept.empty or (measurement := errors.usable) is None:
        return pd.DataFrame(index=pd.Index([], dtype=int, name="record"))
    by_sample = kept.assign(value=trait.to_model(kept["predicted"].to_numpy())).groupby("sample")
    samples = by_sample[["record", "cell", "group"]].first()
    samples["value"] = measurement.unshrunk(by_sample["value"].mean().to_numpy())
    # A sample with fewer scans than the calibration's keeps more of their noise.
    fewer = (1 / by_sample.size() - (1 / errors.pairs["scans"]).mean()).clip(lower=0).fillna(0)
    samples["variance"] = measurement.own_sd**2 + errors.scan_variance * fewer

    in_cell = samples.groupby("cell")["value"]
    cells = (1 / in_cell.transform("size")).groupby(samples["group"]).transform("sum").clip(lower=1)
    samples["shared"] = measurement.site_error(in_cell.transform("mean"), cells)

    truth = errors.pairs["observed"]
    typical = 1 if trait.is_log else max(abs(truth.mean()), truth.std())
    if errors.basis != SURVEY:
        # Prediction has judged how far off these spectra may be, as a batch.
        transfer_bias = max(transfer_bias, kept["batch_error"].median())
    widest = _NO_INFORMATION if trait.is_log else np.inf
    records = samples.groupby("record")
    own = np.sqrt(records["variance"].sum()) / records.size() / measurement.slope
    return pd.DataFrame(
        {
            trait.name: trait.from_model(records["value"].mean()),
            f"{trait.name}_error": own,
            f"{trait.name}_site_error": records["shared"].mean().clip(upper=widest),
            f"{trait.name}_bias": min(measurement.bias(transfer_bias * typical), widest),
        },
        index=own.index,
    )
