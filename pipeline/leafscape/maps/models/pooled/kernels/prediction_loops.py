"""Compiled loops that krige many points from the neighbours of their anchors."""

from typing import NamedTuple

import numpy as np

from leafscape.maps.models.pooled.kernels.anchors import Anchors
from leafscape.maps.models.pooled.kernels.loops import correlations
from leafscape.stats.compiled import kernel

_BLOCK = 32  # points at once, so that the work stays in the cache


class Neighbours(NamedTuple):
    """The observations that some anchors chose."""

    chosen: np.ndarray  # (anchor, neighbour): rows of the last two arrays
    xyz: np.ndarray
    variate: np.ndarray


class Trend(NamedTuple):
    """The trend at the chosen observations."""

    design: np.ndarray  # (row, column of the basis)
    bias_weight: np.ndarray  # by row: the weight of its calibration's bias
    bias_loading: np.ndarray
    covariance: np.ndarray  # (row, weight): of the trend there with each weight


class Targets(NamedTuple):
    """What is wanted at some points. A slot is a PFT at a point, under one set of covariates."""

    xyz: np.ndarray
    shared: np.ndarray  # (state, point, column): the basis under each set of covariates
    own: np.ndarray  # likewise, for the columns of which each PFT has a copy
    starts: np.ndarray  # point i has the slots from starts[i] up to starts[i + 1]
    pft: np.ndarray  # by slot
    state: np.ndarray
    entries: np.ndarray  # where each point's (slot, slot) matrix starts, in a flat array


@kernel(fastmath=True, error_model="numpy")
def _places(near: Neighbours, anchor: int) -> np.ndarray:
    """Lay out an anchor's neighbours by axis, with room for a point after them."""
    rows = near.chosen[anchor]
    places = np.empty((3, len(rows) + 1))
    for i in range(len(rows)):
        for axis in range(3):
            places[axis, i] = near.xyz[rows[i], axis]
    return places


@kernel(fastmath=True, error_model="numpy")
def invert(factors: np.ndarray, out: np.ndarray) -> None:
    """Turn lower Cholesky factors into the inverses of their matrices."""
    size = factors.shape[1]
    root = np.zeros((size, size))
    for index in range(len(factors)):
        factor = factors[index]
        for i in range(size):
            row = root[i]
            for j in range(i):
                row[j] = 0.0
            row[i] = 1.0
            for k in range(i):
                share, earlier = factor[i, k], root[k]
                for j in range(k + 1):
                    row[j] -= share * earlier[j]
            for j in range(i + 1):
                row[j] /= factor[i, i]
        np.dot(root.T, root, out[index])


