"""Scoring a fitted model's predictions of records."""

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


def forecast(fitted: Fitted, data: TrainingData, trait: str) -> Forecast:
    """Predict one trait for each record's place and PFT, allowing for the record's own error."""
    column = data.traits.index(trait)
    natural = np.exp if data.log_scale[column] else np.asarray
    results = np.empty((5, len(data)))
    for start in range(0, len(data), _BATCH):
        batch = data.take(np.arange(start, min(start + _BATCH, len(data))))
        found = fitted.predict(batch.points()).traits[trait]
        own = np.arange(len(batch)), batch.pft
        mean, variance = found.mean[own], found.mean_variance[own] + found.within_variance[own]
        sd = np.sqrt(variance + batch.stated_variance()[:, column])
        expected = np.exp(mean + variance / 2) if data.log_scale[column] else mean
        usual = expected, natural(mean + ndtri(0.025) * sd), natural(mean + ndtri(0.975) * sd)
        rules = zip((found.best_guess, found.lower, found.upper), usual, strict=True)
        chosen = [default if rule is None else rule[own] for rule, default in rules]
        results[:, start : start + _BATCH] = mean, sd, *chosen
    return Forecast(*results)


def pseudo_r2(fitted: Fitted, training: TrainingData, trait: str) -> float:
    """Squared correlation of fitted and observed values on the model's scale; NaN if constant."""
    observed = training.values[:, training.traits.index(trait)]
    rows = np.flatnonzero(np.isfinite(observed))
    rows = rows[:: -(-len(rows) // _MOST_FITTED)]
    means = forecast(fitted, training.take(rows), trait).mean
    if min(np.ptp(means), np.ptp(observed[rows])) < 1e-12:
        return float("nan")
    return float(np.corrcoef(means, observed[rows])[0, 1] ** 2)


def held_out_table(
    fitted: Fitted, training: TrainingData, test: TrainingData, trait: str
) -> pd.DataFrame:
    """Predict the test records, which all have the trait, and say how far each is from help."""
    column = test.traits.index(trait)
    values, log_scale = test.values[:, column], test.log_scale[column]
    observed, found = np.exp(values) if log_scale else values, forecast(fitted, test, trait)
    measured = np.isfinite(training.values[:, column])
    known = KDTree(unit_vectors(training.lat[measured], training.lon[measured]))
    return pd.DataFrame(
        {
            "lat": test.lat,
            "lon": test.lon,
            "pft": test.pft + 1,
            "observed": observed,
            "predicted": found.best_guess,
            "lower": found.lower,
            "upper": found.upper,
            "crps": crps(observed, found.mean, found.sd, log_scale),
            "probability": ndtr((values - found.mean) / found.sd),
            "distance_km": chord_to_km(known.query(unit_vectors(test.lat, test.lon))[0]),
        }
    )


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
