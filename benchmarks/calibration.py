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
from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra import calibrate

TRAITS = "leaf_N_pct_mass,leaf_lignin_pct_mass"
LIBRARIES = {"accp": "site_code", "nasa_fft": "site_code", "lopex": "sample_id"}
SEEDS = 8
GRID = np.arange(400, 2501, 10.0)


def real_scores(name, group):
    table = Path(os.environ["LEAFSCAPE_DATA"], "spectra", f"{name}.csv.gz")
    settings = {"trait": TRAITS, "group": group, "method": "pls", "learning_curves": False}
    with tempfile.TemporaryDirectory() as folder:
        job = leafscape.run("calibration", folder, table=table, **settings)
        scores = pd.read_csv(job / "calibration/scores.csv").query("model == 'pls'")
    return {
        f"{name} {row.target} {row.split} {row.metric}": round(row.value, 3)
        for row in scores.query("metric in ['rmse', 'r2', 'coverage']").itertuples()
    }


def coverage_at_new_sites(seed):
    def simulated(**design):
        _, spectra, columns = simulate_library(seed, wavelengths=GRID, **design)
        return pd.DataFrame(spectra, columns=GRID).assign(n=columns["leaf_n"], site=columns["site"])

    known, new = (
        simulated(samples=300, sites=20),
        simulated(samples=2000, sites=200, first_site=100),
    )
    model = calibrate(known, "n", group="site", method="pls", validation=new, seed=seed)
    coverage = model["score"].sel(model="pls", metric="coverage")
    return coverage.drop_sel(split="nested_grouped").item()


def main():
    coverage = list(map(coverage_at_new_sites, range(SEEDS)))
    results = {"coverage": np.mean(coverage), "coverage_by_seed": coverage}
    for name, group in LIBRARIES.items():
        results |= real_scores(name, group)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