@kernel(fastmath=True, error_model="numpy")
def add_kriged(
    anchors: Anchors,
    near: Neighbours,
    table: np.ndarray,
    solved: np.ndarray,
    xyz: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add kriged fields to ``out``, which is (point, set * variate).

    ``solved`` is (anchor, neighbour, set): the neighbours' values, times their inverse covariance.
    """
    _, count, sets = solved.shape
    variates = len(table)
    loads, decay = np.empty((4 * count, sets * variates)), np.empty((_BLOCK, 4 * count))
    found = np.empty((_BLOCK, sets * variates))
    by_range = np.ascontiguousarray(table.transpose(0, 2, 1))
    for anchor in range(len(anchors.xyz)):
        places = _places(near, anchor)
        for i in range(count):
            for reach in range(4):
                source = by_range[near.variate[near.chosen[anchor, i]], reach]
                for each in range(sets):
                    value, into = (
                        solved[anchor, i, each],
                        loads[reach * count + i, each * variates :],
                    )
                    for variate in range(variates):
                        into[variate] = value * source[variate]
        for first in range(anchors.starts[anchor], anchors.starts[anchor + 1], _BLOCK):
            size = min(_BLOCK, anchors.starts[anchor + 1] - first)
            for row in range(size):
                correlations(places, xyz[anchors.point[first + row]], decay[row])
            np.dot(decay[:size], loads, found[:size])
            for row in range(size):
                share, into = anchors.share[first + row], out[anchors.point[first + row]]
                for column in range(sets * variates):
                    into[column] += share * found[row, column]


@kernel(fastmath=True, error_model="numpy", inline="always")
def _dot(one: np.ndarray, other: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += one[i] * other[i]
    return total


@kernel(fastmath=True, error_model="numpy")
def _gather(
    rows: np.ndarray,
    variate: np.ndarray,
    trend: Trend,
    among: np.ndarray,
    shared: np.ndarray,
    own: np.ndarray,
) -> None:
    """Gather the covariance of these rows' trends: among them, and with the basis's weights."""
    traits, pfts, terms, count = own.shape
    size, common = trend.design.shape[1], shared.shape[1]
    for i in range(count):
        source = trend.covariance[rows[i]]
        for j in range(i + 1):
            row = rows[j]
            part, design = source[variate[row] // pfts * size :], trend.design[row]
            at = common + variate[row] % pfts * terms
            total = _dot(part, design, common) + _dot(part[at:], design[at:], terms)
            total += source[trend.bias_weight[row]] * trend.bias_loading[row]
            among[i, j] = among[j, i] = total
        for trait in range(traits):
            part, into = source[trait * size :], shared[trait * count + i]
            for column in range(common):
                into[column] = part[column]
            for pft in range(pfts):
                for term in range(terms):
                    own[trait, pft, term, i] = part[common + pft * terms + term]


@kernel(fastmath=True, error_model="numpy")
def add_kriging_covariance(
    anchors: Anchors,
    near: Neighbours,
    inverses: np.ndarray,
    table: np.ndarray,
    trend: Trend,
    targets: Targets,
    mixes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to ``out`` (output, entry) what the neighbours change in each point's covariance.

    With kriging weights w, field covariances c, and trends h there and t here, that is
    ``w' (Cov(h) w - c - 2 Cov(h, t))``, made symmetric. ``mixes`` is (output, trait).
    """
    count, traits = near.chosen.shape[1], mixes.shape[1]
    pfts, (states, _, common), terms = (
        len(table) // traits,
        targets.shared.shape,
        targets.own.shape[2],
    )
    widest = traits * pfts * states
    among, by_shared = np.empty((count, count)), np.empty((traits * count, common))
    by_own, fields = np.empty((traits, pfts, terms, count)), np.empty((len(table), 4, count))
    basis, pull = np.empty((_BLOCK * states, common)), np.empty((_BLOCK * states, traits * count))
    cross, weights = np.empty((_BLOCK * widest, count)), np.empty((_BLOCK * widest, count))
    rest, decay, flat = np.empty_like(cross), np.empty(4 * count), np.empty(widest * widest)
    pairs = np.empty(_BLOCK, np.int64)
    for anchor in range(len(anchors.xyz)):
        pair, end, ready = anchors.starts[anchor], anchors.starts[anchor + 1], False
        rows, places = near.chosen[anchor], _places(near, anchor)
        while pair < end:
            size = 0
            while pair < end and size < _BLOCK:
                point = anchors.point[pair]
                pairs[size] = pair
                wanted = targets.starts[point + 1] > targets.starts[point]
                size += wanted and anchors.variance_share[pair] > 0
                pair += 1
            if not size:
                break
            if not ready:
                _gather(rows, near.variate, trend, among, by_shared, by_own)
                for i in range(count):
                    source = table[near.variate[rows[i]]]
                    for variate in range(len(table)):
                        for reach in range(4):
                            fields[variate, reach, i] = source[variate, reach]
                ready = True

            column = 0
            for row in range(size):
                point = anchors.point[pairs[row]]
                correlations(places, targets.xyz[point], decay)
                far, middle, close, site = (
                    decay,
                    decay[count:],
                    decay[2 * count :],
                    decay[3 * count :],
                )
                for state in range(states):
                    for term in range(common):
                        basis[row * states + state, term] = targets.shared[state, point, term]
                for trait in range(traits):
                    for slot in range(targets.starts[point], targets.starts[point + 1]):
                        field, into = fields[trait * pfts + targets.pft[slot]], cross[column]
                        a, b, c, d = field[0], field[1], field[2], field[3]
                        for i in range(count):
                            into[i] = (
                                a[i] * far[i] + b[i] * middle[i] + c[i] * close[i] + d[i] * site[i]
                            )
                        column += 1
            np.dot(cross[:column], inverses[anchor], weights[:column])
            np.dot(weights[:column], among, rest[:column])
            np.dot(basis[: size * states], by_shared.T, pull[: size * states])

            column = 0
            for row in range(size):
                point, first = anchors.point[pairs[row]], column
                slots = targets.starts[point + 1] - targets.starts[point]
                for trait in range(traits):
                    for slot in range(targets.starts[point], targets.starts[point + 1]):
                        state, into, a = targets.state[slot], rest[column], cross[column]
                        b = pull[row * states + state, trait * count :]
                        for i in range(count):
                            into[i] -= a[i] + 2 * b[i]
                        for term in range(terms):
                            value = 2 * targets.own[state, point, term]
                            a = by_own[trait, targets.pft[slot], term]
                            for i in range(count):
                                into[i] -= value * a[i]
                        column += 1
                products = flat[: (column - first) ** 2].reshape(column - first, column - first)
                np.dot(weights[first:column], rest[first:column].T, products)
                half = anchors.variance_share[pairs[row]] / 2
                _add_mixed(products, slots, mixes, half, out, targets.entries[point])


@kernel(fastmath=True, error_model="numpy")
def _add_mixed(
    products: np.ndarray, slots: int, mixes: np.ndarray, share: float, out: np.ndarray, entry: int
) -> None:
    """Add a (trait * slot, trait * slot) matrix and its transpose, as each output mixes traits."""
    for output in range(len(mixes)):
        into = out[output, entry:]
        for one in range(mixes.shape[1]):
            for other in range(mixes.shape[1] if mixes[output, one] else 0):
                factor = share * mixes[output, one] * mixes[output, other]
                for p in range(slots if factor else 0):
                    for q in range(slots):
                        i, j = one * slots + p, other * slots + q
                        into[p * slots + q] += factor * (products[i, j] + products[j, i])


@kernel(fastmath=True, error_model="numpy")
def remote_covariance(
    targets: Targets,
    by_shared: np.ndarray,
    by_own: np.ndarray,
    fields: np.ndarray,
    unseen: np.ndarray,
    out: np.ndarray,
    variance: np.ndarray,
) -> None:
    """Give one output's covariance were no record near, and (state, point, PFT) variances.

    The weights' covariance comes as ``by_shared`` (shared column, column) and ``by_own`` (PFT,
    PFT, term * term). ``fields`` is (PFT, PFT), and ``unseen`` (point, state, state).
    """
    (states, points, common), terms, pfts = targets.shared.shape, targets.own.shape[2], len(fields)
    pulled = np.empty((states, _BLOCK, by_shared.shape[1]))
    level, outer = np.empty((states, states)), np.empty((states, states, terms * terms))
    side = np.empty((states, states, pfts))
    for first in range(0, points, _BLOCK):
        size = min(_BLOCK, points - first)
        for a in range(states):
            np.dot(targets.shared[a, first : first + size], by_shared, pulled[a, :size])
        for point in range(first, first + size):
            for a in range(states):
                pull, left = pulled[a, point - first], targets.own[a, point]
                for b in range(states):
                    right = targets.own[b, point]
                    level[a, b] = _dot(pull, targets.shared[b, point], common) + unseen[point, a, b]
                    for pft in range(pfts):
                        total = 0.0
                        for i in range(terms):
                            total += pull[common + pft * terms + i] * right[i]
                        side[a, b, pft] = total
                    for i in range(terms):
                        for j in range(terms):
                            outer[a, b, i * terms + j] = left[i] * right[j]
                for p in range(pfts):
                    own = _dot(outer[a, a], by_own[p, p], terms * terms)
                    variance[a, point, p] = level[a, a] + 2 * side[a, a, p] + own + fields[p, p]
            start, entry = targets.starts[point], targets.entries[point]
            slots = targets.starts[point + 1] - start
            for i in range(slots):
                a, p = targets.state[start + i], targets.pft[start + i]
                for j in range(i + 1):
                    b, q = targets.state[start + j], targets.pft[start + j]
                    value = level[a, b] + side[a, b, q] + side[b, a, p] + fields[p, q]
                    value += _dot(outer[a, b], by_own[p, q], terms * terms)
                    out[entry + i * slots + j] = out[entry + j * slots + i] = value
