"""Each image with its numbered outlines drawn on it."""

import re

import cv2
import numpy as np

from leafscape.shapes.outlines.readers.leaves import Finding

FOLDER = "overlays"
# A lone silhouette leaves little to check, and there are often thousands.
_SIDE, _SILHOUETTE_SIDE = 1600, 300
# As blue, green and red.
_TRUSTED, _DOUBTED, _SET_ASIDE = (255, 114, 0), (160, 0, 255), (0, 159, 230)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def overlay_name(file: str, page: int = 1) -> str:
    """Where the overlay of a file's page lies in the step's folder."""
    return f"{FOLDER}/{file}{f'.page{page}' * (page > 1)}.jpg"


def file_of(overlay: str) -> str:
    """The file that an overlay, named within their folder, shows."""
    return re.sub(r"(\.page\d+)?\.jpg$", "", overlay)


def _write(picture: np.ndarray, text: str, x: float, y: float, size: float) -> None:
    """Black on white, centred on a point but kept in the picture."""
    (width, height), _ = cv2.getTextSize(text, _FONT, size, 1)
    left = int(min(max(x - width / 2, 2), picture.shape[1] - width - 2))
    base = int(min(max(y + height / 2, height + 2), picture.shape[0] - 3))
    picture[max(0, base - height - 2) : base + 3, max(0, left - 2) : left + width + 2] = 255
    cv2.putText(picture, text, (left, base), _FONT, size, (0, 0, 0), 1, cv2.LINE_AA)


def _add_positions(picture: np.ndarray, scale: np.ndarray) -> None:
    """Mark the file's pixels along the top and the left, for writing corrections."""
    extent = np.array(picture.shape[1::-1]) / scale
    step = next(s * 10**p for p in range(9) for s in (1, 2, 5) if extent.max() < 12 * s * 10**p)
    for value in range(step, int(extent[0]), step):
        _write(picture, str(value), value * scale[0], 0, 0.4)
    for value in range(step, int(extent[1]), step):
        _write(picture, str(value), 0, value * scale[1], 0.4)


def draw(finding: Finding, first: int) -> bytes:
    """A page as JPEG, with its leaves numbered from ``first``."""
    page = finding.page
    pixels = page.pixels
    if page.opacity is not None:
        pixels = np.where(page.opacity[..., None] < 128, np.uint8(200), pixels)
    is_plain = pixels.shape[2] == 1 and len(finding.leaves) == 1
    scale = min(1.0, (_SILHOUETTE_SIDE if is_plain else _SIDE) / max(pixels.shape[:2]))
    size = [max(1, round(scale * side)) for side in pixels.shape[1::-1]]
    code = cv2.COLOR_GRAY2BGR if pixels.shape[2] == 1 else cv2.COLOR_RGB2BGR
    picture = cv2.cvtColor(cv2.resize(pixels, size), code)
    weight = 1 + max(size) // 560
    if not is_plain:
        _add_positions(picture, scale / np.array(page.step))
    for box in finding.others:
        low, high = (box * scale + [[-2], [2]]).astype(int).tolist()
        cv2.rectangle(picture, low, high, _SET_ASIDE, weight)
    for number, (outline, is_doubted) in enumerate(finding.leaves, start=first):
        placed = (outline[:: max(1, int((1.5 + 2 * is_plain) / scale))] + 0.5) * scale - 0.5
        colour = _DOUBTED if is_doubted else _TRUSTED
        cv2.polylines(picture, [placed.round().astype(np.int32)], True, colour, weight + is_plain)
        x, y = placed[:, 0].mean(), placed[:, 1].mean()
        if np.ptp(placed[:, 1]) < 30 * weight:  # the number would hide it
            y = placed[:, 1].max() + 8 * weight
        _write(picture, str(number), x, y, 0.2 + 0.25 * weight)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
