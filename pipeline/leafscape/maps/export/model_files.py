"""A land model's parameter file: its PFTs, its trait parameters, and the rules that they obey."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.maps.export import namelists
from leafscape.maps.export.containers import CdlFile, Container, JsonFile, NetcdfFile
from leafscape.maps.export.crosswalk import jules_host_shares
from leafscape.maps.export.parameters import PARAMETERS, Parameter
from leafscape.maps.pfts import PAPER_SCHEME

SLATOP, SLAMAX = "fates_leaf_slatop", "fates_leaf_slamax"
_MOST_BYTES = 20 * 2**20
_ELM_OBSERVED = ("leafcn_obs", "leafcp_obs", "leafcn_obs_flex", "leafcp_obs_flex")
_LITTER_RATIOS = {"leafcn": "lflitcn", "leafcp": "lflitcp"}
# What the format libraries raise on a damaged file.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, AssertionError, ArithmeticError),
    *(OSError, RuntimeError, StopIteration, Warning),
)


@dataclass(frozen=True)
class ModelFile:
    """A user's parameter file. Values are arrays by PFT, in which NaN means unchanged."""

    model: str
    source: str
    container: Container
    pfts: list[str]
    parameters: tuple[Parameter, ...]
    host_shares: np.ndarray | None = None  # (CTSM's 14 PFTs, the model's PFTs)
    leaf_row: int = 0  # of FATES's (organ, PFT) arrays

    def current(self, name: str) -> np.ndarray:
        """Return the file's own leaf values of a parameter."""
        values = self.container.array(name)
        return values[self.leaf_row] if values.ndim == 2 else values

    def with_dependants(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Add the changes that these values force on other parameters."""
        if SLATOP not in values or SLAMAX not in self.container:
            return dict(values)
        # FATES caps each canopy layer's SLA at slamax without a word, the top one's too.
        capped = values[SLATOP] > self.current(SLAMAX)
        return {**values, SLAMAX: np.where(capped, values[SLATOP], np.nan)}

    def patched(self, values: Mapping[str, np.ndarray]) -> bytes:
        """Return a copy of the file with these values."""
        arrays = {}
        for name, new in values.items():
            if name.startswith("fates_stoich") and (new >= 1).any():
                raise InputError(
                    f"{name} would be {np.nanmax(new):.3g} for {self.pfts[np.nanargmax(new)]}, but "
                    "FATES needs less than 1. Check the maps and carbon_fraction."
                )
            arrays[name] = np.full(self.container.array(name).shape, np.nan)
            arrays[name][self.leaf_row if arrays[name].ndim == 2 else ...] = new
        return self.container.patched(arrays)

    def cautions(self, values: Mapping[str, np.ndarray]) -> list[str]:
        """Return what the user must look at in the patched file before running the model."""
        found = []
        if self.model == "elm" and (kept := [n for n in _ELM_OBSERVED if n in self.container]):
            found.append(
                f"{', '.join(kept)} are unchanged. ELM reads them when nu_com is not RD, so set "
                "them to agree with the new leafcn and leafcp."
            )
        for leaf, litter in _LITTER_RATIOS.items():
            if leaf in values and litter in self.container:
                richer = np.flatnonzero(values[leaf] > self.current(litter))
                if len(richer):
                    found.append(
                        f"The new {leaf} is above the unchanged {litter} for "
                        f"{', '.join(self.pfts[pft] for pft in richer)}, so litter would be richer "
                        f"than live leaves. Raise {litter}."
                    )
        return found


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
        return _checked(ModelFile(model, source, container, pfts, PARAMETERS[model], *layout))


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
        present = tuple(p for p in PARAMETERS["jules"] if p.name in container)
        if not present:
            raise InputError(f"{source} has none of lma_io, nmass_io, sigl_io and nl0_io")
        return _checked(
            ModelFile("jules", source, container, pfts, present, jules_host_shares(pfts))
        )


def _namelists(url: str) -> namelists.Namelists:
    content = _content(url)
    with _reading(files.redact(url), "a namelist"):
        return namelists.Namelists(content, files.redact(url))


def _checked(file: ModelFile) -> ModelFile:
    """Refuse, before any work, a file that could not be rewritten."""
    names = [parameter.name for parameter in file.parameters]
    names += [SLAMAX] if SLATOP in names and SLAMAX in file.container else []
    for name in names:
        shape = file.container.array(name).shape
        if shape[-1:] != (len(file.pfts),) or len(shape) != 1 + name.startswith("fates_stoich"):
            raise InputError(
                f"{file.source}: {name} has {' x '.join(map(str, shape)) or 1} values, but there "
                f"are {len(file.pfts)} PFTs ({', '.join(file.pfts)})"
            )
    file.patched({name: np.full(len(file.pfts), 0.0123456) for name in names})
    return file
