"""Which objects of an image are leaves, and which give the scale.

Most rules compare an object with the others in its image, so that a lone silhouette of any shape
or colour is a leaf, while the same shape beside real leaves may be a ruler or a letter.
"""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels import contacts, geometry
from leafscape.shapes.outlines.kernels.background import SAME_COLOUR, Contrast, contrast_of
from leafscape.shapes.outlines.kernels.blob import Blob
from leafscape.shapes.outlines.kernels.objects import find_objects, instances

DUST = "dust or debris"
BORDER = "scanner border"
CUT = "cut by the edge"
# An object is debris under this share of the largest leaf, unless it has a leaf's colour.
_DEBRIS_SHARE = 0.01
_MOST_DOTS = 14


@dataclass
class Segmentation:
    """The objects of one image."""

    scene: Contrast | None = None
    leaves: list[Blob] = field(default_factory=list)
    others: list[tuple[Blob, str]] = field(default_factory=list)
    """Each with what it was taken for."""
    reference: Blob | None = None
    markers: np.ndarray | None = None
    """The centres of four dots on a square, in order around it."""


def _is_disc(blob: Blob) -> bool:
    return blob.roundness > 0.94


def _is_regular(blob: Blob) -> bool:
    return blob.is_rectangle or _is_disc(blob)


def _is_stroke(blob: Blob) -> bool:
    """Whether it is a bent or looped line of even width, as a character is."""
    looped = blob.holes > 0.1 * blob.area
    # Deeply lobed leaves reach a strokeness of about 0.65.
    return blob.elongation < 4 and (looped or blob.solidity < 0.8) and blob.strokeness > 0.67


def _is_coloured(blob: Blob) -> bool:
    return blob.tint in ("green", "warm")


def _is_glare(blob: Blob) -> bool:
    """Whether it is lighter than a pale background, as no pigment makes a leaf."""
    ground = blob.scene.colour
    return len(ground) == 3 and ground.mean() > 130 and bool(blob.colour.mean() > ground.mean())


def _resembles(blob: Blob, leaves: list[Blob], within: float = SAME_COLOUR) -> bool:
    return any(np.abs(blob.colour - leaf.colour).max() < within for leaf in leaves)


def _is_border(blob: Blob, inner: list[Blob]) -> bool:
    """Whether it belongs to the edge of the image, given the objects that lie further in."""
    if not blob.marginal:
        return False
    if blob.tint == "green":
        return blob.cut and blob.elongation > 15
    # On a full page, whole leaves lie near the edge too.
    peers = [o for o in inner if o.area < 4 * blob.area < 16 * o.area]
    peers = [peer for peer in peers if peer.thickness < 2 * blob.thickness]
    return blob.cut or not (_is_coloured(blob) or _resembles(blob, peers))


def _is_beside_writing(blob: Blob, strokes: list[Blob]) -> bool:
    """Whether it is of a size with a character close by, as a dash, a dot or a 1 is."""
    return any(
        np.hypot(*(blob.centre - stroke.centre)) < 2 * stroke.sides[1]
        and blob.thickness < 2 * stroke.thickness
        and blob.area < 2 * stroke.area
        and _resembles(blob, [stroke])
        for stroke in strokes
    )


def _chart(blobs: list[Blob]) -> list[Blob]:
    """Rectangles of one size and several colours, side by side."""

    def adjoin(a: Blob, b: Blob) -> bool:
        return (
            0.4 < a.enclosed / b.enclosed < 2.5
            and np.hypot(*(a.centre - b.centre)) < 0.7 * (a.sides[1] + b.sides[1])
            and not _resembles(a, [b], SAME_COLOUR / 2)
            and contacts.nearest_points(a, b)[0] < 0.2 * a.sides[0]
        )

    large = [blob for blob in blobs if blob.enclosed > 200 and blob.elongation < 4][:200]
    patches = [blob for blob in large if blob.boxiness > 0.85 and blob.solidity > 0.9]
    chart = [a for a in patches if any(adjoin(a, b) for b in patches)]
    ends = [b for b in large if b not in chart and (b.cut or b.boxiness > 0.85)]
    chart += [end for end in ends if any(adjoin(patch, end) for patch in chart)]
    return chart if len(chart) > 2 else []


