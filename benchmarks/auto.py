"""`calibrate` with method=auto against Au's recipe and plain PLS, with groups held out.

    python benchmarks/auto.py [four] [others] [growth]

Needs the libraries in $LEAFSCAPE_DATA/spectra. `four` are the cases on which Au's recipe was first
compared, and `others` are traits and libraries beside them. `growth` times simulated libraries.
"""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.signal import savgol_filter

from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra import calibrate, read_spectra
from leafscape.spectra.models.model import read_models
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.validation.kernels.folds import rows_by_fold
from leafscape.stats.folds import codes

CASES = {
    "four": [
        ("accp.csv.gz", "leaf_N_pct_mass", "site_code"),
        ("accp.csv.gz", "leaf_lignin_pct_mass", "site_code"),
        ("nasa_fft.csv.gz", "leaf_N_pct_mass", "site_code"),
        ("nasa_fft.csv.gz", "leaf_lignin_pct_mass", "site_code"),
    ],
    "others": [
        ("nasa_fft.csv.gz", "lma_g_m2", "site_code"),
        ("lopex.csv.gz", "leaf_N_pct_mass", "sample_id"),
        ("ely2019.csv", "N_g_m2", "Species_Code"),
        ("guiana_np.csv.gz", "leaf_P_pct_mass", "plot_code"),
    ],
}
SIZES = (500, 5000)


@cache
def library(file):
    return read_spectra(Path(os.environ["LEAFSCAPE_DATA"], "spectra", file))


def score(result, model, metric="rmse"):
    return result["score"].sel(model=model, split="nested_grouped", metric=metric).item()


def aus_rmse(leaves, trait, group):
    """Au's recipe with seven points, and the factors that are best in an inner loop."""
    leaves = leaves.sel(wavelength=slice(1102, 2498)).dropna("sample", subset=[trait])
    x = leaves["absorbance"] if "absorbance" in leaves else -np.log10(leaves["reflectance"])
    x = savgol_filter(x, 7, 2, deriv=1, axis=1)[:, 3:-3]
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, ddof=1, keepdims=True)
    y, groups, errors = leaves[trait].to_numpy(), pd.factorize(leaves[group].to_numpy())[0], []
    for own in range(groups.max() + 1):
        rest, inner = groups != own, rows_by_fold(codes(groups[groups != own]))
        predicted = np.concatenate(held_out_predictions(x[rest], y[rest], inner, 30))[:, :, 0]
        squares = ((predicted - y[rest][np.concatenate(inner), None]) ** 2).sum(axis=0)
        model = fit_pls(x[rest], y[rest], squares.argmin() + 1)
        errors += list(model.predict(x[~rest])[:, -1, 0] - y[~rest])
    return np.sqrt(np.mean(np.square(errors)))


def moved_by_a_shift(result, leaves):
    """The RMS change of the predictions when spectra are shifted by 2 nm."""
    [model] = read_models(result)
    scans = leaves[model.quantity].isel(sample=slice(None, None, 5)).dropna("wavelength")
    grid = scans["wavelength"].to_numpy()
    same, shifted = (
        model.predict(model.prepare(CubicSpline(grid, scans, axis=1)(at), grid, model.quantity))
        for at in (grid, np.minimum(grid + 2, grid[-1]))
    )
    return np.sqrt(np.mean((shifted - same) ** 2))


def measure(file, trait, group):
    leaves, start = library(file), time.process_time()
    result = calibrate(leaves, trait, group=group)
    seconds = time.process_time() - start
    return {
        "library": file,
        "trait": trait,
        "au": aus_rmse(leaves, trait, group) if (file, trait, group) in CASES["four"] else np.nan,
        "pls": score(result, "pls"),
        "auto": score(result, "auto"),
        "coverage": score(result, "auto", "coverage"),
        "shift_over_rmse": moved_by_a_shift(result, leaves) / score(result, "auto"),
        "cpu_seconds": seconds,
    }


def simulated_seconds(count):
    grid = np.arange(400, 2501, 4.0)
    _, spectra, columns = simulate_library(0, wavelengths=grid, samples=count, sites=50)
    table = pd.DataFrame(spectra, columns=grid).assign(n=columns["leaf_n"], site=columns["site"])
    leaves, start = read_spectra(table), time.process_time()
    calibrate(leaves, "n", group="site")
    return time.process_time() - start


def main(parts):
    simulated_seconds(100)  # loads the compiled kernels
    summary = {}
    if cases := [case for part in parts for case in CASES.get(part, [])]:
        rows = pd.DataFrame([measure(*case) for case in cases])
        print(rows.round(4).to_string(index=False))
        summary["gain_over_pls"] = 1 - np.exp(np.log(rows["auto"] / rows["pls"]).mean())
        if "four" in parts:
            summary["gain_over_au"] = 1 - np.exp(np.log(rows["auto"] / rows["au"]).mean())
    if "growth" in parts:
        few, many = map(simulated_seconds, SIZES)
        summary |= {"cpu_seconds": dict(zip(SIZES, (few, many), strict=True)), "growth": many / few}
    print(json.dumps(summary))


if __name__ == "__main__":
    main(sys.argv[1:] or [*CASES, "growth"])
