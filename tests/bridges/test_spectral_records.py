import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from real_leaves import as_table, campaign

import leafscape
from fuzzing import assert_survives_damage
from leafscape.bridges.spectral_inputs import read_predictions
from leafscape.engine.clusters.launch import Cluster
from leafscape.errors import InputError
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.registry import Kinds
from leafscape.spectra.library.store import open_library

GRASS = PAPER_SCHEME.names[-2]
BANDS = np.arange(1000, 2001, 50)
QUICK = {"method": "pls", "pretreatment": "none", "factors": 3, "learning_curves": False}


def plants(seed, sites, each=8, first=0, noise=0.15):
    """Spectra with a band as deep as nitrogen is high, give or take errors by plant and site."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(sites), each)
    nitrogen = 2 * np.exp(0.25 * rng.normal(size=len(site)))
    depth = nitrogen + noise * (rng.normal(size=len(site)) + rng.normal(size=sites)[site])
    spectra = 0.5 - 0.05 * depth[:, None] * np.exp(-(((BANDS - 1500) / 150) ** 2))
    table = pd.DataFrame(
        {
            "sample_id": [f"s{seed}-{number}" for number in range(len(site))],
            "site": site + first,
            "species": [f"Planta n{number % each}" for number in range(len(site))],
            "pft": GRASS,
            "Latitude": 40.2 + (site + first) % 10,
            "Longitude": -100.2 - (site + first) // 10,
            "N (%)": nitrogen,
        }
    )
    return table.join(pd.DataFrame(spectra + 1e-4 * rng.normal(size=spectra.shape), columns=BANDS))


@pytest.fixture(scope="module", autouse=True)
def undrawn_reports():
    """Drawing the other steps' reports would take most of the time."""
    find = Kinds.__getitem__

    def quiet(kinds, name):
        kind = find(kinds, name)
        is_bridge = name in ("spectral_records", "shape_records")
        return kind if is_bridge else replace(kind, report=lambda _: [])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kinds, "__getitem__", quiet)
        yield


@pytest.fixture(scope="module")
def make(run_step, tmp_path_factory):
    """Calibrate on a table, predict a survey, and read the records that they give."""

    def library(table):
        table.to_csv(path := tmp_path_factory.mktemp("scans") / "scans.csv", index=False)
        return run_step("spectral_library", source=path, values="reflectance")

    def make(table, survey=None, trait="N (%)", group="site", **settings):
        given = {"library": library(table)}
        given["calibration"] = run_step(
            "calibration", table=given["library"], trait=trait, group=group or [], **QUICK
        )
        if survey is not None:
            given["survey"] = library(survey)
            given["prediction"] = run_step(
                "prediction", model=given["calibration"], table=given["survey"]
            )
        folder = run_step("spectral_records", **given, **settings)
        records = pd.read_csv(folder / "records.csv")
        predicted = records["calibration"].notna()
        return folder, records[~predicted], records[predicted]

    return make


def described(folder):
    return json.loads((folder / "measurement.json").read_text())


def test_each_sample_enters_once_or_is_listed(make):
    table, new = plants(0, 12), plants(1, 20, first=20)
    survey = new.assign(**{"N (%)": np.nan})
    survey.loc[0, "N (%)"] = 2.5
    survey.loc[1, "Latitude"] = np.nan
    survey.loc[2, 1200] = 0.1
    survey.loc[3, list(BANDS[5:15])] = np.nan
    rescanned = survey[8:16].assign(Latitude=lambda rows: rows["Latitude"] + 1e-5)
    known = table[:5].assign(sample_id=list("abcde"), **{"N (%)": np.nan})
    folder, measured, predicted = make(table, pd.concat([survey, rescanned, known]))

    assert sorted(measured["leaf_n"]) == pytest.approx(sorted([25, *table["N (%)"] * 10]))
    assert measured[["leaf_n_error", "leaf_n_site_error", "leaf_n_bias"]].isna().all(axis=None)
    reasons = pd.read_csv(folder / "left_out.csv").set_index("item")["reason"]
    assert "no coordinates" in reasons["s1-1"]
    assert "outside the calibration" in reasons["s1-2"]
    assert "could not be predicted" in reasons["s1-3"]
    assert reasons[list("abcde")].str.contains("same spectrum").all()
    left = set(reasons.index.str.partition("#").get_level_values(0)) - set("abcde")
    assert len(predicted) == len(survey) - 1 - len(left) > 140
    assert pd.read_csv(folder / "fates.csv")["rows"].sum() == len(table) + len(survey) + 13

    places = ["species", "Latitude", "Longitude"]
    both = predicted.merge(new, left_on=["species", "lat", "lon"], right_on=places)
    error = np.log(both["leaf_n"] / (10 * both["N (%)"]))
    stated = np.hypot(both["leaf_n_error"], both["leaf_n_site_error"])
    assert (error / stated).std() == pytest.approx(1, abs=0.25)
    assert (both["leaf_n_bias"] > 0.3).all()


