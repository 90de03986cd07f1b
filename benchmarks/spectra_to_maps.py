"""What spectra add to a map of simulated truth, through the job spectra_to_maps.

    python benchmarks/spectra_to_maps.py [SEEDS [SCENARIO...]]

The job is the built-in one, with the simulated world in place of the public grids.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from leafscape.api import planned
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.execution import run_plan
from leafscape.engine.jobfile import Job, load_job

DEGREES, LABORATORY_SITES, CALIBRATION_SITES, SURVEY_SITES = 3, 60, 20, 500
WORLD = {
    "resolution": DEGREES,
    "sites": LABORATORY_SITES + CALIBRATION_SITES + SURVEY_SITES,
    "traits": ["leaf_n"],
}
# How the survey's spectra mislead. The calibration never sees it.
SURVEYS: dict[str, dict[str, float] | None] = {
    "laboratory": None,
    "unbiased": {},
    "biased": {"bias": 1.3},
    "flattened": {"bias": 1.3, "contrast": 0.7},
    "flattened_checked": {"bias": 1.3, "contrast": 0.7, "labelled": 0.02},
}
NAIVE = "biased_naive"  # the biased survey's predictions, given as laboratory records


def run(job: Job, output: Path, cluster: Cluster, **parameters: Any) -> None:
    """Run a job without drawing its report, which would take most of the time."""
    with planned(job, output, parameters) as plan:
        steps = [replace(s, kind=replace(s.kind, report=lambda _: [])) for s in plan.steps]
        run_plan(replace(plan, steps=tuple(steps)), cluster)


def score(maps: Path, world: Path) -> dict[str, float]:
    """Error and 95% coverage of each PFT's mean log, and coverage of plants, weighted by cover."""
    found, truth = xr.open_zarr(maps, chunks=None), xr.open_zarr(world / "truth.zarr", chunks=None)
    error = found["leaf_n_log_mean"] - truth["leaf_n_log_mean"]
    reach = ndtri(0.975) * found["leaf_n_log_sd"]
    spread = truth["leaf_n_log_sd"]
    measures = {
        "rmse": error**2,
        "mean_coverage": abs(error) < ndtri(0.975) * found["leaf_n_log_mean_se"],
        "plant_coverage": ndtr((error + reach) / spread) - ndtr((error - reach) / spread),
    }
    weight = found["pft_fraction"].fillna(0) * np.cos(np.radians(found["lat"]))
    means = {name: float(values.weighted(weight).mean()) for name, values in measures.items()}
    return means | {"rmse": means["rmse"] ** 0.5}


def compare(seed: int, scenarios: list[str], folder: Path, cluster: Cluster) -> dict[str, dict]:
    """Map one world in each scenario, and score the maps against its truth."""
    job = load_job("spectra_to_maps")
    job = replace(job, steps=job.steps | {"covariates": {"kind": "simulate_map_inputs", **WORLD}})

    def simulate(kind: str, name: str, **settings: Any) -> Path:
        alone = replace(job, parameters={"seed": seed}, steps={name: {"kind": kind}})
        run(alone, folder / name, cluster, **settings)
        return folder / name / name

    world = simulate("simulate_map_inputs", "world", **WORLD)
    plants = pd.read_parquet(everyone := world / "records.parquet")
    site = plants.groupby(["lat", "lon"], sort=False).ngroup()
    plants[site < LABORATORY_SITES].to_csv(laboratory := folder / "laboratory.csv", index=False)
    analysed = {"first_site": LABORATORY_SITES, "sites": CALIBRATION_SITES}
    surveyed = {"first_site": sum(analysed.values()), "sites": SURVEY_SITES, "labelled": 0}
    common = {
        "seed": seed,
        "table": simulate("simulate_scans", "table", records=everyone, **analysed),
        "trait": "leaf_n",
        "group": "site",
        "method": "pls",
        "cell_size": DEGREES,
        "split": None,
    }
    output, scores = folder / "job", {}
    for name in scenarios:
        given: dict[str, Any] = {"records": [laboratory]}
        if name == NAIVE:
            given["records"].append(folder / "naive.csv")
        elif (faults := SURVEYS[name]) is not None:
            given["survey"] = simulate(
                "simulate_scans", name, records=everyone, **surveyed | faults
            )
        run(job, output, cluster, **common, **given)
        scores[name] = score(output / "maps" / "maps.zarr", world)
        if name == "biased":
            rows = pd.read_csv(output / "prediction" / "predictions.csv")
            naive = plants[site >= surveyed["first_site"]].assign(leaf_n=rows["predicted"].values)
            naive[~rows["outlier"].to_numpy()].to_csv(folder / "naive.csv", index=False)
    return scores


def main(seeds: str = "8", *scenarios: str) -> None:
    """Print each world's scores, then their means."""
    results = []
    with Cluster("threads") as cluster:
        for seed in range(int(seeds)):
            with tempfile.TemporaryDirectory() as folder:
                chosen = list(scenarios or [*SURVEYS, NAIVE])
                results.append(pd.DataFrame(compare(seed, chosen, Path(folder), cluster)).T)
            print(f"seed {seed}\n{results[-1].round(3)}", flush=True)
    print(json.dumps(pd.concat(results).groupby(level=0, sort=False).mean().round(3).T.to_dict()))


if __name__ == "__main__":
    main(*sys.argv[1:])
