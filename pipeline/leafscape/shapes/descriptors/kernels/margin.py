"""Descriptors of the margin at several scales, from the finest teeth to whole lobes.

None depends on position, size, rotation, mirroring or the starting point.
"""

import numpy as np
import scipy.fft

from leafscape.stats.compiled import kernel

SAMPLES = 1024
SCALES = (1, 2, 4, 8, 16, 32, 64)
"""Standard deviations of the smoothing, in samples."""
_PERCENTILES = (1, 5, 15, 30, 50, 70, 85, 95, 99)
_ZONES = ("inner", "middle", "outer")
_RHYTHM_EDGES = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128)
_STATISTICS = (
    *(f"turn_p{percentile:02}" for percentile in _PERCENTILES),
    "turn_mean",
    "inflections",
    "relief",
    "relief_skew",
    "relief_peakedness",
    *(f"relief_{zone}" for zone in _ZONES),
    *(f"turn_{zone}" for zone in _ZONES),
    "lean",
)
NAMES = (
    *(f"scale{scale:02}_{statistic}" for scale in SCALES for statistic in _STATISTICS),
    *(f"{what}_rhythm_{edge:03}" for what in ("radius", "turn") for edge in _RHYTHM_EDGES[:-1]),
)
# Floors under the logarithms, so that a perfectly smooth outline is not infinitely far from others.
_LEAST_TURN = 0.01
_LEAST_RELIEF = 0.002


@kernel(fastmath=True, error_model="numpy")
def _angles(pairs: np.ndarray, angles: np.ndarray) -> None:
    """As ``np.angle``, to 1e-7, but vectorised."""
    single = np.float32
    for place in range(len(angles)):
        x, y = pairs[2 * place], pairs[2 * place + 1]
        small, large = min(abs(x), abs(y)), max(abs(x), abs(y), single(1e-30))
        # Folded to within an eighth of a half turn of zero, a short series is enough.
        is_wide = small > single(0.41421356) * large
        t = (small - large if is_wide else small) / (small + large if is_wide else large)
        series = single(0)
        for power in range(15, 0, -2):
            series = single(1 / power) - t * t * series
        angle = t * series + (single(np.pi / 4) if is_wide else single(0))
        angle = single(np.pi / 2) - angle if abs(y) > abs(x) else angle
        angle = single(np.pi) - angle if x < 0 else angle
        angles[place] = -angle if y < 0 else angle


def _turn(tangent: np.ndarray, reach: int) -> np.ndarray:
    change = np.roll(tangent, -reach, axis=1) * np.roll(tangent, reach, axis=1).conj()
    angles = np.empty(change.shape, np.float32)
    _angles(change.ravel().view(np.float32), angles.ravel())
    return angles


def _rhythm(values: np.ndarray) -> np.ndarray:
    """How strongly values repeat around the outline, by bands of cycles."""
    power = np.abs(scipy.fft.rfft(values, norm="forward")[:, : _RHYTHM_EDGES[-1]]) ** 2
    return np.add.reduceat(power, _RHYTHM_EDGES[:-1], axis=1) ** 0.25


def margin_descriptors(outlines: np.ndarray) -> np.ndarray:
    """The values of ``NAMES`` for (leaf, SAMPLES) evenly spaced, anticlockwise, centred x + iy.

    At each scale, *turn* is the angle through which the smoothed margin turns, and *relief* is
    how far it stands out from the margin smoothed twice as much.
    """
    spacing = np.abs(np.diff(outlines, axis=1)).mean(axis=1, keepdims=True)
    spectrum = scipy.fft.fft(outlines / spacing).astype(np.complex64)
    frequency = (2 * np.pi * scipy.fft.fftfreq(SAMPLES)).astype(np.float32)

    def smoothed(scale: int) -> tuple[np.ndarray, np.ndarray]:
        kept = spectrum * np.exp(-np.minimum(0.5 * (scale * frequency) ** 2, 30))
        velocity = scipy.fft.ifft(kept * (1j * frequency))
        return scipy.fft.ifft(kept), velocity * (1 / np.maximum(np.abs(velocity), 1e-6))

    curves = {scale: smoothed(scale) for scale in (*SCALES, 2 * SCALES[-1])}
    radius = np.abs(outlines).astype(np.float32)
    radius /= np.sqrt(np.mean(radius**2, axis=1, keepdims=True))
    # Soft thirds by distance from the centre: flanks and sinuses, shoulders, and tips.
    rank = np.empty_like(radius)
    np.put_along_axis(rank, radius.argsort(axis=1), np.linspace(0, 1, SAMPLES), axis=1)
    zones = np.stack([np.maximum(0, 1 - 2 * np.abs(rank - peak)) for peak in (0, 0.5, 1)], axis=1)
    zones /= zones.sum(axis=2, keepdims=True)

    columns = []
    for scale in SCALES:
        (fine, tangent), (coarse, heading) = curves[scale], curves[2 * scale]
        turn = _turn(tangent, scale)
        relief = -((fine - coarse) * heading.conj()).imag / scale
        squared = relief * relief
        size = np.sqrt(squared.mean(axis=1)) + _LEAST_RELIEF
        soft_sign = np.tanh(turn / (2 * _LEAST_TURN))
        # Teeth that lean towards one end rise slowly and fall fast on the way there.
        slope = (tangent * heading.conj()).imag
        lean = np.abs((slope * slope * slope * heading).mean(axis=1))
        positions = [percentile * SAMPLES // 100 for percentile in _PERCENTILES]
        columns += [
            np.arcsinh(np.sort(turn, axis=1)[:, positions] / (5 * _LEAST_TURN)),
            np.log(np.abs(turn).mean(axis=1) + _LEAST_TURN),
            np.log1p(np.abs(soft_sign - np.roll(soft_sign, 1, axis=1)).sum(axis=1) / 2),
            np.log(size),
            np.arcsinh((squared * relief).mean(axis=1) / size**3),
            np.log((np.abs(relief).mean(axis=1) + _LEAST_RELIEF) / size),
            np.log((zones @ np.abs(relief)[..., None])[..., 0] + _LEAST_RELIEF),
            np.arcsinh((zones @ turn[..., None])[..., 0] / (5 * _LEAST_TURN)),
            lean / (np.mean(slope * slope, axis=1) + _LEAST_TURN**2) ** 1.5,
        ]
    return np.column_stack([*columns, _rhythm(radius), _rhythm(_turn(curves[2][1], 2))])
