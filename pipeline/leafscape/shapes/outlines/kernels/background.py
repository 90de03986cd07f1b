"""How far each pixel of an image is from its background, which needs no setting to be found.

Differences are split in two: ``along`` the background's own colour, which is all that a shadow
changes, and ``across`` it. Images are (row, column, channel) bytes with one or three channels.
"""

import colorsys
from dataclasses import dataclass

import cv2
import numpy as np

# A change of hue counts this many times a change of brightness, since shadows have no hue.
HUE_WEIGHT = 3.0
# Colours closer than this many levels of 255 are one colour.
SAME_COLOUR = 24.0
# Scanner borders lie within this share of the image from its edge.
BORDER_BAND = 0.07
_OVERVIEW_SIDE = 200


@dataclass(frozen=True)
class Contrast:
    """An image against its background, in levels of 255."""

    distance: np.ndarray
    along: np.ndarray
    """Negative where darker than the background."""
    across: np.ndarray | None
    """None for an image without colour."""
    usable: np.ndarray
    """1 on the sheet and inside any borders."""
    brightness: float
    noise: float
    detection: float
    """The distance past which a pixel may belong to an object."""


def tint(colour: np.ndarray) -> str:
    """``green``, ``warm`` (purple to yellow, brown), ``blue`` (cyan to violet) or ``neutral``."""
    spread = float(np.ptp(colour))
    if spread < max(8.0, 0.12 * float(colour.max())):
        return "neutral"
    hue = 360 * colorsys.rgb_to_hsv(*colour.tolist())[0]
    if 55 <= hue < 170:
        return "green"
    # Black ink is often a little red or brown.
    if (hue < 55 or hue > 280) and spread > 20:
        return "warm"
    # Glaucous leaves are dull; inks and plastics are not.
    return "blue" if spread > 40 else "neutral"


