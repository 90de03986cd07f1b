"""Any instrument's file: which reader takes it, and whether its spectrum is a sample."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.kernels import quantity
from leafscape.spectra.library.readers.asd import read_asd
from leafscape.spectra.library.readers.field_text import read_sed, read_sig
from leafscape.spectra.library.readers.jcamp import read_jcamp
from leafscape.spectra.library.readers.scan import MOST_BANDS, Scan
from leafscape.spectra.pretreat.kernels.detectors import ascending_bands

LARGEST_FILE = 100 * 2**20
_READERS: dict[str, Callable[[bytes], list[Scan]]] = {
    # Older ASD software numbers its files instead: leaf.000, leaf.001.
    r"\.(asd|\d{3})$": read_asd,
    r"\.sed$": read_sed,
    r"\.sig$": read_sig,
    r"\.(jdx|dx|jcm|jcamp)$": read_jcamp,
}


def reader_for(name: str) -> Callable[[bytes], list[Scan]] | None:
    """The reader for a file of this name, if it is an instrument's."""
    return next((read for end, read in _READERS.items() if re.search(end, name.lower())), None)


def read_scans(url: str) -> list[Scan]:
    """The spectra of an instrument's file, as it holds them. Errors do not name the file."""
    read = reader_for(files.name_of(url))
    if read is None:
        raise InputError("not an ASD, Spectral Evolution, SVC or JCAMP-DX file")
    with files.open_file(url) as stream:
        content = stream.read(LARGEST_FILE + 1)
    if not 0 < len(content) <= LARGEST_FILE:
        raise InputError(f"the file is empty or over {LARGEST_FILE >> 20} MB")
    with np.errstate(all="ignore"):
        scans = read(content)
    for scan in scans:
        if not 2 <= len(scan.wavelengths) <= MOST_BANDS:
            raise InputError(f"{len(scan.wavelengths):,} bands; need 2 to {MOST_BANDS:,}")
        if not ((scan.wavelengths > 0) & (scan.wavelengths < 1e7)).all():
            raise InputError("some of its wavelengths are not positive numbers")
    return scans


def as_sample(scan: Scan, given: str | None = None, take_transmittance: bool = False) -> Scan:
    """Return reflectance as a fraction, or absorbance, on ascending wavelengths.

    ``given`` says what the values are in a file that does not. Raises InputError with the
    reason if the scan is not a sample.
    """
    bands, cuts = ascending_bands(scan.wavelengths)
    wavelengths = scan.wavelengths[bands]
    values = np.where(np.abs(scan.values) < 1e30, scan.values, np.nan)[bands]
    if len(bands) < 2 or not np.nan_to_num(values).any():
        raise InputError("it holds no signal")
    signs = quantity.evidence(values[None], wavelengths)
    held, level = scan.quantity, signs[0, quantity.LEVEL]
    if held.startswith("values in"):
        if not given:
            raise InputError(f"it holds {held}. {quantity.ASK}, if it is one of those")
        held = given
    if held == "transmittance":
        if not take_transmittance:
            raise InputError(
                "it holds transmittance, which is not reflectance; set `transmittance` to true "
                "to store it as absorbance, log10(1/T)"
            )
        fraction = values / (100 if level > quantity.HIGHEST_FRACTION else 1)
        values, held = -np.log10(np.where(fraction > 0, fraction, np.nan)), "absorbance"
    elif held not in ("reflectance", "percent", "absorbance"):
        raise InputError(f"it holds {held}, so it is not a sample's reflectance")
    elif quantity.is_white(signs, held)[0]:
        raise InputError(quantity.WHITE)
    elif held != "absorbance":
        scale = 100 if held == "percent" else 1
        if level / scale > quantity.HIGHEST_FRACTION:
            raise InputError(
                f"its reflectance is about {level / scale:.3g}; a bad white reference?"
            )
        values, held = values / scale, "reflectance"
    seams = scan.seams or cuts
    return replace(scan, wavelengths=wavelengths, values=values, quantity=held, seams=seams)
