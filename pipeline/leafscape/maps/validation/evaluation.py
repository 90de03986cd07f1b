"""Scoring a fitted model's predictions of records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri

from leafscape.geo.sphere import chord_to_km, unit_vectors
from leafscape.maps.models.interface import Fitted, TrainingData
from leafscape.stats import scores
from leafscape.stats.mixture import crps

_BATCH = 8192
_MOST_FITTED = 20_000  # records on which pseudo-R2 is measured
_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
_DISTANCES_KM = np.array([0, 50, 100, 200, 400, 800, 1600])


@dataclass(frozen=True)
class Forecast:
    """Predictions of records: ``mean`` and ``sd`` on the model's scale, the rest natural."""

    mean: np.ndarray
    sd: np.ndarray
    best_guess: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def _forecasts(fitted: Fitted, data: TrainingData) -> dict[str, Forecast]:
    """Predict each fitted trait at each record's place and PFT, allowing for its own error."""
    first, place = data.distinct_points(by_pft=False)
    parts: dict[str, np.ndarray] = {}
    for start in range(0, len(first), _BATCH):
        rows = np.flatnonzero((place >= start) & (place < start + _BATCH))
        own, points = (
            (place[rows] - start, data.pft[rows]),
            data.take(first[start : start + _BATCH]).points(),
        )
        points.cover[own] = 1
        points.cover[:] /= points.cover.sum(axis=1, keepdims=True)
        for trait, found in fitted.predict(points).traits.items():
            variance = found.mean_variance + found.within_variance
            layers = found.mean, variance, found.best_guess, found.lower, found.upper
            values = [layer[own] for layer in layers if layer is not None]
            if trait in data.traits:
                parts.setdefault(trait, np.empty((len(values), len(data))))[:, rows] = values
    results, stated = {}, data.stated_variance()
    for column, trait in enumerate(data.traits):
        if trait in parts:
            mean, variance, *rules = parts[trait]
            sd, log_scale = np.sqrt(variance + stated[:, column]), data.log_scale[column]
            reach = ndtri(0.975) * sd
            usual = np.array([mean + log_scale * variance / 2, mean - reach, mean + reach])
            results[trait] = Forecast(mean, sd, *(rules or (np.exp(usual) if log_scale else usual)))
    return results


def forecast(fitted: Fitted, data: TrainingData, trait: str) -> Forecast:
    """Predict one trait for each record."""
    return _forecasts(fitted, data)[trait]


def fitted_values(fitted: Fitted, training: TrainingData) -> dict[str, np.ndarray]:
    """Give each trait's fitted and observed values, as two rows, on the model's scale."""
    some = training.take(np.arange(0, len(training), 1 + len(training) // _MOST_FITTED))
    fitted = fitted.unshared() if hasattr(fitted, "unshared") else fitted
    found = _forecasts(fitted, some) if len(some) else {}
    return {
        trait: np.array([found[trait].mean, observed])[:, np.isfinite(observed)]
        for trait, observed in zip(some.traits, some.values.T, strict=True)
        if trait in found
    }


def pseudo_r2(parts: Sequence[np.ndarray]) -> float:
    """Give the squared correlation of fitted and observed values."""
    pairs = np.hstack([np.empty((2, 0)), *parts])
    varies = pairs.size and np.ptp(pairs, axis=1).min() >= 1e-12
    return float(np.corrcoef(pairs)[0, 1] ** 2) if varies else np.nan


def held_out_table(
    fitted: Fitted, training: TrainingData, data: TrainingData, wanted: Mapping[str, np.ndarray]
) -> dict[str, pd.DataFrame]:
    """Predict the records marked for each trait, and say how far each is from a training record."""
    rows = np.flatnonzero(np.any(list(wanted.values()), axis=0))
    test, tables = data.take(rows), {}
    forecasts = _forecasts(fitted, test)
    for trait, marked in wanted.items():
        column, found = data.traits.index(trait), forecasts[trait]
        values, log_scale = test.values[:, column], test.log_scale[column]
        observed = np.exp(values) if log_scale else values
        measured = np.isfinite(training.values[:, training.traits.index(trait)])
        known = KDTree(unit_vectors(training.lat[measured], training.lon[measured]))
        tables[trait] = pd.DataFrame(
            {
                "record": rows,
                "lat": test.lat,
                "lon": test.lon,
                "cell": test.cell,
                "pft": test.pft + 1,
                "observed": observed,
                "predicted": found.best_guess,
                "lower": found.lower,
                "upper": found.upper,
                "crps": crps(observed, found.mean, found.sd, log_scale),
                "probability": ndtr((values - found.mean) / found.sd),
                "distance_km": chord_to_km(known.query(unit_vectors(test.lat, test.lon))[0]),
            }
        )[marked[rows]]
    return tables


def metrics(table: pd.DataFrame) -> dict[str, float]:
    """Score the rows of held-out tables, on the trait's natural scale."""
    observed, predicted = table["observed"], table["predicted"]
    return {
        "rmse": scores.rmse(observed, predicted),
        "r2": scores.r2(observed, predicted),
        "coverage": scores.coverage(observed, table["lower"], table["upper"]),
        "crps": float(table["crps"].mean()),
        "bias": scores.bias(observed, predicted),
    }


def overall_metrics(table: pd.DataFrame) -> dict[str, float]:
    """Add the R2 of the cells' means, which is what a map can explain, and the fit's pseudo-R2."""
    cells = table.groupby("cell")[["observed", "predicted"]].mean()
    return metrics(table) | {
        "cell_r2": scores.r2(cells["observed"], cells["predicted"]),
        "pseudo_r2": float(table["pseudo_r2"].iloc[0]),
    }


def error_by(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Score the records of each PFT or source."""
    return pd.DataFrame(
        {column: name, "records": len(rows)} | metrics(rows) for name, rows in table.groupby(column)
    )


def calibration_curve(table: pd.DataFrame) -> pd.DataFrame:
    """Give the share of records inside central intervals of several nominal levels."""
    needed = np.sort(np.abs(2 * table["probability"].to_numpy() - 1))
    covered = np.searchsorted(needed, _LEVELS, side="right") / len(needed)
    return pd.DataFrame({"nominal": _LEVELS, "coverage": covered})


def error_by_distance(table: pd.DataFrame) -> pd.DataFrame:
    """Score the records in bands of distance to the nearest training record."""
    start = _DISTANCES_KM[np.digitize(table["distance_km"], _DISTANCES_KM) - 1]
    return pd.DataFrame(
        {"from_km": band, "median_km": rows["distance_km"].median(), "records": len(rows)}
        | metrics(rows)
        for band, rows in table.groupby(start)
    )
