"""Fixtures of one small simulated world, for the tests of the steps that fit and validate."""

import pandas as pd
import pytest

TRAITS = {
    "traits": ["sla", "shape"],
    "declared_traits": {"shape": {"units": "1", "distribution": "normal"}},
}


@pytest.fixture(scope="module")
def world(run_step):
    return run_step("simulate_map_inputs", resolution=6, sites=200, **TRAITS)


@pytest.fixture(scope="module")
def join(run_step, world):
    def sites_of(records, **settings):
        given = {"cell_size": 6} | TRAITS | settings
        return run_step("sites", records=records, covariates=world, **given)

    return sites_of


@pytest.fixture(scope="module")
def sites(join, world):
    return join(world)


@pytest.fixture(scope="module")
def records(world):
    return pd.read_parquet(world / "records.parquet")
