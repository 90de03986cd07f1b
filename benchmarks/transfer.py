"""Models on campaigns that they never saw: the general model, intervals, and transfer.

    python benchmarks/transfer.py [general] [pairs] [sites] [transfer] [speed]

It needs campaigns.csv.gz, nasa_fft.csv.gz and published/ in LEAFSCAPE_DATA/spectra. Wherever a
campaign is scored, the general model is trained without it.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import leafscape
from leafscape.engine.runner import Runner
from leafscape.spectra.calibration.calibrating import calibrate
from leafscape.spectra.general import training
from leafscape.spectra.general.kernels import GeneralModel
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.library.store import open_library
from leafscape.spectra.prediction.loading import load_models
from leafscape.spectra.prediction.models import General, Model
from leafscape.spectra.prediction.predicting import predict, predict_library
from leafscape.spectra.selection.selecting import select_samples
from leafscape.spectra.transfer.transferring import adapt

DATA = Path(os.environ.get("LEAFSCAPE_DATA", "data")) / "spectra"
TRAITS = ("LMA", "N")
SITE_TRAITS = ("lma_g_m2", "leaf_N_pct_mass")
BANDS = np.arange(500, 2401, 2)  # what every campaign has
FEWEST_TO_CALIBRATE, NEW_LEAVES, DRAWS, SITE_FOLDS, TIMED_SPECTRA = 30, 20, 2, 4, 100_000
MOST_SCORED = 200  # leaves, for each transfer


@cache
def table(name: str = "campaigns") -> pd.DataFrame:
    return pd.read_csv(DATA / f"{name}.csv.gz")


def spectra(rows: pd.DataFrame, *columns: str) -> xr.Dataset:
    reflectance = rows[[str(band) for band in BANDS]].to_numpy()
    variables = {name: ("sample", rows[name].to_numpy()) for name in columns}
    variables["reflectance"] = (("sample", "wavelength"), reflectance)
    return xr.Dataset(variables, {"wavelength": BANDS, "sample": rows.index.astype(str)})


@cache
def campaigns(trait: str) -> dict[str, xr.Dataset]:
    known = table().dropna(subset=trait)
    return {str(name): spectra(rows, trait) for name, rows in known.groupby("campaign")}


@cache
def leaves() -> training.Leaves:
    return training.Leaves.from_table(table())


@cache
def general_without(campaign: str) -> GeneralModel:
    return training.train(leaves().take(leaves().campaigns != campaign), training.RANGES[:1])


@cache
def calibration(trait: str, campaign: str) -> xr.Dataset:
    return calibrate(campaigns(trait)[campaign], trait)


@cache
def calibration_without(trait: str, sites: tuple[str, ...]) -> xr.Dataset:
    rows = table("nasa_fft").dropna(subset=trait).query("site_code not in @sites")
    return calibrate(spectra(rows, trait, "site_code"), trait, group="site_code")


def sources(trait: str) -> list[str]:
    every = campaigns(trait)
    return [name for name in every if every[name].sizes["sample"] >= FEWEST_TO_CALIBRATE]


def scored(model: Model, new: xr.Dataset) -> dict[str, float]:
    """Scores on all rows that have a prediction, flagged or not."""
    [result] = predict_library(Runner(), as_library(new), [model])
    rows = result.frame().assign(observed=new[model.trait].values).dropna(subset="predicted")
    return {
        "rows": len(rows),
        "rmse": np.sqrt(np.mean((rows["predicted"] - rows["observed"]) ** 2)),
        "bias": np.mean(rows["predicted"] - rows["observed"]),
        "coverage": rows["observed"].between(rows["lower"], rows["upper"]).mean(),
        "width": (rows["upper"] - rows["lower"]).median(),
        "flagged": rows["outlier"].mean(),
        "widening": rows["widening"].mean(),
    }


def pooled(scores: pd.DataFrame, name: str) -> float:
    return np.average(scores[name], weights=scores["rows"])


def geometric(values: pd.Series) -> float:
    return np.exp(np.log(values).mean())


def general() -> Iterator[tuple[str, float]]:
    """Each campaign left out of the training, and of the intervals too."""
    published = DATA / "published/serbin2019_sqrt_lma.csv"
    for trait in TRAITS:
        rows = {}
        for name, new in campaigns(trait).items():
            model = General(trait, general_without(name))
            rows[name] = scored(model, new)
            if trait == "LMA":
                made = predict_library(Runner(), as_library(new), [model])[0].frame()["predicted"]
                same = new.isel(sample=made.notna().to_numpy())
                rows[name]["serbin"] = scored(load_models(published, [trait])[0], same)["rmse"]
        scores = pd.DataFrame(rows).T
        print(f"\ngeneral model of {trait}\n{scores.drop(columns='widening').round(2)}")
        yield f"general_{trait}_rmse", geometric(scores["rmse"])
        yield f"general_{trait}_coverage", pooled(scores, "coverage")
        yield f"general_{trait}_coverage_by_campaign", scores["coverage"].mean()
        if trait == "LMA":
            yield "serbin_rmse", geometric(scores["serbin"])
            yield "gain_over_serbin", 1 - geometric(scores["rmse"] / scores["serbin"])


def pairs() -> Iterator[tuple[str, float]]:
    """Each campaign's default calibration on every other campaign."""
    for trait in TRAITS:
        scores = pd.DataFrame(
            scored(load_models(calibration(trait, source))[0], new)
            for source in sources(trait)
            for name, new in campaigns(trait).items()
            if name != source
        )
        yield f"pairs_{trait}", len(scores)
        yield f"pairs_{trait}_coverage", pooled(scores, "coverage")
        yield f"pairs_{trait}_width_over_rmse", (scores["width"] / scores["rmse"]).median()


