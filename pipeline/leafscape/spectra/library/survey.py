"""The first pass: parse each file once, settle what it holds, and put its spectra aside."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from leafscape.engine.tasks import save_checkpoint
from leafscape.errors import InputError
from leafscape.io import cells, files
from leafscape.io.layout import listing_skipped_rows
from leafscape.io.packing import digest, pack
from leafscape.spectra.library.kernels import quantity
from leafscape.spectra.library.readers import instruments, wide_table
from leafscape.spectra.library.readers.columns import is_numeric
from leafscape.spectra.library.readers.scan import Scan
from leafscape.spectra.library.settings import LibrarySettings

FILES_PER_TASK = 200
PREVIEW_VALUES = 4_000_000
_OTHER_MEASUREMENTS = ("transmittance", "radiance", "irradiance", "whitereference")


@dataclass(frozen=True)
class Block:
    """Spectra with one set of wavelengths, put aside at ``url``."""

    url: str
    wavelengths: np.ndarray
    values: str
    """Reflectance, percent or absorbance."""
    seams: list[float]
    rows: np.ndarray
    """Those of the rows put aside that are samples."""
    columns: pd.DataFrame
    sources: np.ndarray
    positions: np.ndarray
    """Each row's line in its table, or its number in its instrument file."""

    @property
    def quantity(self) -> str:
        """What the library would store."""
        return "absorbance" if self.values == "absorbance" else "reflectance"


