"""Any instrument's file: which reader takes it, and whether its spectrum is a sample."""

import re
from dataclasses import replace

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.kernels import quantity
from leafscape.spectra.library.readers import binary, text
from leafscape.spectra.library.readers.jcamp import read_jcamp
from leafscape.spectra.library.readers.scan import MOST_BANDS, Scan
from leafscape.spectra.pretreat.kernels.detectors import ascending_bands

LARGEST_FILE = 100 * 2**20
# Bruker's software, and ASD's older one, number their files: leaf.0, leaf.001.
_ENDING = re.compile(r"\.(asd|\d{1,3}|sed|sig|jdx|dx|jcm|jcamp|spc|sli)$", re.IGNORECASE)
UNKNOWN_BINARY = (
    "a binary file of a kind that leafscape does not read. It reads ASD, Bruker OPUS, Galactic SPC "
    "and ENVI .sli files; export others as CSV or JCAMP-DX"
)


def is_instrument_file(name: str) -> bool:
    """Whether a file of this name is an instrument's."""
    return bool(_ENDING.search(name))


def _read(url: str, content: bytes) -> list[Scan]:
    match files.name_of(url).rpartition(".")[2].lower():
        case "sed":
            return text.read_sed(content)
        case "sig":
            return text.read_sig(content)
        case "jdx" | "dx" | "jcm" | "jcamp":
            return read_jcamp(content)
        case "spc":
            return binary.read_spc(content)
        case "sli":
            return binary.read_envi(url, content)
        case ending if ending == "asd" or binary.ASD_SIGNATURE.match(content):
            return binary.read_asd(content)
    if content.startswith(binary.OPUS_SIGNATURE):
        return binary.read_opus(url)
    raise InputError(UNKNOWN_BINARY if is_binary(content) else "not an ASD or OPUS file")


def is_binary(content: bytes) -> bool:
    """Whether a file starts with bytes that no text has."""
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not is_utf16 and len(re.findall(rb"[\x00-\x08\x0e-\x19]", content[:4096])) > 3


def read_scans(url: str) -> list[Scan]:
    """The spectra of an instrument's file, as it holds them. Errors do not name the file."""
    with files.open_file(url) as stream:
        content = stream.read(LARGEST_FILE + 1)
    if not 0 < len(content) <= LARGEST_FILE:
        raise InputError(f"the file is empty or over {LARGEST_FILE >> 20} MB")
    with np.errstate(all="ignore"):
        scans = _read(url, content)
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
    if (held := scan.quantity) == "kubelka-munk":  # K/S = (1 - R)^2 / 2R
        ratio = np.maximum(values, 0)
        values, held = 1 + ratio - np.sqrt(ratio**2 + 2 * ratio), "reflectance"
    signs = quantity.evidence(values[None], wavelengths)
    level = signs[0, quantity.LEVEL]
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
