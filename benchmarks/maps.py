"""The global maps from the public data: their time and memory, and their accuracy.

    python benchmarks/maps.py [run] [wolf] [paper] [blocks] [traits]

`run` is `make maps`, with the default model and with the paper's best. `wolf` correlates the
default maps with those of Wolf et al. (2022), which are under $LEAFSCAPE_DATA/validation: both
are averaged on the log scale over 2 degree boxes that share four or more half-degree cells, and
boxes are weighted by area. `blocks` averages over three seeds.
`traits` gives the CPU time of the pooled fit of 3, 6 and 12 traits, which are the public three
repeated with SIMULATED noise.
"""

import functools
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

import numpy as np
import pandas as pd
import rasterio
from metering import metered

import leafscape
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.runner import Runner
from leafscape.io.public import data_folder
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions
from leafscape.maps.models.training import training_data
from leafscape.maps.sites import Sites
from leafscape.maps.sites.join import join_sites

MODELS = ["spatial_narrow", "random_forest", "pooled"]
METRICS = ["rmse", "crps", "coverage", "cell_r2"]
SEEDS = range(3)
WOLF_NAMES = {"sla": "sla", "leaf_n": "n", "leaf_p": "p"}


@functools.cache
def mapped(folder, model):
    return metered("run", "global_maps", f"--set=model={model}", "--output", folder / model)


def run(folder):
    return {model: mapped(folder, model) for model in ("pooled", "spatial_narrow")}


def wolf_correlation(means, name):
    cells = np.log(means).to_series().dropna().rename("ours").reset_index()
    with rasterio.open(data_folder() / f"validation/wolf2022_inat_{name}_ln.tif") as rival:
        values = rival.read(1, masked=True).astype(float).filled(np.nan)
        row, column = np.array(rasterio.transform.rowcol(rival.transform, cells.lon, cells.lat))
    inside = (row >= 0) & (row < len(values))
    cells = cells[inside].assign(theirs=values[row[inside], column[inside]]).dropna()
    boxes = cells.groupby([cells["lat"] // 2, cells["lon"] // 2])[["ours", "theirs"]]
    boxes = boxes.mean()[boxes.size() >= 4]
    area = np.cos(np.radians(2 * boxes.index.get_level_values("lat") + 1))
    covariance = np.cov(boxes.T, aweights=area)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def wolf(folder):
    mapped(folder, "pooled")
    maps = leafscape.open(folder / "pooled")
    return {t: wolf_correlation(maps[f"{t}_mean"], name) for t, name in WOLF_NAMES.items()}


def scores(folder, split, seeds):
    """Each score by metric, trait and seed, with a column for each model."""
    with Cluster("local") as cluster:
        tables = {}
        for seed in seeds:
            given = {"split": split, "models": MODELS, "seed": seed}
            job = leafscape.run("model_comparison", folder / split, cluster.client(), **given)
            tables[seed] = pd.read_csv(job / "comparison/scores.csv")
    rows = pd.concat(tables, names=["seed"])
    rows = rows[rows["metric"].isin(METRICS)]
    return rows.pivot_table("value", ["metric", "target", "seed"], "model")[MODELS]


def paper(folder):
    table = scores(folder, "paper", [0]).droplevel("seed")
    print(table.round(3))
    return table.loc["rmse", "pooled"].to_dict()


def blocks(folder):
    table = scores(folder, "blocks", SEEDS)
    means = table.groupby(["metric", "target"]).mean()
    print(table.round(3).to_string(), means.round(3), sep="\n")
    gain = 1 - means["pooled"] / means["random_forest"]
    return {metric: means["pooled"][metric].to_dict() for metric in METRICS} | {
        "rmse_below_forest": gain["rmse"].to_dict(),
        "crps_below_forest": gain["crps"].to_dict(),
    }


def traits(folder):
    pooled, rng = get_model("pooled"), np.random.default_rng(0)
    data = training_data(Sites(join_sites()), [pooled])
    data, seconds = data.take(data.pft >= 0), {}
    pooled.fit(data.take(np.arange(0, len(data), 30)), FitOptions(), Runner())  # loads the kernels
    cell = np.unique(data.cell, return_inverse=True)[1]
    for count in (3, 6, 12):
        none = np.zeros((len(data), count))
        noise = rng.normal(0, 0.2, none.shape) + rng.normal(0, 0.15, none.shape)[cell]
        wide = replace(
            data,
            traits=tuple(f"trait_{number}" for number in range(count)),
            log_scale=(True,) * count,
            values=data.values[:, np.arange(count) % 3] + noise,
            error_sd=none,
            site_error_sd=none,
            bias_loading=none,
            bias_source=np.full(none.shape, -1),
        )
        start = time.process_time()
        pooled.fit(wide, FitOptions(), Runner())
        seconds[count] = time.process_time() - start
    return {"cpu_seconds": seconds, "twelve_over_three": seconds[12] / seconds[3]}


if __name__ == "__main__":
    parts = {"run": run, "wolf": wolf, "paper": paper, "blocks": blocks, "traits": traits}
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({name: parts[name](Path(folder)) for name in sys.argv[1:] or parts}))
