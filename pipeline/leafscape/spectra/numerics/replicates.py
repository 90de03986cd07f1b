"""Which rows are scans of one sample, and how well repeated measurements agree."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

MICRO = 1e6
# Equal laboratory values count as a copy only if there are this many possible values for each row.
VALUES_PER_ROW = 20
MOST_SCANS = 50


def link(*codings: np.ndarray) -> np.ndarray:
    """Merge codings: rows that share a code in any of them get one code, numbered in row order."""
    rows = np.arange(len(codings[0]))
    firsts = []
    for codes in codings:
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    edges = np.tile(rows, len(codings)), np.concatenate(firsts)
    graph = sparse.coo_array((np.ones(len(edges[0])), edges), shape=(len(rows), len(rows)))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def shared_analyses(measured: np.ndarray, descriptors: list[np.ndarray]) -> np.ndarray:
    """Give one code to rows that seem to carry copies of one laboratory analysis.

    They agree in every ``measured`` column and in every descriptor (integer codes) that is not
    a label of single scans. Coarse values agree by chance, so then only adjacent rows count.
    """
    rows = len(measured)
    known = np.isfinite(measured).any(axis=1)
    repeating = [codes for codes in descriptors if codes.max() < 0.75 * rows]
    keys = np.column_stack([np.where(np.isfinite(measured), measured, np.inf), *repeating])
    codes = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    possible = np.prod([_possible_values(column) for column in measured.T])
    if possible < VALUES_PER_ROW * known.sum():
        codes = np.cumsum(np.diff(codes, prepend=codes[0]) != 0)
    copied = known & (np.bincount(codes)[codes] <= MOST_SCANS)
    return np.where(copied, codes, rows + np.arange(rows))


def _possible_values(column: np.ndarray) -> float:
    distinct = np.unique(column[np.isfinite(column)])
    return float(np.ptp(distinct) / np.diff(distinct).min()) if len(distinct) > 1 else 1.0


def group_moments(values: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    """The count, sum and sum of squares of each group's known values, as (3, group, column)."""
    rows = np.arange(len(codes))
    members = sparse.csr_array((np.ones(len(codes)), (codes, rows)), shape=(groups, len(codes)))
    known = np.isfinite(values)
    filled = np.where(known, values, 0.0)
    return np.stack([members @ known.astype(float), members @ filled, members @ filled**2])


def scan_difference(moments: np.ndarray) -> np.ndarray:
    """The RMS difference between two scans of each sample, in millionths of log(1/R).

    ``moments`` are those of the scans' absorbance. With more than two scans, the mean square is
    taken over all pairs.
    """
    count, total, squares = moments
    pairs = (count * (count - 1) / 2).sum(axis=1)
    squared_differences = np.maximum(count * squares - total**2, 0).sum(axis=1)
    return MICRO * np.sqrt(squared_differences / np.where(pairs > 0, pairs, np.nan))


def laboratory_error(values: np.ndarray, codes: np.ndarray) -> tuple[float, int]:
    """SEL, and the number of samples analysed more than once.

    It is the pooled standard deviation within samples, which for duplicates is
    sqrt(sum((y1 - y2)^2) / 2N).
    """
    known = np.isfinite(values)
    _, first, codes, counts = np.unique(
        codes[known], return_index=True, return_inverse=True, return_counts=True
    )
    # Measured from each sample's first value, copies differ by exactly zero.
    offsets = values[known] - values[known][first][codes]
    deviations = offsets - (np.bincount(codes, offsets) / counts)[codes]
    freedom = len(codes) - len(counts)
    error = np.sqrt((deviations**2).sum() / freedom) if freedom else np.nan
    return float(error), int((counts > 1).sum())
