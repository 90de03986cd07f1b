"""`transfer_model`: a model adapted to another campaign with a few new laboratory values."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import Runner, current_runner
from leafscape.errors import InputError
from leafscape.io import stores
from leafscape.io.models import to_dataset
from leafscape.spectra.general import shipped
from leafscape.spectra.general.kernels import GeneralModel
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.library.store import Library, LibraryFacts
from leafscape.spectra.models import applying
from leafscape.spectra.models.kernels.intervals import half_widths
from leafscape.spectra.models.model import KIND, Fingerprints
from leafscape.spectra.prediction import kernels as judging
from leafscape.spectra.prediction.loading import TRANSFERRED, load_models
from leafscape.spectra.prediction.models import (
    Base,
    Calibrated,
    General,
    Model,
    Opinions,
    Scans,
    StoredTransfers,
    Transferred,
)
from leafscape.spectra.prediction.predicting import NO_LEAF, laboratory_values
from leafscape.spectra.transfer import kernels
from leafscape.stats import scores

FEWEST_SAMPLES, MOST_SPECTRA = 5, 5_000
SPLIT, ORIGINAL = "nested_new_samples", "original"
_MOST_FOLDS = 50
# Ridges, as shares of a bin's mean variance in the calibration.
_REFIT_RIDGE, _UPDATE_RIDGE = 1e-3, 3e-3
# A model that knows the trait helps only in like units, and no bias is as large as a unit's step.
_FARTHEST_RATIO = 3.0


def transfer_model(
    model: Any,
    spectra: Any,
    *,
    trait: str | Sequence[str] | None = None,
    column: str | None = None,
    transform: str | None = None,
) -> xr.Dataset:
    """Adapt a model to another instrument or campaign, with 5 to 50 new reference leaves.

    Cross-validation on those leaves chooses among an offset, a slope and offset, and refitting
    with them weighted. It also gives the new intervals.

    Parameters
    ----------
    model : "general", path, xarray.Dataset or pandas.DataFrame
        Any model that `predict` takes.
    spectra : xarray.Dataset, pandas.DataFrame or path
        Spectra of the new campaign, some or all with laboratory values.
    trait : str or list of str, optional
        Which of the model's traits to adapt. By default each that ``spectra`` has values of.
    column : str, optional
        The column of laboratory values, if it is not headed as the model's trait is.
    transform : {"none", "sqrt", "log", "log10"}, optional
        As for `predict`.

    Returns
    -------
    xarray.Dataset
        The contents of ``model.zarr``, which `predict` takes as its model. ``predicted`` has each
        new leaf's cross-validated prediction, and ``attrs["scores"]`` the rows of ``scores.csv``
        as JSON.

    Raises
    ------
    InputError
        If the model cannot be applied to these spectra, or too few have a laboratory value.
    """
    traits = [trait] if isinstance(trait, str) else list(trait or ())
    library = as_library(spectra, runner := current_runner())
    models = adaptable(load_models(model, traits, transform), library, traits, column)
    results = [adapt(runner, library, each, column) for each in models]
    rows = [row for each in results for row in each.scores]
    return runner.annotated(model_dataset(results).assign_attrs(scores=json.dumps(rows)))


def adaptable(
    models: list[Model], library: LibraryFacts, traits: list[str], column: str | None
) -> list[Base]:
    """The models that the library has laboratory values for. A former transfer is replaced."""
    bases: list[Any] = [m.opinions.base if isinstance(m, Transferred) else m for m in models]
    if column:
        if len(bases) > 1:
            raise InputError("column: say with `trait` which of the model's traits it holds")
        library.check_numeric(library.require(column))
        return bases
    found = [model for model in bases if model.laboratory_column(library)]
    if lacking := [model for model in bases if model not in found and (traits or not found)]:
        for heading in filter(None, (library.find(model.trait) for model in lacking)):
            library.check_numeric(heading)
        raise InputError(
            f"{library.source}: no column of laboratory values of "
            f"{' or '.join(model.trait for model in lacking)}; name one with `column`. Its columns "
            f"of numbers are: {', '.join(library.numeric[:20]) or 'none'}"
        )
    return found


@dataclass(frozen=True)
class Transfer:
    """A transferred model, and the evidence for it."""

    model: Transferred
    leaves: pd.DataFrame  # the new spectra, indexed by their rows in the library
    scores: list[dict[str, Any]]
    censored: int


def adapt(
    runner: Runner,
    library: Library,
    base: Base,
    column: str | None = None,
    general: GeneralModel | None = None,
) -> Transfer:
    """Adapt one trait's model. ``general`` stands in for the general model that is shipped."""
    base.check(library)
    scans, rows, samples, observed, censored = _reference_scans(runner, library, base, column)
    opinions, covariance = _opinions(base, scans, observed, general or shipped.general_model())
    answer, predictions, bins = opinions.of(scans)
    leaves, axes = kernels.Leaves(predictions, bins, observed), _update_axes(covariance, bins)
    corrections, method = kernels.fit_methods(leaves.by_sample(samples), axes)
    chosen, by_method = kernels.cross_validate(leaves, samples, samples % _MOST_FOLDS, axes)
    is_positive = observed.min() >= 0 and base.is_positive
    floor = float(observed.min() / 10) if is_positive else None
    least = -np.inf if floor is None else floor
    held_out = {Transferred.KIND: chosen, **by_method}
    held_out = {name: own.clip(least) for name, own in held_out.items()}
    predicted = held_out[Transferred.KIND]
    widths = kernels.fit_widths(predicted, observed, samples.max() + 1)
    further = 0.0 if covariance is None else covariance
    apart = predicted - answer.predicted
    usual = judging.fit_yardstick(bins, samples, apart, float(observed.std()), further)
    # On another campaign the correction itself may be wrong, so none of it counts as usual.
    usual = replace(usual, disagreement=0.0)
    t2_ratio = usual.distances(bins) / usual.far
    has_q = np.isfinite(answer.q_ratio).all()
    correction = corrections[method]
    if method != kernels.REFIT:
        opinions = replace(opinions, refitted=None, general=None)
        correction = replace(correction, weights=correction.weights[:1])
    model = Transferred(
        trait=base.trait,
        method=method,
        opinions=opinions,
        correction=correction,
        floor=floor,
        widths=widths,
        usual=usual,
        q_limit=max(1.0, judging.upper_fence(answer.q_ratio)) if has_q else 1.0,
        scores=applying.metrics_of(observed, predicted),
        fingerprints=Fingerprints(observed, t2_ratio),
    )
    for credit in model.credits:
        runner.credit(credit)
    reach = half_widths(widths, predicted)
    evidence = {
        "sample": library.labels()[rows],
        "observed": observed,
        ORIGINAL: answer.predicted,
        "predicted": predicted,
        "lower": (predicted - reach).clip(min(least, 0)),
        "upper": predicted + reach,
        "group": samples,
        "t2_ratio": t2_ratio,
    }
    scored = [
        row
        for name, own in (held_out | {ORIGINAL: answer.predicted}).items()
        for row in scores.score_rows(base.trait, name, SPLIT, applying.metrics_of(observed, own))
    ]
    return Transfer(model, pd.DataFrame(evidence, rows), scored, censored)


