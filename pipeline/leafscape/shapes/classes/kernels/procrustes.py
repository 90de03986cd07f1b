"""The mean of closed outlines that have no landmarks."""

import numpy as np

_ROUNDS = 4


def _aligned(spectra: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spectra of outlines, each started and turned where it fits the target best, and how well."""
    fits = np.fft.ifft(spectra * target.conj())
    start = np.abs(fits).argmax(axis=1)
    best = fits[np.arange(len(fits)), start]
    shifts = np.exp(2j * np.pi * start[:, None] * np.fft.fftfreq(spectra.shape[1]))
    return spectra * shifts * np.exp(-1j * np.angle(best))[:, None], np.abs(best)


def mean_outline(outlines: np.ndarray) -> np.ndarray:
    """The Procrustes mean of (leaf, point) evenly spaced, anticlockwise x + iy.

    It is centred, of root-mean-square radius 1, and tallest along y.
    """
    spectra = np.fft.fft(outlines)
    spectra[:, 0] = 0
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
    # Starting from a typical leaf keeps an odd one from setting the others the wrong way round.
    mean = max(spectra[:8], key=lambda first: _aligned(spectra[:32], first)[1].sum())
    for _ in range(_ROUNDS):
        mean = _aligned(spectra, mean)[0].mean(axis=0)
    points = np.fft.ifft(mean)
    points *= np.exp(0.5j * (np.pi - np.angle(np.sum(points**2))))
    return points / np.sqrt(np.mean(np.abs(points) ** 2))
