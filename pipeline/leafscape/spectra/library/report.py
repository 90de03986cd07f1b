"""The report of a spectral library."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.io.cells import as_text
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure
from leafscape.spectra.library.store import POINTER, Library, open_library
from leafscape.spectra.pretreat.kernels.pretreatments import breaks

FINDINGS = "findings.json"
DRAWN_SPECTRA, LINES = 600, 12
AS_TEXT: dict[str, Any] = {"converters": dict.fromkeys(("sample", "copy_of", "trait"), as_text)}
SHOWN_NOTES, SHOWN_COLUMNS, SHOWN_ROWS = 10, 40, 10


def library_sections(folder: str) -> list[Section]:
    """What the library holds and, if it was read from files, what its checks found."""
    library = open_library(folder)
    findings = read_json(files.join(folder, FINDINGS))
    wavelengths = library.wavelengths
    facts = {
        "Spectra": library.rows,
        "Samples": len(pd.unique(library.names())),
        "Values": library.quantity,
        "Bands": len(wavelengths),
        "Range": f"{wavelengths[0]:g} to {wavelengths[-1]:g} nm",
    }
    blocks: list[Block] = [Facts(facts)]
    if files.exists(files.join(folder, POINTER)):
        blocks.append(Text(f"The library is read where it lies, at {library.url}."))
    if findings:
        blocks += [Note(text, "warning") for text in findings["warnings"][:SHOWN_NOTES]]
        blocks += [Text(" ".join(findings["notes"][:SHOWN_NOTES]))] * bool(findings["notes"])
    blocks.append(_spectra_picture(library))
    if findings and library.columns:
        blocks.append(Table(_column_summary(library), "The other columns.", SHOWN_COLUMNS))
    sections = [Section("Spectral library", blocks)]
    if findings:
        checks = [*_duplicates(folder, findings), *_laboratory(folder), *_flaws(folder)]
        sections.append(Section("Checks of the scans", checks))
    return sections


def _spectra_picture(library: Library) -> Picture:
    spectra = library.read(library.spread(DRAWN_SPECTRA))
    # A line must not bridge a stretch that was removed.
    holes = np.flatnonzero(breaks(library.wavelengths)) + 1
    wavelengths = np.insert(library.wavelengths, holes, library.wavelengths[holes])
    spectra = np.insert(spectra, holes, np.nan, axis=1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, middle, high = np.nanpercentile(spectra, [5, 50, 95], axis=0)
    drawing, [[axes]] = figure()
    axes.fill_between(wavelengths, low, high, color=PALETTE[2], alpha=0.2, lw=0, label="5 to 95%")
    lines = spectra[:: -(-len(spectra) // LINES)]
    axes.plot(wavelengths, lines.T, color=PALETTE[6], lw=0.4, alpha=0.6)
    axes.plot(wavelengths, middle, color=PALETTE[2], lw=1.6, label="median")
    is_reflectance = library.quantity == "reflectance"
    axes.set(xlabel="Wavelength (nm)", ylabel="Reflectance" if is_reflectance else "log(1/R)")
    if is_reflectance:
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, -0.05), min(top, 1.2))  # noisy ends would flatten the rest
    axes.legend(frameon=False)
    return Picture(drawing, f"The spread of {len(spectra):,} spectra, with {len(lines)} in grey.")


def _column_summary(library: Library) -> pd.DataFrame:
    rows = []
    for column in library.columns[:SHOWN_COLUMNS]:
        values = pd.Series(library.values(column))
        filled = values.dropna() if column in library.numeric else values[values != ""]
        if column in library.numeric and len(filled):
            held = f"{filled.min():.5g} to {filled.max():.5g}"
        else:
            held = ", ".join(text[:30] for text in filled.unique()[:3])
            held += ", ..." * (filled.nunique() > 3)
        rows.append((column, len(filled), filled.nunique(), held))
    return pd.DataFrame(rows, columns=["column", "filled", "distinct", "values"])


def _duplicates(folder: str, findings: dict) -> list[Block]:
    scans, limit = (
        read_result(folder, "duplicate_scans.csv", **AS_TEXT),
        findings["duplicate_limit"],
    )
    if not len(scans):
        return [
            Text("No two spectra share a sample's name, so there are no duplicates to compare.")
        ]
    differences = scans["rms_difference"]
    flagged = int((differences >= limit).sum())
    kept = "averaged all the same" if findings["averaged"] else "kept"
    text = (
        f"{flagged:,} of {len(scans):,} samples with several scans are flagged, and {kept}: the "
        f"RMS difference of their scans is {limit:g} millionths of log(1/R) or more. The median "
        f"is {differences.median():,.0f}."
    )
    if 2 * flagged > len(scans):
        text += (
            " A limit of 150 suits dry powder in a spinning cup. Fresh leaves differ far more from "
            "spot to spot, so look at the samples that stand apart, or raise `duplicate_limit`."
        )
    blocks: list[Block] = [Note(text, "info" if flagged else "good")]
    if (positive := differences[differences > 0]).size > 1:
        drawing, [[axes]] = figure(height=2.2)
        edges = np.geomspace(min(positive.min(), limit) / 1.2, max(positive.max(), limit) * 1.2, 60)
        axes.hist(positive, edges, color=PALETTE[0])
        axes.axvline(limit, color=PALETTE[1], label="limit")
        axes.set(xscale="log", xlabel="RMS difference, millionths of log(1/R)", ylabel="Samples")
        axes.legend(frameon=False)
        blocks.append(Picture(drawing, "How far the scans of each sample differ."))
    worst = scans.nlargest(SHOWN_ROWS, "rms_difference").drop(columns="flagged")
    whole = worst.dropna().round().astype({"scans": int, "rms_difference": int})
    return [*blocks, Table(whole, "The samples whose scans differ most.")]


def _laboratory(folder: str) -> list[Block]:
    errors = read_result(folder, "laboratory_error.csv", **AS_TEXT)
    caption = (
        "Standard error of the laboratory (SEL), in each trait's units. Where a sample's rows are "
        "different leaves, it includes their differences."
    )
    return [Table(errors, caption)] if len(errors) else []


def _flaws(folder: str) -> list[Block]:
    flaws = read_result(folder, "flaws.csv", **AS_TEXT)
    if not len(flaws):
        return [
            Text("No spectrum has a gap or a band with no reflectance, or is a copy of another.")
        ]
    caption = (
        "Spectra with gaps, with reflectance of zero or less, or identical to an earlier one. All "
        "are kept as measured, and copies stay in one fold."
    )
    return [Table(flaws, caption, SHOWN_ROWS)]
