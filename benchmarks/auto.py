"""`calibration` with method=auto against Au's recipe and plain PLS, with groups held out.

    python benchmarks/auto.py [four] [others]

Needs the libraries in $LEAFSCAPE_DATA/spectra. `four` are the cases for which nested RMSEs of Au's
recipe are on record; `others` are traits and libraries beside them.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import leafscape
from leafscape.engine.clusters.launch import Cluster

# File, trait, group, and the nested RMSE of Au's recipe with a window of seven points.
CASES = {
    "four": [
        ("accp.csv.gz", "leaf_N_pct_mass", "site_code", 0.176),
        ("accp.csv.gz", "leaf_lignin_pct_mass", "site_code", 2.03),
        ("nasa_fft.csv.gz", "leaf_N_pct_mass", "site_code", 0.304),
        ("nasa_fft.csv.gz", "leaf_lignin_pct_mass", "site_code", 7.29),
    ],
    "others": [
        ("lopex.csv.gz", "leaf_N_pct_mass", "sample_id", np.nan),
        ("ely2019.csv", "N_g_m2", "Species_Code", np.nan),
        ("guiana_np.csv.gz", "leaf_P_pct_mass", "plot_code", np.nan),
    ],
}


def measure(client, file, trait, group, recipe_rmse):
    table = Path(os.environ["LEAFSCAPE_DATA"]) / "spectra" / file
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output = leafscape.run("calibration", folder, client, table=table, trait=trait, group=group)
        seconds = time.perf_counter() - start
        scores = pd.read_csv(output / "calibration" / "scores.csv")
    scores = scores[scores["split"] == "nested_grouped"].set_index(["model", "metric"])["value"]
    return {
        "library": file,
        "trait": trait,
        "au": recipe_rmse,
        "pls": scores["pls", "rmse"],
        "auto": scores["auto", "rmse"],
        "r2": scores["auto", "r2"],
        "coverage": scores["auto", "coverage"],
        "seconds": seconds,
    }


def main(parts):
    with Cluster("threads") as cluster:
        client = cluster.client()
        rows = pd.DataFrame([measure(client, *case) for part in parts for case in CASES[part]])
    print(rows.round(4).to_string(index=False))
    gains = {name: 1 - np.exp(np.log(rows["auto"] / rows[name]).mean()) for name in ("au", "pls")}
    print(json.dumps({f"gain_over_{name}": gain for name, gain in gains.items() if gain == gain}))


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