def sites() -> Iterator[tuple[str, float]]:
    """Each site of NASA FFT as a batch of its own, for a calibration on other sites."""
    for trait in SITE_TRAITS:
        known, rows = table("nasa_fft").dropna(subset=trait), []
        names = known["site_code"].value_counts().index
        for fold in range(SITE_FOLDS):
            held = tuple(names[fold::SITE_FOLDS])
            [model] = load_models(calibration_without(trait, held))
            rows += [scored(model, spectra(known[known["site_code"] == s], trait)) for s in held]
        for name in ("flagged", "widening", "coverage"):
            yield f"sites_{trait}_{name}", pooled(pd.DataFrame(rows), name)


def transfers(trait: str, source: str, target: str) -> Iterator[dict]:
    """Transfers with leaves that sample_selection picks, and with random ones."""
    new, without = campaigns(trait)[target], general_without(target)
    base = General(trait, without) if source == "general" else None
    base = base or load_models(calibration(trait, source))[0]
    own = calibration(trait, target).sel(trait=trait)
    own_errors = (own["predicted"] - own["observed"]).to_series()
    for draw in range(DRAWS + 1):
        chosen = picked(trait, target)
        if draw:
            chosen = np.random.default_rng(draw).choice(new["sample"], NEW_LEAVES, replace=False)
        library = as_library(new.sel(sample=chosen))
        model = adapt(Runner(), library, base, general=without).model
        rest = new.drop_sel(sample=chosen)
        rest = rest.thin(sample=-(-rest.sizes["sample"] // MOST_SCORED))
        scores = scored(model, rest)
        yield scores | {
            "source": "general" if source == "general" else "calibration",
            "target": target,
            "leaves": "random" if draw else "selected",
            "refit": model.method == "refit",
            "ratio": scores["rmse"] / np.sqrt((own_errors[rest["sample"].values] ** 2).mean()),
        }


@cache
def picked(trait: str, campaign: str) -> list[str]:
    chosen = select_samples(campaigns(trait)[campaign][["reflectance"]], count=NEW_LEAVES)
    return chosen["sample"].tolist()


def transfer() -> Iterator[tuple[str, float]]:
    """The RMSE after a transfer with 20 leaves, over that of the campaign's own calibration."""
    for trait in TRAITS:
        scores = pd.DataFrame(
            row
            for source, target in permutations([*sources(trait), "general"], 2)
            if target != "general" and campaigns(trait)[target].sizes["sample"] >= 2 * NEW_LEAVES
            for row in transfers(trait, source, target)
        )
        ratios = scores.pivot_table("ratio", "target", ["source", "leaves"], "median")
        print(f"\ntransfer of {trait}: RMSE over that of its own calibration\n{ratios.round(2)}")
        for (source, chosen), own in scores.groupby(["source", "leaves"]):
            yield f"transfer_{trait}_{source}_{chosen}_ratio", own["ratio"].median()
            yield f"transfer_{trait}_{source}_{chosen}_coverage", own["coverage"].mean()
        yield f"transfer_{trait}_flagged", scores["flagged"].mean()
        yield f"transfer_{trait}_refit_share", scores["refit"].mean()


def speed() -> Iterator[tuple[str, float]]:
    """CPU time to predict simulated spectra at 1 nm, reading included, over that to read them."""
    simulated = {"samples": TIMED_SPECTRA, "replicates": 1, "spacing": 1}
    with tempfile.TemporaryDirectory() as folder:
        url = str(leafscape.run_step("simulate_spectra", folder, "threads", **simulated))
        predict("general", open_library(url).dataset().head(sample=10).compute())
        library, start = open_library(url), time.process_time()
        for chunk in library.chunks():
            library.read(chunk)
        reading = time.process_time() - start
        predict("general", url)
        predicting = time.process_time() - start - reading
    yield from {"reading_seconds": reading, "predicting_over_reading": predicting / reading}.items()


def main(*names: str) -> None:
    parts = {part.__name__: part for part in (general, pairs, sites, transfer, speed)}
    figures = {key: round(float(value), 3) for n in names or parts for key, value in parts[n]()}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
