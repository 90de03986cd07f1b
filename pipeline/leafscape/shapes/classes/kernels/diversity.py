"""How varied each class's leaves are, allowing for how many there are (Li et al. 2018)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy


@dataclass(frozen=True)
class Diversity:
    """By class. Rank 1 is the most variable; a positive residual is more varied than expected."""

    ranks: np.ndarray
    """(class, component)"""
    median_rank: np.ndarray
    residual: np.ndarray


def class_diversity(scores: np.ndarray, labels: np.ndarray) -> Diversity:
    """Rank classes by variance on each component, and regress minus the median on log10 count."""
    counts = np.bincount(labels)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    variances = np.array([scores[rows].var(axis=0, ddof=1, dtype=float) for rows in members])
    ranks = pd.DataFrame(-variances).rank().to_numpy()
    median = np.median(ranks, axis=1)
    # With classes all of one size there is no slope, and least squares falls back to the mean.
    design = np.column_stack([np.ones(len(counts)), np.log10(counts)])
    residual = -median - design @ np.linalg.lstsq(design, -median)[0]
    return Diversity(ranks, median, residual.round(9))


def signed_rank_p(residuals: np.ndarray) -> float:
    """The two-sided Wilcoxon test that residuals centre on zero; NaN if all are zero."""
    return float(scipy.stats.wilcoxon(residuals).pvalue) if residuals.any() else np.nan
