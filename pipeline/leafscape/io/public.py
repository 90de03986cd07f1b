"""Public inputs: downloaded on first use, and checked against their registered checksums."""

import csv
import functools
import logging
import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import pooch

from leafscape.errors import InputError
from leafscape.io.files import redact

PREFIX = "public:"
_HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 20
# By the start of a file's name; the first that fits is its credit.
_CREDITS = {
    "traits/agg": "Trait records: Butler et al. 2017 (doi:10.1073/pnas.1708984114), from the TRY "
    "database (Kattge et al. 2011).",
    "traits/try": "TRY sample export: the rtry package (Lam, Tautenhahn, Walther, Boenisch, "
    "Baddam and Kattge).",
    "grids/cru": "Climate: CRU CL 1.0, 1961-1990 (New, Hulme and Jones 1999).",
    "grids/soil": "Soil: the 0.5 degree soil table of LPJ-GUESS.",
    "grids/modis": "Land cover: MODIS MCD12C1 v6 for 2019 (Friedl and Sulla-Menashe; NASA).",
    "grids/c4": "C4 vegetation: ISLSCP II (Still et al. 2009).",
    "grids/dominant": "Dominant CLM PFTs: E. Butler.",
    "spectra/ely": "Spectra: Ely et al. 2019 (doi:10.1093/jxb/erz061; data doi:10.21232/C2GM2Z).",
    "land_models/fates": "FATES default parameters: NGEET/fates (BSD 3-clause, Berkeley Lab).",
    "land_models/": "JULES namelists: NERC-CEH/jules-pytk (MIT).",
    "leaves/scans/leafarea": "Leaf scans: M. Katabuchi 2015 (doi:10.1007/s11284-015-1307-x).",
    "leaves/scans/pliman": "Leaf images: T. Olivoto 2022 (doi:10.1111/2041-210X.13803).",
    "leaves/scans/mules": "Leaf scans: C. S. Bowman, MuLES.",
    "leaves/outlines/shape/pass": "Passiflora leaves: Chitwood and Otoni 2017 "
    "(doi:10.1093/gigascience/giw008).",
    "leaves/outlines/xy": "Leaf outlines: D. Chitwood's Morphology Lab (MIT).",
}


@dataclass(frozen=True)
class PublicFile:
    """One registered file."""

    name: str
    sha256: str
    repo: str
    commit: str
    path: str

    @property
    def address(self) -> str:
        """Where it downloads from; ``LEAFSCAPE_MIRROR`` stands in for the public host."""
        host = os.environ.get("LEAFSCAPE_MIRROR", _HOST).rstrip("/")
        return f"{host}/{self.repo}/{self.commit}/{quote(self.path)}"

    @property
    def credit(self) -> str:
        """Whom to credit for it."""
        fitting = (text for start, text in _CREDITS.items() if self.name.startswith(start))
        return next(fitting, f"{self.name}: from {self.repo} on GitHub.")


@functools.cache
def registry() -> dict[str, PublicFile]:
    """Every public file, by its name below the data folder."""
    lines = resources.files("leafscape.io").joinpath("registry.tsv").read_text().splitlines()
    return {row[0]: PublicFile(*row) for row in csv.reader(lines[1:], delimiter="\t")}


def data_folder() -> Path:
    """``LEAFSCAPE_DATA``, or the user's cache folder."""
    chosen = os.environ.get("LEAFSCAPE_DATA") or pooch.os_cache("leafscape")
    return Path(chosen).expanduser().absolute()


def names_under(name: str) -> list[str]:
    """The registered files that ``name`` stands for: itself, or all in that folder."""
    names = [known for known in registry() if f"{known}/".startswith(f"{name.rstrip('/')}/")]
    if not names:
        raise InputError(f"{PREFIX}{name} is not a public input; see `leafscape fetch --list`")
    return names


def fetch(name: str) -> str:
    """The local path of a public file or folder, downloaded if need be."""
    fetch_all(names_under(name))
    return str(data_folder() / name)


def fetch_all(names: list[str]) -> None:
    """Download those of these files that are absent or damaged."""
    wanted = [registry()[name] for name in dict.fromkeys(names)]
    absent = [file for file in wanted if not _is_intact(file)]
    pooch.get_logger().setLevel(logging.WARNING)
    for done, file in enumerate(absent):
        target = data_folder() / file.name
        if target.exists():
            raise InputError(
                f"{target} differs from the published file (sha256 {file.sha256}). Move it away "
                f"to download it afresh, or name it as your own input."
            )
        logging.getLogger("leafscape").info("downloading %s", file.name)
        try:
            downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
            pooch.retrieve(file.address, file.sha256, target.name, target.parent, None, downloader)
        except (OSError, ValueError) as error:
            raise InputError(_by_hand(absent[done:], error)) from error


def _is_intact(file: PublicFile) -> bool:
    target = data_folder() / file.name
    return target.is_file() and pooch.file_hash(str(target)) == file.sha256


def _by_hand(absent: list[PublicFile], error: Exception) -> str:
    cause = "wrong checksum" if "SHA256" in str(error) else type(error).__name__
    lines = [
        f"could not download {absent[0].name} ({cause}). Run `leafscape fetch` where there is a "
        f"network and copy its data folder to {data_folder()} (set by LEAFSCAPE_DATA), or fetch "
        f"by hand:",
        *(f"  {file.address}\n    to {data_folder() / file.name}" for file in absent),
    ]
    return redact("\n".join(lines))
