"""ASD FieldSpec binary files, versions 1 to 8."""

import re
import struct

import numpy as np

from leafscape.errors import InputError
from leafscape.spectra.library.readers.scan import Scan

SIGNATURE = re.compile(rb"ASD|asd|as[2-8]")
_HEADER_BYTES = 484
_REFERENCE_HEADER = struct.Struct("<hddH")  # taken or not, two times, length of a description
_NUMBER_FORMATS = {0: "<f4", 1: "<i4", 2: "<f8"}
_RAW, _REFLECTANCE, _TRANSMITTANCE, _ABSORBANCE = 0, 1, 6, 8
_OTHER_MODES = {2: "radiance", 3: "values with no units", 4: "irradiance", 5: "a quality index"}


def read_asd(content: bytes) -> list[Scan]:
    """The target over its white reference or, without one, the numbers that the file stores."""
    if not SIGNATURE.match(content) or len(content) < _HEADER_BYTES:
        raise InputError("not an ASD file, or cut short within its header")
    mode, number_format = content[186], _NUMBER_FORMATS.get(content[199])
    first, step = struct.unpack_from("<ff", content, 191)
    (bands,) = struct.unpack_from("<H", content, 204)
    (serial,) = struct.unpack_from("<H", content, 400)
    seams = [seam for seam in struct.unpack_from("<ff", content, 444) if 0 < seam < 1e5]
    if number_format is None or not (0 < first < 1e5 and 0 < step < 1e3):
        raise InputError("the ASD header is damaged: its wavelengths or number format are invalid")
    values, end = _spectrum(content, _HEADER_BYTES, bands, number_format)
    quantity = _OTHER_MODES.get(mode, "raw counts with no white reference")
    if content.startswith(b"ASD"):
        # Version 1 has no reference block, and stores the ratio itself.
        quantity = "reflectance" if mode == _REFLECTANCE else quantity
    elif mode in (_RAW, _REFLECTANCE, _TRANSMITTANCE, _ABSORBANCE):
        if len(content) < end + _REFERENCE_HEADER.size:
            raise InputError("the ASD file is cut short before its white reference")
        taken, _, _, described = _REFERENCE_HEADER.unpack_from(content, end)
        if taken:
            start = end + _REFERENCE_HEADER.size + described
            white, _ = _spectrum(content, start, bands, number_format)
            values = values / np.where(white == 0, np.nan, white)
            quantity = "transmittance" if mode == _TRANSMITTANCE else "reflectance"
    wavelengths = first + step * np.arange(bands)
    return [Scan(wavelengths, values, quantity, seams, instrument=f"ASD {serial}")]


def _spectrum(content: bytes, start: int, bands: int, form: str) -> tuple[np.ndarray, int]:
    end = start + bands * np.dtype(form).itemsize
    if len(content) < end:
        raise InputError(f"the ASD file is cut short: {len(content)} bytes of at least {end}")
    return np.frombuffer(content, form, bands, start).astype(float), end
