"""A person's corrections to what was found. They go by position, and so survive a rerun."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leafscape.errors import InputError
from leafscape.io.tables import read_table
from leafscape.shapes.labels import Labels
from leafscape.shapes.outlines.kernels import contacts
from leafscape.shapes.outlines.kernels.blob import Blob
from leafscape.shapes.outlines.kernels.objects import object_at
from leafscape.shapes.outlines.kernels.segmentation import Segmentation

DROPPED = "dropped by corrections"
# Whether each action needs a second point.
_ACTIONS = {"crop": True, "add": False, "split": True, "merge": True, "drop": False}
# A point may miss its object by this share of the image.
_SLACK = 0.01


class MisplacedError(InputError):
    """A correction that finds nothing to act on."""


@dataclass(frozen=True)
class Correction:
    """One row of the table. Points are x and y in the file's pixels, from the top left."""

    action: str
    points: tuple[float, ...]
    page: int
    place: str
    """The table and its line."""

    def missed(self, what: str) -> MisplacedError:
        """The error for finding no such thing."""
        return MisplacedError(f"{self.place}: cannot {self.action}: {what}")


def read_corrections(source: Any, names: Sequence[str]) -> dict[str, list[Correction]]:
    """The corrections of each of these files, in the order in which they are made."""
    table = read_table(source, ["file", "action", "x", "y"])
    actions = [action.lower() for action in table.text(table.require("action"))]
    given = [table.require("x"), table.require("y"), table.find("x2"), table.find("y2")]
    values = [table.numbers(name) if name else np.full(len(table), np.nan) for name in given]
    pages = np.nan_to_num(table.numbers(page), nan=1) if (page := table.find("page")) else None
    files = Labels(table).files_named(names) if len(table) else []
    found: dict[str, list[Correction]] = {}
    for row, (action, points) in enumerate(zip(actions, np.transpose(values), strict=True)):
        place = f"{table.source}, line {table.lines[row]}"
        if action not in _ACTIONS:
            raise InputError(f"{place}: the action is {action!r}; use {', '.join(_ACTIONS)}")
        points = points[: 4 if _ACTIONS[action] else 2]
        if not (np.abs(points) < 1e7).all():
            raise InputError(f"{place}: {action} needs x, y{', x2, y2' * _ACTIONS[action]}")
        if not files[row]:
            raise InputError(f"{place}: its file is not among the leaves")
        number = 1 if pages is None else int(pages[row])
        correction = Correction(action, tuple(points.tolist()), number, place)
        found.setdefault(files[row], []).append(correction)
    order = list(_ACTIONS)
    return {name: sorted(own, key=lambda c: order.index(c.action)) for name, own in found.items()}


def _at(blobs: list[Blob], point: np.ndarray, slack: float) -> Blob | None:
    """The innermost object around a point, or one whose listed position it is, or the nearest."""
    distances = [min(b.distance_to(point), np.hypot(*(b.middle - point)) - 1) for b in blobs]
    near = [
        (max(d, 0), b.enclosed, n)
        for n, (d, b) in enumerate(zip(distances, blobs, strict=True))
        if d <= slack
    ]
    return blobs[min(near)[2]] if near else None


def correct(found: Segmentation, correction: Correction, points: np.ndarray, side: int) -> None:
    """Make one correction, at these points of an image with this longer side."""
    slack, leaves = _SLACK * side, found.leaves
    others = [blob for blob, _ in found.others]

    def leaf_at(point: np.ndarray) -> Blob:
        """The leaf at a point, which is made one if it was not."""
        blob = _at(leaves + others, point, 0)
        if blob is None and found.scene is not None:
            blob = object_at(found.scene, point, leaves)
        if (blob := blob or _at(leaves + others, point, slack)) is None:
            raise correction.missed("nothing stands out from the background there")
        found.others = [pair for pair in found.others if pair[0] is not blob]
        leaves.extend([blob] * (blob not in leaves))
        return blob

    if correction.action == "add":
        leaf_at(points[0]).doubts.clear()
    elif correction.action == "merge":
        first, second = map(leaf_at, points)
        if first is not second:
            leaves.remove(second)
            leaves[leaves.index(first)] = contacts.joined(first, second)
    elif correction.action == "split":
        whole = _at(leaves, points.mean(axis=0), slack)
        cut = (complex(*points[0]), complex(*points[1]))
        if whole is None or len(parts := contacts.cut_along(whole, [cut])) < 2:
            raise correction.missed("the line does not cross a leaf from side to side")
        leaves.remove(whole)
        leaves.extend(parts)
    elif (blob := _at(leaves + others, points[0], slack)) is None:
        raise correction.missed("there is no object there")
    elif blob in leaves:
        leaves.remove(blob)
        found.others.append((blob, DROPPED))
