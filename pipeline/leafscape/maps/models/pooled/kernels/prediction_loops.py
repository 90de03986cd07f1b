"""Compiled loops that krige many points from the neighbours of their anchors."""

from typing import Any, NamedTuple

import numpy as np

from leafscape.maps.models.pooled.kernels.anchors import Anchors
from leafscape.maps.models.pooled.kernels.loops import correlate
from leafscape.stats.compiled import kernel
from leafscape.stats.lanes import WIDTH, full, load, multiply, padded, store, total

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


class _Panels(NamedTuple):
    """An anchor's covariances, each (..., panel, row, lane), with a lane for each neighbour."""

    inverse: np.ndarray  # of the neighbours' own
    among: np.ndarray  # of their trends: a doubled triangle, as the result is made symmetric
    shared: np.ndarray  # by trait: of their trends with the shared columns' weights
    own: np.ndarray  # by variate: likewise, for the PFT's own columns
    fields: np.ndarray  # by variate: of the fields, at each range


@kernel(fastmath=True, error_model="numpy")
def _places(near: Neighbours, anchor: int) -> np.ndarray:
    """Lay out an anchor's neighbours by axis, padded to lanes."""
    rows = near.chosen[anchor]
    places = np.zeros((3, padded(len(rows))))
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
    width = padded(count)
    loads, decay = np.zeros((4 * width, sets * variates)), np.empty((_BLOCK, 4, width))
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
                        loads[reach * width + i, each * variates :],
                    )
                    for variate in range(variates):
                        into[variate] = value * source[variate]
        for first in range(anchors.starts[anchor], anchors.starts[anchor + 1], _BLOCK):
            size = min(_BLOCK, anchors.starts[anchor + 1] - first)
            for row in range(size):
                at = anchors.point[first + row]
                correlate(places, count, xyz[at, 0], xyz[at, 1], xyz[at, 2], decay[row])
            np.dot(decay.reshape(_BLOCK, -1)[:size], loads, found[:size])
            for row in range(size):
                share, into = anchors.share[first + row], out[anchors.point[first + row]]
                for column in range(sets * variates):
                    into[column] += share * found[row, column]


@kernel(fastmath=True, error_model="numpy", inline="always")
def _dot(one: np.ndarray, other: np.ndarray, count: int) -> float:
    value = 0.0
    for i in range(count):
        value += one[i] * other[i]
    return value


