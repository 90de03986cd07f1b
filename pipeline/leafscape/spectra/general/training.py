"""Train the general model, and replace the coefficients that come with leafscape.

    python -m leafscape.spectra.general.training campaigns.csv.gz

The table has ``campaign``, ``LMA`` (g/m2), ``N`` (percent) and reflectance (0-1) by wavelength.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg

from leafscape.io.models import to_dataset
from leafscape.spectra.general import kernels, shipped
from leafscape.spectra.general.kernels import CENTRES, Agreement, Equations, GeneralModel
from leafscape.stats.pca import Components, fit_components
from leafscape.stats.seeds import generator


@dataclass(frozen=True)
class Target:
    """A trait to train for, and which of its laboratory values are believed."""

    units: str
    ridge: float  # as a share of a band's mean variance
    least: float
    doubted: tuple[str, ...] = ()  # campaigns whose values fit no model, their own included


TARGETS = {
    "LMA": Target("g/m2", ridge=3e-4, least=10),
    "N": Target("percent", ridge=1e-4, least=0, doubted=("burnett_crops", "pepper")),
}
# Silicon detectors alone, up to 1000 nm, predicted neither trait much better than its mean.
RANGES = [(500, 2400), (500, 2300), (1100, 2400), (1400, 2300), (500, 1650), (950, 1650)]
COPIES = 11
_MEMBERS = [(1, 0), (1, 1255), (0, 1255), (2, 0)]  # a form, and the wavelength that it starts at
_SIZE_POWER = 0.75  # a leaf weighs 1 / (its campaign's size) ** this
_SCREEN_COMPONENTS, _SCREEN_LEVEL, _SCREEN_LEAVES = 6, 0.99, 100
_LEVEL = 0.95


@dataclass(frozen=True)
class Leaves:
    """Training leaves. ``bands`` is (copies, leaves, bands), and its first copy is as measured."""

    bands: np.ndarray
    campaigns: np.ndarray
    values: Mapping[str, np.ndarray]

    @classmethod
    def from_table(cls, table: pd.DataFrame, copies: int = COPIES, seed: int = 0) -> Self:
        """Read a table, and add copies of each spectrum as other instruments would see it."""
        headings = [name for name in table if name.isdigit() and 500 <= int(name) <= 2400]
        spectra, wavelengths = table[headings].to_numpy(float), np.array(headings, float)
        rng = generator(seed, "instruments")
        bands = [kernels.broad_bands(spectra, wavelengths)]
        bands += [through_other_instruments(spectra, wavelengths, rng) for _ in range(copies)]
        values = {trait: table[trait].to_numpy(float) for trait in TARGETS}
        return cls(np.array(bands), table["campaign"].to_numpy(str), values)

    def take(self, rows: np.ndarray) -> Self:
        """Some of the leaves."""
        values = {trait: own[rows] for trait, own in self.values.items()}
        return type(self)(self.bands[:, rows], self.campaigns[rows], values)

    def believed(self, trait: str) -> np.ndarray:
        """Mark the leaves whose value of this trait is fit to train on."""
        target = TARGETS[trait]
        return (self.values[trait] > target.least) & ~np.isin(self.campaigns, target.doubted)


def through_other_instruments(
    spectra: np.ndarray, wavelengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The broad bands of each spectrum, as a random instrument with three detectors gives them."""
    rows = len(spectra)
    strength = rng.uniform(0.8, 2.6, (rows, 1))
    seams = rng.uniform([970, 1790], [1100, 1920], (rows, 2))
    detector = (wavelengths > seams[:, :1]).astype(int) + (wavelengths > seams[:, 1:])
    across = np.polynomial.legendre.legvander((wavelengths - 1450) / 950, 3).T

    def by_detector(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(strength * values, detector, axis=1)

    def smooth(*sds: float) -> np.ndarray:
        return strength * rng.normal(0, sds, (rows, 4)) @ across

    shift = by_detector(rng.normal(0, 1, (rows, 1)) + rng.normal(0, 0.8, (rows, 3)))  # nm
    blur = by_detector(rng.uniform(-6, 14, (rows, 3)))  # half the added variance, in nm2
    gain = smooth(0.06, 0.025, 0.012, 0.008) + by_detector(rng.normal(0, 0.012, (rows, 3)))
    slope = np.gradient(spectra, wavelengths, axis=1)
    seen = spectra + shift * slope + blur * np.gradient(slope, wavelengths, axis=1)
    seen = seen * np.exp(gain) + smooth(0.008, 0.003, 0.002, 0.001)
    bands = kernels.broad_bands(seen.clip(kernels.DARKEST), wavelengths)
    noise = rng.lognormal(np.log(1.2e-4), 1, (rows, 1)) * rng.normal(size=bands.shape)
    at_the_far_end = 1 + 3 * np.clip((CENTRES - 1800) / 600, 0, 1) ** 2
    return (bands + noise * at_the_far_end).clip(kernels.DARKEST)


def train(leaves: Leaves, ranges: Sequence[tuple[float, float]] = RANGES) -> GeneralModel:
    """Fit every range. Intervals and limits come from campaigns that are left out in turn."""
    fitted = [_fit_range(leaves, low, high) for low, high in ranges]
    agreement = [
        _agreement(leaves.take(rows), trait, predicted[rows])
        for trait, predicted in zip(TARGETS, fitted[0][1], strict=True)
        for rows in [leaves.believed(trait) & (predicted > 0)]
    ]
    logs = np.log(leaves.bands[0] + kernels.PEDESTAL)
    return GeneralModel(
        traits=list(TARGETS),
        units=[target.units for target in TARGETS.values()],
        equations=[equations for equations, _ in fitted],
        agreement=agreement,
        covariance=np.cov(logs.T, aweights=_equal_campaigns(leaves.campaigns)),
    )


def _equal_campaigns(campaigns: np.ndarray) -> np.ndarray:
    _, codes, sizes = np.unique(campaigns, return_inverse=True, return_counts=True)
    return 1 / sizes[codes]


def _fit_range(leaves: Leaves, low: float, high: float) -> tuple[Equations, list[np.ndarray]]:
    """The equations, and for each trait every leaf's prediction with its campaign left out."""
    inside = kernels.bands_within(low, high)
    bands = leaves.bands[..., inside]
    forms = [form.reshape(bands.shape) for form in kernels.forms(np.concatenate(bands))]
    coefficients = np.zeros((len(forms), bands.shape[2], len(TARGETS)))
    intercepts, widths, rmse = np.zeros((3, len(TARGETS)))
    held_out = []
    for column, trait in enumerate(TARGETS):
        roots = np.zeros(len(leaves.campaigns))
        for form, start in _MEMBERS:
            read = slice(np.searchsorted(CENTRES[inside], start), None)
            slopes, intercept, predicted = _ridge(forms[form][..., read], leaves, trait)
            coefficients[form, read, column] += slopes / len(_MEMBERS)
            intercepts[column] += intercept / len(_MEMBERS)
            roots += predicted / len(_MEMBERS)
        held_out.append(np.maximum(roots, 0) ** 2)
        errors = pd.Series(held_out[-1] - leaves.values[trait])
        rmse[column] = np.exp(np.log((errors**2).groupby(leaves.campaigns).mean()).mean() / 2)
        rows = leaves.believed(trait)
        widths[column] = np.quantile(
            np.abs(errors[rows]) / np.maximum(roots[rows], 1e-6),
            # A new campaign may be worse than each of the few that were seen.
            _LEVEL + (1 - _LEVEL) / len(set(leaves.campaigns[rows])),
            weights=_equal_campaigns(leaves.campaigns[rows]),
            method="inverted_cdf",
        )
    screen = _screen(np.sqrt(bands[:2]), leaves.campaigns)
    fitted = CENTRES[inside], intercepts, coefficients, widths, rmse
    return Equations(low, high, *fitted, *screen), held_out


def _ridge(
    features: np.ndarray, leaves: Leaves, trait: str
) -> tuple[np.ndarray, float, np.ndarray]:
    """Slopes, the intercept, and each leaf's fitted root with its campaign left out."""
    copies, _, bands = features.shape
    believed, moments = leaves.believed(trait), {}
    for campaign in np.unique(leaves.campaigns[believed]):
        rows = believed & (leaves.campaigns == campaign)
        roots = np.tile(np.sqrt(leaves.values[trait][rows]), copies)
        block = np.column_stack([np.concatenate(features[:, rows]), roots, np.ones(len(roots))])
        moments[campaign] = block.T @ block / rows.sum() ** _SIZE_POWER

    def solve(sums: np.ndarray) -> tuple[np.ndarray, float]:
        mean = sums[-1] / sums[-1, -1]
        covariance = sums / sums[-1, -1] - np.outer(mean, mean)
        own = covariance[:bands, :bands]
        ridge = TARGETS[trait].ridge * own.trace() / bands * np.eye(bands)
        slopes = linalg.solve(own + ridge, covariance[:bands, bands], assume_a="pos")
        return slopes, float(mean[bands] - mean[:bands] @ slopes)

    total, held_out = np.sum(list(moments.values()), axis=0), np.empty(len(believed))
    for campaign in np.unique(leaves.campaigns):
        slopes, intercept = solve(total - moments.get(campaign, 0))
        rows = leaves.campaigns == campaign
        held_out[rows] = features[0, rows] @ slopes + intercept
    return *solve(total), held_out


def _screen(roots: np.ndarray, campaigns: np.ndarray) -> tuple[Components, np.ndarray]:
    """Principal components of leaves, and the distances that a new campaign's stay within."""
    spread = [
        rows[np.linspace(0, len(rows) - 1, _SCREEN_LEAVES).astype(int)]
        for rows in pd.Series(campaigns).groupby(campaigns).indices.values()
    ]
    distances = []
    for number, rows in enumerate(spread):
        others = np.concatenate(roots[:, np.delete(spread, number, axis=0).ravel()])
        distances.append(fit_components(others, _SCREEN_COMPONENTS).distances(roots[0, rows]))
    limits = np.quantile(np.hstack(distances), _SCREEN_LEVEL, axis=1)
    return fit_components(np.concatenate(roots[:, np.ravel(spread)]), _SCREEN_COMPONENTS), limits


def _agreement(leaves: Leaves, trait: str, predicted: np.ndarray) -> Agreement:
    """Regress the logs of predictions on those of the truth, with each campaign counting once."""
    logs, campaigns = np.log([leaves.values[trait], predicted]), leaves.campaigns
    weights = _equal_campaigns(campaigns)
    centre, level = np.average(logs, axis=1, weights=weights)
    (spread, shared), (_, total) = np.cov(logs, aweights=weights)
    slope, deviation = shared / spread, logs[0] - centre
    errors = pd.Series(logs[1] - level - slope * deviation)
    pulls = (errors * deviation).groupby(campaigns).mean()
    return Agreement(
        samples=len(campaigns),
        campaigns=len(pulls),
        r2=shared**2 / (spread * total),
        centre=centre,
        level=level,
        slope=slope,
        slope_se=pulls.sem() / spread,
        own_sd=np.sqrt(errors.groupby(campaigns).var().mean()),
        campaign_sd=errors.groupby(campaigns).mean().std(),
    )


if __name__ == "__main__":
    model = train(Leaves.from_table(pd.read_csv(sys.argv[1])))
    dataset = to_dataset(model, {"general_trait": model.traits})
    dataset.assign_attrs(credits=shipped.CREDIT).to_netcdf(shipped.FILE, engine="scipy")
    for each in model.equations:
        errors = (f"{t} {e:.3g}" for t, e in zip(model.traits, each.rmse, strict=True))
        print(f"{each.low:g} to {each.high:g} nm, RMSE in campaigns left out:", *errors)
