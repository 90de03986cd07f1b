"""The four kinds of model that can be applied: calibrated, general, published and transferred."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.spectra.general import kernels as general
from leafscape.spectra.general import shipped
from leafscape.spectra.library.store import Library, LibraryFacts
from leafscape.spectra.models import applying
from leafscape.spectra.models.kernels.intervals import half_widths
from leafscape.spectra.models.kernels.scales import TRAIT_UNITS, Wavelengths
from leafscape.spectra.models.model import Fingerprints, TraitModel, prepare
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.prediction import kernels
from leafscape.spectra.prediction.kernels import Correction, Ridge, Yardstick
from leafscape.spectra.pretreat.kernels import detectors, pretreatments
from leafscape.stats.labels import Label

_COARSEST_STEP = 12.0  # nm
# Headings that hold the general model's traits, and what each unit is in the model's.
_HEADINGS = {"LMA": r"(?:leaf)?lma|leafmassperarea", "N": r"(?:leaf|total)?(?:nitrogen|nmass|n)"}
_UNITS = {
    "LMA": {"": 1, "gm2": 1, "gdwm2": 1, "kgm2": 1e3, "gcm2": 1e4, "mgcm2": 10},
    "N": {"": 1, "percent": 1, "pct": 1, "pctmass": 1, "percentmass": 1, "mgg": 0.1, "gkg": 0.1},
}
# No leaves have a median beyond these, in the general model's units.
_MEDIANS = {"LMA": (5.0, 1000.0), "N": (0.2, 9.0)}


class LaboratoryColumn(NamedTuple):
    """A column of a model's trait, and the factor that gives it the model's units."""

    heading: str
    factor: float = 1.0
    medians: tuple[float, float] = (-np.inf, np.inf)  # beyond which its unit must be another


def general_trait(heading: str, units: str = "") -> tuple[str, float] | None:
    """The general model's trait under this heading, and the factor that gives its units."""
    for trait, pattern in _HEADINGS.items():
        found = re.fullmatch(f"(?:{pattern})({'|'.join(_UNITS[trait])})", key(heading))
        if found and (unit := found[1] or key(units)) in _UNITS[trait]:
            return trait, _UNITS[trait][unit]
    return None


@dataclass(frozen=True)
class Scans:
    """Some rows of a library, with the work that several traits' models share."""

    spectra: np.ndarray
    library: Library  # for its description only
    columns: Mapping[str, np.ndarray]
    _estimates: dict[int, general.Estimates] = field(default_factory=dict)

    @cached_property
    def broad_bands(self) -> np.ndarray:
        """The spectra through the general model's bands."""
        wavelengths, quantity = self.library.wavelengths, self.library.quantity
        reflectance = pretreatments.convert(self.spectra, wavelengths, quantity, "reflectance")
        return general.broad_bands(reflectance, wavelengths)

    def estimates(self, model: general.GeneralModel) -> general.Estimates:
        """What a general model makes of the spectra."""
        if id(model) not in self._estimates:
            self._estimates[id(model)] = model.estimate(self.broad_bands)
        return self._estimates[id(model)]


@dataclass(frozen=True)
class Rows:
    """A model's answer for each spectrum, before the batch is judged. NaN where it has none."""

    predicted: np.ndarray
    lower: Any = np.nan
    upper: Any = np.nan
    t2_ratio: Any = np.nan
    q_ratio: Any = np.nan
    flagged: Any = False  # for a cause other than those distances
    no_leaf: Any = False
    equations: Any = np.nan  # which of the general model's were used
    distance: Any = np.nan  # by the yardstick
    opinion: Any = np.nan  # a plainer model's prediction


