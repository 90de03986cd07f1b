"""The trait parameters of each land model, and how each follows from a trait."""

from dataclasses import dataclass, replace

import numpy as np

from leafscape.stats.ragged_mixtures import Components


@dataclass(frozen=True)
class Parameter:
    """``factor * trait**power * carbon_fraction**carbon_power``.

    SLA is in m2/kg, N and P in mg/g, and the carbon fraction is of dry mass.
    """

    name: str
    units: str
    trait: str
    power: int
    factor: float
    carbon_power: int

    def convert(self, trait: np.ndarray, carbon_fraction: float) -> np.ndarray:
        """Return the parameter of leaves with these trait values."""
        return self.factor * carbon_fraction**self.carbon_power * trait ** float(self.power)

    def convert_logs(self, logs: Components, carbon_fraction: float) -> Components:
        """Return the distribution of the parameter's log, given that of the trait's log."""
        shift = np.log(self.convert(np.ones(1), carbon_fraction))
        return replace(logs, mean=shift + self.power * logs.mean)


_SLATOP = Parameter("slatop", "m2/gC", "sla", 1, 1e-3, -1)
_LEAFCN = Parameter("leafcn", "gC/gN", "leaf_n", -1, 1e3, 1)
PARAMETERS = {
    "ctsm": (_SLATOP, _LEAFCN),
    "elm": (_SLATOP, _LEAFCN, Parameter("leafcp", "gC/gP", "leaf_p", -1, 1e3, 1)),
    "fates": (
        Parameter("fates_leaf_slatop", "m2/gC", "sla", 1, 1e-3, -1),
        Parameter("fates_stoich_nitr", "gN/gC", "leaf_n", 1, 1e-3, -1),
        Parameter("fates_stoich_phos", "gP/gC", "leaf_p", 1, 1e-3, -1),
    ),
    # JULES reads the first pair if l_trait_phys is true, and otherwise the second.
    "jules": (
        Parameter("lma_io", "kg/m2", "sla", -1, 1, 0),
        Parameter("nmass_io", "kgN/kg", "leaf_n", 1, 1e-3, 0),
        Parameter("sigl_io", "kgC/m2", "sla", -1, 1, 1),
        Parameter("nl0_io", "kgN/kgC", "leaf_n", 1, 1e-3, -1),
    ),
}
