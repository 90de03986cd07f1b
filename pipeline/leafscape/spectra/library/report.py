"""The report of a spectral library."""

from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files, stores
from leafscape.io.cells import as_text
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Section, Table, Text, Widget
from leafscape.spectra.library.store import POINTER, Library, open_library
from leafscape.spectra.pretreat.kernels.pretreatments import breaks

FINDINGS = "findings.json"
DRAWN_SPECTRA, LINES = 600, 12
AS_TEXT: dict[str, Any] = {"converters": dict.fromkeys(("sample", "copy_of", "trait"), as_text)}
SHOWN_NOTES, SHOWN_COLUMNS, SHOWN_ROWS = 10, 40, 10
_DRAWN_BANDS = 700
_WIDTH, _LEFT, _BOTTOM, _MARGIN = 960, 62, 44, 12
_GREEN, _GREY, _BLUE, _ORANGE = "#009e73", "#555555", "#0072b2", "#d55e00"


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


class _Chart:
    """Axes in SVG. Loading matplotlib would take longer than reading a small library does."""

    def __init__(self, x: tuple[float, float], y: tuple[float, float], height: int) -> None:
        self.x, self.y, self.height = x, y, height
        self.parts: list[str] = []

    def _place(self, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        across = np.interp(x, self.x, (_LEFT, _WIDTH - 3 * _MARGIN))
        return across, np.interp(y, self.y, (self.height - _BOTTOM, _MARGIN))

    def draw(self, x: Any, y: Any, style: str) -> None:
        """A line, broken at gaps, or with ``fill`` in its style an area."""
        points = zip(*self._place(x, y), np.isnan(np.append(np.nan, y)), strict=False)
        path = "".join(f"{'M' if new else 'L'}{a:.1f} {b:.1f}" for a, b, new in points if b == b)
        self.parts.append(f'<path d="{path}" style="fill:none;{style}"/>')

    def finish(self, x_ticks: dict[float, str], labels: tuple[str, str], caption: str) -> Widget:
        """Add the axes. The labels and the caption are leafscape's own text."""
        (left, right), (bottom, top) = self.x, self.y
        self.draw([left, left, right], [top, bottom, bottom], "stroke:#66706a")
        text = '<text x="{:.0f}" y="{:.0f}" text-anchor="{}" {}>{}</text>'.format
        for tick, label in x_ticks.items():
            across, down = self._place(tick, bottom)
            self.parts.append(text(across, down + 17, "middle", "", label))
        for tick, label in _ticks(bottom, top, 7).items():
            across, down = self._place(left, tick)
            self.parts.append(text(across - 6, down + 4, "end", "", label))
        upright = 'transform="rotate(-90)"'
        self.parts.append(text((_WIDTH + _LEFT) / 2, self.height - 6, "middle", "", labels[0]))
        self.parts.append(text((_BOTTOM - self.height) / 2, 14, "middle", upright, labels[1]))
        html = (
            f'<figure><svg viewBox="0 0 {_WIDTH} {self.height}" width="100%" role="img" '
            f'aria-label="{caption}" font-size="13" fill="currentColor">{"".join(self.parts)}</svg>'
            f"<figcaption>{caption}</figcaption></figure>"
        )
        return Widget(html, "", None)


def _ticks(low: float, high: float, most: int) -> dict[float, str]:
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10((high - low) / most))
    step = steps[steps >= (high - low) / most][0]
    return {at: f"{at + 0:g}" for at in step * np.arange(np.ceil(low / step), high // step + 1)}


def _spectra_picture(library: Library) -> Widget:
    spectra = library.read(library.spread(DRAWN_SPECTRA))
    thinned = slice(None, None, -(-len(library.wavelengths) // _DRAWN_BANDS))
    wavelengths, spectra = library.wavelengths[thinned], spectra[:, thinned]
    # A line must not bridge a stretch that was removed.
    holes = np.flatnonzero(breaks(wavelengths)) + 1
    wavelengths = np.insert(wavelengths, holes, wavelengths[holes])
    spectra = np.insert(spectra, holes, np.nan, axis=1)
    ranks = np.outer([0.05, 0.5, 0.95], np.isfinite(spectra).sum(axis=0) - 1).round().astype(int)
    low, middle, high = np.take_along_axis(np.sort(spectra, axis=0), ranks, axis=0)
    lines = spectra[:: -(-len(spectra) // LINES)]
    drawn = np.nan_to_num([*lines, low, high])
    is_reflectance = library.quantity == "reflectance"
    floor, ceiling = (
        (-0.05, 1.2) if is_reflectance else (-1, 8)
    )  # noisy ends would flatten the rest
    span = wavelengths[0], wavelengths[-1]
    levels = max(drawn.min(initial=0), floor), min(1.03 * drawn.max(initial=0.01), ceiling)
    chart = _Chart(span, levels, 320)
    label = " Simulated data." * bool(stores.store_attrs(library.url).get("simulated"))
    for bands in np.split(np.arange(len(middle)), np.flatnonzero(np.isnan(middle))):
        bands = bands[np.isfinite(middle[bands])]
        outline = np.append(wavelengths[bands], wavelengths[bands[::-1]])
        chart.draw(outline, np.append(low[bands], high[bands[::-1]]), f"fill:{_GREEN}33")
    for line in lines:
        chart.draw(wavelengths, line, f"stroke:{_GREY}99;stroke-width:0.5")
    chart.draw(wavelengths, middle, f"stroke:{_GREEN};stroke-width:2")
    return chart.finish(
        _ticks(*span, 10),
        ("Wavelength (nm)", "Reflectance" if is_reflectance else "log(1/R)"),
        f"The median and the middle 90% of {len(spectra):,} spectra, with {len(lines)} in grey."
        + label,
    )


def _differences_picture(differences: pd.Series, limit: float) -> Widget:
    logs = np.log10([*differences, limit])
    span = np.floor(logs.min() - 0.05), np.ceil(logs.max() + 0.05)
    counts, edges = np.histogram(logs[:-1], 60, span)
    chart = _Chart(span, (0, max(counts.max(), 5)), 220)
    chart.draw(edges.repeat(2), [0, *counts.repeat(2), 0], f"fill:{_BLUE}")
    chart.draw([logs[-1]] * 2, chart.y, f"stroke:{_ORANGE};stroke-width:2")
    return chart.finish(
        {power: f"{10**power:,.10g}" for power in np.arange(span[0], span[1] + 1)},
        ("RMS difference, millionths of log(1/R)", "Samples"),
        "How far the scans of each sample differ. The line is the limit.",
    )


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
        if limits := int((library.censored(column) != "").sum()):
            held += f"; {limits:,} censored"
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
        blocks.append(_differences_picture(positive, limit))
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
