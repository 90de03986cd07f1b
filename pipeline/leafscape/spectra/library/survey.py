"""The first pass: parse each file once, settle what it holds, and put its spectra aside."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from leafscape.engine.tasks import save_checkpoint
from leafscape.errors import InputError
from leafscape.io import cells, files, omissions
from leafscape.io.listing import list_files
from leafscape.io.packing import digest, pack
from leafscape.spectra.library.columns import SAMPLE_COLUMNS, header_of, is_numeric, stack
from leafscape.spectra.library.kernels import quantity
from leafscape.spectra.library.readers import binary, instruments, tables
from leafscape.spectra.library.readers.scan import Scan
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import Library

FILES_PER_TASK = 200
PREVIEW_VALUES = 4_000_000
_SMALL_TABLE = 2**18  # bytes
_OTHER_MEASUREMENTS = (
    *("transmittance", "transmission", "absorptance", "radiance", "irradiance", "whitereference"),
)
_REFLECTANCE_CODES = {"r", "ref", "refl", "reflect", "reflectance"}
_OTHER_CODES = {"t", "tr", "tra", "tran", "trans", "a", "abs", "wr", *_OTHER_MEASUREMENTS}
_MEASUREMENT_HEADING = re.compile("spec(tr|type)|measur|quantity|^(rt|rort)$")


@dataclass(frozen=True)
class Block:
    """Spectra with one set of wavelengths."""

    spectra: np.ndarray | Library | str
    """The values, or the library or the checkpoint that holds them."""
    wavelengths: np.ndarray
    values: str
    """Reflectance, percent or absorbance."""
    seams: list[float]
    rows: np.ndarray
    """Those of the rows that are samples."""
    columns: pd.DataFrame
    sources: np.ndarray
    positions: np.ndarray
    """Each row's line in its table, or its number in its instrument file."""

    @property
    def quantity(self) -> str:
        """What the library would store."""
        return "absorbance" if self.values == "absorbance" else "reflectance"

    @property
    def divisor(self) -> float:
        """What brings the values to that quantity's scale."""
        return 100.0 if self.values == "percent" else 1.0


