"""Writes the fixture of a new store format, from simulated data. It never replaces an old one."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import leafscape
from leafscape.io.stores import format_version, open_store, write_store

HERE = Path(__file__).parent
MODELS = ("fit", "model", "shape_model")


def add_backdrops(output, scratch):
    """Two stores only picture the public grids. Keep their layout, and none of their values."""
    (scratch / "field.csv").write_text("species,lat,lon,sla\nQuercus robur,51,10,15\n")
    made = {
        "land": leafscape.run_step("trait_records", scratch / "a", table=scratch / "field.csv"),
        "overview": leafscape.run_step("covariates", scratch / "b", resolution=15),
    }
    for kind, folder in made.items():
        blank = xr.zeros_like(open_store(folder, kind).load())
        blank.attrs = {"simulated": np.int8(1)}
        write_store(str(output / f"backdrops/{kind}.zarr"), kind, blank)


if __name__ == "__main__":
    archive = HERE / f"format_{max(map(format_version, MODELS))}"
    if archive.with_suffix(".tar.xz").exists():
        raise SystemExit(f"{archive.name} is released, and stays as it is")
    with tempfile.TemporaryDirectory() as scratch:
        output = leafscape.run(HERE / "every_store.yaml", Path(scratch) / "output")
        shutil.rmtree(output / ".leafscape")
        for names_this_machine in [output / "report.html", *output.glob("sites/*.csv")]:
            names_this_machine.unlink()
        add_backdrops(output, Path(scratch))
        shutil.make_archive(str(archive), "xztar", output)