def _surest_leaves(blobs: list[Blob]) -> list[Blob]:
    """The objects that the others are judged against: those that pass the most tests."""
    most = max(blob.area for blob in blobs)
    tests: list[Callable[[Blob], bool]] = [
        lambda blob: blob.area > _DEBRIS_SHARE / 5 * most or blob.tint == "green",
        lambda blob: not _is_glare(blob),
        lambda blob: not blob.is_rectangle or blob.mottling < 0.03,
        lambda blob: blob.tint == "green" or not blob.is_soft,
        lambda blob: blob.tint == "green" or not _is_stroke(blob),
        lambda blob: not blob.is_rectangle,
        lambda blob: blob.tint == "green" or not _is_disc(blob),
        lambda blob: blob.tint == "green" or not blob.cut,
        _is_coloured,
        lambda blob: blob.tint != "blue",
    ]
    for position, test in enumerate(tests):
        if len(blobs) == 1:
            break
        # Dust must not win merely because every real object fails a test.
        floor = (
            max(blob.area for blob in blobs)
            * (position > 2)
            * (0.1 if test is _is_coloured else 0.02)
        )
        passing = [blob for blob in blobs if test(blob)]
        least_green = 300 if test is not _is_coloured else floor / 5
        if any(b.area > floor or (b.tint == "green" and b.area > least_green) for b in passing):
            blobs = passing
    largest = max(blobs, key=lambda blob: blob.area)
    blobs = [blob for blob in blobs if blob.contrast > 0.45 * largest.contrast]
    return [blob for blob in blobs if blob.area > _DEBRIS_SHARE * largest.area]