@kernel(fastmath=True, error_model="numpy")
def _gather(
    rows: np.ndarray,
    variate: np.ndarray,
    trend: Trend,
    table: np.ndarray,
    inverse: np.ndarray,
    out: _Panels,
) -> None:
    """Lay out all that an anchor's points share."""
    (traits, _, common, _), count = out.shared.shape, len(rows)
    size, pfts, terms = trend.design.shape[1], len(table) // traits, out.own.shape[2]
    for i in range(count):
        source, panel, lane = trend.covariance[rows[i]], i // WIDTH, i % WIDTH
        for j in range(i + 1):
            row = rows[j]
            part, design = source[variate[row] // pfts * size :], trend.design[row]
            at = common + variate[row] % pfts * terms
            value = _dot(part, design, common) + _dot(part[at:], design[at:], terms)
            value += source[trend.bias_weight[row]] * trend.bias_loading[row]
            out.among[panel, j, lane] = value * (2 if j < i else 1)
        for j in range(count):
            out.inverse[panel, j, lane] = inverse[i, j]
        for trait in range(traits):
            part = source[trait * size :]
            for column in range(common):
                out.shared[trait, panel, column, lane] = part[column]
            for pft in range(pfts):
                each, own = trait * pfts + pft, part[common + pft * terms :]
                for term in range(terms):
                    out.own[each, panel, term, lane] = own[term]
                for reach in range(4):
                    out.fields[each, panel, reach, lane] = table[variate[rows[i]], each, reach]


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
    (states, _, common), terms = targets.shared.shape, targets.own.shape[2]
    pfts, panels = len(table) // traits, -(-count // WIDTH)
    known = _Panels(
        np.zeros((panels, count, WIDTH)),
        np.zeros((panels, count, WIDTH)),
        np.zeros((traits, panels, common, WIDTH)),
        np.zeros((len(table), panels, terms, WIDTH)),
        np.zeros((len(table), panels, 4, WIDTH)),
    )
    widest, width = len(table) * states, panels * WIDTH
    cross, weights = np.empty((widest, width)), np.empty((widest, width))
    rest, products = np.empty((widest, width)), np.empty((widest, widest))
    basis, pull = np.empty((_BLOCK * states, common)), np.empty((traits, _BLOCK * states, width))
    decay, pairs = np.empty((4, width)), np.empty(_BLOCK, np.int64)
    for anchor in range(len(anchors.xyz)):
        pair, end, ready = anchors.starts[anchor], anchors.starts[anchor + 1], False
        places = _places(near, anchor)
        while pair < end:
            size = 0
            while pair < end and size < _BLOCK:
                point = anchors.point[pair]
                if (
                    targets.starts[point + 1] > targets.starts[point]
                    and anchors.variance_share[pair]
                ):
                    for state in range(states):
                        for term in range(common):
                            basis[size * states + state, term] = targets.shared[state, point, term]
                    pairs[size], size = pair, size + 1
                pair += 1
            if size and not ready:
                _gather(near.chosen[anchor], near.variate, trend, table, inverses[anchor], known)
                ready = True
            for trait in range(traits):
                _times(basis[: size * states], known.shared[trait], pull[trait])

            for row in range(size):
                point, xyz = anchors.point[pairs[row]], targets.xyz
                first = targets.starts[point]
                slots = targets.starts[point + 1] - first
                correlate(places, count, xyz[point, 0], xyz[point, 1], xyz[point, 2], decay)
                for trait in range(traits):
                    for slot in range(slots):
                        each = trait * pfts + targets.pft[first + slot]
                        for panel in range(panels):
                            value = full(0)
                            for reach in range(4):
                                field = load(known.fields, (each, panel, reach))
                                value = value + field * load(decay, (reach, panel * WIDTH))
                            store(cross, (trait * slots + slot, panel * WIDTH), value)
                columns = traits * slots
                _times(cross[:columns], known.inverse, weights)
                for panel in range(panels):
                    triangle = known.among[panel, : (panel + 1) * WIDTH]
                    multiply(weights[:columns], triangle, rest, panel * WIDTH)
                for trait in range(traits):
                    for slot in range(slots):
                        each = trait * pfts + targets.pft[first + slot]
                        state = targets.state[first + slot]
                        for panel in range(panels):
                            value = load(pull, (trait, row * states + state, panel * WIDTH))
                            for term in range(terms):
                                own = load(known.own, (each, panel, term))
                                value = value + targets.own[state, point, term] * own
                            at = trait * slots + slot, panel * WIDTH
                            store(rest, at, load(rest, at) - load(cross, at) - 2.0 * value)
                for one in range(columns):
                    for other in range(one + 1):
                        value = full(0)
                        for i in range(0, width, WIDTH):
                            value = value + load(weights, (one, i)) * load(rest, (other, i))
                            value = value + load(weights, (other, i)) * load(rest, (one, i))
                        products[one, other] = products[other, one] = total(value)
                half = anchors.variance_share[pairs[row]] / 2
                _add_mixed(products, slots, mixes, half, out, targets.entries[point])


@kernel(inline="always")
def _times(matrix: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    for panel in range(len(panels)):
        multiply(matrix, panels[panel], out, panel * WIDTH)


@kernel(fastmath=True, error_model="numpy")
def _add_mixed(
    products: np.ndarray, slots: int, mixes: np.ndarray, share: float, out: np.ndarray, entry: int
) -> None:
    """Add a (trait * slot, trait * slot) matrix, as each output mixes traits."""
    for output in range(len(mixes)):
        for one in range(mixes.shape[1]):
            for other in range(mixes.shape[1] if mixes[output, one] else 0):
                factor = share * mixes[output, one] * mixes[output, other]
                for p in range(slots if factor else 0):
                    i, j, at = np.uint64(one * slots + p), other * slots, entry + p * slots
                    for q in range(slots):
                        out[output, np.uint64(at + q)] += factor * products[i, np.uint64(j + q)]


@kernel(fastmath=True, error_model="numpy", inline="always")
def _lanes_dot(one: np.ndarray, a: int, first: int, other: np.ndarray, b: int) -> Any:
    value = full(0)
    for term in range(other.shape[1]):
        value = value + load(one, (a, first + term)) * load(other, (b, term))
    return value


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

    The weights' covariance comes as ``by_shared`` (column, shared column) and ``by_own`` (PFT,
    term, PFT, term). ``fields`` is (PFT, PFT), and ``unseen`` (point, state, state).
    """
    (states, points, common), terms, pfts = targets.shared.shape, targets.own.shape[2], len(fields)
    shared, own = np.zeros((states, common, WIDTH)), np.zeros((states, terms, WIDTH))
    pulled, level = np.empty((states, len(by_shared), WIDTH)), np.empty((states, states, WIDTH))
    # By state and PFT, twice. A lane is a point, and only pairs that some point has are wanted.
    wanted = np.empty((states, pfts, states, pfts), np.bool_)
    found = np.empty((states, pfts, states, pfts, WIDTH))
    for first in range(0, points, WIDTH):
        size = min(WIDTH, points - first)
        wanted[:] = False
        for lane in range(size):
            point = first + lane
            for a in range(states):
                for term in range(common):
                    shared[a, term, lane] = targets.shared[a, point, term]
                for term in range(terms):
                    own[a, term, lane] = targets.own[a, point, term]
                for b in range(states):
                    level[a, b, lane] = unseen[point, a, b]
            for i in range(targets.starts[point], targets.starts[point + 1]):
                for j in range(targets.starts[point], i):
                    wanted[targets.state[i], targets.pft[i], targets.state[j], targets.pft[j]] = (
                        True
                    )
        for a in range(states):
            multiply(by_shared, shared[a], pulled[a], 0)
        for a in range(states):
            for b in range(a + 1):
                base = load(level, (a, b)) + _lanes_dot(pulled, a, 0, shared, b)
                for p in range(pfts):
                    for q in range(pfts):
                        if not (wanted[a, p, b, q] or (a == b and p == q)):
                            continue
                        value = base + fields[p, q]
                        value = value + _lanes_dot(pulled, a, common + q * terms, own, b)
                        for i in range(terms):
                            inner = load(pulled, (b, common + p * terms + i))
                            for j in range(terms):
                                inner = inner + by_own[p, i, q, j] * load(own, (b, j))
                            value = value + inner * load(own, (a, i))
                        store(found, (a, p, b, q), value)
        for lane in range(size):
            point = first + lane
            for a in range(states):
                for p in range(pfts):
                    variance[a, point, p] = found[a, p, a, p, lane]
            start, entry = targets.starts[point], targets.entries[point]
            slots = targets.starts[point + 1] - start
            for i in range(slots):
                a, p = targets.state[start + i], targets.pft[start + i]
                for j in range(i + 1):
                    each = found[a, p, targets.state[start + j], targets.pft[start + j], lane]
                    out[entry + i * slots + j] = out[entry + j * slots + i] = each