def _reference_scans(
    runner: Runner, library: Library, base: Base, column: str | None
) -> tuple[Scans, np.ndarray, np.ndarray, np.ndarray, int]:
    """The scans that have a laboratory value and a prediction; their rows, samples and values."""
    fate = f"not used to transfer {base.trait}"
    observed, found = laboratory_values(runner, library, base, fate, column)
    if found["unusable"]:
        raise InputError(found["unusable"])
    rows = np.flatnonzero(np.isfinite(observed))
    if len(rows) > MOST_SPECTRA:
        raise InputError(
            f"{library.source}: {len(rows):,} spectra have a value of {base.trait}, and a transfer "
            f"takes at most {MOST_SPECTRA:,}. So many are better used in a calibration of their own"
        )

    def read(rows: np.ndarray) -> Scans:
        columns = {name: library.values(name)[rows] for name in base.columns}
        return Scans(library.read(rows), library, columns)

    given = len(rows)
    if given:
        answer = base.apply(read(rows))
        no_leaf = np.broadcast_to(answer.no_leaf, given)
        usable = np.isfinite(answer.predicted)
        applying.leave_out(runner, library, rows[no_leaf], f"{fate}: {NO_LEAF}")
        gaps = rows[~usable & ~no_leaf]
        applying.leave_out(runner, library, gaps, f"{fate}: {applying.NO_PREDICTION}")
        rows = rows[usable]
    heading = found["column"]
    samples, distinct = pd.factorize(
        library.replicates(applying.compounds_of(library, heading))[rows]
    )
    if (count := len(distinct)) < FEWEST_SAMPLES:
        unfit = f" The model cannot predict {given - len(rows)} more." * (given > len(rows))
        raise InputError(
            f"{library.source}: a transfer needs {FEWEST_SAMPLES} samples with a laboratory value "
            f"of {base.trait}, and there are {count}; 20 are better.{unfit}"
        )
    if np.ptp(observed[rows]) == 0:
        raise InputError(f"{library.source}: every value of {heading!r} is the same")
    return read(rows), rows, samples, observed[rows], found["censored"]


