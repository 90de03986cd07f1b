"""A land model's parameter file: its PFTs, and which of its values hold a leaf's traits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.maps.export import namelists
from leafscape.maps.export.containers import CdlFile, Container, Declared, JsonFile, NetcdfFile
from leafscape.maps.export.crosswalk import jules_host_shares, named_life_form
from leafscape.maps.export.parameters import (
    DEPENDANTS,
    OPTIONAL,
    PARAMETERS,
    RUBISCO,
    VCMAX_FORMULAS,
    Conversion,
    Dependant,
    Parameter,
    Vcmax,
)
from leafscape.maps.pfts import PAPER_SCHEME, LifeForm

_MOST_BYTES = 20 * 2**20
# Grams of Rubisco in a gram of its N, and its umol of CO2 a gram and second.
_RUBISCO_DEFAULTS = {"fnr": 7.16, "act25": 60.0}
# What the format libraries raise on a damaged file.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, AssertionError, ArithmeticError),
    *(OSError, RuntimeError, StopIteration, Warning),
)


@dataclass(frozen=True)
class ModelFile:
    """A user's parameter file.

    Values are arrays by PFT, in which NaN means unchanged. The name of a parameter with several
    rows stands for the leaves' row, or else the first; ``NAME[2]`` stands for the second.
    """

    model: str
    source: str
    container: Container
    pfts: list[str]
    host_shares: np.ndarray | None = None  # (CTSM's 14 PFTs, the model's PFTs)
    leaf_row: int = 0  # of FATES's (organ, PFT) arrays

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters of SLA, N and P that it has."""
        known = (*PARAMETERS[self.model], *OPTIONAL.get(self.model, ()))
        return tuple(parameter for parameter in known if parameter.name in self.container)

    def declared(self, name: str) -> Declared:
        """Return what the file says of a variable. A namelist says nothing."""
        described = isinstance(self.container, JsonFile | CdlFile | NetcdfFile)
        return self.container.declared(name) if described else Declared()  # type: ignore[attr-defined]

    def current(self, name: str) -> np.ndarray:
        """Return the file's own values."""
        variable, row = self._place(name)
        return self.container.array(variable)[row]

    def patched(self, values: Mapping[str, np.ndarray]) -> bytes:
        """Return a copy of the file with these values."""
        arrays: dict[str, np.ndarray] = {}
        for name, new in values.items():
            if name.startswith("fates_stoich") and (new >= 1).any():
                raise InputError(
                    f"{name} would be {np.nanmax(new):.3g} for {self.pfts[np.nanargmax(new)]}, but "
                    "FATES needs less than 1. Check the maps and carbon_fraction."
                )
            variable, row = self._place(name)
            arrays.setdefault(variable, np.nan * self.container.array(variable))[row] = new
        return self.container.patched(arrays)

    def life_forms(self) -> list[LifeForm]:
        """Return each PFT's life form: by FATES's flags where it has them, and else by name."""
        forms = [named_life_form(name) for name in self.pfts]
        flags = (
            ("fates_phen_evergreen", "phenology", "evergreen", "deciduous"),
            ("fates_phen_leaf_habit", "phenology", "evergreen", "deciduous"),
            ("fates_leaf_c3psn", "pathway", "c3", "c4"),
        )
        with _reading(self.source, "FATES's flags"):
            for flag, field, if_one, otherwise in flags:
                if self.model == "fates" and flag in self.container:
                    words = np.where(self.container.array(flag) == 1, if_one, otherwise).tolist()
                    forms = [f._replace(**{field: w}) for f, w in zip(forms, words, strict=True)]
        return forms

    def conversion(self, parameters: Sequence[Parameter], carbon_fraction: float) -> Conversion:
        """Return how to set these parameters and all that follow; refuse any that cannot be set."""
        with _reading(self.source, f"a parameter file of {self.model.upper()}"):
            formulas = tuple(self._formulas())
            own = [parameter.name for parameter in parameters]
            own += [name for each in formulas for name in each.coefficients]
            dependants = [
                rule._replace(name=row)
                for rule in DEPENDANTS
                if self.model != "jules" and {rule.name, rule.follows} <= self._among(rule[:2])
                for row in self._rows(rule.name)
            ]
            # Older leaves keep their ratio to the youngest.
            dependants += [Dependant(row, name) for name in own for row in self._rows(name)[1:]]
            names = [*own, *(p.name for p in self.parameters), *(d.name for d in dependants)]
            names += [rule.follows for rule in dependants]
            old = {name: self.current(name) for name in names}
            self.patched({name: np.full(len(self.pfts), 0.0123456) for name in old})
        return Conversion(tuple(parameters), formulas, tuple(dependants), old, carbon_fraction)

    def _among(self, names: Sequence[str]) -> set[str]:
        return {name for name in names if name in self.container}

    def _formulas(self) -> Iterator[Vcmax]:
        for formula in VCMAX_FORMULAS[self.model]:
            if set(needed := [*formula.coefficients, *formula.nitrogen]) == self._among(needed):
                yield formula._replace(scale=self._rubisco()) if RUBISCO in needed else formula

    def _rubisco(self) -> np.ndarray:
        """The Vcmax of a gram of Rubisco's N, for each PFT."""
        mass, activity = (
            self.container.array(name) if name in self.container else np.array(default)
            for name, default in _RUBISCO_DEFAULTS.items()
        )
        # ELM's activity is by the milligram and minute: 3.6 for CTSM's 60.
        return mass * activity * np.where(activity < 15, 1000 / 60, 1) * np.ones(len(self.pfts))

    def _by_organ(self, variable: str) -> bool:
        return self.declared(variable).dims[:1] == ("fates_plant_organs",)

    def _rows(self, variable: str) -> list[str]:
        rows = (
            1 if self._by_organ(variable) else self.container.array(variable).size // len(self.pfts)
        )
        return [variable, *(f"{variable}[{row}]" for row in range(2, rows + 1))]

    def _place(self, name: str) -> tuple[str, Any]:
        """The variable that a name stands for, and the index of its values there."""
        variable, _, number = name.removesuffix("]").partition("[")
        shape = self.container.array(variable).shape
        if len(self.pfts) not in shape or len(shape) > 2:
            raise InputError(
                f"{self.source}: {variable} has {' x '.join(map(str, shape)) or 1} values, but "
                f"there are {len(self.pfts)} PFTs ({', '.join(self.pfts)})"
            )
        if not self.declared(variable).real:
            raise InputError(f"{self.source}: {variable} does not hold real numbers")
        if len(shape) == 1:
            return variable, ...
        row = self.leaf_row if self._by_organ(variable) else int(number or 1) - 1
        return variable, row if shape[1] == len(self.pfts) else (..., row)


