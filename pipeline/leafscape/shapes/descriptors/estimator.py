"""Euler characteristic curves as a scikit-learn transformer."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, TransformerMixin

from leafscape.errors import InputError
from leafscape.shapes.descriptors.kernels.descriptors import curve_points
from leafscape.shapes.descriptors.kernels.euler import euler_curves
from leafscape.shapes.descriptors.store import CurveSettings, Description
from leafscape.shapes.outlines.finding import as_outlines


def _curves(outlines: Any, how: Description) -> np.ndarray:
    as_given = how.points == "as_given"
    points = (curve_points(x.points, how.recipe, as_given)[2] for x in as_outlines(outlines))
    return np.array([euler_curves(own, how.recipe).ravel() for own in points], np.float32)


class EulerCurves(TransformerMixin, BaseEstimator):
    """Turn closed outlines into rows of Euler characteristic curves (Li et al. 2018).

    It learns nothing from the outlines, and ignores their position, size and starting point.

    Parameters
    ----------
    rings : int, default 16
        Concentric rings, each with a curve.
    thresholds : int, default 500
        Values in a curve, from a density of 3 down to 0.
    bandwidth : float, default 0.085
        Of the density of the outline's points, in root-mean-square radii.
    ring_spacing : float, default 0.1
        The distance between rings, and their width, in the same unit.
    points : {"even", "as_given"}, default "even"
        Space the points evenly along the outline, or take them as the paper does.
    """

    def __init__(
        self,
        rings: int = 16,
        thresholds: int = 500,
        bandwidth: float = 0.085,
        ring_spacing: float = 0.1,
        points: str = "even",
    ) -> None:
        self.rings = rings
        self.thresholds = thresholds
        self.bandwidth = bandwidth
        self.ring_spacing = ring_spacing
        self.points = points

    def _description(self) -> Description:
        return CurveSettings.checked(**self.get_params()).description()

    def fit(self, X: Any, y: Any = None) -> "EulerCurves":
        """Check the parameters."""
        self._description()
        return self

    def transform(self, X: Any) -> Any:
        """Compute the curves, ring after ring.

        Parameters
        ----------
        X : sequence of (n, 2) arrays, array (leaf, point, 2), or DataArray
            A DataArray has the dimensions ``point`` and ``axis``, and one more, in any order.

        Returns
        -------
        ndarray of shape (leaves, rings * thresholds)
            A Dask array or a DataArray if ``X`` is one, and lazy if ``X`` is.
        """
        how = self._description()
        if isinstance(X, xr.DataArray):
            if X.ndim != 3 or not {"point", "axis"} <= set(X.dims):
                raise InputError(f"need the dimensions point, axis and one more; found {X.dims}")
            X = X.transpose(..., "point", "axis")
            coords = {name: x for name, x in X.coords.items() if set(x.dims) <= {X.dims[0]}}
            coords["feature"] = self.get_feature_names_out()
            return xr.DataArray(self._rows(X.data, how), coords, (X.dims[0], "feature"))
        return self._rows(X, how)

    def _rows(self, X: Any, how: Description) -> Any:
        if not hasattr(X, "dask") or X.ndim != 3:
            return _curves(X, how)
        chunks = (X.chunks[0], (self.rings * self.thresholds,))
        layout = {"chunks": chunks, "drop_axis": 2, "meta": np.empty((0, 0), np.float32)}
        return X.rechunk({1: -1, 2: -1}).map_blocks(_curves, how, **layout)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each value, such as ``ring3_0.012``."""
        levels, rings = self._description().recipe.levels, range(1, self.rings + 1)
        return np.array([f"ring{ring}_{level:g}" for ring in rings for level in levels], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
