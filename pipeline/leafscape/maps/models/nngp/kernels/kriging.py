"""The NNGP's kernel: many small kriging systems with exponential correlation, side by side."""

from typing import Any

import numpy as np

from leafscape.stats.compiled import frozen, kernel
from leafscape.stats.lanes import WIDTH, at_most, load, sqrt, store

_CUTOFF = 40.0  # exp(-40) is below rounding beside 1
_CENTRE = _CUTOFF / 128
# Chebyshev's polynomial needs two terms fewer than Taylor's.
_POLYNOMIAL = np.polynomial.Chebyshev.interpolate(np.exp, 9, (-_CENTRE, _CENTRE))
_SCALED = tuple(np.exp(-_CENTRE) * _POLYNOMIAL.convert(kind=np.polynomial.Polynomial).coef)
_FAR = 1e9


@kernel(inline="always")
def _decayed(x: Any) -> Any:
    """exp(-x) for x >= 0, to 1e-12, as exp(-x / 64) ** 64: libm's exp does not vectorise."""
    r = _CENTRE - at_most(x, _CUTOFF) * (1 / 64)
    value = r * _SCALED[9] + _SCALED[8]
    for power in range(7, -1, -1):
        value = value * r + _SCALED[power]
    for _ in range(6):
        value = value * value
    return value


@kernel(error_model="numpy")
def _krige_blocks(
    xyz: np.ndarray,
    noise: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    neighbours: np.ndarray,
    decays: np.ndarray,
    nuggets: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    count, m = neighbours.shape
    columns = values.shape[1]
    blocks = (count + WIDTH - 1) // WIDTH
    # Rows of `scratch`. The matrices are lower triangles, by rows, with the target's row last.
    triangle = (m + 1) * (m + 2) // 2
    distance, factor, place = 0, triangle, 2 * triangle
    own_noise = place + 3 * (m + 1)
    data = own_noise + m
    last = factor + m * (m + 1) // 2
    below_diagonal = np.array([i * (i + 1) // 2 + j for i in range(m + 1) for j in range(i)])

    for block in range(blocks):
        for lane in range(WIDTH):
            target = min(block * WIDTH + lane, count - 1)
            for axis in range(3):
                scratch[place + 3 * m + axis, lane] = targets[target, axis]
            for i in range(m):
                site = neighbours[target, i]
                # A missing neighbour is put so far away that it gets no weight.
                offset = _FAR * (i + 1) if site < 0 else 0.0
                site = max(site, 0)
                for axis in range(3):
                    scratch[place + 3 * i + axis, lane] = xyz[site, axis] + offset
                scratch[own_noise + i, lane] = noise[site]
                for column in range(columns):
                    scratch[data + column * m + i, lane] = values[site, column]
        for i in range(m + 1):
            row = i * (i + 1) // 2
            for j in range(i):
                dx = load(scratch, place + 3 * i) - load(scratch, place + 3 * j)
                dy = load(scratch, place + 3 * i + 1) - load(scratch, place + 3 * j + 1)
                dz = load(scratch, place + 3 * i + 2) - load(scratch, place + 3 * j + 2)
                store(scratch, distance + row + j, sqrt(dx * dx + dy * dy + dz * dz))

        for draw in range(len(decays)):
            for entry in below_diagonal:
                x = load(scratch, distance + entry) * decays[draw]
                store(scratch, factor + entry, _decayed(x))
            # Cholesky by columns; the diagonal holds reciprocals.
            for j in range(m):
                top = factor + j * (j + 1) // 2
                pivot = load(scratch, own_noise + j) * nuggets[draw] + 1.0
                for k in range(j):
                    pivot = pivot - load(scratch, top + k) * load(scratch, top + k)
                inverse = 1.0 / sqrt(pivot)
                store(scratch, top + j, inverse)
                row = top
                for i in range(j + 1, m + 1):
                    row += i
                    total = load(scratch, row + j)
                    for k in range(j):
                        total = total - load(scratch, row + k) * load(scratch, top + k)
                    store(scratch, row + j, total * inverse)
            left = 1.0 - load(scratch, last) * load(scratch, last)
            for k in range(1, m):
                left = left - load(scratch, last + k) * load(scratch, last + k)
            first = draw * (columns + 1) * blocks + block
            store(out, first + columns * blocks, left)
            # Back-substitution turns the target's row into kriging weights.
            for i in range(m - 1, -1, -1):
                row = factor + i * (i + 1) // 2
                weight = load(scratch, last + i) * load(scratch, row + i)
                store(scratch, last + i, weight)
                for k in range(i):
                    rest = load(scratch, last + k) - weight * load(scratch, row + k)
                    store(scratch, last + k, rest)
            for column in range(columns):
                start = data + column * m
                total = load(scratch, last) * load(scratch, start)
                for k in range(1, m):
                    total = total + load(scratch, last + k) * load(scratch, start + k)
                store(out, first + column * blocks, total)


def _aligned_rows(rows: int) -> np.ndarray:
    raw = np.empty((rows + 1) * WIDTH)
    start = -raw.ctypes.data % 64 // 8
    return raw[start : start + rows * WIDTH].reshape(rows, WIDTH)


def krige(
    xyz: np.ndarray,
    noise: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    neighbours: np.ndarray,
    decays: np.ndarray,
    nuggets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Krige each column of ``values`` (site, column) to ``targets``, for each parameter draw.

    The field has variance 1 and correlation ``exp(-decay * distance)``; a site observes it with
    variance ``nugget * noise``. ``neighbours`` (target, m) lists sites, with -1 for none.
    Returns estimates (draw, column, target) and the field's remaining variance (draw, target).
    """
    (count, m), columns = neighbours.shape, values.shape[1]
    blocks = -(-count // WIDTH)
    scratch = _aligned_rows((m + 1) * (m + 5) + m * (columns + 1))
    out = _aligned_rows(len(decays) * (columns + 1) * blocks)
    _krige_blocks(
        frozen(xyz),
        frozen(noise),
        frozen(values),
        frozen(targets),
        frozen(neighbours, np.int32),
        frozen(decays),
        frozen(nuggets),
        scratch,
        out,
    )
    out = out.reshape(len(decays), columns + 1, blocks * WIDTH)[:, :, :count]
    return out[:, :columns], np.maximum(out[:, columns], 0)
