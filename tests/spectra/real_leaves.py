"""The campaigns of real leaves, read once."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

BANDS = np.arange(500, 2401, 2)


@cache
def campaign_table(data):
    return pd.read_csv(data / "spectra/campaigns.csv.gz", engine="pyarrow")


def as_spectra(values, wavelengths=BANDS, quantity="reflectance", **columns):
    variables = {name: ("sample", np.asarray(own)) for name, own in columns.items()}
    variables[quantity] = (("sample", "wavelength"), values)
    labels = [f"s{number}" for number in range(len(values))]
    return xr.Dataset(variables, {"wavelength": wavelengths, "sample": labels})


def as_table(spectra):
    columns = spectra.drop_dims("wavelength").to_pandas()
    return columns.join(spectra["reflectance"].to_pandas()).reset_index()


def campaign(data, name, *traits):
    """A campaign's leaves that have these traits, with NASA FFT's sites under ``site``."""
    rows = campaign_table(data).query("campaign == @name").dropna(subset=list(traits))
    columns = {trait: rows[trait] for trait in traits}
    if name == "nasa_fft":
        columns["site"] = rows["sample_id"].str.extract(r"([A-Z]{2})", expand=False).astype(object)
    return as_spectra(rows[BANDS.astype(str)].to_numpy(), **columns)


def rmse(predicted, observed):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(observed)) ** 2)))


def covered(result, observed):
    return float(((result["lower"] <= observed) & (observed <= result["upper"])).mean())
