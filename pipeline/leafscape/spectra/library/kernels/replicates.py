"""Which rows are scans of one sample, and how well repeated measurements agree."""

import numpy as np

from leafscape.stats.folds import number_rows

MICRO = 1e6
# Equal laboratory values count as a copy only if there are this many possible values for each row.
VALUES_PER_ROW = 20
MOST_SCANS = 50
_NEIGHBOURS = 20
_COMPARED_BANDS = 100
_BLOCK_VALUES = 2**21
_FEWEST_VALUES = 10  # a trait with fewer is a score, which similar leaves share
_FEWEST_COPIED = 0.1  # share of rows
_TWIN_DISTANCE = 0.3  # of the distance to the next nearest spectrum


def link(*codings: np.ndarray) -> np.ndarray:
    """Merge codings: rows that share a code in any of them get one code, numbered in row order."""
    rows = np.arange(len(codings[0]))
    firsts = []
    for codes in codings:
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    return _connected(np.tile(rows, len(codings)), np.concatenate(firsts), len(rows))


def _connected(starts: np.ndarray, ends: np.ndarray, rows: int) -> np.ndarray:
    """The connected components of a graph, numbered by their first rows."""
    root = np.arange(rows)
    while (apart := root[starts] != root[ends]).any():
        starts, ends = root[starts[apart]], root[ends[apart]]
        np.minimum.at(root, np.maximum(starts, ends), np.minimum(starts, ends))
        while (root != (above := root[root])).any():
            root = above
    return np.unique(root, return_inverse=True)[1].astype(np.int64)


def shared_analyses(measured: np.ndarray, descriptors: list[np.ndarray]) -> np.ndarray:
    """Give one code to rows that seem to carry copies of one laboratory analysis.

    They agree in every ``measured`` column and in every descriptor (integer codes) that is not
    a label of single scans. Coarse values agree by chance, so then only adjacent rows count,
    unless the table is sorted by those values.
    """
    rows = len(measured)
    known = np.isfinite(measured).any(axis=1)
    repeating = [codes for codes in descriptors if not labels_scans(codes)]
    codes = number_rows(*np.where(np.isfinite(measured), measured, np.inf).T, *repeating)[0]
    possible = np.prod([_possible_values(column) for column in measured.T])
    if possible < VALUES_PER_ROW * known.sum():
        steps = np.diff(measured[known, 0])
        if (steps >= 0).all() or (steps <= 0).all():
            return np.arange(rows)
        codes = np.cumsum(np.diff(codes, prepend=codes[0]) != 0)
    copied = known & (np.bincount(codes)[codes] <= MOST_SCANS)
    return np.where(copied, codes, rows + np.arange(rows))


def labels_scans(codes: np.ndarray) -> bool:
    """Whether nearly every row has a code of its own."""
    return bool(codes.max() >= 0.75 * len(codes))


def _possible_values(column: np.ndarray) -> float:
    distinct = np.unique(column[np.isfinite(column)])
    return float(np.ptp(distinct) / np.diff(distinct).min()) if len(distinct) > 1 else 1.0


def unnamed_scans(spectra: np.ndarray, observed: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give one code to rows of one group whose spectra show them to be scans of one sample.

    Either of two signs counts, if the library as a whole has it: neighbouring spectra have equal
    laboratory values, or spectra lie in tight clumps.
    """
    rows = len(spectra)
    shapes = spectra[:, :: -(-spectra.shape[1] // _COMPARED_BANDS)]
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), np.finfo(float).tiny)
    distances, neighbours = _nearest(shapes, min(_NEIGHBOURS, rows // 2))
    linked = _copies_among(neighbours, observed) | _twins_among(distances)
    starts, ranks = np.nonzero(linked & (groups[neighbours] == groups[:, None]))
    return _connected(starts, neighbours[starts, ranks], rows)


def _nearest(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and rows of each point's nearest others, the nearest first."""
    norms, distances, neighbours = np.vecdot(points, points), [], []
    for rows in np.array_split(np.arange(len(points)), 1 + len(points) ** 2 // _BLOCK_VALUES):
        squares = norms - 2 * (points[rows] @ points.T)
        squares[np.arange(len(rows)), rows] = np.inf
        near = np.argpartition(squares, count - 1, axis=1)[:, :count]
        own = np.take_along_axis(squares, near, axis=1)
        order = np.lexsort((near, own), axis=1)
        neighbours.append(np.take_along_axis(near, order, axis=1))
        distances.append(np.take_along_axis(own, order, axis=1) + norms[rows, None])
    return np.sqrt(np.concatenate(distances).clip(0)), np.concatenate(neighbours)


def _copies_among(neighbours: np.ndarray, observed: np.ndarray) -> np.ndarray:
    distinct, order = np.unique(observed, return_inverse=True)
    apart = np.abs(order[neighbours] - order[:, None])
    # By chance, the nearest spectrum has the same value half as often as the next higher or lower.
    equal, adjacent = (apart[:, 0] == 0).mean(), (apart[:, 0] == 1).mean()
    is_shown = len(distinct) >= _FEWEST_VALUES and equal > max(_FEWEST_COPIED, 2 * adjacent)
    return (apart == 0) & is_shown & (np.bincount(order)[order] <= MOST_SCANS)[:, None]


def _twins_among(distances: np.ndarray) -> np.ndarray:
    """Mark the neighbours that come before a wide gap in distance, if most rows have such a gap."""
    gaps = distances[:, :-1] < _TWIN_DISTANCE * distances[:, 1:]
    twins = np.arange(distances.shape[1]) <= gaps.argmax(axis=1)[:, None]
    has_gap = gaps.any(axis=1, keepdims=True)
    return twins & has_gap & (has_gap.mean() > 0.5)


def group_moments(values: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    """The count, sum and sum of squares of each group's known values, as (3, group, column)."""
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    ordered = values[order]
    known = np.isfinite(ordered)
    ordered[~known] = 0
    moments = np.zeros((3, groups, values.shape[1]))
    for sums, terms in zip(moments, (known, ordered, ordered**2), strict=True):
        sums[present] = np.add.reduceat(terms, starts, dtype=float)
    return moments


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