class _Judge:
    """Says what each object of an image is, if it is not a leaf."""

    def __init__(self, blobs: list[Blob]) -> None:
        self.sure = _surest_leaves(blobs)
        self.largest = max(self.sure, key=lambda leaf: leaf.area)
        self.typical = statistics.median(leaf.area for leaf in self.sure)
        doubtful = [b for b in blobs if b is not self.largest and b.tint != "green"]
        doubtful = [b for b in doubtful if b.enclosed > _DEBRIS_SHARE / 10 * self.largest.area]
        self.strokes = [blob for blob in doubtful if self._is_written(blob)]
        specks = sorted(b.area for b in blobs if b.area < _DEBRIS_SHARE * self.largest.area)
        # Where there is much dirt, some of it is in clumps.
        self.clump = 3 * specks[-5] if len(specks) > 10 else 0
        # A frame around the largest leaf is no label's.
        self.boxes = [b for b in doubtful if b.is_rectangle and not _holds(b.hull, self.largest)]

    def _is_inky(self, blob: Blob) -> bool:
        return blob.colour.max() < 60 and not _resembles(blob, [self.largest], 2.5 * SAME_COLOUR)

    def _is_written(self, blob: Blob) -> bool:
        is_bent = blob.solidity < min(0.82, self.largest.solidity - 0.1) and blob.elongation < 4
        return _is_stroke(blob) or (is_bent and self._is_inky(blob) and _is_coloured(self.largest))

    def _is_debris(self, blob: Blob) -> bool:
        share = blob.area / self.largest.area
        if share > _DEBRIS_SHARE or blob.tint != "green":
            return share <= _DEBRIS_SHARE or (blob.area < self.clump and blob.tint != "green")
        # A crumb is ragged or a mere dot, where a small leaf has a shape.
        is_blade = blob.solidity > 0.88 and blob.elongation > 1.25 and not blob.is_soft
        is_blade = is_blade and blob.contrast > 0.5 * self.largest.contrast
        return blob.area < 200 or share < _DEBRIS_SHARE / (12 if is_blade else 2)

    def _rectangle(self, blob: Blob) -> str | None:
        """Cut pieces, needles and drawn test shapes are rectangles too."""
        sure, is_green = self.sure, blob.tint == "green"
        is_plain = blob.mottling < (0.1 if is_green or blob.elongation < 4 else 0.03)
        if is_plain and all(map(_is_regular, sure)) and _resembles(blob, sure):
            return None
        is_piece = is_green and (not blob.cut or blob.elongation > 3)
        if is_plain and is_piece and _resembles(blob, sure, 2 * SAME_COLOUR):
            return None
        # Grass is cut into straps, of which the dead ones are straw-coloured.
        widths = (blob.thickness / leaf.thickness for leaf in sure if leaf.elongation > 5)
        is_strap = _is_coloured(blob) and blob.elongation > 5
        if is_plain and is_strap and any(0.5 < ratio < 2 for ratio in widths):
            return None
        is_printed = blob.mottling > 0.03 and not is_green and blob.elongation > 2
        return None if blob is self.largest and not is_printed else "ruler, label or card"

    def __call__(self, blob: Blob) -> str | None:
        largest, is_green = self.largest, blob.tint == "green"
        if blob is largest:
            return self._rectangle(blob) if blob.is_rectangle else None
        if self._is_debris(blob):
            return DUST
        if _is_glare(blob) and not _is_glare(largest) and not blob.is_rectangle:
            return "glare"
        is_faint = blob.contrast < (0.25 if is_green else 0.35) * largest.contrast
        if (is_faint and not is_green) or ((is_faint or not is_green) and blob.is_soft):
            return "stain or shadow"
        if blob.is_rectangle or (blob.cut and blob.boxiness > 0.83):
            return self._rectangle(blob)
        frame = blob.scene.frame
        is_outside = frame is not None and _holds(frame, largest) and not _holds(frame, blob)
        if is_outside and (blob.cut or not is_green):
            return "outside the frame"
        is_odd = not _resembles(blob, self.sure if blob not in self.sure else [largest], 60)
        is_pale = is_odd and np.abs(blob.colour - blob.scene.colour).mean() < 0.4 * largest.contrast
        is_sliver = blob.area < 0.1 * self.typical
        if (blob.cut and (is_pale or is_sliver)) or (blob.marginal and is_odd and is_sliver):
            return BORDER
        is_boxed = any(box is not blob and _holds(box.hull, blob) for box in self.boxes)
        if is_boxed and (not is_green or blob.area < 0.2 * self.typical):
            return "writing"
        if is_green:
            return None
        if blob.elongation > 12 and not _is_coloured(blob) and largest.elongation < 6:
            return "line or scratch"
        foreign = not _resembles(blob, [other for other in self.sure if other is not blob])
        is_dot = blob.roundness > 0.88 > largest.roundness + 0.1 and blob.area < 0.15 * largest.area
        if is_dot or (_is_disc(blob) and foreign):
            return "coin or marker"
        is_slight = blob.thickness < 0.5 * largest.thickness and blob.area < 0.3 * largest.area
        is_foreign = foreign or self._is_inky(blob)
        if (is_slight or is_foreign) and (
            blob in self.strokes or _is_beside_writing(blob, self.strokes)
        ):
            return "writing"
        if not _is_coloured(largest):
            return BORDER if blob.cut and foreign else None
        if _is_coloured(blob):
            return DUST if foreign and blob.area < 0.03 * self.typical else None
        # A blackened or glaucous leaf passes only if it is much like the others in size and build.
        is_solid = blob.solidity > min(leaf.solidity for leaf in self.sure) - 0.2
        least = self.typical * (0.5 if self._is_inky(blob) else 0.15)
        is_blade = is_solid and blob.strokeness < 0.8 and blob.area > least
        passes = (is_blade and not blob.cut) or not foreign
        return None if blob.tint != "blue" and passes else "not leaf-coloured"


def _holds(hull: np.ndarray, blob: Blob) -> bool:
    return geometry.encloses(hull, blob.centre)


