"""The figures of LM-WEVC: the size of its test, simulated libraries, and the real ones.

    python benchmarks/local_models.py [test] [simulated] [irrelevant] [real] [growth]

`real` needs the libraries in $LEAFSCAPE_DATA/spectra, and reads the public climate and soil grids.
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
from leafscape.engine.runner import Runner
from leafscape.simulate.kernels.plantation import WEIGHTS, simulate_plantation
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.lm_wevc.environment import read_environment
from leafscape.spectra.lm_wevc.fitting import fit_and_predict, kennard_stone_split
from leafscape.spectra.lm_wevc.kernels.weighting import mic_association
from leafscape.spectra.lm_wevc.local_models_step import LocalModelsSettings
from leafscape.spectra.lm_wevc.strata import stratify
from leafscape.spectra.validation.problems import load_problems
from leafscape.stats.scores import r2, rmse

PAIRS = 500
SIMULATED = ["parent_material", "slope", "aspect", "elevation", "temperature", "stand_age"]
# Seeds, and settings of the simulator. Noise keeps the global model's R2 near 0.6.
SCENARIOS = {
    "planted": (40, {}),
    "one relation everywhere": (20, {"local_relations": 0, "noise": 0.55}),
}
IRRELEVANT_SEEDS = 10
WAVELENGTHS = np.arange(400, 2501, 10.0)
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


def paper_trial(seed, design):
    """The step's own functions on the paper's split alone, in memory."""
    spectra, columns = simulate_plantation(seed, WAVELENGTHS, **design)
    settings = LocalModelsSettings(
        table="", trait="leaf_p", environment=SIMULATED, mic_test="plain"
    )
    library = as_library(pd.DataFrame(columns).join(pd.DataFrame(spectra, columns=WAVELENGTHS)))
    here, observed = Runner(seed), columns["leaf_p"]
    (problem,) = load_problems(library, settings, here)
    environment = read_environment(settings, library, [])
    split = training, tested = kennard_stone_split(problem, settings, seed)
    (strata,) = stratify(here, problem, environment, [training], settings, settings.clustering())
    trial = fit_and_predict((0, strata), problem, environment.values, [split], settings, seed)
    weights = pd.Series(strata.weighting.weights, [v.name for v in environment.variables])
    planted, predictions = weights[list(WEIGHTS)], trial.predictions
    errors = {model: rmse(observed[tested], values) for model, values in predictions.items()}
    return {
        **{f"weight of {name}": weight for name, weight in planted.items()},
        "weight of the rest": weights.sum() - planted.sum(),
        **{f"found {name}": weight > 0 for name, weight in planted.items()},
        "found all": planted.min() > 0,
        "strongest is first": weights.idxmax() == planted.index[0] and weights.max() > 0,
        "whole order": planted.is_monotonic_decreasing and planted.min() > 0,
        **{
            f"R2 {model}": r2(observed[tested], predictions[model])
            for model in ("global", "lm_wevc")
        },
        **{f"RMSE {model}": error for model, error in errors.items()},
        "LM-WEVC beats LM-MEVC": errors["lm_wevc"] < errors["lm_mevc"],
        "gain over LM-MEVC": 1 - errors["lm_wevc"] / errors["lm_mevc"],
    }


def simulated(client, folder):
    """Means over seeds, with their standard errors."""
    gains = {}
    for name, (seeds, design) in SCENARIOS.items():
        runs = pd.DataFrame(paper_trial(seed, design) for seed in range(seeds)).astype(float)
        print(f"\n{name}, {seeds} seeds\n{runs.agg(['mean', 'sem']).T.round(3).to_string()}")
        gains[name] = 1 - runs["RMSE lm_wevc"].mean() / runs["RMSE lm_mevc"].mean()
    return gains


def irrelevant(client, folder):
    """How many reports claim a gain where the environment has no effect."""
    design = {"spacing": 20, "environment_matters": False, "noise": 0.55}
    settings = {"trait": "leaf_p", "group": "site", "environment": SIMULATED, "folds": 3}
    claims = 0
    for seed in range(IRRELEVANT_SEEDS):
        leaves = leafscape.run_step(
            "simulate_plantation", folder / "leaves", client, seed, **design
        )
        step = leafscape.run_step(
            "local_models", folder / "fit", client, seed, table=leaves, mic_test="plain", **settings
        )
        claims += "Local models help" in (step.parent / "report.html").read_text()
        print(f"seed {seed}: {claims} claims so far")
    return {"claims": claims, "seeds": IRRELEVANT_SEEDS}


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


def growth(client, folder):
    """CPU seconds of the step on simulated libraries. The first run only compiles."""
    settings = {"trait": "leaf_p", "group": "site", "environment": SIMULATED[:4], "folds": 3}
    seconds = {}
    for samples in (50, 500, 5000):
        leaves = leafscape.run_step(
            "simulate_plantation", folder / "leaves", client, samples=samples
        )
        start = time.process_time()
        leafscape.run_step("local_models", folder / "fit", client, table=leaves, **settings)
        seconds[samples] = round(time.process_time() - start, 1)
    return {"500": seconds[500], "5000": seconds[5000], "ratio": seconds[5000] / seconds[500]}


if __name__ == "__main__":
    parts = {"test": size_of_test, "simulated": simulated, "irrelevant": irrelevant, "real": real}
    parts["growth"] = growth
    with Cluster("threads") as cluster, tempfile.TemporaryDirectory() as folder:
        client = cluster.client()
        print(
            json.dumps({name: parts[name](client, Path(folder)) for name in sys.argv[1:] or parts})
        )
