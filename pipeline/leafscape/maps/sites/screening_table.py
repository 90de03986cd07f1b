"""Covariate screening of a sites store, as tables."""

import numpy as np
import pandas as pd

from leafscape.maps.sites import Sites
from leafscape.maps.sites.kernels.screening import MAX_CORRELATION, correlations, screen


def screening_tables(sites: Sites) -> dict[str, pd.DataFrame]:
    """``screening.csv`` and ``correlations.csv``, from all the records."""
    names, rows = sites.covariate_names, []
    for trait in sites.traits:
        records = sites.of(trait, names)
        kept, matrix = screen(records.covariates, records.y)
        for column in np.argsort(-np.abs(matrix[-1, :-1]), kind="stable"):
            twins = [names[k] for k in kept if abs(matrix[column, k]) > MAX_CORRELATION]
            passed_over = f"repeats {twins[0]}" if twins else "weaker"
            used = column in kept if sites.screened else names[column] in sites.predictors
            verdict = "kept" if column in kept else passed_over
            rows.append((trait, names[column], matrix[-1, column], verdict, used))
    between = correlations(sites.dataset["covariate_value"].values.astype(float))
    return {
        "screening.csv": pd.DataFrame(
            rows, columns=["trait", "covariate", "correlation", "screening", "used"]
        ),
        "correlations.csv": pd.DataFrame(between, names, names).reset_index(names="with"),
    }
