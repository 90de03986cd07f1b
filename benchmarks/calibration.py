"""The accuracy of plain PLS on the real libraries, and its intervals' coverage on simulated ones.

The real libraries are read from $LEAFSCAPE_DATA/spectra.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import leafscape
from leafscape.engine.clusters.launch import Cluster

PLAIN = {"method": "pls", "learning_curves": False}
TRAITS = "leaf_N_pct_mass,leaf_lignin_pct_mass"
LIBRARIES = {"accp": "site_code", "nasa_fft": "site_code", "lopex": "sample_id"}
SEEDS = 8
CALIBRATION_SITES = {"samples": 300, "sites": 20, "replicates": 1, "spacing": 10}
NEW_SITES = {"samples": 2000, "sites": 200, "replicates": 1, "spacing": 10, "first_site": 100}


def real_scores(client, folder):
    results = {}
    for name, group in LIBRARIES.items():
        table = Path(os.environ["LEAFSCAPE_DATA"], "spectra", f"{name}.csv.gz")
        settings = {"table": table, "trait": TRAITS, "group": group, **PLAIN}
        job = leafscape.run("calibration", folder / name, client, **settings)
        scores = pd.read_csv(job / "calibration/scores.csv").query("model == 'pls'")
        for row in scores.query("metric in ['rmse', 'r2', 'coverage']").itertuples():
            results[f"{name} {row.target} {row.split} {row.metric}"] = round(row.value, 3)
    return results


def coverage_at_new_sites(client, folder, seed):
    def step(name, kind, **settings):
        return leafscape.run_step(kind, folder / f"{name}{seed}", client, seed=seed, **settings)

    known = step("known", "simulate_spectra", **CALIBRATION_SITES)
    new = step("new", "simulate_spectra", **NEW_SITES)
    model = step("model", "calibration", table=known, trait="leaf_n", group="site", **PLAIN)
    scores = pd.read_csv(step("predicted", "prediction", model=model, table=new) / "scores.csv")
    return scores.set_index("metric")["value"]["coverage"]


def main():
    with tempfile.TemporaryDirectory() as scratch, Cluster("threads") as cluster:
        client, folder = cluster.client(), Path(scratch)
        results = real_scores(client, folder)
        coverage = [coverage_at_new_sites(client, folder, seed) for seed in range(SEEDS)]
    print(json.dumps({"coverage": np.mean(coverage), "coverage_by_seed": coverage, **results}))


if __name__ == "__main__":
    main()