@dataclass
class Survey:
    """What some files hold. ``left_out`` has a source, an item and a reason in each row."""

    blocks: list[Block] = field(default_factory=list)
    left_out: list[tuple[str, str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    unread_rows: int = 0


@dataclass(frozen=True)
class Listing:
    """A source's files: either all from instruments, or all tables."""

    entries: list[files.FileEntry]
    from_instruments: bool
    left_out: list[tuple[str, str, str]]

    def tasks(self) -> list[list[files.FileEntry]]:
        """The files of each task."""
        size = FILES_PER_TASK if self.from_instruments else 1
        return [self.entries[start : start + size] for start in range(0, len(self.entries), size)]


def list_source(settings: LibrarySettings) -> Listing:
    """Sort the files of the source. Tables that lie beside instrument files are not read."""
    entries = files.list_files(settings.source)
    if is_folder := files.is_folder(settings.source):
        entries = [entry for entry in entries if entry.url != settings.metadata]
    scans = [entry for entry in entries if instruments.reader_for(entry.name)]
    tables = [e for e in entries if not is_folder or e.name.lower().endswith(wide_table.ENDINGS)]
    if not scans and not tables:
        raise InputError(
            f"{files.redact(settings.source)}: no tables, and no .asd, .sed, .sig or .jdx files"
        )
    taken = set(scans or tables)
    reason = (
        "not an instrument file; give a table of traits as `metadata`" if scans else "not a table"
    )
    ignored = [(entry.name, "file", reason) for entry in entries if entry not in taken]
    return Listing(scans or tables, bool(scans), ignored)


def survey_files(
    entries: list[files.FileEntry], settings: LibrarySettings, scratch: str | None
) -> Survey:
    """Read one table, or some instrument files. With no ``scratch``, preview and keep nothing."""
    if instruments.reader_for(entries[0].name):
        return _survey_scans(entries, settings, scratch)
    # The engine hears only of rows skipped on the client, and this runs on a worker.
    with listing_skipped_rows() as skipped:
        survey = _survey_table(entries[0], settings, scratch)
    survey.left_out += [(entries[0].name, line, why) for (_, line), why in skipped.items()]
    return survey


def _put_aside(scratch: str | None, key: object, values: np.ndarray) -> str:
    if scratch is None:
        return ""
    url = files.join(scratch, digest(key)[:32])
    save_checkpoint(url, pack(values))
    return url


def _survey_scans(
    entries: list[files.FileEntry], settings: LibrarySettings, scratch: str | None
) -> Survey:
    survey = Survey()
    alike: dict[object, list[tuple[str, int, Scan]]] = defaultdict(list)
    for entry in entries:
        try:
            scans = instruments.read_scans(entry.url)
        except InputError as error:
            survey.left_out.append((entry.name, "file", str(error)))
            continue
        for number, scan in enumerate(scans, 1):
            try:
                sample = instruments.as_sample(scan, settings.values, settings.transmittance)
            except InputError as error:
                item = f"spectrum {number}" if len(scans) > 1 else "file"
                survey.left_out.append((entry.name, item, str(error)))
                continue
            if len(sample.wavelengths) < len(scan.wavelengths):
                survey.notes.append("Where detectors overlap, each keeps its half of the overlap.")
            # A file of one spectrum is known by its name, and one of many by their titles.
            sample = replace(sample, title=(scan.title or str(number)) * (len(scans) > 1))
            kind = (sample.wavelengths.tobytes(), sample.quantity, tuple(sample.seams))
            alike[kind].append((entry.name, number, sample))
    for members in alike.values():
        names, numbers, samples = zip(*members, strict=True)
        first = samples[0]
        columns = {
            "file": names,
            "folder": [name.rpartition("/")[0] for name in names],
            **{
                name: [getattr(sample, name) for sample in samples]
                for name in ("title", "instrument", "latitude", "longitude")
            },
        }
        url = _put_aside(scratch, [names[0], numbers[0]], np.array([s.values for s in samples]))
        places = np.array(names, dtype=object), np.array(numbers)
        held = first.wavelengths, first.quantity, first.seams
        survey.blocks.append(
            Block(url, *held, np.arange(len(names)), pd.DataFrame(columns), *places)
        )
    return survey


def _survey_table(entry: files.FileEntry, settings: LibrarySettings, scratch: str | None) -> Survey:
    survey, urls, signs, reasons = Survey(), [], [], []
    parts: list[wide_table.Part] = []
    options = settings.sheet, settings.wavelength_prefix, settings.wavelength_unit
    for part in wide_table.iter_parts(entry.url, *options):
        urls.append(_put_aside(scratch, [entry.name, len(parts)], part.values))
        signs.append(quantity.evidence(part.values, part.bands.wavelengths))
        reasons.append(_why_no_sample(part))
        signs[-1][reasons[-1] != ""] = np.nan
        parts.append(replace(part, values=np.empty(0)))
        rows = sum(map(len, signs))
        if scratch is None and rows * len(part.bands.columns) > PREVIEW_VALUES:
            survey.unread_rows = max(wide_table.count_rows(entry.url) - rows, 1)
            break
    bands, lines = parts[0].bands, np.concatenate([part.lines for part in parts])
    values = _settle_table(entry, np.concatenate(signs), lines, parts[0], settings, survey)
    survey.units = parts[0].units
    survey.left_out += [
        (entry.name, f"band {name}", "its wavelength is repeated, or in a detector overlap")
        for name in bands.skipped
    ]
    for part, url, sign, why in zip(parts, urls, signs, reasons, strict=True):
        why[quantity.is_white(sign, values)] = quantity.WHITE
        survey.left_out += [
            (entry.name, f"{part.place} {part.lines[row]}", why[row]) for row in np.flatnonzero(why)
        ]
        if len(kept := np.flatnonzero(why == "")):
            columns = part.columns.iloc[kept].reset_index(drop=True)
            places = np.full(len(kept), entry.name), part.lines[kept]
            held = bands.wavelengths, values, bands.seams
            survey.blocks.append(Block(url, *held, kept, columns, *places))
    return survey


def _why_no_sample(part: wide_table.Part) -> np.ndarray:
    """For each row, the reason to leave it out, or nothing."""
    reasons = np.full(len(part.lines), "", dtype=object)
    for name, column in part.columns.items():
        if not is_numeric(column):
            for text in column.unique():
                if cells.key(text) in _OTHER_MEASUREMENTS:
                    reasons[column == text] = f"its {name} is {text}"
    reasons[~np.nan_to_num(part.values).any(axis=1)] = "it has no spectrum"
    return reasons


def _settle_table(
    entry: files.FileEntry,
    signs: np.ndarray,
    lines: np.ndarray,
    first: wide_table.Part,
    settings: LibrarySettings,
    survey: Survey,
) -> str:
    filled = np.isfinite(signs[:, quantity.LEVEL])
    signs, lines = signs[filled], lines[filled]
    with wide_table.naming(entry.url):
        if not filled.any():
            raise InputError("it has wavelength headings, but no sample's spectrum under them")
        values, ground = quantity.settle(signs, settings.values, first.bands.claim)
        if len(odd := lines[quantity.on_other_scale(signs, values)]):
            raise InputError(
                f"it mixes percent and fractions: it is {values} but for {len(odd)} rows, the "
                f"first on {first.place} {odd[0]}. Put all rows on one scale"
            )
    held = {"percent": "reflectance in percent", "reflectance": "reflectance, as a fraction"}
    survey.notes.append(f"{entry.name} is read as {held.get(values, 'absorbance')}: {ground}.")
    if len(odd := lines[quantity.dissents(signs, values)]):
        other = "reflectance" if values == "absorbance" else "absorbance"
        survey.warnings.append(
            f"{len(odd):,} of the {len(lines):,} spectra in {entry.name} have the shape of "
            f"{other}, the first on {first.place} {odd[0]}. They are kept as they are."
        )
    return values