def test_mass_per_area_becomes_specific_leaf_area_within_one_library(make):
    table = plants(0, 20).rename(columns={"N (%)": "LMA"})
    truth = table.pop("LMA") * 40
    table.insert(1, "LMA", truth.where(table["site"] < 10))
    _, measured, predicted = make(table, trait="LMA", units={"LMA": "g/m2"})
    assert measured["sla"].tolist() == pytest.approx((1000 / truth[:80]).tolist())
    assert predicted["sla"].median() == pytest.approx(1000 / truth[80:].median(), rel=0.1)


def test_names_beside_species_codes_and_hemispheres_are_read(make):
    table = plants(0, 6).rename(columns={"species": "scientific_name"})
    table = table.assign(scientific_name="Acer rubrum L.", Longitude=table["Longitude"].abs())
    table.loc[0, "scientific_name"] = ""
    table.insert(1, "species", "ACRU")
    table.insert(1, "lon_hemisphere", "W")
    _, measured, _ = make(table)
    assert set(measured["species"]) == {"ACRU", "Acer rubrum L."}
    assert set(measured["lon"]) == {-100.2}


def test_a_calibration_with_no_skill_adds_nothing_and_says_so(make):
    survey = plants(1, 5, first=20).drop(columns="N (%)")
    table = plants(0, 12).assign(**{"N (%)": plants(9, 12)["N (%)"]})
    folder, measured, predicted = make(table, survey)
    assert (len(measured), len(predicted)) == (96, 0)
    assert pd.read_csv(folder / "left_out.csv")["reason"].str.contains("no skill").sum() == 40
    assert "has no skill" in (folder.parent / "report.html").read_text()


