"""Compiled loops: choosing neighbours, kriging from them, and the likelihood's derivatives."""

import math

import numpy as np

from leafscape.geo.sphere import EARTH_RADIUS_KM
from leafscape.maps.models.pooled.kernels.covariance import RANGES_KM
from leafscape.stats.compiled import kernel
from leafscape.stats.lanes import WIDTH, at_least, full, if_above, load, padded, sqrt, store

_RATE = -EARTH_RADIUS_KM / RANGES_KM[0] / 64
_TAYLOR = tuple(1 / math.factorial(power) for power in range(10))
# Keeps a system solvable when records coincide and have no spread.
JITTER = 1e-8


@kernel(fastmath=True, error_model="numpy")
def correlate(
    places: np.ndarray, count: int, x: float, y: float, z: float, out: np.ndarray
) -> None:
    """Correlate (axis, place) places with one: (range, place). Both arrays are padded to lanes."""
    for i in range(0, count, WIDTH):
        dx, dy, dz = load(places, (0, i)) - x, load(places, (1, i)) - y, load(places, (2, i)) - z
        step, far = _RATE * sqrt(dx * dx + dy * dy + dz * dz), full(_TAYLOR[9])
        for power in range(8, -1, -1):  # libm's exp would not vectorise
            far = far * step + _TAYLOR[power]
        for _ in range(6):
            far = far * far
        middle = (far * far) * (far * far)
        near = (middle * middle) * (middle * middle)
        square = if_above(near, 1e-20, near * near, 0)  # subnormal numbers are slow
        store(out, (0, i), far)
        store(out, (1, i), middle)
        store(out, (2, i), near)
        store(out, (3, i), (square * square) * (square * square))


@kernel(fastmath=True, error_model="numpy", inline="always")
def _field(table: np.ndarray, one: int, other: int, decay: np.ndarray, i: int) -> float:
    value = table[one, other, 0] * decay[0, i] + table[one, other, 1] * decay[1, i]
    return value + table[one, other, 2] * decay[2, i] + table[one, other, 3] * decay[3, i]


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
    explained: np.ndarray,
    factors: np.ndarray,
    work: np.ndarray,
) -> None:
    """Krige several variates at each target, by a Cholesky factorisation that picks its own pivots.

    Each pivot is the candidate that removes most of the variance that the earlier ones left, but
    those within the target's ``radius`` come first.
    A target with a row of its own (not -1) is that noisy observation rather than the field.
    """
    most, wanted = chosen.shape[1], target_variates.shape[1]
    places, decay, left, gain, favour = work[:3], work[3:7], work[7], work[8], work[9]
    free, worth, cross, lower = work[10], work[11], work[12 : 12 + wanted], work[12 + wanted :]
    labels, shares, overlaps = (
        np.empty((3, work.shape[1]), np.uint32),
        np.empty(most),
        np.empty(most),
    )
    rows, variates, units = labels[0], labels[1], labels[2]
    for target in range(len(targets)):
        count, own, found = 0, target_rows[target], explained[target]
        for row in candidates[target]:
            if row >= 0:
                one = variate[row]
                rows[count], variates[count], units[count] = row, one, unit[row]
                for axis in range(3):
                    places[axis, count] = xyz[row, axis]
                left[count] = noise[unit[row], trait[row], trait[row]] + JITTER
                for reach in range(4):
                    left[count] += table[one, one, reach]
                count += 1
        correlate(places, count, targets[target, 0], targets[target, 1], targets[target, 2], decay)
        for t in range(wanted):
            wished = np.uint32(target_variates[target, t])
            for i in range(count):
                cross[t, i] = _field(table, wished, variates[i], decay, i)
        inside = math.exp(64 * _RATE * radius[target]) if radius[target] > 0 else 2.0
        for i in range(count):
            if own >= 0 and unit[own] == units[i]:
                cross[0, i] += noise[units[i], trait[own], trait[rows[i]]]
            favour[i], free[i] = 1e9 if decay[0, i] > inside else 1e-200, 1.0
        for i in range(0, count, WIDTH):
            square = full(0)
            for t in range(wanted):
                square = square + load(cross, (t, i)) * load(cross, (t, i))
            store(gain, i, square)
            store(worth, i, (square + load(favour, i)) / load(left, i))
        for i in range(count, padded(count)):
            left[i] = 1.0  # keeps the spare lanes' numbers tame
            for t in range(wanted):
                cross[t, i] = 0.0

        for step in range(min(most, count)):
            pivot, best = 0, -1.0
            for i in range(count):
                if worth[i] > best:
                    pivot, best = i, worth[i]
            row, one, root = rows[pivot], variates[pivot], math.sqrt(left[pivot])
            chosen[target, step], free[pivot] = row, 0.0
            for t in range(wanted):
                found[step, t] = cross[t, pivot] / root
            for earlier in range(step):
                factors[target, step, earlier] = shares[earlier] = lower[earlier, pivot]
                for t in range(wanted):
                    found[step, t] -= shares[earlier] / root * found[earlier, t]
            factors[target, step, step] = root
            for earlier in range(step + 1):
                overlaps[earlier] = 0.0
                for t in range(wanted):
                    overlaps[earlier] += found[earlier, t] * found[step, t]

            correlate(places, count, places[0, pivot], places[1, pivot], places[2, pivot], decay)
            for i in range(count):
                value = _field(table, one, variates[i], decay, i)
                if units[i] == units[pivot]:
                    value += noise[units[i], trait[row], trait[rows[i]]]
                lower[step, i] = value
            for i in range(count, padded(count)):
                lower[step, i] = 0.0
            # `cross` stays as it began. What is left of it along the new pivot's is `along`.
            for i in range(0, count, WIDTH):
                line, along = load(lower, (step, i)), full(0)
                for earlier in range(step):
                    before = load(lower, (earlier, i))
                    line, along = (
                        line - shares[earlier] * before,
                        along - overlaps[earlier] * before,
                    )
                for t in range(wanted):
                    along = along + found[step, t] * load(cross, (t, i))
                line = line * (1 / root)
                rest = load(left, i) - line * line
                square = at_least(load(gain, i) + line * (overlaps[step] * line - 2.0 * along), 0)
                store(lower, (step, i), line)
                store(left, i, rest)
                store(gain, i, square)
                merit = load(free, i) * (square + load(favour, i)) / rest
                store(worth, i, if_above(rest, 0, merit, -1))


@kernel(fastmath=True, error_model="numpy")
def solve_back(factors: np.ndarray, values: np.ndarray) -> None:
    """Divide (target, set, neighbour) values by the transposes of lower triangular factors."""
    for target in range(len(values)):
        for each in range(values.shape[1]):
            for step in range(values.shape[2] - 1, -1, -1):
                if factors[target, step, step] > 0:
                    solved = values[target, each, step] / factors[target, step, step]
                    values[target, each, step] = solved
                    for earlier in range(step):
                        values[target, each, earlier] -= solved * factors[target, step, earlier]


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
    places, decay = work[:3], work[3:]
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
            correlate(places, i + 1, places[0, i], places[1, i], places[2, i], decay)
            row = np.uint32(rows[i])
            for j in range(i + 1):
                other = np.uint32(rows[j])
                share = left[i] * right[j] + (left[j] * right[i] if j < i else 0.0)
                one, another = np.uint32(variate[row]), np.uint32(variate[other])
                for reach in range(4):
                    by_table[one, another, reach] += share * decay[reach, j]
                if unit[row] == unit[other]:
                    common = overlap[unit[row], trait[row], trait[other]]
                    by_within[trait[row], trait[other]] += share * common
