"""Basis functions for PFTs, the environment and continents. All of them are bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np

from leafscape.stats.labels import Label

_CONTINENT_CHORD = 3000 / 6371
_CONTINENT_KNOTS, _CONTINENT_TERMS = 96, 36
_CURVE_KNOTS, _CURVE_TERMS = 200, 32
_MOST_GRADIENTS = 4
# Each PFT's own columns; the environment's gradients come last.
PFT_TERMS = {
    "intercept": slice(0, 1),
    "effort": slice(1, 2),
    "position": slice(2, 5),
    "slope": slice(5, None),
}
_MOST_EXCESS = 2.0  # in SDs of a covariate
_SAMPLE = 20_000


@dataclass(frozen=True)
class Basis:
    """Columns: a constant, continents, curves, lines, then each PFT's own terms."""

    pfts: int
    lowest: Annotated[np.ndarray, Label("covariate", long_name="least value, in its own units")]
    highest: Annotated[np.ndarray, Label("covariate", long_name="largest value, in its own units")]
    median: Annotated[np.ndarray, Label("covariate", long_name="median, in its own units")]
    spread: Annotated[np.ndarray, Label("covariate", long_name="SD, in its own units")]
    centre: Annotated[np.ndarray, Label("covariate", long_name="mean after asinh")]
    scale: Annotated[np.ndarray, Label("covariate", long_name="SD after asinh")]
    knots: Annotated[np.ndarray, Label("knot", "covariate", long_name="centres of the kernels")]
    curves: Annotated[np.ndarray, Label("knot", "curve", long_name="kernels in each curve")]
    gradients: Annotated[
        np.ndarray, Label("covariate", "gradient", long_name="main axes of the environment")
    ]

    @property
    def blocks(self) -> dict[str, slice]:
        """Where each family of columns lies."""
        sizes = {
            "constant": 1,
            "continent": _CONTINENT_TERMS,
            "curve": self.curves.shape[1],
            "line": len(self.scale),
            "pft": self.pfts * (PFT_TERMS["slope"].start + self.gradients.shape[1]),
        }
        ends = np.cumsum(list(sizes.values())).tolist()
        return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}

    @property
    def size(self) -> int:
        """The number of columns."""
        return self.blocks["pft"].stop

    @property
    def layout(self) -> tuple[int, int]:
        """The number of columns that all PFTs share, and of PFTs."""
        return self.blocks["pft"].start, self.pfts

    def names(self, covariates: Sequence[str], pfts: Sequence[str]) -> list[str]:
        """Name the columns."""
        shared = ["constant", *(f"continent {i + 1}" for i in range(_CONTINENT_TERMS))]
        shared += [f"curve {i + 1}" for i in range(self.curves.shape[1])]
        shared += [f"slope on {name}" for name in covariates]
        own = ["intercept", "survey size", "trend in x", "trend in y", "trend in z"]
        own += [f"slope on gradient {i + 1}" for i in range(self.gradients.shape[1])]
        return shared + [f"{pft}, {term}" for pft in pfts for term in own]

    def environment(self, covariates: np.ndarray) -> np.ndarray:
        """Hold covariates to the training range, draw in their tails, and standardise them."""
        held = np.clip(covariates, self.lowest, self.highest)
        return (np.arcsinh((held - self.median) / self.spread) - self.centre) / self.scale

    def excess(self, covariates: np.ndarray) -> np.ndarray:
        """Say how far covariates lie past the training range: it adds doubt, and no trend."""
        beyond = (covariates - np.clip(covariates, self.lowest, self.highest)) / self.spread
        return _MOST_EXCESS * np.tanh(beyond / _MOST_EXCESS) / np.sqrt(max(len(self.scale), 1))

    def terms(self, xyz: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the columns that all PFTs share, and those of which each has its own copy."""
        return self.scaled_terms(xyz, self.environment(covariates), np.zeros(len(xyz)))

    def scaled_terms(
        self, xyz: np.ndarray, environment: np.ndarray, effort: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Do the same for a scaled environment, and for surveys of other than the usual size."""
        knots, continents = _continents()
        width = np.sqrt(max(len(self.scale), 1))
        curves = _bumps(environment, self.knots, width) @ self.curves
        # At unit length, the prior variance does not fade between the knots or beyond them.
        curves /= np.maximum(np.linalg.norm(curves, axis=1, keepdims=True), 1e-300)
        continental = _bumps(xyz, knots, _CONTINENT_CHORD) @ continents
        ones = np.ones(len(xyz))
        shared = np.column_stack([ones, continental, curves, environment / width])
        own = np.column_stack([ones, effort, xyz, environment @ self.gradients])
        return np.ascontiguousarray(shared), np.ascontiguousarray(own)


def build_basis(covariates: np.ndarray, pfts: int, rng: np.random.Generator) -> Basis:
    """Lay out a basis from the (cell, covariate) values of the training cells."""
    count = covariates.shape[1]
    sample = covariates[rng.permutation(len(covariates))[:_SAMPLE]]
    median, spread = np.median(sample, axis=0), _spread(sample)
    drawn_in = np.arcsinh((sample - median) / spread)
    centre, scale = drawn_in.mean(axis=0), _spread(drawn_in)
    sample = (drawn_in - centre) / scale

    knots = sample[:_CURVE_KNOTS]
    curves = _whitener(_bumps(knots, knots, np.sqrt(max(count, 1))), _CURVE_TERMS)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    kept = np.arange(count)[::-1][:_MOST_GRADIENTS]
    gradients = _signed(axes[:, kept]) / np.sqrt(max(variances[kept].sum(), 1))
    limits = covariates.min(axis=0), covariates.max(axis=0)
    return Basis(pfts, *limits, median, spread, centre, scale, knots, curves, gradients)


def _spread(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0)
    return np.where(spread > 1e-9 * np.maximum(np.abs(columns).max(axis=0), 1e-3), spread, 1.0)


def _bumps(points: np.ndarray, knots: np.ndarray, width: float) -> np.ndarray:
    """Evaluate Gaussian kernels. One matrix product gives the squared distances."""
    ones, halves = np.ones(len(points)), np.einsum("ij,ij->i", points, points) / 2
    others = np.column_stack([knots, -np.ones(len(knots)), -np.square(knots).sum(axis=1) / 2])
    exponents = np.column_stack([points, halves, ones]) @ (others.T / width**2)
    return np.exp(exponents, out=exponents)


def _signed(vectors: np.ndarray) -> np.ndarray:
    """Fix the signs of eigenvectors, which differ between builds of LAPACK."""
    return vectors * np.where(np.cos(np.arange(len(vectors))) @ vectors < 0, -1, 1)


def _whitener(covariance: np.ndarray, terms: int) -> np.ndarray:
    variances, vectors = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > 1e-6 * variances[-1])[-terms:]
    return _signed(vectors[:, kept]) / np.sqrt(variances[kept])


@cache
def _continents() -> tuple[np.ndarray, np.ndarray]:
    """Spread knots evenly over the globe, with the terms of a smooth field on them."""
    steps = np.arange(_CONTINENT_KNOTS)
    height = 1 - (2 * steps + 1) / _CONTINENT_KNOTS
    turn, radius = steps * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    knots = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), height])
    return knots, _whitener(_bumps(knots, knots, _CONTINENT_CHORD), _CONTINENT_TERMS)
