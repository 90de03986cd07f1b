"""The NNGP beside GPBoost, on the satellite data of Heaton et al. (2019).

Both fit a constant mean and a field with exponential covariance and a nugget, with 15 neighbours
in random order, on one thread. Both predict means and variances from as many neighbours as
leafscape chooses (45 here). GPBoost finds the maximum likelihood; leafscape samples the whole
posterior. Times are CPU seconds, which a busy machine hardly changes, and leave out compilation.
The data are in $LEAFSCAPE_DATA/benchmarks, derived from finnlindgren/heatoncomparison.
"""

import argparse
import json
import os
import platform
import sys
import time

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

import numpy as np
import pandas as pd

from leafscape.io.public import data_folder
from leafscape.maps.estimator import TraitRegressor
from leafscape.maps.numerics.nngp import Records, Shard, arrange
from leafscape.stats.scores import coverage, rmse
from leafscape.stats.sphere import EARTH_RADIUS_KM, unit_vectors

NEIGHBOURS = 15
NUGGET, SILL, SCALE_KM = 0.1, 6.0, 10.0  # where the likelihoods are timed


def best_time(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        value = call()
        times.append(time.process_time() - start)
    return min(times), value


def scored(test, seconds, mean, sd):
    observed = test["temperature"]
    return {
        "fit_and_predict_s": seconds,
        "rmse": rmse(observed, mean),
        "coverage": coverage(observed, mean - 1.96 * sd, mean + 1.96 * sd),
    }


def measure_leafscape(train, test, trend):
    def inputs(frame):
        return frame[["lat", "lon"]].join(frame[trend].add_prefix("trend_"))

    def fit_and_predict(train, test):
        model = TraitRegressor("spatial_free", distribution="normal", neighbours=NEIGHBOURS)
        model.fit(inputs(train), train["temperature"])
        return model, model.predict_distribution(inputs(test))

    fit_and_predict(train[:200], test[:10])
    seconds, (model, found) = best_time(lambda: fit_and_predict(train, test), 1)

    xyz, anomaly = unit_vectors(train["lat"], train["lon"]), anomalies(train)
    tree, order, starts = arrange(xyz, np.arange(len(xyz)), np.random.default_rng(0))
    records = Records(anomaly[order, None], starts)
    shard = Shard(slice(0, len(xyz)), tree, records, NEIGHBOURS)

    def negative_log_likelihood():
        parameters = np.array([[EARTH_RADIUS_KM / SCALE_KM], [SILL / NUGGET], [NUGGET]])
        log_determinant, gram = shard.terms(*parameters)
        constant = len(xyz) * np.log(2 * np.pi * NUGGET)
        return float(constant + log_determinant[0] + gram[0, 0, 0] / NUGGET) / 2

    each, value = best_time(negative_log_likelihood, 5)
    return scored(test, seconds, found.mean, found.sd) | {
        "likelihood_s": each,
        "negative_log_likelihood": value,
        "prediction_neighbours": model.fitted_.parts[0].field.neighbours,
        "likelihoods_in_fit": int(model.convergence_["draws"][0]),
        "effective_draws": float(model.convergence_["effective_draws"][0]),
    }


def anomalies(train):
    return (train["temperature"] - train["temperature"].mean()).to_numpy()


def measure_gpboost(train, test, trend, prediction_neighbours):
    import gpboost

    def places(frame):
        return EARTH_RADIUS_KM * unit_vectors(frame["lat"], frame["lon"])

    def design(frame):
        degrees = frame[trend] - train[trend].mean()
        return np.column_stack([np.ones(len(frame)), degrees])

    def build():
        return gpboost.GPModel(
            gp_coords=places(train),
            cov_function="exponential",
            gp_approx="vecchia",
            num_neighbors=NEIGHBOURS,
            num_parallel_threads=1,
        )

    def fit_and_predict():
        model = build()
        model.fit(y=train["temperature"].to_numpy(), X=design(train))
        model.set_prediction_data(num_neighbors_pred=prediction_neighbours)
        return model.predict(gp_coords_pred=places(test), X_pred=design(test), predict_var=True)

    seconds, found = best_time(fit_and_predict, 1)
    model, parameters = build(), np.array([NUGGET, SILL, SCALE_KM])
    each, value = best_time(lambda: model.neg_log_likelihood(parameters, anomalies(train)), 5)
    return scored(test, seconds, found["mu"], np.sqrt(found["var"])) | {
        "likelihood_s": each,
        "negative_log_likelihood": float(value),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="use one pixel in this many")
    parser.add_argument("--trend", action="store_true", help="add a linear trend to the mean")
    options = parser.parse_args()
    trend = ["lat", "lon"] if options.trend else []
    source = data_folder() / "benchmarks" / "satellite.csv.gz"
    if not source.exists():
        sys.exit(
            f"{source} is missing. Make it from Data/AllSatelliteTemps.RData of the GitHub "
            "repository finnlindgren/heatoncomparison, with the columns lon, lat, temperature and "
            "split (train or test)."
        )
    pixels = pd.read_csv(source)[:: options.every]
    train, test = (pixels[pixels["split"] == name] for name in ("train", "test"))
    print(
        f"{len(train):,} training and {len(test):,} test pixels; GPBoost takes minutes", flush=True
    )
    ours = measure_leafscape(train, test, trend)
    peer = measure_gpboost(train, test, trend, ours["prediction_neighbours"])
    print(
        pd.DataFrame({"leafscape": ours, "GPBoost": peer}).to_string(float_format="{:.4f}".format)
    )
    summary = {
        "speedup": peer["fit_and_predict_s"] / ours["fit_and_predict_s"],
        "likelihood_speedup": peer["likelihood_s"] / ours["likelihood_s"],
        "rmse_ratio": ours["rmse"] / peer["rmse"],
        "coverage": ours["coverage"],
        "leafscape": ours,
        "gpboost": peer,
        "sites": len(train),
        "neighbours": NEIGHBOURS,
        "threads": 1,
        "machine": platform.machine(),
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
