"""The NNGP beside GPBoost, on the satellite data of Heaton et al. (2019).

Both fit a constant mean and a field with exponential covariance and a nugget, on one thread.
GPBoost gets the sites in leafscape's random order, so both condition each on the same 15
neighbours; the order alone moves the test RMSE of either by a few percent. Both predict means and
variances from as many neighbours as leafscape chooses (45 here). GPBoost finds the maximum
likelihood; leafscape samples the whole posterior. Times are CPU seconds, without compilation.

The default model, `pooled`, runs beside the nearest that GPBoost has: one exponential field with a
linear trend in position, and as many neighbours in the fit and in prediction. GPBoost's Vecchia
approximation cannot sum fields of several ranges.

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

from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from leafscape.io.public import data_folder
from leafscape.maps.estimator import TraitRegressor
from leafscape.maps.models.nngp.kernels.likelihood import Records, Shard
from leafscape.maps.pfts import PftScheme
from leafscape.stats.scores import coverage, rmse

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


def timed_fit(name, train, test, **options):
    def fit_and_predict(train, test):
        model = TraitRegressor(name, distribution="normal", **options)
        model.fit(train[["lat", "lon", "pft"]], train["temperature"])
        return model, model.predict_distribution(test[["lat", "lon", "pft"]])

    fit_and_predict(train[:200], test[:10])
    seconds, (model, found) = best_time(lambda: fit_and_predict(train, test), 1)
    return model, scored(test, seconds, found.mean, found.sd)


def measure_leafscape(train, test, seed):
    """The figures, and the training rows in the order that the fit gave them."""
    model, figures = timed_fit("spatial_free", train, test, neighbours=NEIGHBOURS, seed=seed)
    field = model.fitted_.parts[0].field
    position = field.tree.nearest(unit_vectors(train["lat"], train["lon"]), 1)[:, 0]
    sites = len(position)
    records = Records(anomalies(train)[np.argsort(position), None], np.arange(sites + 1))
    shard = Shard(slice(0, sites), field.tree, records, NEIGHBOURS)

    def negative_log_likelihood():
        parameters = np.array([[EARTH_RADIUS_KM / SCALE_KM], [SILL / NUGGET], [NUGGET]])
        log_determinant, gram = shard.terms(*parameters)
        constant = sites * np.log(2 * np.pi * NUGGET)
        return float(constant + log_determinant[0] + gram[0, 0, 0] / NUGGET) / 2

    each, value = best_time(negative_log_likelihood, 5)
    figures |= {
        "likelihood_s": each,
        "negative_log_likelihood": value,
        "prediction_neighbours": field.neighbours,
        "likelihoods_in_fit": int(model.convergence_["draws"][0]),
        "effective_draws": float(model.convergence_["effective_draws"][0]),
    }
    return figures, train.iloc[np.argsort(field.tree.rank[position])]


def anomalies(train):
    return (train["temperature"] - train["temperature"].mean()).to_numpy()


def places(frame):
    return EARTH_RADIUS_KM * unit_vectors(frame["lat"], frame["lon"])


def gpboost_model(train, neighbours, ordering):
    import gpboost

    return gpboost.GPModel(
        gp_coords=places(train),
        cov_function="exponential",
        gp_approx="vecchia",
        num_neighbors=neighbours,
        vecchia_ordering=ordering,
        num_parallel_threads=1,
    )


def timed_gpboost(train, test, neighbours, prediction_neighbours, ordering, trend=()):
    def design(frame):
        return np.column_stack([np.ones(len(frame)), *(frame[x] - train[x].mean() for x in trend)])

    def fit_and_predict():
        model = gpboost_model(train, neighbours, ordering)
        model.fit(y=train["temperature"].to_numpy(), X=design(train))
        model.set_prediction_data(num_neighbors_pred=prediction_neighbours)
        return model.predict(gp_coords_pred=places(test), X_pred=design(test), predict_var=True)

    seconds, found = best_time(fit_and_predict, 1)
    return scored(test, seconds, found["mu"], np.sqrt(found["var"]))


def measure_gpboost(train, test, prediction_neighbours, ordering):
    model = gpboost_model(train, NEIGHBOURS, ordering)
    parameters = np.array([NUGGET, SILL, SCALE_KM])
    each, value = best_time(lambda: model.neg_log_likelihood(parameters, anomalies(train)), 5)
    return timed_gpboost(train, test, NEIGHBOURS, prediction_neighbours, ordering) | {
        "likelihood_s": each,
        "negative_log_likelihood": float(value),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="use one pixel in this many")
    parser.add_argument("--seed", type=int, default=0, help="of leafscape's ordering")
    parser.add_argument("--own-order", action="store_true", help="let GPBoost draw its own")
    options = parser.parse_args()
    source = data_folder() / "benchmarks" / "satellite.csv.gz"
    if not source.exists():
        sys.exit(
            f"{source} is missing. Make it from Data/AllSatelliteTemps.RData of the GitHub "
            "repository finnlindgren/heatoncomparison, with the columns lon, lat, temperature and "
            "split (train or test)."
        )
    pixels = pd.read_csv(source)[:: options.every].assign(pft=1)
    train, test = (pixels[pixels["split"] == name] for name in ("train", "test"))
    print(
        f"{len(train):,} training and {len(test):,} test pixels; GPBoost takes minutes", flush=True
    )
    ours, ordered = measure_leafscape(train, test, options.seed)
    rows, ordering = (train, "random") if options.own_order else (ordered, "none")
    peer = measure_gpboost(rows, test, ours["prediction_neighbours"], ordering)
    model, pooled = timed_fit("pooled", train, test, scheme=PftScheme(pfts=["land"]))
    neighbours = model.fitted_.model.neighbours
    nearest = timed_gpboost(
        train, test, -(-neighbours * 2 // 5), neighbours, "random", ("lat", "lon")
    )
    columns = {"spatial_free": ours, "GPBoost": peer, "pooled": pooled, "GPBoost, trend": nearest}
    print(pd.DataFrame(columns).to_string(float_format="{:.4f}".format))
    summary = {
        "speedup": peer["fit_and_predict_s"] / ours["fit_and_predict_s"],
        "likelihood_speedup": peer["likelihood_s"] / ours["likelihood_s"],
        "rmse_ratio": ours["rmse"] / peer["rmse"],
        "coverage": ours["coverage"],
        "leafscape": ours,
        "gpboost": peer,
        "pooled_speedup": nearest["fit_and_predict_s"] / pooled["fit_and_predict_s"],
        "pooled": pooled,
        "gpboost_with_trend": nearest,
        "sites": len(train),
        "neighbours": NEIGHBOURS,
        "threads": 1,
        "machine": platform.machine(),
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
