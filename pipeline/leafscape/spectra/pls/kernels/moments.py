"""PLS from sums over cells of rows, for libraries that do not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leafscape.spectra.pls.kernels.pls import PLS, extract_factors


def cross_products(
    spectra: np.ndarray, traits: np.ndarray, cells: np.ndarray, origin: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each cell that has some of these rows, and what they add to its `Moments`."""
    columns = np.column_stack([spectra, traits, np.ones(len(spectra))])
    columns[:, :-1] -= origin
    for cell in np.unique(cells).tolist():
        block = columns[cells == cell]
        yield cell, block.T @ block


@dataclass(frozen=True)
class Moments:
    """For each cell, the cross-products of the columns [bands and traits less ``origin``, 1].

    The last row so holds the sums, and its last value the count. An origin near the mean keeps
    the later centring from cancelling digits.
    """

    origin: np.ndarray
    products: np.ndarray
    bands: int

    def fit(self, held_out: Sequence[tuple[int, ...]], factors: int) -> list[PLS]:
        """Fit once without each of these sets of cells."""
        x, y = slice(0, self.bands), slice(self.bands, -1)
        used = np.ones((len(held_out), len(self.products)))
        for fit, cells in enumerate(held_out):
            used[fit, list(cells)] = 0
        sums = used @ self.products[:, -1]
        means = sums / sums[:, -1:]

        def times_scatter(vectors: np.ndarray) -> np.ndarray:
            products = np.einsum("fc,cfb->fb", used, vectors @ self.products[:, x, x])
            return products - sums[:, x] * np.vecdot(means[:, x], vectors)[:, None]

        covariance = np.tensordot(used, self.products[:, y, x], axes=1)
        covariance -= sums[:, y, None] * means[:, None, x]
        total_scatter = float(np.einsum("cbb->", self.products[:, x, x]))
        parts = extract_factors(covariance, times_scatter, total_scatter, sums[:, -1], factors)
        means[:, :-1] += self.origin
        return [PLS(mean[x], mean[y], *fit) for mean, *fit in zip(means, *parts, strict=True)]

    def squared_errors(self, model: PLS, cells: tuple[int, ...]) -> np.ndarray:
        """The model's sums of squared errors in these cells, (cell, factors, traits)."""
        coefficients = model.coefficients
        factors, _, traits = coefficients.shape
        x_origin, y_origin = self.origin[: self.bands], self.origin[self.bands :]
        offset = model.y_mean - y_origin + (x_origin - model.x_mean) @ coefficients
        less_observed = np.broadcast_to(-np.eye(traits), (factors, traits, traits))
        contrasts = np.concatenate([coefficients, less_observed, offset[:, None]], axis=1)
        contrasts = contrasts.mT.reshape(factors * traits, -1)
        errors = [np.vecdot(contrasts @ self.products[cell], contrasts) for cell in cells]
        return np.maximum(errors, 0).reshape(-1, factors, traits)