def test_folds_that_split_sites_leave_the_site_error_to_its_prior(make):
    table = plants(0, 12)
    table.insert(1, "plot", np.arange(96) // 2)
    folder, _, predicted = make(table, plants(1, 3, first=20).drop(columns="N (%)"), group="plot")
    assert (predicted["leaf_n_site_error"] > 0.99 * predicted["leaf_n_error"]).all()
    assert "not held out whole" in (folder.parent / "report.html").read_text()


def test_a_surveys_own_analyses_correct_another_instruments_gain(make):
    survey = plants(1, 40, first=20, noise=0.05)
    truth = np.log(10 * survey["N (%)"])
    survey[list(BANDS)] = (survey[list(BANDS)] + survey[list(BANDS)].max()) / 2
    survey[list(BANDS)] += (plants(0, 12)[list(BANDS)].mean() - survey[list(BANDS)].mean()).values
    survey.loc[survey.index % 5 > 0, "N (%)"] = np.nan
    folder, _, predicted = make(plants(0, 12), survey)
    assert described(folder)[1]["measurement"]["slope"] < 0.55
    assert np.log(predicted["leaf_n"]).std() == pytest.approx(truth.std(), rel=0.2)


@pytest.mark.parametrize(
    ("change", "parameters", "message"),
    [
        ({"N (%)": "N"}, {"trait": "N"}, "never guessed"),
        ({"N (%)": "N (g/m2)"}, {"trait": "N (g/m2)"}, "cannot be converted"),
        ({"N (%)": "lignin"}, {"trait": "lignin"}, "declared_traits"),
        ({"Latitude": "northing"}, {}, "no column 'lat'"),
        ({"pft": "a", "species": "b"}, {}, "no column 'pft' or 'species'"),
        ({}, {"units": {"P": "percent"}}, "units: 'P'"),
        ({}, {"model": "random_forest"}, "exact values"),
        ({}, {"columns": {"species": "taxon"}}, "no column 'taxon'"),
    ],
)
def test_check_finds_missing_columns_and_units(data, tmp_path, change, parameters, message):
    plants(0, 3).rename(columns=change).to_csv(path := tmp_path / "scans.csv", index=False)
    given = {"table": path, "trait": "N (%)", "method": "pls"} | parameters
    with pytest.raises(InputError, match=message):
        leafscape.check("spectra_to_maps", tmp_path / "out", **given)


def test_percent_under_a_heading_that_means_mg_per_g_is_refused(make):
    with pytest.raises(InputError, match="implausible"):
        make(plants(0, 4).rename(columns={"N (%)": "leaf_n"}), trait="leaf_n")


def test_damaged_or_foreign_predictions_are_refused(run_step, tmp_path):
    library = run_step("simulate_spectra", samples=8, replicates=1, sites=4, spacing=100)
    path = run_step("calibration", table=library, trait="leaf_n", **QUICK) / "predictions.csv"
    scans = open_library(str(library))
    assert read_predictions(str(path), scans)["leaf_n"]["predicted"].notna().sum() == 8
    assert_survives_damage(lambda damaged: read_predictions(str(damaged), scans), path)
    pd.read_csv(path)[::-1].to_csv(tmp_path / "predictions.csv", index=False)
    given = {"calibration": path.parent, "survey": library, "prediction": tmp_path}
    with pytest.raises(InputError, match="not the predictions for"):
        run_step("spectral_records", **given, model="spatial_free")


def georeferenced(leaves):
    number = np.arange(leaves.sizes["sample"])
    places = {"lat": 40.2 + number % 6, "lon": -100.2 + number // 60, "pft": GRASS}
    return as_table(leaves).assign(**places)


def test_the_general_model_maps_scans_that_have_no_laboratory_values(data, run_job):
    leaves = campaign(data, "wu_panama", "LMA", "N").isel(wavelength=slice(None, None, 5))
    survey = georeferenced(leaves).drop(columns=["LMA", "N"])
    quick = {"records": [], "resolution": 10, "split": None, "model": "spatial_free"}
    output = run_job("spectra_to_maps", calibration="general", survey=survey, **quick)
    records = pd.read_csv(output / "spectral_records/records.csv")
    for name, truth in [("sla", 1000 / leaves["LMA"]), ("leaf_n", 10 * leaves["N"])]:
        errors = np.log(records[name] / truth.values).dropna()
        assert len(errors) > 0.95 * len(survey)
        assert abs(errors.mean()) < 0.15 < records[f"{name}_bias"].min()
        assert (
            errors.std() < np.hypot(records[f"{name}_error"], records[f"{name}_site_error"]).min()
        )
    maps = leafscape.open(output)
    typical = 1000 / np.median(leaves["LMA"])
    assert np.nanmedian(maps["sla_mean"].values) == pytest.approx(typical, rel=0.25)
    assert "General leaf model" in maps.attrs["credits"]


def test_a_stored_model_is_trusted_less_on_another_campaign_until_it_is_transferred(data, run_step):
    bands = {"wavelength": slice(None, None, 5)}
    known, new = (campaign(data, name, "LMA").isel(bands) for name in ("angers", "wu_brazil"))
    headed = {"LMA": "LMA (g/m2)"}
    library = run_step("spectral_library", source=as_table(known).rename(columns=headed))
    stored = run_step("calibration", table=library, trait="LMA (g/m2)", **QUICK | {"factors": 12})
    table = georeferenced(new).rename(columns=headed)
    table.loc[table.index % 8 > 0, "LMA (g/m2)"] = np.nan
    scans = run_step("spectral_library", source=table)
    transferred = run_step("calibration_transfer", model=stored, table=scans)
    given = {"library": scans, "transfer_bias": 0.05}
    before, after = (
        pd.read_csv(run_step("spectral_records", calibration=model, **given) / "records.csv")
        for model in (stored / "model.zarr", transferred)
    )
    assert before["sla_bias"].min() > 0.25 > 1.5 * after["sla_bias"].max()
    assert after["calibration"].isna().sum() == 21
    assert after["calibration"].count() > 120
    assert after["sla"].median() == pytest.approx(1000 / np.median(new["LMA"]), rel=0.1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either `table` and `trait`, or `calibration`"),
        ({"calibration": "general"}, "give the spectra to map"),
    ],
)
def test_the_job_needs_spectra_and_a_model(data, tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        leafscape.check("spectra_to_maps", tmp_path, **given)


def test_spectra_improve_the_map_and_its_intervals_cover_despite_a_bias(data, client, tmp_path):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/spectra_to_maps.py"))
    with Cluster(client) as cluster:
        scores = benchmark["compare"](0, ["laboratory", "biased"], tmp_path, cluster)
    assert scores["biased"]["rmse"] < 0.92 * scores["laboratory"]["rmse"]
    assert scores["biased"]["mean_coverage"] == pytest.approx(0.95, abs=0.035)
    assert scores["biased"]["plant_coverage"] == pytest.approx(0.95, abs=0.015)


def test_shapes_are_mapped_where_their_leaves_grew(data, run_step, run_job, tmp_path):
    leaves = run_step("simulate_leaves", leaves=40, families=2, species=1)
    labels = pd.read_csv(leaves / "labels.csv")
    east, number = labels["family"] == "Simulated 1", np.arange(40)
    labels = labels.assign(
        lat=49 + number % 3, lon=np.where(east, 33, -105) + number % 5 - 2, pft=GRASS
    )
    labels.loc[0, "lat"] = np.nan
    labels.to_csv(path := tmp_path / "labels.csv", index=False)
    given = {"leaves": leaves / "leaves", "labels": path, "resolution": 6, "split": None}
    output = run_job("shapes_to_maps", traits="aspect_ratio,pc1", **given)

    scores = pd.read_csv(output / "classes/leaves.csv").groupby("family")["pc1"].mean()
    maps = xr.open_zarr(output / "maps/maps.zarr")
    mapped = maps["pc1_pft_mean"].sel(lat=50, lon=[33, -105], method="nearest")
    assert mapped.isel(pft=-2).values == pytest.approx(scores.values, rel=0.2)
    assert float(maps["aspect_ratio_mean"].min()) > 0
    left_out = pd.read_csv(output / "shape_records/left_out.csv")
    assert left_out["reason"].str.endswith("no coordinates").sum() == 2
    with pytest.raises(InputError, match="scale is unknown"):
        run_job("shapes_to_maps", output=output, traits="area", **given)
    labels.drop(columns="lon").to_csv(path, index=False)
    with pytest.raises(InputError, match="no column 'lon'"):
        leafscape.check("shapes_to_maps", tmp_path / "out", traits="pc1", **given)
