"""The background of an image, and how far each pixel is from it.

The background is the smooth surface that the objects lie on, under whatever light. Differences
from it are split in two: *along* its own colour, which is all that a shadow changes, and *across*
it. Images are (row, column, channel) bytes with one or three channels.
"""

import colorsys
import functools
from dataclasses import dataclass

import cv2
import numpy as np

from leafscape.stats.compiled import frozen, kernel

# A change of hue counts this many times a change of brightness, since shadows have no hue.
HUE_WEIGHT = 3.0
# Colours closer than this many levels of 255 are one colour.
SAME_COLOUR = 24.0
# Scanner borders lie within this share of the image from its edge.
BORDER_BAND = 0.07
_OVERVIEW_SIDE = 200
# A surface changes by under this share of its brightness, plus a little, over two overview pixels.
_SMOOTH = 0.06


@dataclass
class Contrast:
    """An image against its background, in levels of 255."""

    pixels: np.ndarray
    distance: np.ndarray
    """Zero off the sheet and on ruled lines."""
    colour: np.ndarray
    """The background's."""
    noise: float = 0.0
    detection: float = SAME_COLOUR
    """The distance past which a pixel may belong to an object."""
    across: np.ndarray | None = None
    """None for an image without colour, as is ``light``."""
    light: np.ndarray | None = None
    """A pixel's brightness, in 128ths of the background's there."""
    outside: np.ndarray | None = None
    """Which pixels are off the sheet or in a border, if any are."""
    frame: np.ndarray | None = None
    """The corners of the ruled frame or grid, if there is one."""

    @property
    def is_clean(self) -> bool:
        """Whether it has neither colour nor grain, as a mask or a silhouette does."""
        return self.across is None and not self.noise

    def tint(self, colour: np.ndarray) -> str:
        """The family of a colour, as it would be under white light."""
        is_paper = np.ptp(self.colour) < 0.3 * self.colour.max() and self.colour.mean() > 90
        return tint(colour * np.sqrt(self.colour.mean() / self.colour) if is_paper else colour)


def tint(colour: np.ndarray) -> str:
    """``green``, ``warm`` (purple to yellow, brown), ``blue`` (cyan to violet) or ``neutral``."""
    spread = float(np.ptp(colour))
    if spread < max(8.0, 0.08 * float(colour.max())):
        return "neutral"
    hue = 360 * colorsys.rgb_to_hsv(*colour.tolist())[0]
    if 55 <= hue < 165:
        return "green"
    # Black ink is often a little red or brown.
    if (hue < 55 or hue > 280) and spread > max(20, 0.2 * colour.max()):
        return "warm"
    # Glaucous leaves are dull; inks and plastics are not.
    return "blue" if spread > 40 and 165 <= hue <= 280 else "neutral"


def square(radius: int) -> np.ndarray:
    """A structuring element."""
    return np.ones((2 * radius + 1,) * 2, np.uint8)


def grown(mask: np.ndarray, by: int) -> np.ndarray:
    """A mask, dilated."""
    return cv2.dilate(mask.view(np.uint8), square(by)).view(bool)


def _differences(colours: np.ndarray, colour: np.ndarray) -> np.ndarray:
    # Channel by channel, since NumPy reduces a short last axis slowly.
    channels = range(colours.shape[-1])
    return functools.reduce(
        np.maximum, (np.abs(colours[..., c] - colour[..., c]) for c in channels)
    )


