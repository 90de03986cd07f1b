from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from leafscape import InputError
from leafscape.io.models import from_dataset, to_dataset
from leafscape.io.packing import digest
from leafscape.io.stores import open_store, write_store
from leafscape.stats.labels import Label

Wavelengths = Annotated[
    np.ndarray, Label("wavelength", units="nm", long_name="wavelength", coordinate=True)
]


@dataclass
class Line:
    KIND: ClassVar[str] = "line"
    slopes: Annotated[np.ndarray, Label("wavelength", long_name="slope")]
    intercept: Annotated[float, Label(long_name="intercept", units="g m-2")]


@dataclass
class Lookup:
    KIND: ClassVar[str] = "lookup"
    wavelengths: Wavelengths
    rows: Annotated[list[np.ndarray], Label("row", "wavelength", long_name="spectra")]


@dataclass
class Model:
    wavelengths: Wavelengths
    members: dict[str, Line | Lookup]
    names: Annotated[list[str], Label("name", long_name="names")]
    scores: pd.DataFrame
    limits: tuple[float, float]
    spare: Line | None


def made():
    members = {
        "a": Line(np.arange(3.0), 2.5),
        "b": Lookup(np.array([1.0, 2.0]), [np.ones((1, 2)), np.zeros((4, 2), np.int16)]),
    }
    scores = pd.DataFrame({"rmse": [1.0], "a/b": ["x"]})
    return Model(np.array([4.0, 5.0, 6.0]), members, ["p", "qq"], scores, (0.5, np.inf), None)


def test_a_model_comes_back_whole_and_reads_with_plain_xarray(tmp_path):
    write_store(url := str(tmp_path / "made.zarr"), "made", to_dataset(made()))
    found = from_dataset(open_store(url, "made"), Model)
    pd.testing.assert_frame_equal(found.scores, made().scores)
    assert (found.names, found.limits, found.spare) == (["p", "qq"], (0.5, np.inf), None)
    for name, member in made().members.items():
        assert type(found.members[name]) is type(member)
        assert digest(vars(found.members[name])) == digest(vars(member))
    plain = xr.open_zarr(url)
    assert plain["members_a_slopes"].sel(wavelength=6.0) == 2
    assert plain["members_a_intercept"].attrs["units"] == "g m-2"
    assert "Lookup" not in (tmp_path / "made.zarr/zarr.json").read_text()


def test_a_missing_array_is_reported_as_damage():
    with pytest.raises(InputError, match="the model is damaged"):
        from_dataset(to_dataset(made()).drop_vars("members_a_slopes"), Model)