class Model:
    """What prediction asks of every kind of model."""

    KIND: ClassVar[str]
    trait: str

    @property
    def units(self) -> str:
        """The trait's units, if they are known."""
        return ""

    @property
    def name(self) -> str:
        """Its name in scores.csv."""
        return self.KIND

    @property
    def columns(self) -> list[str]:
        """The columns that it reads beside the spectra."""
        return []

    @property
    def rasters(self) -> list[str]:
        """The rasters that it reads."""
        return []

    @property
    def is_positive(self) -> bool:
        """Whether the trait is never negative."""
        return True

    def yardstick(self) -> Yardstick | None:
        """What to judge a batch by, if it can be judged."""
        return None

    def known_samples(self) -> Fingerprints | None:
        """The samples that it was fitted to, if it knows them again."""
        return None

    @property
    def credits(self) -> list[str]:
        """The sources that its predictions owe credit to."""
        return []

    def as_general(self) -> tuple[str, float] | None:
        """Which of the general model's traits this is, and the factor that gives those units."""
        return general_trait(self.trait, self.units)

    def laboratory_column(self, library: LibraryFacts) -> LaboratoryColumn | None:
        """The library's column of this trait: under its own heading, or another for LMA or N."""
        if applying.has_trait(library, self.trait) and not isinstance(self, General):
            return LaboratoryColumn(self.trait)
        if named := self.as_general():
            for column in library.numeric:
                found = general_trait(column, library.units.get(column, ""))
                if found and found[0] == named[0]:
                    low, high = np.divide(_MEDIANS[named[0]], named[1])
                    return LaboratoryColumn(column, found[1] / named[1], (low, high))
        return None

    def check(self, library: LibraryFacts) -> None:
        """Refuse a library that it cannot be applied to."""
        raise NotImplementedError

    def apply(self, scans: Scans) -> Rows:
        """Predict some rows."""
        raise NotImplementedError

    def log_bins(self, scans: Scans) -> np.ndarray:
        """The spectra in its range, as a transfer reads them."""
        raise NotImplementedError

    def describe(self, library: LibraryFacts) -> dict[str, Any]:
        """Its range and scores, for models.json."""
        raise NotImplementedError


def _range_facts(wavelengths: np.ndarray, library: LibraryFacts) -> dict[str, Any]:
    interpolated = not np.isin(wavelengths, library.wavelengths).all()
    return {"wavelengths": wavelengths[[0, -1]].tolist(), "interpolated": interpolated}


@dataclass(frozen=True)
class Calibrated(Model):
    """A model from ``calibration`` or ``local_models``."""

    KIND: ClassVar[str] = "calibrated"
    trait: str
    fitted: TraitModel

    @property
    def units(self) -> str:
        return self.fitted.units

    @property
    def name(self) -> str:
        return self.fitted.model

    @property
    def columns(self) -> list[str]:
        return self.fitted.columns

    @property
    def rasters(self) -> list[str]:
        return self.fitted.rasters

    @property
    def is_positive(self) -> bool:
        return bool(self.fitted.fingerprints.observed.min() >= 0)

    def as_general(self) -> tuple[str, float] | None:
        if named := general_trait(self.trait, self.units):
            low, high = _MEDIANS[named[0]]
            if low <= named[1] * np.median(self.fitted.fingerprints.observed) <= high:
                return named
        return None

    @cached_property
    def _judges(self) -> tuple[Yardstick, Ridge] | None:
        if (samples := self.fitted.samples) is None:
            return None
        bins, observed = kernels.log_bins(samples.spectra, self.fitted.quantity), samples.observed
        apart = samples.predicted - kernels.held_out_opinions(bins, observed, samples.group)
        yardstick = kernels.fit_yardstick(bins, samples.group, apart, float(observed.std()))
        return yardstick, kernels.fit_ridge(bins, observed)

    def yardstick(self) -> Yardstick | None:
        return self._judges[0] if self._judges else None

    def known_samples(self) -> Fingerprints:
        return self.fitted.fingerprints

    def check(self, library: LibraryFacts) -> None:
        applying.check_applicable(library, self.fitted)

    def _prepared(self, scans: Scans) -> np.ndarray:
        model, library, spectra = self.fitted, scans.library, scans.spectra
        given = library.wavelengths, library.quantity
        if seams := library.with_steps_removed(model.seams).pending_seams:
            spectra = detectors.remove_steps(spectra, library.wavelengths, seams, library.quantity)
        return prepare(spectra, *given, model.wavelengths, model.quantity, model.typical)

    def apply(self, scans: Scans) -> Rows:
        model, spectra = self.fitted, self._prepared(scans)
        whole = np.isfinite(spectra.sum(axis=1))
        predicted, flagged = np.full(len(spectra), np.nan), np.zeros(len(spectra), bool)
        if whole.any():
            columns = {name: scans.columns[name][whole] for name in model.columns}
            predicted[whole] = model.predict(spectra if whole.all() else spectra[whole], columns)
            flagged[whole] = model.unfamiliar(columns)
        rows = Rows(predicted, *model.interval(predicted), *model.screen.distances(spectra).T)
        if not self._judges:
            return replace(rows, flagged=flagged)
        (yardstick, ridge), bins = self._judges, kernels.log_bins(spectra, model.quantity)
        distance, opinion = yardstick.distances(bins), ridge.predict(bins)
        return replace(rows, flagged=flagged, distance=distance, opinion=opinion)

    def log_bins(self, scans: Scans) -> np.ndarray:
        return kernels.log_bins(self._prepared(scans), self.fitted.quantity)

    def describe(self, library: LibraryFacts) -> dict[str, Any]:
        facts = {"half_width": self.fitted.half_width, "scores": self.fitted.scores}
        return _range_facts(self.fitted.wavelengths, library) | facts