@dataclass
class Survey:
    """What some files hold. ``left_out`` has a source, an item and a reason in each row."""

    blocks: list[Block] = field(default_factory=list)
    left_out: list[tuple[str, str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    unread_rows: int = 0
    from_instruments: bool = False

    def add(self, other: "Survey") -> None:
        """Take in what other files hold."""
        self.blocks += other.blocks
        self.left_out += other.left_out
        self.notes += other.notes
        self.warnings += other.warnings
        self.units |= other.units
        self.unread_rows += other.unread_rows
        self.from_instruments |= other.from_instruments


@dataclass(frozen=True)
class Listing:
    """A source's files: either all from instruments, or all tables."""

    entries: list[files.FileEntry]
    from_instruments: bool
    left_out: list[tuple[str, str, str]]

    def tasks(self) -> list[list[files.FileEntry]]:
        """The files of each task."""
        are_small = self.from_instruments or all(e.size < _SMALL_TABLE for e in self.entries)
        size = FILES_PER_TASK if are_small else 1
        return [self.entries[start : start + size] for start in range(0, len(self.entries), size)]


def list_source(source: str, metadata: str | None) -> Listing:
    """Sort the files of the source. Tables that lie beside instrument files are not read."""
    entries = list_files(source)
    if is_folder := files.is_folder(source):
        entries = [entry for entry in entries if entry.url != metadata]
    elif source.lower().endswith(".hdr"):
        raise InputError(f"{files.redact(source)}: give the .sli file that this header describes")
    scans = [entry for entry in entries if instruments.is_instrument_file(entry.name)]
    listed = [e for e in entries if not is_folder or e.name.lower().endswith(tables.ENDINGS)]
    if not scans and not listed:
        found = f", only others such as {entries[0].name}" if entries else ""
        raise InputError(
            f"{files.redact(source)}: no tables, and no ASD, .sed, .sig, JCAMP-DX, OPUS, SPC or "
            f"ENVI files{found}"
        )
    taken = {entry.url for entry in scans or listed}.union(envi_headers(scans))
    reason = (
        "not an instrument file; give a table of traits as `metadata`" if scans else "not a table"
    )
    ignored = [(entry.name, "file", reason) for entry in entries if entry.url not in taken]
    return Listing(scans or listed, bool(scans), ignored)


def envi_headers(entries: list[files.FileEntry]) -> list[str]:
    """The headers that are read with the ENVI libraries among these files."""
    libraries = (entry.url for entry in entries if entry.name.lower().endswith(".sli"))
    return [header for url in libraries if (header := binary.envi_header(url))]


def survey_files(
    entries: list[files.FileEntry],
    settings: LibrarySettings,
    scratch: str | None = None,
    preview: bool = False,
) -> Survey:
    """Read some files, putting their spectra in ``scratch`` or else keeping them in memory."""
    if instruments.is_instrument_file(entries[0].name):
        return _survey_scans(entries, settings, scratch)
    survey = Survey()
    for entry in entries:
        # The engine hears only of rows skipped on the client, and this runs on a worker.
        with omissions.collecting() as skipped:
            survey.add(survey_table(entry.url, entry.name, settings, scratch, preview))
        survey.left_out += [(entry.name, line, why) for (_, line), why in skipped.items()]
    return survey


def _put_aside(scratch: str | None, key: object, values: np.ndarray) -> np.ndarray | str:
    if scratch is None:
        return values
    url = files.join(scratch, digest(key)[:32])
    save_checkpoint(url, pack(values))
    return url


def _survey_scans(
    entries: list[files.FileEntry], settings: LibrarySettings, scratch: str | None
) -> Survey:
    survey = Survey(from_instruments=True)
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
        kept = _put_aside(scratch, [names[0], numbers[0]], np.array([s.values for s in samples]))
        places = np.array(names, dtype=object), np.array(numbers)
        held = first.wavelengths, first.quantity, first.seams
        survey.blocks.append(
            Block(kept, *held, np.arange(len(names)), pd.DataFrame(columns), *places)
        )
    return survey


def survey_table(
    source: str | pd.DataFrame,
    name: str,
    settings: LibrarySettings,
    scratch: str | None = None,
    preview: bool = False,
) -> Survey:
    """Read one table or, in a ``preview``, its first rows."""
    survey, aside, signs, empty = Survey(), [], [], []
    parts: list[tables.Part] = []
    options = settings.sheet, settings.wavelength_prefix, settings.wavelength_unit
    for part in tables.iter_parts(source, *options):
        aside.append(_put_aside(scratch, [name, len(parts)], part.values))
        signs.append(quantity.evidence(part.values, part.bands.wavelengths))
        empty.append(~np.nan_to_num(part.values).any(axis=1))
        parts.append(replace(part, values=np.empty(0)))
        rows = sum(map(len, signs))
        if preview and rows * len(part.bands.wavelengths) > PREVIEW_VALUES:
            survey.unread_rows = max(tables.count_rows(str(source)) - rows, 1)
            break
    first, lines = parts[0], np.concatenate([part.lines for part in parts])
    why = _other_measurements(stack([part.columns for part in parts]))
    why[np.concatenate(empty)] = "it has no spectrum"
    evidence = np.where((why == "")[:, None], np.concatenate(signs), np.nan)
    with tables.in_file(source if isinstance(source, str) else name):
        values = _settle_table(name, evidence, lines, first, settings, survey)
    why[quantity.is_white(evidence, values)] = quantity.WHITE
    survey.units = first.units
    survey.left_out += [(name, f"column {column}", why) for column, why in first.skipped.items()]
    survey.left_out += [
        (name, f"band {band}", "its wavelength is repeated, or in a detector overlap")
        for band in first.bands.skipped
    ]
    survey.left_out += [(name, f"{first.place} {lines[n]}", why[n]) for n in np.flatnonzero(why)]
    usable = np.split(why == "", np.cumsum(list(map(len, signs)))[:-1])
    for part, spectra, kept in zip(parts, aside, map(np.flatnonzero, usable), strict=True):
        if len(kept):
            columns = part.columns.iloc[kept].reset_index(drop=True)
            places = np.full(len(kept), name), part.lines[kept]
            held = part.bands.wavelengths, values, part.bands.seams
            survey.blocks.append(Block(spectra, *held, kept, columns, *places))
    return survey


def _other_measurements(columns: pd.DataFrame) -> np.ndarray:
    """For each row that a column marks as no sample's reflectance, the reason; else nothing."""
    reasons = np.full(len(columns), "", dtype=object)
    for name in [str(name) for name, column in columns.items() if not is_numeric(column)]:
        keys = {text: cells.key(text) for text in columns[name].unique() if text}
        marks = _OTHER_CODES if _codes_measurements(columns, name, keys) else _OTHER_MEASUREMENTS
        for text in (text for text, key in keys.items() if key in marks):
            reasons[columns[name] == text] = f"its {name} is {text}"
    return reasons


def _codes_measurements(columns: pd.DataFrame, name: str, keys: dict[str, str]) -> bool:
    """Whether a column's R and T mean reflectance and transmittance, not resistant and tolerant."""
    codes = set(keys.values())
    if not codes <= _REFLECTANCE_CODES | _OTHER_CODES:
        return False
    has_reflectance = bool(codes & _REFLECTANCE_CODES)
    if _MEASUREMENT_HEADING.search(cells.key(name)):
        return has_reflectance or not codes & {"a", "abs"}
    if not has_reflectance or any(len(code) > 2 for code in codes):
        return has_reflectance
    # One leaf cannot have had both treatments.
    sample = header_of(columns, "the table").find(*SAMPLE_COLUMNS)
    return sample is not None and (columns.groupby(sample)[name].nunique() > 1).mean() > 0.5


def _settle_table(
    name: str,
    signs: np.ndarray,
    lines: np.ndarray,
    first: tables.Part,
    settings: LibrarySettings,
    survey: Survey,
) -> str:
    filled = np.isfinite(signs[:, quantity.LEVEL])
    signs, lines = signs[filled], lines[filled]
    if not filled.any():
        raise InputError("it has wavelength headings, but no sample's reflectance under them")
    if first.stated and not settings.values:
        values, ground = first.stated, "its header says so"
    else:
        values, ground = quantity.settle(signs, settings.values, first.bands.claim)
    if len(odd := lines[quantity.on_other_scale(signs, values)]):
        raise InputError(
            f"it mixes percent and fractions: it is {values} but for {len(odd)} rows, the "
            f"first on {first.place} {odd[0]}. Put all rows on one scale"
        )
    held = {"percent": "reflectance in percent", "reflectance": "reflectance, as a fraction"}
    survey.notes.append(f"{name} is read as {held.get(values, 'absorbance')}: {ground}.")
    if len(odd := lines[quantity.dissents(signs, values)]):
        other = "reflectance" if values == "absorbance" else "absorbance"
        survey.warnings.append(
            f"{len(odd):,} of the {len(lines):,} spectra in {name} have the shape of "
            f"{other}, the first on {first.place} {odd[0]}. They are kept as they are."
        )
    return values
