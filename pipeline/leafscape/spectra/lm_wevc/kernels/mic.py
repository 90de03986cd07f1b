"""The maximal information coefficient, by the approximation of Reshef et al. (2011).

One axis is cut into rows of equal counts, and dynamic programming finds the best columns on the
other. A categorical variable is never cut: its categories are the rows.
"""

import numpy as np
from scipy.special import xlogy

from leafscape.stats.compiled import kernel

GRID_EXPONENT = 0.6
CLUMPS_PER_COLUMN = 15


def mic(
    x: np.ndarray, y: np.ndarray, x_categorical: bool = False, y_categorical: bool = False
) -> float:
    """MIC of two variables without missing values, on grids of up to ``n ** 0.6`` cells."""
    x_ranks, x_counts = _ranks(x)
    y_ranks, y_counts = _ranks(y)
    if min(len(x_counts), len(y_counts)) < 2:
        return 0.0
    counts = np.arange(len(x) + 1.0)
    xlogx = xlogy(counts, counts)
    if x_categorical and y_categorical:
        joint = _ranks(x_ranks * len(y_counts) + y_ranks)[1]
        total = xlogx[joint].sum() + xlogx[-1] - xlogx[x_counts].sum() - xlogx[y_counts].sum()
        best = total / len(x) / np.log(min(len(x_counts), len(y_counts)))
        return float(np.clip(best, 0, 1))
    cells = max(len(x) ** GRID_EXPONENT, 4.0)
    best = 0.0
    if not y_categorical:
        order = np.argsort(y_ranks)
        best = _best_grid(x_ranks[order], x_counts, y_counts, x_categorical, cells, xlogx)
    if not x_categorical:
        order = np.argsort(x_ranks)
        other = _best_grid(y_ranks[order], y_counts, x_counts, y_categorical, cells, xlogx)
        best = max(best, other)
    return min(best, 1.0)


def _ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the distinct values, and how often each of those occurs."""
    return np.unique(values, return_inverse=True, return_counts=True)[1:]


def _best_grid(
    ranks: np.ndarray,
    row_ties: np.ndarray,
    column_ties: np.ndarray,
    categorical: bool,
    cells: float,
    xlogx: np.ndarray,
) -> float:
    """The best score with rows on one variable, whose ``ranks`` are sorted by the other."""
    if categorical:
        return _best_columns(ranks, column_ties, max(int(cells / len(row_ties)), 2), xlogx)
    best = 0.0
    for rows in range(2, int(cells / 2) + 1):
        row_of_rank = _equal_parts(row_ties, rows)
        best = max(best, _best_columns(row_of_rank[ranks], column_ties, int(cells / rows), xlogx))
        if row_of_rank[-1] + 1 == len(row_ties):
            break  # every value has its own row, so more rows only cost columns
    return best


@kernel
def _equal_parts(sizes: np.ndarray, parts: int) -> np.ndarray:
    """Deal consecutive blocks, which stay whole, to at most ``parts`` parts of like size."""
    part_of_block = np.empty(len(sizes), np.int64)
    left = 0
    for size in sizes:
        left += size
    part, filled, wanted = 0, 0, left / parts
    for block in range(len(sizes)):
        if filled > 0 and abs(filled + sizes[block] - wanted) >= abs(filled - wanted):
            part += 1
            filled, wanted = 0, left / (parts - part)
        part_of_block[block] = part
        filled += sizes[block]
        left -= sizes[block]
    return part_of_block


@kernel
def _column_edges(row: np.ndarray, ties: np.ndarray, most: int) -> np.ndarray:
    """Where a column may end: after each run of points in one row, thinned to ``most`` places."""
    sizes = np.zeros(len(ties), np.int64)
    clumps, start, previous = 0, 0, -1
    for size in ties:
        label = row[start]
        for point in range(start, start + size):
            if row[point] != row[start]:
                label = -1
        if label < 0 or label != previous:
            clumps += 1
        sizes[clumps - 1] += size
        previous = label
        start += size
    part = _equal_parts(sizes[:clumps], most)
    edges = np.zeros(clumps + 1, np.int64)
    last, end = 0, 0
    for clump in range(clumps):
        last = 1 + (part[clump] if clumps > most else clump)
        end += sizes[clump]
        edges[last] = end
    return edges[: last + 1]


@kernel(fastmath=True)
def _best_columns(row: np.ndarray, ties: np.ndarray, columns: int, xlogx: np.ndarray) -> float:
    """The highest normalised mutual information with these rows and 2 to ``columns`` columns."""
    edges = _column_edges(row, ties, CLUMPS_PER_COLUMN * columns)
    rows, last = 0, len(edges) - 1
    for label in row:
        rows = max(rows, label + 1)
    if rows < 2:
        return 0.0
    before = np.zeros((last + 1, rows), np.int64)
    # score[t, c] is minus n times the entropy of rows within the best c + 1 columns up to edge t.
    score = np.zeros((last + 1, columns))
    for end in range(1, last + 1):
        for label in range(rows):
            before[end, label] = before[end - 1, label]
        for point in range(edges[end - 1], edges[end]):
            before[end, row[point]] += 1
        for start in range(end if columns > 2 or end == last else 1):
            column = -xlogx[np.uint64(edges[end] - edges[start])]
            for label in range(rows):
                column += xlogx[np.uint64(before[end, label] - before[start, label])]
            if start == 0:
                for used in range(columns):
                    score[end, used] = column
            else:
                for used in range(1, columns):
                    score[end, used] = max(score[end, used], score[start, used - 1] + column)
    best = 0.0
    for used in range(1, columns):
        information = (score[last, used] - score[last, 0]) / len(row)
        best = max(best, information / np.log(min(used + 1, rows)))
    return best
