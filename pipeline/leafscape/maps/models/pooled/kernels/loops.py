"""Compiled loops: choosing neighbours, kriging from them, and the likelihood's derivatives."""

import math

import numpy as np

from leafscape.geo.sphere import EARTH_RADIUS_KM
from leafscape.maps.models.pooled.kernels.covariance import RANGES_KM
from leafscape.stats.compiled import kernel

_RATE = -EARTH_RADIUS_KM / RANGES_KM[0] / 64
_TAYLOR = tuple(1 / math.factorial(power) for power in range(10))
# Keeps a system solvable when records coincide and have no spread.
JITTER = 1e-8


@kernel(fastmath=True, error_model="numpy")
def _decay(places: np.ndarray, origin: int, count: int, out: np.ndarray) -> None:
    """Correlation of each place with one, at every range. libm's exp would not vectorise."""
    x, y, z = places[0, origin], places[1, origin], places[2, origin]
    for i in range(count):
        dx, dy, dz = places[0, i] - x, places[1, i] - y, places[2, i] - z
        step = _RATE * math.sqrt(dx * dx + dy * dy + dz * dz)
        value = _TAYLOR[9]
        for power in range(8, -1, -1):
            value = value * step + _TAYLOR[power]
        for _ in range(6):
            value *= value
        out[i] = value


@kernel(inline="always")
def _shorter(far: float) -> tuple[float, float, float]:
    middle = (far * far) * (far * far)
    near = (middle * middle) * (middle * middle)
    # Subnormal numbers are slow.
    square = near * near if near > 1e-20 else 0.0
    return middle, near, (square * square) * (square * square)


@kernel(fastmath=True, error_model="numpy")
def correlations(places: np.ndarray, point: np.ndarray, out: np.ndarray) -> None:
    """Correlate a point with all but the last of (axis, place) places, range after range."""
    count = places.shape[1] - 1
    for axis in range(3):
        places[axis, count] = point[axis]
    _decay(places, count, count, out)
    middle, near, site = out[count:], out[2 * count :], out[3 * count :]
    for i in range(count):
        middle[i], near[i], site[i] = _shorter(out[i])


