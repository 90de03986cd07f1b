"""What each step's result was made from, and the fingerprint that says when to make it again."""

import functools
import platform
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from leafscape.engine.plan import Plan, PlannedStep
from leafscape.io import access, files, public
from leafscape.io.checksums import input_checksum
from leafscape.io.documents import read_json
from leafscape.io.listing import list_files
from leafscape.io.packing import digest
from leafscape.io.stores import provenance_of
from leafscape.version import __version__, code_digest

PROVENANCE_FILE = "provenance.json"
_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "xarray", "zarr")


@dataclass(frozen=True)
class Identity:
    """A step's fingerprint, and the checksums of the inputs that went into it."""

    fingerprint: str
    checksums: dict[str, str]
    listings: dict[str, list[files.FileEntry]]
    """The size and time of each input's files, when their checksums were taken."""

    def changed_inputs(self) -> list[str]:
        """The inputs that have been written to since."""
        return [files.redact(url) for url, was in self.listings.items() if _listing(url) != was]


def _is_busy(url: str, plan: Plan) -> bool:
    """Whether a folder holds the output or the working folder, where logs grow during a run."""
    return any(access.lies_in(place, url) for place in (plan.output, files.absolute(".")))


def _listing(url: str) -> list[files.FileEntry]:
    return list_files(url, results=True)


def identify(plan: Plan) -> dict[str, Identity]:
    """Fingerprint each step by its settings, seed, inputs, earlier steps and the code."""
    listing = functools.cache(_listing)

    @functools.cache
    def checksum(url: str) -> str:
        listing(url)
        return input_checksum(url, results=url != plan.output)

    identities: dict[str, Identity] = {}
    for step in plan.steps:
        checksums = {public.PREFIX + n: public.registry()[n].sha256 for n in step.public_names}
        own = [source for source in step.sources if not source.step and not source.public_names]
        checksums |= {files.redact(source.given): checksum(source.url) for source in own}
        checksums |= {files.redact(url): checksum(url) for url in step.indirect}
        earlier = [identities[source.step].fingerprint for source in step.sources if source.step]
        # Results may point to their inputs, so an input that has moved counts as changed.
        places = [[files.redact(source.url), checksum(source.url)] for source in own]
        made_of = [step.kind_name, step.settings_as_given(), checksums, places, earlier]
        fingerprint = digest([code_digest(), plan.seed, plan.archive, made_of])[:24]
        read = [*(source.url for source in own), *step.indirect]
        listings = {url: listing(url) for url in read if not _is_busy(url, plan)}
        identities[step.name] = Identity(fingerprint, checksums, listings)
    return identities


@functools.cache
def versions() -> dict[str, str]:
    """The versions of leafscape, Python and the libraries that results depend on."""
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"leafscape": __version__, "python": platform.python_version(), **libraries}


def describe(plan: Plan, step: PlannedStep, identity: Identity) -> dict[str, Any]:
    """A step's provenance. Credits and the simulated label carry over from what it reads."""
    ancestors = [_provenance_near(source.url) for source in step.sources]
    inputs: dict[str, str] = {}
    credits = [public.registry()[name].credit for name in step.public_names]
    for ancestor in ancestors:
        inputs |= ancestor.get("inputs", {})
        credits += ancestor.get("credits", [])
    return {
        "step": step.name,
        "job": plan.resolved_job(),
        "seed": plan.seed,
        "inputs": inputs | identity.checksums,
        "credits": list(dict.fromkeys(credits)),
        "simulated": step.kind.simulates or any(a.get("simulated") for a in ancestors),
        "versions": versions(),
    }


def _provenance_near(url: str) -> dict[str, Any]:
    """The provenance of an input that leafscape wrote: a store, a step's file or folder, a job."""
    if not files.is_folder(url):
        return _written_beside(url)
    for name in (PROVENANCE_FILE, f"{files.STATE_FOLDER}/{PROVENANCE_FILE}"):
        if found := _own_record(files.join(url, name)):
            return found
    return provenance_of(url)


def _written_beside(url: str) -> dict[str, Any]:
    if not files.has_parent(url):
        return {}
    found = _own_record(files.join(files.parent_of(url), PROVENANCE_FILE))
    return found if files.name_of(url) in found.get("files", []) else {}


def _own_record(url: str) -> dict[str, Any]:
    try:
        found = read_json(url)
        return found if "leafscape" in found["versions"] else {}
    except (ValueError, KeyError, TypeError, PermissionError):
        return {}  # a file of that name that is not ours
