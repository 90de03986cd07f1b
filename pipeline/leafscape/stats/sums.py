"""Sums of rows by their labels."""

import numpy as np

from leafscape.stats.compiled import kernel


@kernel
def class_sums(features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """The sum (class, column) of the rows of each class."""
    sums = np.zeros((classes, features.shape[1]))
    for row in range(len(labels)):
        total, values = sums[labels[row]], features[row]
        for column in range(len(values)):
            total[column] += values[column]
    return sums
