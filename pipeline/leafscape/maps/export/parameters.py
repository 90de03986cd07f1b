"""Each land model's leaf parameters: how they follow from a leaf, and from one another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

Values = dict[str, np.ndarray]
"""Parameters or traits by name, with PFTs on the last axis. NaN means unchanged."""

VCMAX, VCMAX_UNITS = "vcmax25", "umol m-2 s-1"


class Parameter(NamedTuple):
    """``factor * trait**power * carbon_fraction**carbon_power``.

    SLA is in m2/kg, N and P in mg/g, and the carbon fraction is of dry mass.
    """

    name: str
    trait: str
    power: int
    factor: float
    carbon_power: int = 0

    def convert(self, trait: np.ndarray, carbon_fraction: float) -> np.ndarray:
        """Return the parameter of leaves with these trait values."""
        return self.factor * carbon_fraction**self.carbon_power * trait ** float(self.power)


class Vcmax(NamedTuple):
    """One way in which a model gets Vcmax at 25 C: ``scale * slope * leaf N + intercept``."""

    when: str
    slope: str
    intercept: str | None = None
    nitrogen: tuple[str, ...] = ()
    """The parameters whose product, to the ``power``, is leaf N."""
    power: int = 1
    scale: float | np.ndarray = 1
    most: float = np.inf
    """The greatest slope that means anything."""

    @property
    def coefficients(self) -> list[str]:
        """The parameters that are set to give the mapped Vcmax."""
        return [self.slope, *filter(None, [self.intercept])]

    def per_slope(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return what the slope multiplies."""
        product = np.prod(np.broadcast_arrays(1.0, *(values[n] for n in self.nitrogen)), axis=0)
        return self.scale * np.where(product > 0, product, np.nan) ** self.power

    def of(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the Vcmax that these parameters give, in umol/m2/s."""
        intercept = values[self.intercept] if self.intercept else 0
        return values[self.slope] * self.per_slope(values) + intercept


class Dependant(NamedTuple):
    """A parameter that keeps the user's ratio to another."""

    name: str
    follows: str
    least_ratio: float = 0


_SLATOP = Parameter("slatop", "sla", 1, 1e-3, -1)
_LEAFCN = Parameter("leafcn", "leaf_n", -1, 1e3, 1)
_LEAFCP = Parameter("leafcp", "leaf_p", -1, 1e3, 1)
PARAMETERS = {
    "ctsm": (_SLATOP, _LEAFCN),
    "elm": (_SLATOP, _LEAFCN, _LEAFCP),
    "fates": (
        Parameter("fates_leaf_slatop", "sla", 1, 1e-3, -1),
        Parameter("fates_stoich_nitr", "leaf_n", 1, 1e-3, -1),
        Parameter("fates_stoich_phos", "leaf_p", 1, 1e-3, -1),
    ),
    # JULES reads the first pair if l_trait_phys is true, and otherwise the second.
    "jules": (
        Parameter("lma_io", "sla", -1, 1),
        Parameter("nmass_io", "leaf_n", 1, 1e-3),
        Parameter("sigl_io", "sla", -1, 1, 1),
        Parameter("nl0_io", "leaf_n", 1, 1e-3, -1),
    ),
}
# ELM reads these when nu_com is not RD. Older files lack them.
OPTIONAL = {"elm": (_LEAFCN._replace(name="leafcn_obs"), _LEAFCP._replace(name="leafcp_obs"))}

RUBISCO = "flnr"
_CLM_NITROGEN = ("slatop", "leafcn")
VCMAX_FORMULAS = {
    "ctsm": (
        Vcmax("vcmax_opt = 0", RUBISCO, None, _CLM_NITROGEN, -1, most=1),
        Vcmax("vcmax_opt = 3", "s_vcad", "i_vcad", _CLM_NITROGEN, -1),
    ),
    "elm": (
        Vcmax("nu_com = RD", RUBISCO, None, _CLM_NITROGEN, -1, most=1),
        Vcmax("other nu_com", "s_vc", "i_vc", _CLM_NITROGEN, -1),
    ),
    "fates": (Vcmax("always", "fates_leaf_vcmax25top"),),
    "jules": (
        Vcmax("l_trait_phys true", "vsl_io", "vint_io", ("lma_io", "nmass_io"), scale=1e3),
        Vcmax("l_trait_phys false", "neff_io", None, ("nl0_io",), scale=1e6),
    ),
}

DEPENDANTS = (
    # Litter that is richer than live leaves makes retranslocation negative.
    Dependant("lflitcn", "leafcn", 1),
    Dependant("lflitcp", "leafcp", 1),
    Dependant("leafcn_obs_flex", "leafcn_obs"),
    Dependant("leafcp_obs_flex", "leafcp_obs"),
    # FATES caps each canopy layer's SLA at slamax without a word, the top one's too.
    Dependant("fates_leaf_slamax", "fates_leaf_slatop", 1),
)

# As the models write them, and as CF does.
_UNITS = {
    ("m2/gC", "m2 g-1"): "slatop fates_leaf_slatop fates_leaf_slamax",
    ("gC/gN", "g g-1"): "leafcn lflitcn leafcn_obs leafcn_obs_flex",
    ("gC/gP", "g g-1"): "leafcp lflitcp leafcp_obs leafcp_obs_flex",
    ("gN/gC", "g g-1"): "fates_stoich_nitr",
    ("gP/gC", "g g-1"): "fates_stoich_phos",
    ("kg/m2", "kg m-2"): "lma_io",
    ("kgN/kg", "kg kg-1"): "nmass_io",
    ("kgC/m2", "kg m-2"): "sigl_io",
    ("kgN/kgC", "kg kg-1"): "nl0_io",
    ("fraction", "1"): "flnr",
    ("umol/m2/s", VCMAX_UNITS): "fates_leaf_vcmax25top i_vcad i_vc vint_io",
    ("umol/gN/s", "umol g-1 s-1"): "s_vcad s_vc vsl_io",
    ("mol/m2/s per kgN/kgC", "mol m-2 s-1"): "neff_io",
}
UNITS = {name: units for units, names in _UNITS.items() for name in names.split()}


@dataclass(frozen=True)
class Conversion:
    """From leaves to the values of one parameter file that keep its model's constraints."""

    parameters: tuple[Parameter, ...]
    formulas: tuple[Vcmax, ...]
    dependants: tuple[Dependant, ...]
    old: Values
    carbon_fraction: float
    sets_vcmax: bool = False

    def among(self, pfts: np.ndarray) -> "Conversion":
        """Return the conversion for some of the PFTs."""
        formulas = tuple(
            each._replace(scale=np.take(each.scale, pfts)) if np.ndim(each.scale) else each
            for each in self.formulas
        )
        old = {name: values[pfts] for name, values in self.old.items()}
        return replace(self, formulas=formulas, old=old)

    def of_leaves(self, leaves: Mapping[str, np.ndarray]) -> Values:
        """Return every parameter that leaves with these traits change."""
        direct = {p.name: p.convert(leaves[p.trait], self.carbon_fraction) for p in self.parameters}
        return self.completed(direct, leaves[VCMAX] if self.sets_vcmax else None)

    def completed(self, direct: Values, vcmax: np.ndarray | None) -> Values:
        """Add the parameters that give this Vcmax, and those that depend on any that change."""
        values, leaf = dict(direct), self.in_effect(direct)
        for formula in self.formulas if vcmax is not None else ():
            assert vcmax is not None
            if direct.keys() & formula.coefficients:
                continue
            slope = vcmax / formula.per_slope(leaf)
            if name := formula.intercept:
                # Scaling the whole line keeps its shape, and no slope turns negative.
                usable = (self.old[name] > 0) & (self.old[formula.slope] > 0)
                share = np.where(usable, self.old[name] / formula.of(leaf).clip(1e-300), 0)
                values[name], slope = share * vcmax, (1 - share) * slope
            values[formula.slope] = np.minimum(slope, formula.most)
        for name, follows, least in self.dependants:
            if name in direct and least:
                values[name] = np.maximum(direct[name], least * self.in_effect(values)[follows])
            elif name not in direct and follows in values:
                values[name] = values[follows] * self.ratio(Dependant(name, follows, least))
        return values

    def ratio(self, dependant: Dependant) -> np.ndarray:
        """Return the user's ratio, or the least that the model allows if theirs is less."""
        own, other = self.old[dependant.name], self.old[dependant.follows]
        return np.fmax(own / np.where(other > 0, other, np.nan), dependant.least_ratio or np.nan)

    def in_effect(self, values: Values) -> Values:
        """Return what the model reads: these values, and the file's own where they are NaN."""
        new = {n: np.where(np.isfinite(each), each, self.old[n]) for n, each in values.items()}
        return self.old | new
