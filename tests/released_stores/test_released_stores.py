"""What a released version stored opens whole, and its models still give what they gave."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from leafscape.io.stores import open_store, store_attrs, store_kind

FORMATS = [1]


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


@pytest.mark.parametrize("model", ["pooled", "spatial", "linear", "categorical", "forest"])
def test_a_stored_fit_gives_its_maps(released, run_step, model):
    folder = run_step("trait_maps", fit=released / model, covariates=released / "world")
    expected = open_store(released / f"{model}_maps", "maps")
    for name in ("sla_mean", "leaf_n_sd", "sla_quantile"):
        xr.testing.assert_allclose(open_store(folder, "maps")[name], expected[name], rtol=1e-4)


@pytest.mark.parametrize("model", ["pls", "auto", "local"])
def test_a_stored_calibration_gives_its_predictions(released, run_step, model):
    folder = run_step("prediction", model=released / model, table=released / "scans")
    expected = pd.read_csv(released / f"{model}_predictions/predictions.csv")
    found = pd.read_csv(folder / "predictions.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4)


def test_a_stored_shape_model_places_stored_outlines(released, run_step):
    model = released / "classes"
    shapes = run_step("leaf_descriptors", outlines=released / "outlines", like=model)
    found = pd.read_csv(run_step("leaf_projection", shapes=shapes, model=model) / "leaves.csv")
    expected = pd.read_csv(released / "projection/leaves.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-3, atol=1e-3)
