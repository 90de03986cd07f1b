"""Elliptic Fourier descriptors (Kuhl and Giardina 1982)."""

import numpy as np
import scipy.fft

# A floor under the logarithm: a pixel or so, on a leaf a thousand pixels long.
_LEAST_AMPLITUDE = 0.002


def coefficients(outlines: np.ndarray, harmonics: int) -> np.ndarray:
    """Normalised a, b, c and d (leaf, harmonic, 4) of evenly spaced, anticlockwise x + iy.

    The first ellipse is scaled to a = 1 and laid along x, and the outline starts at one end of
    it. That leaves a half turn and a mirror image open; the outline's skew settles both.
    """
    spectrum = scipy.fft.fft(outlines, axis=1)
    orders = np.arange(1, harmonics + 1)
    forward, backward = spectrum[:, orders], spectrum[:, -orders]
    turn = (np.angle(forward[:, :1]) + np.angle(backward[:, :1])) / 2
    shift = turn - np.angle(forward[:, :1])
    upright = (outlines - outlines.mean(axis=1, keepdims=True)) * np.exp(-1j * turn)
    x, y = upright.real, upright.imag
    half_turn = np.pi * ((x * y * y).sum(axis=1, keepdims=True) > 0)
    turn, shift = turn + half_turn, shift + half_turn
    mirrored = ((x * x * y).sum(axis=1, keepdims=True) < 0) != (half_turn > 0)

    size = np.abs(forward[:, :1]) + np.abs(backward[:, :1])
    forward = forward * np.exp(1j * (orders * shift - turn)) / size
    backward = backward * np.exp(-1j * (orders * shift + turn)) / size
    forward, backward = (np.where(mirrored, part.conj(), part) for part in (forward, backward))
    cosine, sine = forward + backward, 1j * (forward - backward)
    return np.stack([cosine.real, sine.real, cosine.imag, sine.imag], axis=-1)


def log_amplitudes(harmonics: np.ndarray) -> np.ndarray:
    """The log radii (leaf, 2 x harmonic) of the two opposed circles that make up each ellipse.

    Unlike the coefficients, they need no choice of end or side, which for a nearly symmetric leaf
    falls by chance and splits its class in two.
    """
    a, b, c, d = np.moveaxis(harmonics, -1, 0)
    radii = np.hstack([np.hypot(a + d, c - b), np.hypot(a - d, c + b)]) / 2
    return np.log(radii + _LEAST_AMPLITUDE)