@dataclass(frozen=True)
class General(Model):
    """One trait of the general model of fresh leaves."""

    KIND: ClassVar[str] = shipped.NAME
    trait: str
    fitted: general.GeneralModel

    @property
    def position(self) -> int:
        """Which of the general model's traits this is."""
        return self.fitted.traits.index(self.trait)

    @property
    def units(self) -> str:
        return self.fitted.units[self.position]

    @property
    def credits(self) -> list[str]:
        return [shipped.CREDIT]

    def check(self, library: LibraryFacts) -> None:
        given = library.wavelengths
        has = np.isfinite(general.broad_bands(np.ones((1, len(given))), given)[0])
        if not any(has[each.bands].all() for each in self.fitted.equations):
            ranges = " or ".join(f"{e.low:g} to {e.high:g}" for e in self._narrowest())
            raise InputError(
                f"{library.source}: the general model needs all of {ranges} nm, but these spectra "
                f"({given[0]:g} to {given[-1]:g} nm) cover neither. Calibrate a model of your own"
            )
        step = np.median(np.diff(given)[(given[1:] > 1400) & (given[:-1] < 1650)])
        if step > _COARSEST_STEP:
            raise InputError(
                f"{library.source}: the general model needs bands at most {_COARSEST_STEP:g} nm "
                f"apart, but these spectra have steps of {step:g} nm. Calibrate a model of your own"
            )

    def _narrowest(self) -> list[general.Equations]:
        every = self.fitted.equations
        return [e for e in every if sum(e.low <= o.low and o.high <= e.high for o in every) == 1]

    def apply(self, scans: Scans) -> Rows:
        found = scans.estimates(self.fitted)
        predicted, reach = found.predicted[:, self.position], found.half_widths[:, self.position]
        rows = Rows(predicted, (predicted - reach).clip(0), predicted + reach, *found.distances.T)
        no_leaf = (found.equations >= 0) & ~found.is_fresh
        return replace(rows, flagged=predicted == 0, no_leaf=no_leaf, equations=found.equations)

    def log_bins(self, scans: Scans) -> np.ndarray:
        return np.log(scans.broad_bands + general.PEDESTAL)

    def describe(self, library: LibraryFacts) -> dict[str, Any]:
        ranges = [
            {"low": each.low, "high": each.high, "rmse": each.rmse[self.position]}
            for each in self.fitted.equations
        ]
        return {"ranges": ranges, "scores": {"rmse": ranges[0]["rmse"]}}


