"""The pooled model on the paper's table."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pooled_reference import dense_prediction, fit

from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.training import training_data
from leafscape.maps.sites import read_sites
from leafscape.maps.validation.splits import block_folds
from leafscape.stats.seeds import generator


def test_the_papers_split_is_beaten(data, run_job):
    folder = run_job("model_comparison", split="paper", models="pooled")
    scores = pd.read_csv(folder / "comparison/scores.csv").set_index(["metric", "target"])["value"]
    for trait, limit in {"sla": 5.85, "leaf_n": 6.08, "leaf_p": 0.80}.items():
        assert scores["rmse", trait] <= limit


def test_the_approximation_is_within_one_percent_of_the_dense_model(data, run_step):
    records = training_data(
        read_sites(str(run_step("sites", split="paper"))), [get_model("pooled")]
    )
    held_out = block_folds(*records.cell_position.T, generator(0, "blocks")) < 2
    fitted, test = fit(records.take(~held_out), shards=4), records.take(held_out)
    found = replace(fitted, trees={}).predict(test.points()).traits
    dense = dense_prediction(fitted.model, test.lat, test.lon, test.covariates, test.pft)
    own = np.arange(len(test)), test.pft
    for column, trait in enumerate(records.traits):
        near = found[trait].mean[own], found[trait].mean_variance[own]
        errors = [
            np.exp(mean + (variance + found[trait].within_variance[own]) / 2)
            - np.exp(test.values[:, column])
            for mean, variance in (near, (each[:, column] for each in dense))
        ]
        approximate, exact = np.sqrt(np.nanmean(np.square(errors), axis=1))
        assert abs(approximate / exact - 1) < 0.01
