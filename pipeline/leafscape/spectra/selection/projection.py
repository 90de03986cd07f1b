"""Principal components of a whole library, fitted and applied a chunk at a time on the workers."""

from dataclasses import dataclass

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.spectra.library.store import Library
from leafscape.spectra.pretreat.kernels import pretreatments, recipes
from leafscape.stats.pca import Components, components_from_scatter

MOST_BANDS = 5000
WIDEST_FILLED_GAP = 20.0  # nm
MOST_MISSING = 0.1
"""A band that more than this share of spectra lack is not used, so that those spectra can be."""
_PILOT_SPECTRA = 2000
_MOST_SCATTER_TASKS = 64


@dataclass(frozen=True)
class TreatedLibrary:
    """A library's spectra after a recipe, less ``origin``, which is near their mean."""

    library: Library
    recipe: str
    bands: np.ndarray
    reference: np.ndarray | None
    origin: np.ndarray

    def read(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The treated spectra of those rows that have no gap left, and which rows those are."""
        spectra = _treat(
            self.library, self.recipe, self.bands, self.library.read(rows), self.reference
        )
        usable = np.isfinite(spectra.spectra).all(axis=1)
        return spectra.spectra[usable] - self.origin, usable


def _treat(
    library: Library,
    recipe: str,
    bands: np.ndarray,
    spectra: np.ndarray,
    reference: np.ndarray | None,
) -> recipes.Treated:
    wavelengths = library.wavelengths[bands]
    filled = pretreatments.fill_gaps(spectra[:, bands], wavelengths, WIDEST_FILLED_GAP)
    return recipes.pretreat(recipe, filled, wavelengths, library.quantity, reference)


def treat_library(library: Library, recipe: str) -> TreatedLibrary:
    """Settle the usable bands, and the reference of ``msc``, on a pilot set of spectra."""
    pilot = library.read(library.spread(_PILOT_SPECTRA))
    measured = pilot > 0 if library.quantity == "reflectance" else np.isfinite(pilot)
    bands = np.flatnonzero(measured.mean(axis=0) >= 1 - MOST_MISSING)
    if len(bands) < 2:
        raise InputError(f"{library.source}: its spectra have no range of wavelengths in common")
    treated = _treat(library, recipe, bands, pilot, None)
    reference = treated.reference if len(treated.reference) else None
    origin = np.nan_to_num(treated.spectra).mean(axis=0)
    return TreatedLibrary(library, recipe, bands, reference, origin)


def fit_library(runner: Runner, treated: TreatedLibrary) -> Components:
    """Every principal component of the treated spectra."""
    chunks, bands = treated.library.chunks(), len(treated.origin)
    count = min(len(chunks), _MOST_SCATTER_TASKS)
    tasks, shared = [chunks[start::count] for start in range(count)], {"treated": treated}
    sums = runner.reduce(sum_products, tasks, add_products, "finding components", "parts", shared)
    rows = int(sums[-1, -1])
    if not rows:
        raise InputError(
            f"{treated.library.source}: every spectrum has a gap of over {WIDEST_FILLED_GAP:g} nm; "
            f"crop to a range without gaps in `pretreatment`"
        )
    mean = sums[-1, :-1] / rows
    return components_from_scatter(rows, mean, sums[:-1, :-1] - rows * np.outer(mean, mean), bands)


def sum_products(chunks: list[slice], treated: TreatedLibrary) -> np.ndarray:
    """Cross-products of the columns [bands, 1], whose last row so holds the sums and the count."""
    products = np.zeros((len(treated.origin) + 1,) * 2)
    for rows in chunks:
        spectra, _ = treated.read(rows)
        columns = np.column_stack([spectra, np.ones(len(spectra))])
        products += columns.T @ columns
    return products


def add_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cross-products of two sets of rows."""
    return first + second


def project_chunk(
    rows: slice, treated: TreatedLibrary, scoring: Components, model: Components
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows are usable, their scores on ``scoring``, and their Q outside ``model``."""
    spectra, usable = treated.read(rows)
    return usable, scoring.scores(spectra), model.distances(spectra)[1]