def _opinions(
    base: Base, scans: Scans, observed: np.ndarray, general: GeneralModel
) -> tuple[Opinions, np.ndarray | None]:
    """The models to weigh, and the covariance of the calibration's log bins if it is known."""
    kept = np.flatnonzero(np.isfinite(base.log_bins(scans)).all(axis=0))
    if isinstance(base, General):
        return Opinions(base, None, None, kept.tolist()), base.fitted.covariance[np.ix_(kept, kept)]
    refitted = covariance = second = None
    if isinstance(base, Calibrated) and (samples := base.fitted.samples):
        bins = judging.log_bins(samples.spectra, base.fitted.quantity)
        refitted = judging.fit_ridge(bins, samples.observed, _REFIT_RIDGE)
        covariance = judging.covariance_of(bins)
    if named := base.as_general():
        second = General(named[0], general)
        try:
            second.check(scans.library)
            ratio = second.apply(scans).predicted.mean() / (named[1] * observed.mean())
        except InputError:
            ratio = np.nan
        second = second if 1 / _FARTHEST_RATIO < ratio < _FARTHEST_RATIO else None
    return Opinions(base, refitted, second, kept.tolist()), covariance


def _update_axes(covariance: np.ndarray | None, bins: np.ndarray) -> np.ndarray:
    """With no calibration spectra at hand, the new leaves say how spectra vary."""
    if covariance is None:
        return judging.whitening(judging.covariance_of(bins), 1.0)
    return judging.whitening(covariance, _UPDATE_RIDGE)


_EVIDENCE = {
    "observed": "laboratory value",
    ORIGINAL: "prediction before the transfer",
    "predicted": "cross-validated prediction after the transfer",
    "lower": "lower end of the 95% interval",
    "upper": "upper end of the 95% interval",
    "group": "sample, whose replicates were held out together",
    "t2_ratio": "T2 over its limit, by which a spectrum is known again",
}


def model_dataset(results: list[Transfer]) -> xr.Dataset:
    """The contents of model.zarr: the models, beside the new leaves' predictions."""
    labels = pd.concat([each.leaves["sample"] for each in results]).groupby(level=0).first()
    traits, units = zip(*((each.model.trait, each.model.units) for each in results), strict=True)
    dataset = to_dataset(StoredTransfers({each.model.trait: each.model for each in results}))
    dataset = dataset.assign_coords(trait=list(traits), sample=labels.to_numpy(object))
    of_traits = units[0] if len(set(units)) == 1 and units[0] else "those of each trait"
    for name, meaning in _EVIDENCE.items():
        attrs = {"long_name": meaning, "units": "1" if name in ("group", "t2_ratio") else of_traits}
        values = [each.leaves[name].reindex(labels.index).to_numpy(float) for each in results]
        dataset[name] = (("trait", "sample"), np.array(values), attrs)
    return dataset.assign_attrs({TRANSFERRED: 1, **stores.stamp(KIND)})
