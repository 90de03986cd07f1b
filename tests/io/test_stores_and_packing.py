import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from leafscape.errors import InputError
from leafscape.io import files, stores
from leafscape.io.listing import list_files
from leafscape.io.packing import pack, unpack

LEAVES = st.one_of(
    st.none(),
    st.integers(),
    st.floats(),
    st.text(),
    arrays(st.sampled_from(["f4", "i2", "?", "U3"]), array_shapes(min_dims=0, min_side=0)),
)
TREES = st.recursive(
    LEAVES, lambda t: st.lists(t) | st.tuples(t, t) | st.dictionaries(st.text(), t)
)


@given(TREES)
def test_packing_gives_back_what_it_was_given(value):
    np.testing.assert_equal(unpack(pack(value)), value)


def test_frames_and_own_records_pack():
    frame = pd.DataFrame({"name": ["a", "b"], "value": [1.5, np.nan]}, index=[3, 7])
    pd.testing.assert_frame_equal(unpack(pack(frame)), frame)
    assert unpack(pack(stores.StoreWriter("here"))) == stores.StoreWriter("here")


@pytest.mark.parametrize(("module", "name"), [("os", "system"), ("leafscape.io.files", "remove")])
def test_a_checkpoint_cannot_name_code_to_run(module, name):
    header = json.dumps(["record", module, name, ["dict", []]]).encode()
    with pytest.raises(ValueError, match="not a leafscape record"):
        unpack(len(header).to_bytes(8, "little") + header)


@pytest.fixture
def store(tmp_path):
    variable = stores.Variable(("x",), "float32", (4,), "1", "a value")
    return stores.create_store(str(tmp_path / "a.zarr"), "a", {}, {"v": variable}, {}, {"x": 6})


def test_a_write_that_shares_a_chunk_is_refused(store):
    with pytest.raises(ValueError, match="whole chunks"):
        store.write("v", [1, 2], x=slice(0, 2))


def test_a_store_finishes_only_with_every_chunk_and_keeps_empty_ones(store):
    store.write("v", [1, 2], x=slice(4, 6))
    with pytest.raises(stores.LostChunksError):
        store.finish()
    store.write("v", np.full(4, np.nan), x=slice(0, 4))
    store.finish()
    np.testing.assert_array_equal(stores.open_store(store.url, "a")["v"], [np.nan] * 4 + [1, 2])


def test_a_store_of_a_later_format_or_another_kind_is_refused(tmp_path):
    url = str(tmp_path / "a.zarr")
    stores.write_store(url, "a", xr.Dataset({"v": ("x", [1])}))
    with pytest.raises(InputError, match="it is a a store"):
        stores.open_store(url, "maps")
    root = json.loads((tmp_path / "a.zarr/zarr.json").read_text())
    root["attributes"]["format_version"] = 99
    (tmp_path / "a.zarr/zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="upgrade leafscape"):
        stores.open_store(url, "a")


@pytest.mark.parametrize(
    "url",
    ["s3://key:SECRET@bucket/a", "https://SECRET@host/a", "zip://a::https://host/a?sig=SECRET&b=1"],
)
def test_credentials_are_taken_out_of_urls(url):
    assert "SECRET" not in files.redact(f"cannot read {url}: gone")
    assert files.redact(url).endswith("/a")


def test_a_listing_follows_links_and_leaves_out_hidden_files_and_outputs(tmp_path):
    for name in [
        "in/a[1].png",
        "in/.DS_Store",
        "in/out/.leafscape/x",
        "in/out/report.html",
        "other/b.png",
    ]:
        files.write_bytes(str(tmp_path / name), b"")
    (tmp_path / "in/linked").symlink_to(tmp_path / "other")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    found = list_files(str(tmp_path / "in"))
    assert [entry.name for entry in found] == ["a[1].png", "linked/b.png"]