@kernel(fastmath=True, error_model="numpy")
def condition(
    xyz: np.ndarray,
    unit: np.ndarray,
    trait: np.ndarray,
    variate: np.ndarray,
    noise: np.ndarray,
    table: np.ndarray,
    targets: np.ndarray,
    radius: np.ndarray,
    target_variates: np.ndarray,
    target_rows: np.ndarray,
    candidates: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    explained: np.ndarray,
    factors: np.ndarray,
    work: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Krige several variates at each target, by a Cholesky factorisation that picks its own pivots.

    Each pivot is the candidate that removes most of the variance that the earlier ones left, but
    those within the target's ``radius`` come first.
    A target with a row of its own (not -1) is that noisy observation rather than the field.
    """
    most, wanted = chosen.shape[1], target_variates.shape[1]
    places, decay, left, gain, line = work[:3], work[3], work[4], work[5], work[6]
    favour, cross, lower = work[7], work[8 : 8 + wanted], work[8 + wanted :]
    rows, variates, units, pivots = labels[0], labels[1], labels[2], labels[3]
    for target in range(len(targets)):
        count = 0
        for row in candidates[target]:
            if row >= 0:
                rows[count], variates[count], units[count] = row, variate[row], unit[row]
                for axis in range(3):
                    places[axis, count] = xyz[row, axis]
                left[count] = noise[unit[row], trait[row], trait[row]] + JITTER
                for reach in range(4):
                    left[count] += table[variate[row], variate[row], reach]
                count += 1
        for axis in range(3):
            places[axis, count] = targets[target, axis]
        _decay(places, count, count, decay)
        own, inside = target_rows[target], math.exp(64 * _RATE * radius[target])
        for i in range(count):
            far, other = decay[i], variates[i]
            middle, near, site = _shorter(far)
            shared = 0.0
            if own >= 0 and unit[own] == units[i]:
                shared = noise[units[i], trait[own], trait[rows[i]]]
            gain[i] = favour[i] = 1e9 * (far > inside and radius[target] > 0)
            for t in range(wanted):
                one = target_variates[target, t]
                value = table[other, one, 0] * far + table[other, one, 1] * middle
                value += table[other, one, 2] * near + table[other, one, 3] * site + shared
                cross[t, i] = value
                gain[i] += value * value

        steps = min(most, count)
        for step in range(steps):
            pivot, best = 0, -1.0
            for i in range(count):
                if left[i] > 0 and gain[i] > best * left[i]:
                    pivot, best = i, gain[i] / left[i]
            row, one = rows[pivot], variates[pivot]
            chosen[target, step], pivots[step] = row, pivot
            _decay(places, pivot, count, decay)
            for i in range(count):
                far, other = decay[i], variates[i]
                middle, near, site = _shorter(far)
                value = table[one, other, 0] * far + table[one, other, 1] * middle
                value += table[one, other, 2] * near + table[one, other, 3] * site
                if units[i] == units[pivot]:
                    value += noise[units[i], trait[row], trait[rows[i]]]
                line[i] = value
            # Four rows at a time, as these loops are bound by their stores.
            for earlier in range(0, step, 4):
                a, b, c, d = (
                    lower[earlier],
                    lower[earlier + 1],
                    lower[earlier + 2],
                    lower[earlier + 3],
                )
                p, q = a[pivot], b[pivot] * (earlier + 1 < step)
                r, s = c[pivot] * (earlier + 2 < step), d[pivot] * (earlier + 3 < step)
                for i in range(count):
                    line[i] -= p * a[i] + q * b[i] + r * c[i] + s * d[i]
            root = math.sqrt(left[pivot])
            for i in range(count):
                line[i] /= root
                lower[step, i] = line[i]
                left[i] -= line[i] * line[i]
                gain[i] = favour[i]
            lower[step, pivot], left[pivot] = root, -1.0
            for t in range(wanted):
                explained[target, step, t] = cross[t, pivot] / root
            for t in range(0, wanted - 1, 2):
                a, b = cross[t], cross[t + 1]
                p, q = explained[target, step, t], explained[target, step, t + 1]
                for i in range(count):
                    r, s = a[i] - p * line[i], b[i] - q * line[i]
                    a[i], b[i] = r, s
                    gain[i] += r * r + s * s
            if wanted % 2:
                a, p = cross[wanted - 1], explained[target, step, wanted - 1]
                for i in range(count):
                    a[i] -= p * line[i]
                    gain[i] += a[i] * a[i]

        factor = factors[target]
        for step in range(steps - 1, -1, -1):
            solved = weights[target, step]
            for t in range(wanted):
                solved[t] = explained[target, step, t]
            for later in range(step + 1, steps):
                share, known = lower[step, pivots[later]], weights[target, later]
                factor[later, step] = share
                for t in range(wanted):
                    solved[t] -= share * known[t]
            factor[step, step] = lower[step, pivots[step]]
            for t in range(wanted):
                solved[t] /= factor[step, step]


@kernel(fastmath=True, error_model="numpy")
def whiten(
    members: np.ndarray,
    filters: np.ndarray,
    design: np.ndarray,
    variate: np.ndarray,
    common: int,
    pfts: int,
    out: np.ndarray,
) -> None:
    """Add up each term's rows of the design, each in the columns of its own trait and PFT."""
    size = design.shape[1]
    terms = (size - common) // pfts
    for term in range(len(members)):
        for slot in range(members.shape[1]):
            row = members[term, slot]
            if row >= 0:
                share, source = filters[term, slot], design[row]
                into, at = out[term, variate[row] // pfts * size :], variate[row] % pfts * terms
                for column in range(common):
                    into[column] += share * source[column]
                for column in range(common + at, common + at + terms):
                    into[column] += share * source[column]


@kernel(fastmath=True, error_model="numpy")
def add_spread(
    members: np.ndarray,
    spread: np.ndarray,
    design: np.ndarray,
    variate: np.ndarray,
    common: int,
    pfts: int,
    out: np.ndarray,
) -> None:
    """Add to (term, member) the product of the term's ``spread`` and the member's design."""
    size = design.shape[1]
    terms = (size - common) // pfts
    for term in range(len(members)):
        for slot in range(members.shape[1]):
            row = members[term, slot]
            if row >= 0:
                total, source = 0.0, design[row]
                part, at = spread[term, variate[row] // pfts * size :], variate[row] % pfts * terms
                for column in range(common):
                    total += part[column] * source[column]
                for column in range(common + at, common + at + terms):
                    total += part[column] * source[column]
                out[term, slot] += total


@kernel(fastmath=True, error_model="numpy")
def differentiate(
    xyz: np.ndarray,
    unit: np.ndarray,
    trait: np.ndarray,
    variate: np.ndarray,
    overlap: np.ndarray,
    members: np.ndarray,
    filters: np.ndarray,
    factors: np.ndarray,
    moments: np.ndarray,
    by_table: np.ndarray,
    by_within: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add each term's expected score to the derivatives by the table and by diversity.

    A term's members are its own row, then its neighbours. ``moments`` is the posterior mean of
    its innovation times their residuals, and is overwritten.
    """
    places, decay = work[:3], work[3]
    for term in range(len(members)):
        rows, left, right, factor = members[term], filters[term], moments[term], factors[term]
        count, square = 0, 0.0
        for row in rows:
            if row >= 0:
                square += left[count] * right[count]
                for axis in range(3):
                    places[axis, count] = xyz[row, axis]
                count += 1
        right[0] = 0.0
        for i in range(1, count):
            for j in range(1, i):
                right[i] -= factor[i - 1, j - 1] * right[j]
            right[i] /= factor[i - 1, i - 1]
        for i in range(count - 1, 0, -1):
            right[i] /= factor[i - 1, i - 1]
            for j in range(1, i):
                right[j] -= factor[i - 1, j - 1] * right[i]
        for i in range(count):
            right[i] += 0.5 * (square - 1) * left[i]

        for i in range(count):
            _decay(places, i, count, decay)
            row = rows[i]
            for j in range(i + 1):
                other, far = rows[j], decay[j]
                share = left[i] * right[j] + (left[j] * right[i] if j < i else 0.0)
                middle, near, site = _shorter(far)
                by_table[variate[row], variate[other], 0] += share * far
                by_table[variate[row], variate[other], 1] += share * middle
                by_table[variate[row], variate[other], 2] += share * near
                by_table[variate[row], variate[other], 3] += share * site
                if unit[row] == unit[other]:
                    common = overlap[unit[row], trait[row], trait[other]]
                    by_within[trait[row], trait[other]] += share * common
