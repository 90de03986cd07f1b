"""The second pass: write the catalogued spectra, and check them on the way."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.errors import InputError
from leafscape.spectra.library.catalogue import Catalogue
from leafscape.spectra.library.gathering import Gathered, regrid
from leafscape.spectra.library.kernels import replicates
from leafscape.spectra.library.layout import (
    LibraryWriter,
    create_library,
    rows_per_chunk,
    unique_labels,
)
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import Library, row_chunks
from leafscape.spectra.pretreat.kernels import detectors

SEAM_SPECTRA = 300


@dataclass(frozen=True)
class Scans:
    """The single scans, as the library is to hold them."""

    spectra: Gathered | Library
    wavelengths: np.ndarray
    corrected_seams: list[float]

    def read(self, scans: np.ndarray) -> np.ndarray:
        """These scans on the library's wavelengths, with any steps removed."""
        values = regrid(self.spectra.read(scans), self.spectra.wavelengths, self.wavelengths)
        if not self.corrected_seams:
            return values
        quantity = self.spectra.quantity
        return detectors.remove_steps(values, self.wavelengths, self.corrected_seams, quantity)

    def moments(self, scans: np.ndarray, groups: np.ndarray, logarithm: bool) -> np.ndarray:
        """``group_moments`` of any number of scans, read a chunk's worth at a time."""
        total = np.zeros((3, groups.max() + 1, len(self.wavelengths)))
        for part in row_chunks(len(scans), rows_per_chunk(len(self.wavelengths))):
            values = self.read(scans[part])
            if logarithm and self.spectra.quantity == "reflectance":
                values = -np.log10(np.where(values > 0, values, np.nan))
            total += replicates.group_moments(values, groups[part], total.shape[1])
        return total


def write_library(ctx: Context, catalogue: Catalogue, settings: LibrarySettings) -> None:
    """Write spectra.zarr, and the tables of what the checks found."""
    facts = catalogue.facts
    seams = _seams(catalogue, settings)
    scans = Scans(catalogue.spectra, facts.wavelengths, seams if settings.correct_steps else [])
    size = rows_per_chunk(len(facts.wavelengths))
    writer = create_library(ctx, facts, catalogue.names, size, units=catalogue.findings.units)
    tasks = _tasks(np.arange(len(catalogue.row_of_scan)), catalogue.row_of_scan, size)
    shared = {"scans": scans, "writer": writer}
    written = ctx.map(write_chunk, tasks, label="writing", unit="chunks", shared=shared)
    contents, gaps, dark = (np.concatenate(parts) for parts in zip(*written, strict=True))
    sets = replicates.link(pd.factorize(catalogue.names)[0], contents)
    writer.write_descriptions(slice(None), catalogue.names, sets, catalogue.columns)
    writer.store.finish()

    labels = unique_labels(catalogue.names)
    _, first, copies = np.unique(contents, return_index=True, return_inverse=True)
    original = np.where(first[copies] == np.arange(len(labels)), "", labels[first[copies]])
    flaws = {"sample": labels, "missing_bands": gaps, "zero_or_less": dark, "copy_of": original}
    ctx.write_table("flaws.csv", pd.DataFrame(flaws)[(gaps > 0) | (dark > 0) | (original != "")])
    ctx.write_table("duplicate_scans.csv", _compare_scans(ctx, catalogue, scans, settings))
    ctx.write_table("laboratory_error.csv", catalogue.laboratory_errors)


def _seams(catalogue: Catalogue, settings: LibrarySettings) -> list[float]:
    """Where detectors meet. The catalogue's findings are told what is done there."""
    spectra, wavelengths = catalogue.spectra, catalogue.facts.wavelengths
    if outside := [seam for seam in settings.seams if not detectors.is_inside(wavelengths, seam)]:
        raise InputError(f"`seams`: {outside[0]:g} nm is not well inside the spectra's range")
    first = np.arange(min(len(catalogue.row_of_scan), SEAM_SPECTRA))
    seen = detectors.find_seams(Scans(spectra, wavelengths, []).read(first), wavelengths)
    declared = spectra.seams if isinstance(spectra, Gathered) else []
    seams = [s for s in settings.seams or declared or seen if detectors.is_inside(wavelengths, s)]
    if settings.correct_steps and not seams:
        catalogue.findings.warnings.append("No step was found to correct; `seams` names them.")
    elif settings.correct_steps:
        catalogue.findings.notes.append(f"Steps were removed after {_listed(seams)} nm.")
    elif seen:
        catalogue.findings.notes.append(
            f"The spectra step after {_listed(seen)} nm, where detectors change. The values are "
            f"kept as measured; `correct_steps` removes the steps."
        )
    return seams


def _listed(seams: list[float]) -> str:
    return " and ".join(f"{seam:g}" for seam in seams)


def _tasks(scans: np.ndarray, groups: np.ndarray, size: int) -> list[tuple]:
    """For each run of ``size`` groups: its slice, its scans, and their groups within the run."""
    order = np.argsort(groups // size, kind="stable")
    runs = row_chunks(int(groups.max()) + 1, size)
    members = np.split(order, np.cumsum(np.bincount(groups // size))[:-1])
    return [
        (run, scans[own], groups[own] - run.start) for run, own in zip(runs, members, strict=True)
    ]


def write_chunk(task: tuple, scans: Scans, writer: LibraryWriter) -> tuple[np.ndarray, ...]:
    """Write one chunk; return each row's content hash, gaps, and bands of no reflectance."""
    rows, members, groups = task
    if len(members) == rows.stop - rows.start:
        spectra = scans.read(members[np.argsort(groups)])
    else:
        count, total, _ = scans.moments(members, groups, logarithm=False)
        spectra = total / np.where(count > 0, count, np.nan)
    writer.write_spectra(rows, spectra)
    hashes = b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in spectra)
    dark = (spectra <= 0).sum(axis=1) * (writer.quantity == "reflectance")
    return np.frombuffer(hashes, np.int64), np.isnan(spectra).sum(axis=1), dark


def _compare_scans(
    ctx: Context, catalogue: Catalogue, scans: Scans, settings: LibrarySettings
) -> pd.DataFrame:
    names = pd.Series(catalogue.names[catalogue.row_of_scan])
    repeated = np.flatnonzero(names.duplicated(keep=False))
    groups, samples = pd.factorize(names[repeated])
    differences = np.empty(0)
    if len(repeated):
        tasks = _tasks(repeated, groups, max(1, rows_per_chunk(len(scans.wavelengths)) // 2))
        parts = ctx.map(compare_chunk, tasks, "comparing scans", "chunks", {"scans": scans})
        differences = np.concatenate(parts)
    return pd.DataFrame(
        {
            "sample": samples,
            "scans": np.bincount(groups),
            "rms_difference": differences,
            "flagged": differences >= settings.duplicate_limit,
        }
    )


def compare_chunk(task: tuple, scans: Scans) -> np.ndarray:
    """The RMS difference between the scans of each of some samples."""
    _, members, groups = task
    return replicates.scan_difference(scans.moments(members, groups, logarithm=True))