@contextmanager
def _reading(source: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{source}: cannot read it as {wanted}: {cause or 'bad syntax'}"
        ) from error


def _content(url: str) -> bytes:
    if files.is_folder(url) or not files.exists(url):
        raise InputError(f"{files.redact(url)}: need a file, but it is a folder or is absent")
    with files.open_file(url) as opened:
        content = opened.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(f"{files.redact(url)}: over 20 MB, which no parameter file is")
    return content


def read_model_file(model: str, url: str) -> ModelFile:
    """Read and check a parameter file of CTSM, ELM or FATES."""
    source, content = files.redact(url), _content(url)
    with _reading(source, f"a parameter file of {model.upper()}"):
        container: Container
        if content.startswith((b"CDF", b"\x89HDF")):
            container = NetcdfFile(content, source)
        elif re.search(r"(?m)^ *netcdf\s", text := files.decode(content, source)):
            container = CdlFile(content, source)
        elif "{" in text:
            container = JsonFile(content, source)
        else:
            raise InputError(f"{source}: need netCDF, CDL or JSON for land_model={model}")
        names = "fates_pftname" if model == "fates" else "pftname"
        needed = [names, *(parameter.name for parameter in PARAMETERS[model])]
        if absent := [name for name in needed if name not in container]:
            raise InputError(
                f"{source} has no {', '.join(absent)}. Is it a parameter file of {model.upper()}?"
            )
        pfts = [name.strip() for name in container.array(names).tolist()]
        layout = _fates_layout(container, len(pfts), source) if model == "fates" else ()
        return _checked(ModelFile(model, source, container, pfts, *layout))


def _fates_layout(container: Container, pfts: int, source: str) -> tuple[np.ndarray | None, int]:
    """The file's table from its host model's PFTs to its own, and the row of leaves."""
    organs = [name.strip().lower() for name in container.array("fates_alloc_organ_name").tolist()]
    if "leaf" not in organs:
        raise InputError(f"{source}: fates_alloc_organ_name has no 'leaf'")
    if "fates_hlm_pft_map" not in container:
        return None, organs.index("leaf")
    shares, hosts = container.array("fates_hlm_pft_map"), len(PAPER_SCHEME)
    if shares.ndim != 2 or shares.shape[1] != pfts or not (shares >= 0).all():
        raise InputError(f"{source}: fates_hlm_pft_map needs rows of {pfts} area fractions")
    # With fewer rows, the host is not CTSM or ELM. Any further rows are crops.
    return shares[:hosts] if len(shares) >= hosts else None, organs.index("leaf")


def read_jules_file(url: str | None, surface_types: str | None, order: Sequence[str]) -> ModelFile:
    """Read and check JULES's PFT parameters; with no ``url``, stand in for them."""
    if url and files.is_folder(url):
        url = files.join(url, "pft_params.nml")
    own, types = (_namelists(each) if each else None for each in (url, surface_types))
    if types is None and own is not None and namelists.TYPES_GROUP in own.groups:
        types = own
    source = own.source if own else "JULES"
    pfts = list(order) or (namelists.pft_order(types) if types else [])
    if not pfts:
        raise InputError(
            f"{source}: the order of the PFTs is not known. Set surface_types to your "
            "jules_surface_types.nml, or give it, as in "
            "--set pft_order=brd_leaf,ndl_leaf,c3_grass,c4_grass,shrub"
        )
    container = own or namelists.BlankNamelist(len(pfts))
    with _reading(source, "a namelist"):
        file = ModelFile("jules", source, container, pfts, jules_host_shares(pfts))
        if not file.parameters:
            raise InputError(f"{source} has none of lma_io, nmass_io, sigl_io and nl0_io")
        return _checked(file)


def _namelists(url: str) -> namelists.Namelists:
    content = _content(url)
    with _reading(files.redact(url), "a namelist"):
        return namelists.Namelists(content, files.redact(url))


def _checked(file: ModelFile) -> ModelFile:
    """Refuse, before any work, a file that could not be rewritten."""
    file.patched({each.name: np.full(len(file.pfts), 0.0123456) for each in file.parameters})
    return file