def _differences(colours: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return np.abs(colours - colour).max(axis=-1)


def _commonest(colours: np.ndarray) -> np.ndarray:
    sample = colours[:: max(1, len(colours) // 150)]
    alike = _differences(sample[:, None], sample) < SAME_COLOUR
    return np.median(sample[alike[alike.sum(axis=1).argmax()]], axis=0)


def _rim(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _patches(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest connected patch of a mask, and the areas of all, largest first, then zeros."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = np.append(stats[1:, cv2.CC_STAT_AREA], [0, 0])
    return labels == 1 + areas.argmax(), np.sort(areas)[::-1]


def _find_sheet(overview: np.ndarray, surround: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The colour and corners of a sheet that carries the objects, on a table or in a frame."""
    patch, areas = _patches(_differences(overview, surround) > 2 * SAME_COLOUR)
    if areas[0] < max(100, 0.1 * patch.size):
        return None
    hull = cv2.convexHull(cv2.findNonZero(patch.astype(np.uint8)))
    corners = cv2.approxPolyDP(hull, 0.03 * cv2.arcLength(hull, True), True)
    if len(corners) != 4 or cv2.contourArea(corners) < 0.95 * cv2.contourArea(hull):
        return None
    inside = cv2.fillConvexPoly(np.zeros(patch.shape, np.uint8), corners, 1)
    core = cv2.erode(inside, np.ones((5, 5), np.uint8), borderValue=0) > 0
    margin = (inside > 0) & ~core
    if not core.any() or patch[margin].mean() < 0.75:
        return None
    # Light that fades across the image also makes a four-sided patch, but one without an edge.
    steps = cv2.morphologyEx(overview, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    if np.median(np.atleast_3d(steps)[margin].max(axis=1)) < SAME_COLOUR:
        return None
    colour = _commonest(overview[margin])
    carried, carried_areas = _patches(core & (_differences(overview, colour) > 2 * SAME_COLOUR))
    if carried_areas[0] < 4 or tint(colour) == "green":
        return None
    if tint(np.median(overview[carried], axis=0)) == "green":
        return colour, corners
    # Without colour, it might be a label beside a leaf, or a silhouette with a hole.
    is_paper = inside.mean() > 0.8 or (colour.mean() > surround.mean() and tint(colour) != "warm")
    is_silhouette = surround.max() < 8 and colour.min() > 247 and inside.mean() < 0.6
    fits = is_paper and not is_silhouette and carried_areas[0] > max(areas[1], 0.005 * core.sum())
    return (colour, corners) if fits else None


def _lighting(overview: np.ndarray, colour: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The background's colour everywhere: a quadratic surface through the pixels that fit it."""
    fitting = usable & (_differences(overview, colour) < SAME_COLOUR)
    if fitting.sum() < 50 or np.median(_differences(overview[fitting], colour)) < 1:
        return colour[None, None]
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in usable.shape), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
    for _ in range(5):
        known = terms[fitting]
        normal = known.T @ known + 1e-4 * len(known) * np.eye(6)
        surface = colour + terms @ np.linalg.solve(normal, known.T @ (overview[fitting] - colour))
        misfit = _differences(overview, surface)
        fitting = usable & (misfit < max(SAME_COLOUR / 2, 4 * np.median(misfit[fitting])))
    return surface


def _split_difference(
    pixels: np.ndarray, surface: np.ndarray, colour: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    size = pixels.shape[1::-1]
    difference = pixels.astype(np.float32)
    difference -= cv2.resize(surface.astype(np.float32), size).reshape(pixels.shape)
    if pixels.shape[2] == 1:
        return difference[..., 0], None
    # The offset turns the axis grey as the background nears black, which has no hue.
    axes = np.linalg.svd((colour + 20.0)[None])[2]
    axes[0] = np.abs(axes[0])
    along, first, second = cv2.split(cv2.transform(difference, axes / np.sqrt(3)))
    return along, cv2.magnitude(first, second)


def _border_depth(coverage: np.ndarray) -> int:
    """How many lines from an edge belong to a strip that runs the whole way along it."""
    band = int(BORDER_BAND * len(coverage))
    full = np.flatnonzero(coverage[: band + 1] > 0.85)
    # A strip that neither touches the edge nor reaches both ends may be a long leaf.
    if not len(full) or full[-1] == band or (full[0] > 1 and coverage[full].max() < 0.98):
        return 0
    # A strip that is askew or blurred fades over a few more lines.
    tail = coverage[full[-1] : band + 1]
    return int(full[-1] + np.argmax(tail <= tail.min() + 0.05))


def _clear_borders(found: np.ndarray, usable: np.ndarray) -> None:
    for mask, target in ((found, usable), (found.T, usable.T)):
        coverage = mask[:, :: max(1, mask.shape[1] // 300)].mean(axis=1)
        target[: _border_depth(coverage)] = 0
        target[len(coverage) - _border_depth(coverage[::-1]) :] = 0


def contrast_of(pixels: np.ndarray, opacity: np.ndarray | None = None) -> Contrast:
    """Find the background of an image, and every pixel's distance from it."""
    stride = -(-max(pixels.shape[:2]) // _OVERVIEW_SIDE)
    cut_out = False
    distance: np.ndarray
    if opacity is not None and (opacity < 128).any() and (opacity >= 128).any():
        cut_out = _rim(opacity).mean() < 128
        if cut_out:
            opaque = pixels[opacity >= 128]
            filler = np.full(1, 0 if _commonest(opaque[::97].astype(float)).mean() > 127 else 255)
        else:
            filler = _commonest(_rim(pixels)[_rim(opacity) >= 128].astype(float))
        pixels = np.where(opacity[..., None] < 128, filler.astype(np.uint8), pixels)
    overview = pixels[::stride, ::stride].astype(np.float32)
    # The edge has most say, but it may be a scanner's border, and so a line within it has some.
    top, left = (int(BORDER_BAND * side) for side in pixels.shape[:2])
    within = pixels[top : pixels.shape[0] - top, left : pixels.shape[1] - left]
    colour = _commonest(np.concatenate([_rim(pixels)[::2], _rim(within)[::3]]).astype(np.float32))
    usable = np.ones(pixels.shape[:2], np.uint8)
    if sheet := _find_sheet(overview, colour):
        colour, corners = sheet
        cv2.fillConvexPoly(np.multiply(usable, 0, out=usable), corners * stride, 1)
        cv2.polylines(usable, [corners * stride], True, 0, 2 * stride + 1)
    elif cut_out and opacity is not None:
        distance = opacity.astype(np.float32)
        return Contrast(distance, distance, None, usable, 0.0, 0.0, SAME_COLOUR)

    on_sheet = usable[::stride, ::stride] > 0
    surface = _lighting(overview, colour, on_sheet)
    along, across = _split_difference(pixels, surface, colour)
    distance = np.abs(along) if across is None else cv2.magnitude(along, HUE_WEIGHT * across)
    sample = distance[::stride, ::stride][on_sheet]
    quiet = sample[_differences(overview, surface)[on_sheet] < 2 * SAME_COLOUR]
    noise = 1.5 * float(np.median(quiet)) if len(quiet) else 0.0
    if noise > SAME_COLOUR / 2:
        along, distance = (cv2.GaussianBlur(layer, (0, 0), 1) for layer in (along, distance))
        across = None if across is None else cv2.GaussianBlur(across, (0, 0), 1)
    faintest = min(SAME_COLOUR, 0.4 * float(distance.max()))
    detection = max(faintest, 2.5 * noise, 6.0)
    _clear_borders(distance > detection, usable)
    distance *= usable
    brightness = float(np.sqrt(np.mean(colour**2)))
    return Contrast(distance, along, across, usable, brightness, noise, detection)
