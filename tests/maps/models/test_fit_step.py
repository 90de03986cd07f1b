# ruff: noqa: F401, F811
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from simulated_sites import join, records, sites, world

from fuzzing import damaged
from leafscape.errors import InputError
from leafscape.io.stores import open_store
from leafscape.maps.models.fit_store import read_fit
from leafscape.maps.models.fitting import fit_traits
from leafscape.maps.models.nngp import regression

MODELS = ["pooled", "spatial_broad", "linear_free", "categorical_narrow", "random_forest"]


@pytest.fixture(scope="module")
def fits(run_step, sites):
    return {model: run_step("trait_fit", sites=sites, model=model, shards=2) for model in MODELS}


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_fit_predicts_as_the_one_made_in_memory(fits, sites, model):
    stored, made = read_fit(str(fits[model])), fit_traits(open_store(sites, "sites"), model)
    points = stored.data.take(np.arange(40)).points()
    for name, found in stored.predict(points, every_pft=True).traits.items():
        for field, expected in vars(made.predict(points, every_pft=True).traits[name]).items():
            if expected is not None:
                np.testing.assert_allclose(getattr(found, field), expected, 1e-8, 1e-10)
    assert stored.species == made.species
    assert stored.has_field == (found.remote_variance is not None)


@pytest.mark.parametrize("model", MODELS)
def test_plain_xarray_reads_a_fit_that_names_no_code(fits, model):
    store = xr.open_zarr(fits[model] / "fit.zarr")
    assert all({"units", "long_name"} <= set(each.attrs) for each in store.data_vars.values())
    assert "leafscape.maps" not in (fits[model] / "fit.zarr/zarr.json").read_text()
    fit = read_fit(str(fits[model]))
    found = fit.predict(fit.data.take(np.arange(1)).points()).traits["sla"].within_variance
    pft = fit.data.pft[0]
    stored = store["variance_among_plants"].sel(trait="sla", pft=fit.scheme.names[pft])
    assert float(stored) == pytest.approx(found[0, pft])


def test_coefficients_are_found_by_name(fits):
    linear, pooled = (xr.open_zarr(fits[name] / "fit.zarr") for name in ("linear_free", "pooled"))
    table = pd.read_csv(fits["linear_free"] / "posterior.csv").set_index(["trait", "parameter"])
    slope = linear["fit_sla_parts_0_field_nodes_coefficients"].sel(
        fit_sla_parts_0_term="slope: myT"
    )
    assert float(slope[0]) == pytest.approx(table["mean"]["sla", "slope: myT"], abs=0.002)
    assert np.isfinite(pooled["pooled_model_weights"].sel(weight="shape: slope on myT"))
    assert pooled["pooled_model_variances_scales"].sel(component="300 km field, each PFT").size == 2


@pytest.mark.parametrize("model", MODELS)
def test_every_pft_has_a_mean_even_where_nothing_grows(fits, model):
    fit = read_fit(str(fits[model]))
    points = fit.data.take(np.arange(0, 300, 10)).points()
    found = fit.predict(points, every_pft=True).traits["sla"]
    present = points.cover > 0
    expected = np.exp(found.mean + (found.mean_variance + found.within_variance) / 2)
    np.testing.assert_allclose(found.pft_mean[present], expected[present])
    barren = fit.predict(replace(points, cover=0 * points.cover), every_pft=True).traits["sla"]
    assert np.abs(np.log(barren.pft_mean / found.pft_mean)).mean() < 0.1


def test_a_damaged_fit_gets_a_clear_error(fits, tmp_path):
    copy = shutil.copytree(fits["pooled"] / "fit.zarr", tmp_path / "fit.zarr")
    chunk = copy / "pooled_model_weights" / "c" / "0"
    for content in damaged(chunk.read_bytes(), count=3):
        chunk.write_bytes(content)
        with pytest.raises(InputError, match=r"damaged|missing"):
            read_fit(str(copy))


def test_shards_do_not_change_a_spatial_fit(run_step, sites):
    settings = {"sites": sites, "model": "spatial_free", "range_km": [300, 6000]}
    one, many = (
        pd.read_csv(run_step("trait_fit", shards=shards, **settings) / "posterior.csv")
        for shards in (1, 8)
    )
    pd.testing.assert_frame_equal(one, many, rtol=1e-8, atol=1e-8)
    assert one.query("units == 'km'")["median"].between(400, 6000).all()


def test_a_fit_is_reused_when_only_other_traits_change(
    run_step, join, records, sites, tmp_path, monkeypatch
):
    output = tmp_path / "out"
    run_step("trait_fit", output, sites=sites, model="linear_free")
    records.assign(shape=records["shape"] + 1).to_parquet(tmp_path / "changed.parquet")
    changed, refitted, real = join(tmp_path / "changed.parquet"), [], regression.fit_field
    monkeypatch.setattr(
        regression, "fit_field", lambda *given: refitted.append(given[0]) or real(*given)
    )
    run_step("trait_fit", output, sites=changed, model="linear_free")
    assert refitted == ["shape, all plants"]


def test_records_of_unknown_pft_and_scarce_traits_are_listed(run_step, join, records, tmp_path):
    sparse = records.astype({"pft": str, "species": str}).assign(
        shape=records["shape"].where(records.index < 3)
    )
    sparse.loc[10:16, ["pft", "species"]] = "unknown", ""
    sparse.to_csv(tmp_path / "sparse.csv", index=False)
    sites = join(tmp_path / "sparse.csv")
    narrow = run_step("trait_fit", sites=sites, model="linear_narrow")
    reasons = pd.read_csv(narrow / "left_out.csv")["reason"]
    assert reasons.str.contains("needs a PFT").sum() == read_fit(str(narrow)).without_pft == 7
    assert reasons.str.contains("not mapped: 3 records").sum() == 1
    free = fit_traits(open_store(sites, "sites"), "linear_free")
    assert len(free.data) == len(read_fit(str(narrow)).data) + 7
