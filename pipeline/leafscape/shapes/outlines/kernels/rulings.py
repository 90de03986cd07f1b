"""Frames, grid lines and blue ink, which would join the leaves that lie on them."""

import cv2
import numpy as np

from leafscape.shapes.outlines.kernels.background import Contrast, grown, square

_RULING_SIDE = 900


def _ruled_lines(lines: np.ndarray, is_ink: np.ndarray, shape: tuple) -> tuple[np.ndarray, bool]:
    """Which straight lines are ruled, and whether they make a frame or a grid.

    One dark line may be a stalk or a needle, but not two pairs at right angles.
    """
    ends = lines[:, ::2] + 1j * lines[:, 1::2]
    steps = ends[:, 1] - ends[:, 0]
    turn = np.exp(-0.25j * np.angle(np.sum(steps**4 / np.abs(steps) ** 3)))
    ruled, framing, pairs, sides = is_ink.copy(), np.zeros(len(lines), bool), 0, 0
    span = np.abs(steps.real) / shape[1] + np.abs(steps.imag) / shape[0]
    middles = ends.mean(axis=1)
    off_centre = np.maximum(abs(middles.real / shape[1] - 0.5), abs(middles.imag / shape[0] - 0.5))
    for heading in (turn, 1j * turn):
        parallel = np.abs((steps * heading).imag) < 0.15 * np.abs(steps)
        offsets = (middles[parallel] * heading).imag
        is_spread = len(offsets) > 1 and np.ptp(offsets) > 0.3 * min(shape)
        framing |= parallel
        pairs += is_spread
        # The other half of a frame may be off the sheet.
        sides += is_spread or (parallel & (span > 0.5) & (off_centre > 0.3)).any()
        # Writing paper has lines one way only, from edge to edge.
        if is_spread and np.sum(parallel & (span > 0.97)) > 3:
            ruled |= parallel
    return ruled | (framing & (sides == 2)), pairs == 2


def _ruled_band(
    contrast: Contrast, thin: np.ndarray, colours: np.ndarray, radius: int
) -> np.ndarray:
    """Where ruled lines may lie in a reduced image, and the frame if they make one."""
    band, shortest = np.zeros(thin.shape, np.uint8), int(0.25 * min(thin.shape))
    if np.count_nonzero(thin) < shortest or shortest < 20:
        return band.view(bool)
    found = cv2.HoughLinesP(
        thin.view(np.uint8), 1, np.pi / 360, shortest // 2, None, shortest, 4 * radius
    )
    lines, is_ink = [], []
    for line in [] if found is None else found.reshape(-1, 4)[:2000]:
        x, y = np.linspace(line[:2], line[2:], 60).round().astype(int).T
        on = thin[y, x]
        if (
            on.mean() > 0.6
            and (name := contrast.tint(np.median(colours[y[on], x[on]], axis=0))) != "green"
        ):
            lines.append(line)
            is_ink.append(name == "blue")
    if not lines:
        return band.view(bool)
    ruled, is_frame = _ruled_lines(np.array(lines), np.array(is_ink), thin.shape)
    ends = np.array(lines)[ruled].reshape(-1, 2, 2)
    if is_frame:
        contrast.frame = cv2.convexHull(ends.reshape(-1, 2) * (len(contrast.distance) // len(thin)))
    for start, end in ends:
        # A line is followed past its ends, since it may go on behind a leaf or a faint stretch.
        extra = (end - start) * (max(thin.shape) / np.hypot(*(end - start)))
        cv2.line(
            band, *np.array([start - extra, end + extra]).astype(int).tolist(), 1, 2 * radius + 1
        )  # type: ignore[call-overload]
    return band.view(bool)


def erase_rulings(contrast: Contrast) -> None:
    """Take frames, grid lines and blue ink out of the contrast, but not the leaves over them."""
    distance = contrast.distance
    step = min(-(-max(distance.shape) // _RULING_SIDE), *distance.shape)
    size = tuple(side // step for side in distance.shape[::-1])
    whole = np.s_[: size[1] * step, : size[0] * step]
    small = cv2.resize(distance[whole], size, interpolation=cv2.INTER_AREA)
    radius = max(2, round(0.006 * max(size)))
    ridges = cv2.morphologyEx(small, cv2.MORPH_TOPHAT, square(radius))
    thin = (ridges > 0.6 * contrast.detection) & (ridges > 0.6 * small)
    colours = contrast.pixels[step // 2 :: step, step // 2 :: step][: size[1], : size[0]]
    band = _ruled_band(contrast, thin, colours, radius)
    is_blue, is_green = np.zeros((2, *small.shape), bool)
    if colours.shape[2] == 3:
        seen = np.nonzero(small > 0.6 * contrast.detection)
        own = colours[seen].astype(np.float32)
        red, green, blue = (own / (contrast.colour + 1)).T
        is_green[seen] = (green > 1.2 * blue) & (green > 0.9 * red)
        is_blue[seen] = (blue > 1.15 * red) & (own[:, 2] > np.maximum(own[:, 0] + 10, own[:, 1]))
    ink = grown(is_blue & thin, 1)
    if not band.any() and not ink.any():
        return
    # A leaf is broad, or green, or goes on past the band on both sides.
    solid = small > np.maximum(contrast.detection, 0.4 * cv2.dilate(small, square(1)))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    kept = grown(
        cv2.morphologyEx(solid.view(np.uint8), cv2.MORPH_OPEN, disc).view(bool) | solid & is_green,
        1,
    )
    beside = grown(solid & ~band & ~ink, radius + 2)
    # Among blue lines, any other colour near a leaf is the leaf's.
    if np.count_nonzero(band & thin & ink) < 0.5 * np.count_nonzero(band & thin):
        beside = ~grown(~beside, radius + 2)
    erased = (ink | band & ~beside) & ~kept
    erased = cv2.resize(
        erased.view(np.uint8), distance[whole].shape[::-1], interpolation=cv2.INTER_NEAREST
    )
    np.putmask(distance[whole], erased.view(bool), 0)
