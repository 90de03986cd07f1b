"""Passes over a mask that take one call each.

Threads share the interpreter, so on small images many short library calls cost more than the work.
"""

from collections.abc import Iterator

import numpy as np

from leafscape.errors import InputError
from leafscape.stats.compiled import frozen, kernel

MOST_OBJECTS = 3000

Window = tuple[slice, slice]


@kernel
def doubled(table: np.ndarray) -> np.ndarray:
    """A table with room for as many rows again. ``np.concatenate`` takes a second to compile."""
    larger = np.empty((2 * len(table), table.shape[1]), table.dtype)
    for row in range(len(table)):
        for column in range(table.shape[1]):
            larger[row, column] = table[row, column]
    return larger


@kernel
def _root(runs: np.ndarray, run: int) -> int:
    while runs[run, 3] != run:
        runs[run, 3] = runs[runs[run, 3], 3]
        run = int(runs[run, 3])
    return run


@kernel
def _runs(mask: np.ndarray) -> np.ndarray:
    """Row, start and stop of each run of pixels, and a run no later than it in the same part."""
    height, width = mask.shape
    changes = np.zeros(width // 8 * 8 + 8, np.uint8)
    words, inner = changes.view(np.uint64), changes[1:]
    runs, count, above = np.empty((4 * height + width, 4), np.int32), 0, 0
    for y in range(height):
        line, following, first, start = mask[y], mask[y, 1:], count, -1
        for x in range(width - 1):
            inner[x] = line[x] != following[x]
        changes[0], changes[width] = line[0], line[width - 1]
        if count + width > len(runs):
            runs = doubled(runs)
        for word in range(len(words)):
            if words[word] == 0:
                continue
            for x in range(8 * word, 8 * word + 8):
                if changes[x] and start < 0:
                    start = x
                elif changes[x]:
                    runs[count, 0], runs[count, 1], runs[count, 2] = y, start, x
                    runs[count, 3], count, start = count, count + 1, -1
        for run in range(first, count):
            while above < first and runs[above, 2] < runs[run, 1]:
                above += 1
            for other in range(above, first):
                if runs[other, 1] > runs[run, 2]:
                    break
                a, b = _root(runs, run), _root(runs, other)
                runs[max(a, b), 3] = min(a, b)
        above = first
    return runs[:count]


@kernel
def _parts(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs that each name the next of their part, and the parts.

    A part is its top, left, bottom and right, its number of pixels, and its first and last runs.
    """
    runs, count = _runs(mask), 0
    part_of = np.empty(len(runs), np.int32)
    for run in range(len(runs)):
        part_of[run] = count if runs[run, 3] == run else part_of[runs[run, 3]]
        count += runs[run, 3] == run
    parts = np.zeros((count, 7), np.int32)
    for run in range(len(runs)):
        part, y, start, stop = parts[part_of[run]], runs[run, 0], runs[run, 1], runs[run, 2]
        if part[4]:
            runs[part[6], 3] = run
        else:
            part[0], part[1], part[5] = y, start, run
        part[1], part[2], part[3] = min(part[1], start), y + 1, max(part[3], stop)
        part[4], part[6], runs[run, 3] = part[4] + stop - start, run, -1
    return runs, parts


@kernel
def _painted(runs: np.ndarray, run: int, top: int, left: int, shape: tuple) -> np.ndarray:
    mask = np.zeros(shape, np.bool_)
    while run >= 0:
        stretch = mask[runs[run, 0] - top, runs[run, 1] - left : runs[run, 2] - left]
        for x in range(len(stretch)):
            stretch[x] = True
        run = runs[run, 3]
    return mask


def components(mask: np.ndarray, least: float, margin: int) -> Iterator[tuple[Window, np.ndarray]]:
    """Each connected part of a mask, from the top down: its window, and its pixels there."""
    runs, parts = _parts(frozen(mask, bool))
    parts = parts[(parts[:, 2] - parts[:, 0]) * (parts[:, 3] - parts[:, 1]) >= least]
    if len(parts) > 10 * MOST_OBJECTS:
        raise InputError(f"over {MOST_OBJECTS:,} objects; the background is not plain enough")
    for top, left, bottom, right, size, first, _ in sorted(parts.tolist()):
        if size >= least:
            top, bottom = max(0, top - margin), min(mask.shape[0], bottom + margin)
            left, right = max(0, left - margin), min(mask.shape[1], right + margin)
            part = _painted(runs, first, top, left, (bottom - top, right - left))
            yield np.s_[top:bottom, left:right], part


@kernel
def count_apart(
    values: np.ndarray, top: int, left: int, floor: int, mask: np.ndarray, strength: np.ndarray
) -> int:
    """How many pixels of a mask have a value over the floor, but no strong one beside them.

    The mask and the strength are of the window of ``values`` that begins at ``top`` and ``left``.
    """
    (height, width), count = mask.shape, 0
    strong = np.zeros(width + 2, np.bool_)
    here, after = strong[1:], strong[2:]
    for y in range(height):
        up, down, line = max(y - 1, 0), min(y + 1, height - 1), values[top + y, left:]
        for x in range(width):
            here[x] = (
                ((strength[up, x] > 127) & mask[up, x])
                | ((strength[y, x] > 127) & mask[y, x])
                | ((strength[down, x] > 127) & mask[down, x])
            )
        own = np.int32(0)
        for x in range(width):
            is_over = np.uint16(line[x]) > np.uint16(floor)
            own = np.int32(own + (mask[y, x] & is_over & ~(strong[x] | here[x] | after[x])))
        count += int(own)
    return count


@kernel
def confine(strength: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Clear the strength that is neither in a mask nor beside it, and give what is still strong."""
    height, width = mask.shape
    body, near = np.empty((height, width), np.bool_), np.zeros(width + 2, np.bool_)
    here, after = near[1:], near[2:]
    for y in range(height):
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            here[x] = mask[up, x] | mask[y, x] | mask[down, x]
        for x in range(width):
            strength[y, x] *= near[x] | here[x] | after[x]
            body[y, x] = strength[y, x] > 127
    return body
