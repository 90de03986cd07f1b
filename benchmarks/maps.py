"""The global maps from the public data: their time and memory, and their accuracy.

    python benchmarks/maps.py [run] [paper] [blocks]

`run` is `make maps`, with the default model and with the paper's best. `blocks` uses seeds that
played no part in the pooled model's design.
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from metering import metered

import leafscape
from leafscape.engine.clusters.launch import Cluster

MODELS = ["spatial_narrow", "random_forest", "pooled"]
SEEDS = range(5)


def run(folder):
    return {
        model: metered("run", "global_maps", f"--set=model={model}", "--output", folder / model)
        for model in ("pooled", "spatial_narrow")
    }


def scores(folder, split, seeds):
    """Each score by metric, trait and seed, with a column for each model."""
    with Cluster("local") as cluster:
        tables = {}
        for seed in seeds:
            given = {"split": split, "models": MODELS, "seed": seed}
            job = leafscape.run("model_comparison", folder / split, cluster.client(), **given)
            tables[seed] = pd.read_csv(job / "comparison/scores.csv")
    rows = pd.concat(tables, names=["seed"]).query("metric in ['rmse', 'crps', 'coverage']")
    return rows.pivot_table("value", ["metric", "target", "seed"], "model")[MODELS]


def paper(folder):
    table = scores(folder, "paper", [0]).droplevel("seed")
    print(table.round(3))
    return table.loc["rmse", "pooled"].to_dict()


def blocks(folder):
    table = scores(folder, "blocks", SEEDS)
    means = table.groupby(["metric", "target"]).mean()
    print(table.round(3).to_string(), means.round(3), sep="\n")
    return (1 - means["pooled"] / means["spatial_narrow"])["rmse"].to_dict()


if __name__ == "__main__":
    parts = {"run": run, "paper": paper, "blocks": blocks}
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({name: parts[name](Path(folder)) for name in sys.argv[1:] or parts}))
