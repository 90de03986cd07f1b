"""What a released version stored opens whole, and its models still give what they gave."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from leafscape.io.stores import format_version, open_store, store_attrs, store_kind
from leafscape.registry import Kinds

FORMATS = [1, 2]


@pytest.fixture(scope="module", params=FORMATS)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"format{request.param}")
    shutil.unpack_archive(Path(__file__).with_name(f"format_{request.param}.tar.xz"), folder)
    return folder


def test_every_kind_of_store_opens_whole(released):
    stores = sorted(released.glob("*/*.zarr"))
    for store in stores:
        dataset = open_store(store, store_kind(store)).load()
        if store_attrs(store)["format_version"] == dataset.attrs["format_version"]:
            assert set(dataset.variables) >= {
                path.name for path in store.iterdir() if path.is_dir()
            }
        assert dataset.data_vars


def test_the_newest_fixture_has_every_kind_in_its_current_format(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format_{FORMATS[-1]}.tar.xz"), tmp_path)
    stores = list(tmp_path.glob("*/*.zarr"))
    for store in stores:
        assert store_attrs(store)["format_version"] == format_version(store_kind(store))
    written = {name for kind in Kinds().values() for name in kind.outputs if name.endswith(".zarr")}
    # These come only with fine maps: covariates under another name, and pictures for the report.
    assert written - {store.name for store in stores} == {"site_covariates.zarr", "preview.zarr"}


@pytest.mark.parametrize("model", ["pooled", "spatial", "linear", "categorical", "forest"])
def test_a_stored_fit_gives_its_maps(released, run_step, model):
    folder = run_step("trait_maps", fit=released / model, covariates=released / "world")
    expected = open_store(released / f"{model}_maps", "maps")
    for name in ("sla_mean", "leaf_n_sd", "sla_quantile"):
        xr.testing.assert_allclose(open_store(folder, "maps")[name], expected[name], rtol=1e-4)


def test_a_stored_fit_gives_its_ensemble(released, run_step):
    given = {"fit": released / "pooled", "covariates": released / "world", "members": 2}
    found = open_store(run_step("map_ensemble", **given), "ensemble")
    for name, expected in open_store(released / "ensemble", "ensemble").items():
        xr.testing.assert_allclose(found[name], expected, rtol=1e-3)


def test_every_stored_calibration_gives_its_predictions(released, run_step):
    models = [store.parent for store in released.glob("*/model.zarr")]
    assert len(models) >= 3
    for model in models:
        folder = run_step("prediction", model=model, table=released / "scans")
        expected = pd.read_csv(f"{model}_predictions/predictions.csv")
        found = pd.read_csv(folder / "predictions.csv")
        pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4)


def test_a_stored_shape_model_places_stored_outlines(released, run_step):
    model = released / "classes"
    shapes = run_step("leaf_descriptors", outlines=released / "outlines", like=model)
    found = pd.read_csv(run_step("leaf_projection", shapes=shapes, model=model) / "leaves.csv")
    expected = pd.read_csv(released / "projection/leaves.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-3, atol=1e-3)
