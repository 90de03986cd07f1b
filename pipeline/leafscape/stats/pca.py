"""Principal components of spectra or curves, and the two distances that mark an unusual row."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy import linalg, special

from leafscape.stats.labels import Label

# A component whose variance is below this share of the first is rounding error.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Components:
    """Centred, unscaled principal components of ``count`` spectra."""

    count: int
    mean: Annotated[np.ndarray, Label("wavelength", long_name="mean of the fitted rows")]
    axes: Annotated[np.ndarray, Label("wavelength", "component", long_name="principal axes")]
    variances: Annotated[np.ndarray, Label("component", long_name="variance along each axis")]
    residual_variances: Annotated[
        np.ndarray, Label("residual_component", long_name="variance along each axis not kept")
    ]

    @property
    def explained(self) -> np.ndarray:
        """Each kept component's share of the total variance."""
        return self.variances / (self.variances.sum() + self.residual_variances.sum())

    def leading(self, keep: float) -> "Components":
        """Keep ``keep`` components or, if it is below 1, the fewest with that share of variance."""
        kept = count_holding(self.explained, keep)
        return replace(
            self,
            axes=np.ascontiguousarray(self.axes[:, :kept]),
            variances=self.variances[:kept],
            residual_variances=np.concatenate([self.variances[kept:], self.residual_variances]),
        )

    def scores(self, spectra: np.ndarray) -> np.ndarray:
        """Scores scaled to unit variance, so that distances between them are Mahalanobis's."""
        return (spectra - self.mean) @ self.axes / np.sqrt(self.variances)

    def distances(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Hotelling's T2, within the kept components, and Q, the squared residual outside them."""
        centred = spectra - self.mean
        projected = centred @ self.axes
        centred -= projected @ self.axes.T
        return (projected**2 / self.variances).sum(axis=1), np.einsum("ij,ij->i", centred, centred)

    def limits(self, q: np.ndarray, level: float) -> tuple[float, float]:
        """The T2 and Q that a share ``level`` of the fitted spectra, whose Q is ``q``, stay under.

        T2 follows a beta distribution, and Q Box's scaled chi-squared. Real residuals have
        longer tails than that, so Q's limit is raised to that of a log-normal through its
        quartiles. A limit that the data cannot support is infinite.
        """
        rows, kept = self.count, len(self.variances)
        t2_limit = q_limit = np.inf
        if 0 < kept < rows - 1:
            t2_limit = (
                (rows - 1) ** 2 / rows * special.betaincinv(kept / 2, (rows - kept - 1) / 2, level)
            )
        if len(self.residual_variances):
            total, squares = self.residual_variances.sum(), (self.residual_variances**2).sum()
            q_limit = squares / total * special.chdtri(total**2 / squares, 1 - level)
            median, upper = np.quantile(q, [0.5, 0.75])
            if median > 0:
                reach = special.ndtri(level) / special.ndtri(0.75)
                q_limit = max(q_limit, median * (upper / median) ** reach)
        return float(t2_limit), float(q_limit)


def count_holding(shares: np.ndarray, keep: float) -> int:
    """``keep`` or, if it is below 1, the fewest components whose shares of variance reach it."""
    needed = keep if keep >= 1 else np.searchsorted(np.cumsum(shares), keep) + 1
    return min(int(needed), len(shares))


def oriented(axes: np.ndarray) -> np.ndarray:
    """Columns turned so that their largest loading is positive, which repeats across machines."""
    if not axes.size:
        return axes
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def fit_components(rows: np.ndarray, keep: float = 0.99, spare: float = 1.0) -> Components:
    """The principal components of rows in memory: ``spare`` times those that ``keep`` asks for."""
    mean = rows.mean(axis=0, dtype=float).astype(np.result_type(rows, np.float32))
    centred = rows - mean
    count, columns = centred.shape
    if count >= columns:
        return components_from_scatter(count, mean, centred.T @ centred, keep, spare)
    # With fewer rows than columns, the rows' own products are the smaller matrix.
    squares, vectors = _eigenpairs(centred @ centred.T, count, mean, keep, spare)
    axes = centred.T @ vectors / np.sqrt(squares[: vectors.shape[1]]).astype(centred.dtype)
    return _assemble(count, mean, axes, squares)


def components_from_scatter(
    count: int, mean: np.ndarray, scatter: np.ndarray, keep: float = 0.99, spare: float = 1.0
) -> Components:
    """Find the principal components from the centred cross-product matrix of ``count`` rows."""
    squares, axes = _eigenpairs(scatter, count, mean, keep, spare)
    return _assemble(count, mean, axes, squares)


def _eigenpairs(
    product: np.ndarray, count: int, mean: np.ndarray, keep: float, spare: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every eigenvalue above rounding error, largest first, and the vectors that are kept."""
    if not product.size:
        return np.empty(0), product
    squares, vectors = linalg.eigh(product, driver="evd", check_finite=False)
    negligible = max(NEGLIGIBLE, float(np.finfo(product.dtype).eps))
    # The second term is what centring leaves behind when all rows are the same.
    floor = negligible * squares[-1] + negligible**2 * count * (mean @ mean)
    squares = squares[::-1][: min(int((squares > floor).sum()), count - 1)].astype(float)
    kept = min(len(squares), int(spare * count_holding(squares / squares.sum(), keep)))
    return squares, np.ascontiguousarray(vectors[:, ::-1][:, :kept])


def _assemble(count: int, mean: np.ndarray, axes: np.ndarray, squares: np.ndarray) -> Components:
    variances, kept = squares / max(count - 1, 1), axes.shape[1]
    return Components(count, mean, oriented(axes), variances[:kept], variances[kept:])
