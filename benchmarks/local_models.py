"""The figures of LM-WEVC: the size of its test, simulated libraries, and the real ones.

    python benchmarks/local_models.py [test] [simulated] [real]

`real` needs the libraries in $LEAFSCAPE_DATA/spectra, and reads the public climate and soil grids.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import leafscape
from leafscape.engine.clusters.launch import Cluster
from leafscape.spectra.numerics.permutation import mic_association
from leafscape.spectra.numerics.plantation import WEIGHTS

PAIRS = 600
SIMULATED = ["parent_material", "slope", "aspect", "elevation", "temperature", "stand_age"]
# Seeds, and settings of the simulator. Noise keeps the global model's R2 near 0.6.
SCENARIOS = {
    "planted": (24, {}),
    "one relation everywhere": (8, {"local_relations": 0, "noise": 0.55}),
    "irrelevant": (10, {"environment_matters": False, "noise": 0.55}),
}
CLIMATE = ["myT", "pre", "rad", "pH"]
REAL = [
    ("accp.csv.gz", "leaf_N_pct_mass", "site_code", ["species", *CLIMATE]),
    ("nasa_fft.csv.gz", "leaf_N_pct_mass", "site_code", ["species", "canopy_position", *CLIMATE]),
    (
        "nasa_fft.csv.gz",
        "leaf_lignin_pct_mass",
        "site_code",
        ["species", "canopy_position", *CLIMATE],
    ),
    (
        "guiana_np.csv.gz",
        "leaf_P_pct_mass",
        "plot_code",
        ["site_code", "season", "branch", "height_m"],
    ),
]


def size_of_test(client, folder):
    """The share of unrelated pairs of 180 samples that are called significant."""
    rng, site = (
        np.random.default_rng(0),
        np.repeat(np.arange(9), [14, 16, 18, 20, 20, 20, 22, 24, 26]),
    )

    def draw(between, within):
        return between * rng.normal(size=9)[site] + within * rng.normal(size=180)

    designs = {
        "no sites": lambda: (draw(0, 1), draw(0, 1), False, {}),
        "constant in sites": lambda: (draw(1, 0), draw(1, 1), False, {"site": site}),
        "partly by site": lambda: (draw(1, 0.5), draw(1, 1), False, {"site": site}),
        "categories of sites": lambda: (
            rng.permutation(9)[site] % 5,
            draw(1, 1),
            True,
            {"site": site},
        ),
        "constant in sites, plain test": lambda: (draw(1, 0), draw(1, 1), False, {}),
    }
    shares = {}
    for name, design in designs.items():
        pairs = (design() for _ in range(PAIRS // (6 if "plain" in name else 1)))
        tests = [mic_association(x, y, rng, kind, levels) for x, y, kind, levels in pairs]
        shares[name] = float(np.mean([test.p_value < 0.05 for test in tests]))
    print(pd.Series(shares).round(3).to_string())
    return shares


def simulate(client, folder, seed, design):
    library = leafscape.run_step(
        "simulate_plantation", folder / "a", client, seed, spacing=10, **design
    )
    settings = {"trait": "leaf_p", "group": "site", "environment": SIMULATED, "folds": 3}
    step = leafscape.run_step(
        "local_models", folder / "b", client, seed, table=library, mic_test="plain", **settings
    )
    weights = pd.read_csv(step / "environment.csv", index_col="variable")["weight"]
    scores = pd.read_csv(step / "scores.csv", index_col=["split", "metric", "model"])[
        "value"
    ].sort_index()
    planted = weights[list(WEIGHTS)]
    return {
        **{f"weight of {name}": weight for name, weight in planted.items()},
        **{f"found {name}": weight > 0 for name, weight in planted.items()},
        "weight of the rest": weights.sum() - planted.sum(),
        "strongest is first": weights.idxmax() == planted.index[0] and weights.max() > 0,
        "whole order": planted.is_monotonic_decreasing and planted.min() > 0,
        "report claims a gain": "Local models help" in (step.parent / "report.html").read_text(),
        "global R2": scores["kennard_stone", "r2", "global"],
        "LM-WEVC R2": scores["kennard_stone", "r2", "lm_wevc"],
        **{f"{split} {model}": value for (split, model), value in scores[:, "rmse"].items()},
    }


def simulated(client, folder):
    """Means over seeds; RMSEs are by split and model."""
    runs = {
        name: pd.DataFrame(
            simulate(client, folder / f"{name}{seed}", seed, design) for seed in range(seeds)
        )
        for name, (seeds, design) in SCENARIOS.items()
    }
    for frame in runs.values():
        frame["WEVC beats MEVC"] = frame["kennard_stone lm_wevc"] < frame["kennard_stone lm_mevc"]
    means = pd.DataFrame({name: frame.mean() for name, frame in runs.items()}).astype(float)
    print(means.round(3).to_string())
    return (1 - means.loc["kennard_stone lm_wevc"] / means.loc["kennard_stone lm_mevc"]).to_dict()


def real(client, folder):
    """RMSE of every model on each library, with the default settings and with PLS inside."""
    grids, gains = leafscape.run_step("covariates", folder / "grids", client), {}
    for file, trait, group, environment in REAL:
        for inside in ("network", "pls"):
            output = leafscape.run(
                "local_models",
                folder / file,
                client,
                table=Path(os.environ["LEAFSCAPE_DATA"]) / "spectra" / file,
                trait=trait,
                group=group,
                environment=environment,
                covariates=grids,
                cluster_model=inside,
            )
            step = output / "local_models"
            scores = pd.read_csv(step / "scores.csv").query("metric == 'rmse'")
            weights = pd.read_csv(step / "environment.csv", index_col="variable")["weight"]
            over_global = pd.read_csv(step / "comparisons.csv").query("rival == 'global'")
            print(f"\n{file} {trait} {inside}: {weights[weights > 0].round(2).to_dict()}")
            print(scores.pivot(index="split", columns="model", values="value").round(4).to_string())
            print(over_global[["split", "gain", "lower", "upper"]].round(3).to_string(header=False))
            gains[f"{file} {trait} {inside}"] = float(over_global["gain"].iloc[0])
    return gains


if __name__ == "__main__":
    parts = {"test": size_of_test, "simulated": simulated, "real": real}
    with Cluster("threads") as cluster, tempfile.TemporaryDirectory() as folder:
        client = cluster.client()
        print(
            json.dumps({name: parts[name](client, Path(folder)) for name in sys.argv[1:] or parts})
        )
