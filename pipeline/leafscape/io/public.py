"""Public inputs: downloaded on first use, and checked against their registered checksums."""

import functools
import hashlib
import logging
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs

from leafscape.errors import InputError
from leafscape.folders import private_folder
from leafscape.io import access
from leafscape.io.files import redact

PREFIX = "public:"
_HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class PublicFile:
    """One registered file."""

    name: str
    sha256: str
    repo: str
    commit: str
    path: str
    credit: str = ""

    @property
    def address(self) -> str:
        """Where it downloads from; ``LEAFSCAPE_MIRROR`` stands in for the public host."""
        host = os.environ.get("LEAFSCAPE_MIRROR", _HOST).rstrip("/")
        return f"{host}/{self.repo}/{self.commit}/{quote(self.path)}"


@functools.cache
def registry() -> dict[str, PublicFile]:
    """Every public file, by its name below the data folder."""
    lists = sorted((Path(__file__).parent / "registry").glob("*.toml"))
    sources = [each for path in lists for each in tomllib.loads(path.read_text("utf-8"))["source"]]
    return {
        file["name"]: PublicFile(**file, credit=source["credit"])
        for source in sources
        for file in source["files"]
    }


def data_folder() -> Path:
    """``LEAFSCAPE_DATA``, or the user's cache folder, or for want of a home a temporary one."""
    if chosen := os.environ.get("LEAFSCAPE_DATA"):
        return Path(chosen).expanduser().absolute()
    cache = platformdirs.user_cache_path("leafscape").absolute()
    nearest = next(folder for folder in (cache, *cache.parents) if folder.exists())
    usable = nearest == cache or (nearest.is_dir() and os.access(nearest, os.W_OK))
    return cache if usable else private_folder() / "data"


def names_under(name: str) -> list[str]:
    """The registered files that ``name`` stands for: itself, or all in that folder."""
    names = [known for known in registry() if f"{known}/".startswith(f"{name.rstrip('/')}/")]
    if not names:
        raise InputError(f"{PREFIX}{name} is not a public input; see `leafscape fetch --list`")
    return names


def fetch(name: str) -> str:
    """The local path of a public file or folder, downloaded if need be."""
    for known in (names := names_under(name)):
        access.require_readable(str(data_folder() / known))
    fetch_all(names)
    return str(data_folder() / name)


def fetch_all(names: list[str]) -> None:
    """Download those of these files that are absent or damaged."""
    wanted = [registry()[name] for name in dict.fromkeys(names)]
    absent = [file for file in wanted if not _is_intact(file)]
    for done, file in enumerate(absent):
        import pooch

        pooch.get_logger().setLevel(logging.WARNING)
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
    if not target.is_file():
        return False
    with target.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256


def _by_hand(absent: list[PublicFile], error: Exception) -> str:
    cause = "wrong checksum" if "SHA256" in str(error) else type(error).__name__
    lines = [
        f"could not download {absent[0].name} ({cause}). Run `leafscape fetch` where there is a "
        f"network and copy its data folder to {data_folder()} (set by LEAFSCAPE_DATA), or fetch "
        f"by hand:",
        *(f"  {file.address}\n    to {data_folder() / file.name}" for file in absent),
    ]
    return redact("\n".join(lines))