@dataclass(frozen=True)
class Published(Model):
    """Coefficients from a table. They come with no intervals, and no spectra to compare with."""

    KIND: ClassVar[str] = "published"
    trait: str
    transform: str
    quantity: str
    wavelengths: Wavelengths
    predictor: PlsPredictor

    def check(self, library: LibraryFacts) -> None:
        applying.check_coverage(library, self.wavelengths, self.trait)

    def _prepared(self, scans: Scans) -> np.ndarray:
        given = scans.spectra, scans.library.wavelengths, scans.library.quantity
        return prepare(*given, self.wavelengths, self.quantity)

    def apply(self, scans: Scans) -> Rows:
        sums = self.predictor.predict(self._prepared(scans), self.wavelengths, self.quantity, {})
        if self.transform == "sqrt":
            return Rows(np.maximum(sums, 0) ** 2, flagged=sums < 0)
        if self.transform == "none":
            return Rows(sums, flagged=(sums < 0) & bool(self.as_general()))
        with np.errstate(over="ignore"):
            return Rows(np.exp(sums) if self.transform == "log" else 10**sums)

    def log_bins(self, scans: Scans) -> np.ndarray:
        return kernels.log_bins(self._prepared(scans), self.quantity)

    def describe(self, library: LibraryFacts) -> dict[str, Any]:
        return _range_facts(self.wavelengths, library) | {"transform": self.transform}


Base = Calibrated | General | Published


@dataclass(frozen=True)
class Opinions:
    """The models that a transfer weighs: the one transferred, and any that know the same trait."""

    base: Base
    refitted: Ridge | None  # on the base's calibration samples
    general: General | None
    bins: list[int]  # which of the base's log bins the new leaves all have

    def of(self, scans: Scans) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The base's answer, every model's predictions (rows, models), and the log bins."""
        rows, bins = self.base.apply(scans), self.base.log_bins(scans)[:, self.bins]
        predicted = [rows.predicted]
        if self.refitted:
            predicted.append(self.refitted.predict(bins))
        if self.general:
            other = self.general.apply(scans)
            predicted.append(other.predicted)
            rows = replace(rows, no_leaf=other.no_leaf)
        return rows, np.column_stack(predicted), bins


@dataclass(frozen=True)
class Transferred(Model):
    """A model that ``calibration_transfer`` adapted to another campaign."""

    KIND: ClassVar[str] = "transferred"
    trait: str
    method: str
    opinions: Opinions
    correction: Correction
    floor: float | None
    widths: Annotated[
        np.ndarray,
        Label("pair", "knot", units=TRAIT_UNITS, long_name="predictions, and their half-intervals"),
    ]
    usual: Yardstick
    q_limit: float  # as a multiple of the base's
    scores: dict[str, float]
    fingerprints: Fingerprints

    @property
    def units(self) -> str:
        return self.opinions.base.units

    @property
    def columns(self) -> list[str]:
        return self.opinions.base.columns

    @property
    def rasters(self) -> list[str]:
        return self.opinions.base.rasters

    @property
    def is_positive(self) -> bool:
        return self.floor is not None

    def yardstick(self) -> Yardstick:
        return self.usual

    def known_samples(self) -> Fingerprints:
        return self.fingerprints

    @property
    def credits(self) -> list[str]:
        return (self.opinions.general or self.opinions.base).credits

    def as_general(self) -> tuple[str, float] | None:
        return self.opinions.base.as_general()

    def laboratory_column(self, library: LibraryFacts) -> LaboratoryColumn | None:
        return self.opinions.base.laboratory_column(library)

    def check(self, library: LibraryFacts) -> None:
        for model in filter(None, (self.opinions.base, self.opinions.general)):
            model.check(library)

    def apply(self, scans: Scans) -> Rows:
        base, opinions, bins = self.opinions.of(scans)
        least = -np.inf if self.floor is None else self.floor
        predicted = np.maximum(self.correction.predict(opinions, bins), least)
        reach, distance = half_widths(self.widths, predicted), self.usual.distances(bins)
        return replace(
            base,
            predicted=predicted,
            lower=np.maximum(predicted - reach, min(least, 0)),
            upper=predicted + reach,
            t2_ratio=distance / self.usual.far,
            q_ratio=base.q_ratio / self.q_limit,
            distance=distance,
            opinion=base.predicted,
        )

    def describe(self, library: LibraryFacts) -> dict[str, Any]:
        own = {"method": self.method, "half_width": np.median(self.widths[1])}
        own |= {"scores": self.scores, "leaves": len(self.fingerprints.observed), "ranges": []}
        return self.opinions.base.describe(library) | own


@dataclass(frozen=True)
class StoredTransfers:
    """The models in the model.zarr of a transfer."""

    transferred: dict[str, Transferred]
