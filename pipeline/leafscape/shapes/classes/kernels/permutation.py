"""Permutations of labels that respect how the leaves were sampled, and PERMANOVA."""

from dataclasses import dataclass

import numpy as np

from leafscape.stats.sums import class_sums

# Statistics of one labelling, reached by different sums, differ by no more than this share.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Design:
    """Which labels may change places if the classes do not differ.

    Groups of one class trade labels as wholes. Where the class varies inside a group, its leaves
    trade labels among themselves.
    """

    labels: np.ndarray
    group_of: np.ndarray
    """For each leaf, its group's place in ``whole``, or -1 if its group is mixed."""
    whole: np.ndarray
    """The label of each group of one class."""
    mixed: np.ndarray
    """The leaves of the other groups."""
    mixed_groups: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, groups: np.ndarray | None = None) -> "Design":
        """From the numbers of each leaf's class and group. Without groups, each leaf is its own."""
        groups = np.arange(len(labels)) if groups is None else groups
        _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
        is_whole = np.bincount(groups, labels != labels[first][groups]) == 0
        group_of = np.where(is_whole, np.cumsum(is_whole) - 1, -1)[groups]
        mixed = np.flatnonzero(group_of < 0)
        mixed = mixed[np.argsort(groups[mixed], kind="stable")]
        return cls(labels, group_of, labels[first][is_whole], mixed, groups[mixed])

    def permuted(self, rng: np.random.Generator) -> np.ndarray:
        """One labelling that is as likely as the true one."""
        labels = np.append(rng.permutation(self.whole), 0)[self.group_of]
        if len(self.mixed):
            order = np.argsort(self.mixed_groups + rng.random(len(self.mixed)))
            labels[self.mixed] = self.labels[self.mixed[order]]
        return labels

    @property
    def scheme(self) -> str:
        """What is permuted, in words."""
        if not len(self.mixed):
            return "leaves" if len(self.whole) == len(self.labels) else "whole groups"
        return "whole groups, and within mixed groups" if len(self.whole) else "within groups"


def between_classes(centred: np.ndarray, labels: np.ndarray) -> float:
    """The sum of squares between classes, which under Euclidean distance decides PERMANOVA's F."""
    counts = np.bincount(labels)
    sums = class_sums(centred, labels, len(counts))
    return float(np.einsum("kd,kd->k", sums, sums) @ (1 / counts))


def p_value(observed: np.ndarray, permuted: np.ndarray) -> float:
    """The share of labellings, the true one among them, whose statistic is as large as its.

    A statistic is a row, whose later columns settle ties in the earlier ones.
    """
    is_ahead, is_level = np.zeros(len(permuted), bool), np.ones(len(permuted), bool)
    for value, others in zip(observed, permuted.T, strict=True):
        slack = _ROUNDING * abs(value)
        is_ahead |= is_level & (others > value + slack)
        is_level &= np.abs(others - value) <= slack
    return (1 + int(np.sum(is_ahead | is_level))) / (1 + len(permuted))