def _commonest(colours: np.ndarray) -> np.ndarray:
    sample = colours[:: max(1, len(colours) // 100)].astype(np.float32)
    alike = _differences(sample[:, None], sample) < SAME_COLOUR
    chosen = np.sort(sample[alike[alike.sum(axis=1).argmax()]], axis=0)
    return chosen[len(chosen) // 2]


def _rim(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


class _Overview:
    """A small copy of an image, without fine lines or grain, cut into regions that have no edge."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.stride = stride = -(-max(pixels.shape[:2]) // _OVERVIEW_SIDE)
        self.first = min(stride, *pixels.shape[:2]) // 2
        sample = np.ascontiguousarray(pixels[self.first :: stride, self.first :: stride])
        small = cv2.medianBlur(sample, 3)
        self.colours = np.atleast_3d(small).astype(np.float32)
        steps = np.atleast_3d(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, square(1)))
        ratios = (steps[..., c] / (self.colours[..., c] + 133) for c in range(steps.shape[2]))
        self.steps = functools.reduce(np.maximum, ratios)
        smooth = self.steps < _SMOOTH
        _, self.regions = cv2.connectedComponents(smooth.view(np.uint8), connectivity=4)
        self.sizes = np.bincount(self.regions.ravel())
        self.sizes[0] = 0

    def surface(self, colour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All that is this colour or fades into it, and the large regions of that."""
        alike = _differences(self.colours, colour) < SAME_COLOUR
        shares = np.bincount(self.regions[alike], minlength=len(self.sizes))
        sizes = self.sizes * (shares > 0.03 * self.sizes)
        if sizes.sum() < 0.5 * np.count_nonzero(alike):  # a texture, such as cloth
            return alike, alike
        size = (sizes + self._shaded(sizes, colour))[self.regions]
        known = size > 0
        if self.colours.shape[2] == 3:  # light fades and yellows, but does not turn paper green
            axis = (colour + 20) / np.linalg.norm(colour + 20)
            hue = self.colours - colour
            hue -= (hue @ axis)[..., None] * axis
            # A small patch may be the gap between the veins of a pale leaf.
            greenest = np.where(size > 0.1 * sizes.max(), SAME_COLOUR / 2, SAME_COLOUR / 6)
            known &= (hue[..., 1] < greenest) & (np.abs(hue[..., 2]) < 1.5 * SAME_COLOUR)
        return (known if known.any() else size > 0), size > 0.1 * sizes.max()

    def _shaded(self, sizes: np.ndarray, colour: np.ndarray) -> np.ndarray:
        """The sizes of the regions beside these that are the same surface in shade or in sun."""
        found = np.zeros_like(sizes)
        others = np.flatnonzero((self.sizes > 0.01 * self.regions.size) & (sizes == 0))
        if len(colour) == 1 or not len(others):
            return found
        own = (sizes > 0.1 * sizes.max())[self.regions]
        hull = cv2.fillConvexPoly(np.zeros(own.shape, np.uint8), _hull(own), 1)
        # The edge of a shadow is steeper than a surface, but not as steep as a thing's.
        _, joined = cv2.connectedComponents(
            (self.steps < 2.2 * _SMOOTH).view(np.uint8), connectivity=4
        )
        for region in others:
            mask = self.regions == region
            ratios = (self.colours[mask].mean(axis=0) + 1) / (colour + 1)
            is_alike = np.ptp(ratios) < 0.12 * ratios.mean() and 0.4 < ratios.mean() < 2.5
            if is_alike and hull[mask].mean() < 0.3 and own[joined == joined[mask][0]].any():
                found[region] = self.sizes[region]
        return found

    def placed(self, points: np.ndarray) -> np.ndarray:
        """Points of the overview in the image."""
        return points * self.stride + self.first

    def is_on_edge(self, start: np.ndarray, end: np.ndarray) -> bool:
        """Whether a line runs along the edge of the image."""
        (height, width), (x, y), (x2, y2) = self.regions.shape, start.tolist(), end.tolist()
        return (x == x2 and x in (0, width - 1)) or (y == y2 and y in (0, height - 1))


def _hull(mask: np.ndarray) -> np.ndarray:
    chains, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.convexHull(np.concatenate(chains))


def _sides(corners: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(zip(corners[:, 0], np.roll(corners[:, 0], -1, axis=0), strict=True))


def _find_sheet(view: _Overview, known: np.ndarray, surround: np.ndarray) -> np.ndarray | None:
    """The colour of a sheet or board that carries the objects, on the ground or in a frame."""
    sizes = view.sizes * (np.bincount(view.regions[known], minlength=len(view.sizes)) == 0)
    for region in np.argsort(-sizes)[:4]:
        if sizes[region] < max(100, 0.04 * known.size):
            break
        colour = _commonest(view.colours[view.regions == region])
        if tint(colour) == "green" and np.ptp(colour) > 0.15 * colour.max():
            continue
        if not (patch := view.surface(colour)[1]).any():
            continue
        hull = _hull(patch)
        corners = cv2.approxPolyDP(hull, 0.02 * cv2.arcLength(hull, True), True)
        is_straight = cv2.contourArea(corners) > 0.93 * cv2.contourArea(hull)
        is_straight &= sum(not view.is_on_edge(*side) for side in _sides(corners)) <= 4
        is_pale = colour.mean() > surround.mean() and np.ptp(colour) < 0.3 * colour.max()
        if not is_straight and not (is_pale and len(colour) == 3):
            continue
        inside = cv2.fillConvexPoly(np.zeros(patch.shape, np.uint8), hull, 1)
        core = cv2.erode(inside, square(2), borderValue=0) > 0
        carried = core & (_differences(view.colours, colour) > 2 * SAME_COLOUR) & ~patch
        if carried.sum() < 4 or patch[(inside > 0) & ~core].mean() < 0.6:
            continue
        # Leaves lie on a sheet, but only cross a piece of tape.
        _, parts = cv2.connectedComponents((~patch).view(np.uint8), connectivity=4)
        crossing = np.isin(parts, np.unique(parts[inside == 0]))
        if not is_pale and crossing[carried].mean() > 0.9:
            continue
        things = view.colours[carried]
        # Anything greener than its sheet, since the light may have any colour.
        greener = np.log(things + 8) - np.log(colour + 8)
        if len(colour) == 3 and np.mean(greener @ [-1, 2, -1] > 0.15) > 0.3:
            return colour
        # Without colour, it might be a label beside a leaf, or a silhouette with a hole.
        beside = np.count_nonzero(view.regions[(inside == 0) & ~known])
        is_silhouette = surround.max() < 8 and colour.min() > 247 and inside.mean() < 0.6
        is_paper = (inside.mean() > 0.8 or is_pale) and is_straight and not is_silhouette
        stands_out = len(things) > beside or inside.sum() > max(0.25 * inside.size, 3 * beside)
        if is_paper and stands_out and len(things) > 0.005 * core.sum():
            return colour
    return None


def _outside(
    view: _Overview, patch: np.ndarray, is_sheet: bool, pixels: np.ndarray, colour: np.ndarray
) -> np.ndarray | None:
    """What lies past the straight edges at which the background ends."""
    corners = cv2.approxPolyDP(_hull(patch), 1.0, True)
    edges = [side for side in _sides(corners) if not view.is_on_edge(*side)]
    if len(corners) < 3 or not edges:
        return None
    height, width = pixels.shape[:2]
    near, outside = grown(patch, 2), np.zeros((height, width), np.uint8)
    steps = np.linspace(0, 1, 50)[:, None]
    rim = np.concatenate([[0, 0] + steps * [1, 0], [0, 1] + steps * [1, 0]])
    rim = (np.concatenate([rim, rim[:, ::-1]]) * (width - 1, height - 1)).astype(int)
    is_foreign = _differences(pixels[rim[:, 1], rim[:, 0]], colour) > SAME_COLOUR
    for start, end in edges:
        length = float(np.hypot(*(end - start)))
        x, y = np.linspace(start, end, 20).round().astype(int).T
        # A side of the hull that the background does not follow bridges an object.
        if not is_sheet and (length < 8 or near[y, x].mean() < 0.6):
            continue
        along = (end - start) / length * (height + width)
        away, middle = np.array([along[1], -along[0]]), view.placed((start + end) / 2)
        beyond = middle + np.array([-along, along, along + away, away - along])
        if not is_sheet:
            # A leaf that all but fills its image has background again behind it.
            behind = (rim - middle) @ away > 0
            if np.sum(behind & is_foreign) < 0.5 * max(1, behind.sum()):
                continue
        cv2.fillConvexPoly(outside, beyond.astype(np.int32), 1)
    return outside.view(bool) if outside.any() else None


def _filled(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A smooth surface from weighted values, in which each gap is filled from its surroundings."""
    if max(weights.shape) <= 2:
        return np.broadcast_to(values.sum(axis=(0, 1)) / weights.sum(), values.shape).copy()
    coarse = _filled(np.atleast_3d(cv2.pyrDown(values)), cv2.pyrDown(weights))
    guess = np.atleast_3d(cv2.resize(coarse, weights.shape[::-1]))
    return (values + 0.05 * guess) / (weights[..., None] + 0.05)


def _lighting(view: _Overview, known: np.ndarray, colour: np.ndarray, size: tuple) -> np.ndarray:
    """The background's colour at every pixel of the image, or one row of it if it is even."""
    if np.mean(_differences(view.colours, colour)[known] > 3) < 0.02:
        return np.tile(colour.round().astype(np.uint8), (1, size[0], 1))
    weights = known.astype(np.float32)
    blurred = np.atleast_3d(cv2.GaussianBlur(view.colours * weights[..., None], (0, 0), 1.5))
    surface = _filled(blurred, cv2.GaussianBlur(weights, (0, 0), 1.5))
    return np.atleast_3d(cv2.resize(surface.round().astype(np.uint8), size))


@kernel(fastmath=True, error_model="numpy")
def _split_difference(
    pixels: np.ndarray,
    surface: np.ndarray,
    axis: np.ndarray,
    distance: np.ndarray,
    across: np.ndarray,
    light: np.ndarray,
) -> None:
    single = np.float32
    red, green, blue = axis[0], axis[1], axis[2]
    for row in range(len(pixels)):
        line, ground = pixels[row], surface[min(row, len(surface) - 1)]
        far, hue, bright = distance[row], across[row], light[row]
        for x in range(len(far)):
            r0, g0, b0 = single(ground[3 * x]), single(ground[3 * x + 1]), single(ground[3 * x + 2])
            r = single(line[3 * x]) - r0
            g = single(line[3 * x + 1]) - g0
            b = single(line[3 * x + 2]) - b0
            along = r * red + g * green + b * blue
            rest = max(r * r + g * g + b * b - along * along, single(0)) * single(1 / 3)
            total = along * along * single(1 / 3) + single(HUE_WEIGHT**2) * rest
            share = along / (r0 * red + g0 * green + b0 * blue + single(1))
            far[x] = np.int32(np.sqrt(total) + single(0.5))
            hue[x] = np.int32(np.sqrt(rest) + single(0.5))
            bright[x] = np.int32(
                min(max(single(128) * (single(1) + share), single(1)), single(255))
            )


def _against(pixels: np.ndarray, surface: np.ndarray, colour: np.ndarray) -> Contrast:
    if pixels.shape[2] == 1:
        ground = surface[..., 0] if len(surface) > 1 else float(surface[0, 0, 0])
        return Contrast(pixels, cv2.absdiff(pixels[..., 0], ground), colour)  # type: ignore[arg-type]
    distance, across, light = (np.empty(pixels.shape[:2], kind) for kind in ("u2", "u1", "u1"))
    # The offset turns the axis grey as the background nears black, which has no hue.
    axis = ((colour + 20) / np.linalg.norm(colour + 20)).astype(np.float32)
    rows = (frozen(image, np.uint8).reshape(len(image), -1) for image in (pixels, surface))
    _split_difference(*rows, axis, distance, across, light)
    return Contrast(pixels, distance, colour, across=across, light=light)


def _border_depth(lines: np.ndarray, detection: float) -> int:
    """How many lines from the first belong to a strip that runs the whole way along the edge."""
    band = int(BORDER_BAND * len(lines))
    sample = lines[: band + 1, :: max(1, lines.shape[1] // 100)] > int(detection)
    coverage = np.count_nonzero(sample, axis=1) / sample.shape[1]
    full = np.flatnonzero(coverage > 0.85)
    # A strip that neither touches the edge nor reaches both ends may be a long leaf.
    if not len(full) or full[-1] == band or (full[0] > 1 and coverage[full].max() < 0.98):
        return 0
    # A strip that is askew or blurred fades over a few more lines.
    tail = coverage[full[-1] :][: 3 + len(lines) // 100]
    return int(full[-1] + np.argmax(tail <= tail.min() + 0.05))


def _add_borders(contrast: Contrast) -> None:
    """Add the strips along the edges that are too thin to show in the overview."""
    for turned in (False, True):
        distance = contrast.distance.T if turned else contrast.distance
        first, last = (_border_depth(x, contrast.detection) for x in (distance, distance[::-1]))
        if first or last:
            if contrast.outside is None:
                contrast.outside = np.zeros(contrast.distance.shape, bool)
            target = contrast.outside.T if turned else contrast.outside
            target[:first] = target[len(distance) - last :] = True
            distance[:first] = distance[len(distance) - last :] = 0


def _without_transparency(pixels: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    if _rim(opacity).mean() < 128:
        filler = np.full(1, 0 if _commonest(pixels[opacity >= 128]).mean() > 127 else 255)
    else:
        filler = _commonest(_rim(pixels)[_rim(opacity) >= 128])
    return np.where(opacity[..., None] < 128, filler.astype(np.uint8), pixels)


@kernel
def _ground_of_silhouettes(grey: np.ndarray, level: int, stride: int) -> np.ndarray:
    """A framed sample of where an image has this level. Empty unless it is black and white."""
    (height, width), stray, blends, most = grey.shape, 0, 0, 0
    for y in range(height):
        for x in range(0, width, max(1, width - 1) if 0 < y < height - 1 else 1):
            stray = max(stray, abs(level - grey[y, x]))
    ground = np.ones((-(-height // stride) + 2, -(-width // stride) + 2), np.uint8)
    for y in range(len(ground) - 2):
        for x in range(ground.shape[1] - 2):
            distance = abs(level - grey[y * stride, x * stride])
            ground[y + 1, x + 1], most = distance < 128, max(most, distance)
            blends += (distance > 4) & (distance < 230)
    return (
        ground
        if stray <= SAME_COLOUR and blends <= 0.04 * ground.size and most >= 230
        else ground[:0]
    )


def _as_silhouettes(pixels: np.ndarray) -> Contrast | None:
    """Black and white, with nothing on the edge and no sheet, has no background to look for."""
    if pixels.shape[2] > 1:
        return None
    grey, level = pixels[..., 0], 255 * int(pixels[0, 0, 0] > 127)
    stride = -(-max(grey.shape) // _OVERVIEW_SIDE)
    if not (ground := _ground_of_silhouettes(frozen(grey, np.uint8), level, stride)).size:
        return None
    around = cv2.floodFill(ground, None, (0, 0), 0, flags=8)[0]
    if np.count_nonzero(ground) > 0.002 * (ground.size - around):
        return None
    distance = cv2.bitwise_not(grey) if level else grey.copy()
    return Contrast(pixels, distance, np.full(1, float(level)), detection=2 * SAME_COLOUR)


def contrast_of(pixels: np.ndarray, opacity: np.ndarray | None = None) -> Contrast:
    """Find the background of an image, and every pixel's distance from it."""
    if opacity is not None and (opacity < 128).any() and (opacity >= 128).any():
        pixels = _without_transparency(pixels, opacity)
    elif silhouettes := _as_silhouettes(pixels):
        return silhouettes
    else:
        opacity = None
    view = _Overview(pixels)
    # The edge has most say, but it may be a scanner's border, and so a line within it has some.
    top, left = (int(BORDER_BAND * side) for side in pixels.shape[:2])
    within = pixels[top : pixels.shape[0] - top, left : pixels.shape[1] - left]
    colour = _commonest(np.concatenate([_rim(pixels)[::2], _rim(within)[::3]]))
    known, patch = view.surface(colour)
    if (sheet := _find_sheet(view, known, colour)) is not None:
        colour = sheet
        known, patch = view.surface(colour)
    elif opacity is not None and _rim(opacity).mean() < 128:
        return Contrast(pixels, opacity.copy(), np.zeros(pixels.shape[2]))
    if not patch.any():
        known = patch = np.ones_like(patch)

    sampled = np.s_[view.first :: view.stride, view.first :: view.stride]
    outside = _outside(view, patch, sheet is not None, pixels, colour)
    if outside is not None and (known & ~outside[sampled]).any():
        known = known & ~outside[sampled]
    if pixels.shape[2] == 3:
        colour = np.median(view.colours[known][::7], axis=0)
    contrast = _against(pixels, _lighting(view, known, colour, pixels.shape[1::-1]), colour)
    contrast.outside = outside
    quiet = np.sort(contrast.distance[sampled][known][::5])
    contrast.noise = 1.5 * float(quiet[len(quiet) // 2])
    if contrast.noise > SAME_COLOUR / 2:
        contrast.distance = cv2.GaussianBlur(contrast.distance, (0, 0), 1)
    faintest = min(SAME_COLOUR, 0.4 * float(contrast.distance.max()))
    contrast.detection = max(faintest, 2.5 * contrast.noise, 6.0)
    if outside is not None:
        np.putmask(contrast.distance, outside, 0)
    _add_borders(contrast)
    return contrast