def doubts(leaves: list[Blob]) -> list[list[str]]:
    """The reasons to doubt each leaf of an image."""
    areas = sorted(leaf.area for leaf in leaves)
    typical = statistics.median(areas) if len(areas) > 1 else sum(areas)
    coloured, found = list(filter(_is_coloured, leaves)), []
    for leaf in leaves:
        tests = {
            CUT: leaf.cut,
            "regular shape": _is_regular(leaf),
            "unusual colour": bool(coloured)
            and not (_is_coloured(leaf) or _resembles(leaf, coloured, 2 * SAME_COLOUR)),
            "low contrast": leaf.contrast < max(SAME_COLOUR, 6 * leaf.scene.noise),
            "large holes": leaf.holes > 0.1 * leaf.area,
            "much smaller than its neighbours": leaf.area < 0.05 * typical,
            "much larger than its neighbours": len(leaves) > 3 and leaf.area > 5 * typical,
            "few pixels": leaf.area < 400,
        }
        found.append([doubt for doubt, applies in tests.items() if applies] + leaf.doubts)
    return found


def _pick_reference(blobs: list[Blob]) -> Blob | None:
    """The square, or else the disc, or else the plain rectangle, that gives the scale."""
    smallest = max(100, _DEBRIS_SHARE / 5 * max(blob.area for blob in blobs))
    whole = [b for b in blobs if b.enclosed > smallest and not b.cut and b.solidity > 0.88]
    boxes = [blob for blob in whole if blob.is_rectangle]
    plain = [blob for blob in boxes if blob.mottling < 0.25 and blob.holes < 0.02 * blob.area]
    for fitting in (
        [blob for blob in plain if blob.elongation < 1.15],
        [blob for blob in whole if _is_disc(blob)],
        [blob for blob in boxes if blob.elongation < 1.15],
        [blob for blob in plain if blob.elongation < 4],
    ):
        fitting = [blob for blob in fitting if blob.tint != "green"] or fitting
        fitting = sorted(fitting, key=lambda blob: -blob.enclosed)
        # A border counts to its outer edge, whatever is inside it.
        fitting = fitting[:1] + [b for b in fitting[1:] if not _holds(fitting[0].hull, b)]
        if fitting and fitting[-1].enclosed < 0.95 * fitting[0].enclosed:
            raise InputError(
                f"any of {len(fitting)} objects of different sizes could be the reference; "
                f"leave one in the image, or give pixels_per_cm"
            )
        if fitting:
            return fitting[len(fitting) // 2]
    return None


def measure_reference(blob: Blob) -> tuple[float, list[str]]:
    """The area of the reference, and any reason to doubt it."""
    if not blob.is_rectangle:
        return blob.enclosed, []
    # The middles of its sides are where they are, whatever specks or shadows cling to them.
    corners = geometry.as_complex(blob.outline) - complex(*blob.centre)
    corners *= np.exp(-1j * np.radians(cv2.minAreaRect(blob.hull)[2]))
    x, y = corners.real / np.ptp(corners.real), corners.imag / np.ptp(corners.imag)
    sides = [corners.real[x > abs(y)], -corners.real[-x > abs(y)]]
    sides += [corners.imag[y > abs(x)], -corners.imag[-y > abs(x)]]
    short, long = np.sort(np.reshape([*map(np.median, sides)], (2, 2)).sum(axis=1)).tolist()
    if long > 1.1 * short:
        return short * long, []
    # A shadow or a thick edge only ever adds to a square, so its shorter side is the truer one.
    return short**2, ["reference not quite square"] * (long > 1.03 * short)


def _find_markers(blobs: list[Blob], expected: bool) -> list[Blob]:
    """The four like dots that come nearest to a square, in order around it."""
    if len(blobs) < 4 + (not expected):
        return []
    dots = [b for b in blobs if b.roundness > 0.6 and b.solidity > 0.88]
    dots = [dot for dot in dots if expected or dot.tint != "green"]
    dots = sorted(dots, key=lambda dot: -dot.enclosed * dot.contrast)[:_MOST_DOTS]
    if dots and not expected:
        # Round leaves in rows make squares too, but there are more than four, or nothing larger.
        size = dots[min(3, len(dots) - 1)].enclosed
        alike = sum(0.6 < dot.enclosed / size < 1.6 for dot in dots)
        dots = dots * (alike < 6 and any(blob.enclosed > 3 * size for blob in blobs))
    best, least = [], 0.5 if expected else 0.25
    for four in itertools.combinations(dots, 4):
        areas = [dot.enclosed for dot in four]
        if max(areas) > (2.5 if expected else 1.6) * min(areas):
            continue
        centres = geometry.as_complex(np.array([dot.centre for dot in four]))
        order = np.argsort(np.angle(centres - centres.mean()))
        # Of a square's corners, in order, only the first harmonic is left.
        harmonics = np.abs(np.fft.fft(centres[order]))
        is_small = harmonics[1] > 16 * np.sqrt(max(areas))
        misfit = 2 * np.hypot(*harmonics[2:]) / harmonics[1] + 0.1 * np.log(max(areas) / min(areas))
        # Specks can fall on a square by chance, but the printed dots are larger.
        misfit += 0.05 * np.log(dots[min(3, len(dots) - 1)].enclosed / min(areas)).clip(0) ** 2
        if is_small and misfit < least:
            best, least = [four[place] for place in order], misfit
    return best


def _gathered(leaves: list[Blob]) -> list[Blob]:
    """The leaves, with each scrap that all but touches a much larger one joined to it."""
    whole = sorted(leaves, key=lambda leaf: -leaf.area)
    for last in range(len(whole) - 1, 0, -1):
        scrap = whole[last]
        for place, leaf in enumerate(whole):
            if leaf.area < 12 * scrap.area:
                break
            # A piece of stalk is known by its shape, and so may lie farther off.
            is_stalk = scrap.area > 20 * scrap.thickness**2
            reach = max(3, (0.015 if is_stalk else 0.006) * leaf.sides[1])
            if leaf.distance_to(scrap.centre) < scrap.sides[1] + reach:
                is_near = contacts.nearest_points(leaf, scrap)[0] < reach
                if is_near and (is_stalk or scrap.area < 0.03 * leaf.area):
                    whole[place] = contacts.joined(leaf, scrap)
                    del whole[last]
                    break
    return whole


def segment(
    pixels: np.ndarray,
    opacity: np.ndarray | None = None,
    has_reference: bool = False,
    has_markers: bool = False,
) -> Segmentation:
    """Sort the objects of an image of bytes (row, column, channel) into leaves and others."""
    # Intel's kernels round by memory address, so runs would differ. The switch is per thread.
    cv2.ipp.setUseIPP(False)
    scene = contrast_of(pixels, opacity)
    blobs, result = find_objects(scene), Segmentation(scene)

    def set_aside(some: list[Blob], reason: str) -> None:
        result.others += [(blob, reason) for blob in some]
        blobs[:] = [blob for blob in blobs if blob not in some]

    if markers := _find_markers(blobs, has_markers):
        result.markers = np.array([marker.centre for marker in markers])
        set_aside(markers, "marker")
        scene.frame = result.markers if scene.frame is None else scene.frame
    inner = [blob for blob in blobs if not blob.marginal]
    set_aside([blob for blob in blobs if _is_border(blob, inner)], BORDER)
    if len(blobs) > 2:
        set_aside(_chart(blobs), "colour chart")
    if has_reference and blobs and (reference := _pick_reference(blobs)):
        result.reference = reference
        set_aside([blob for blob in blobs if _holds(reference.hull, blob)], "reference for scale")
    # A small silhouette is still a leaf in a small image, but a lone speck on a page is not.
    if all(blob.area < 3e-4 * scene.distance.size and blob.tint != "green" for blob in blobs):
        set_aside(blobs[:], DUST)
    if not blobs:
        return result
    judge, leaves = _Judge(blobs), []
    for blob in blobs:
        if reason := judge(blob):
            result.others.append((blob, reason))
        else:
            leaves.append(blob)
    leaves = [part for leaf in leaves for part in contacts.parted(leaf, len(leaves) > 1)]
    for leaf in leaves if len(leaves) > 1 else []:
        others = [other for other in leaves[:50] if other is not leaf]
        if not leaf.doubts and leaf.solidity < 0.95 and contacts.is_a_heap(leaf, others):
            leaf.doubts.append(contacts.OVERLAP)
    result.leaves = _gathered(leaves)
    return result


def segment_instances(pixels: np.ndarray, labels: np.ndarray) -> Segmentation:
    """The leaves of a mask that has a number for each."""
    return Segmentation(leaves=instances(pixels, labels))
