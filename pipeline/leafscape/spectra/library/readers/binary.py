"""Binary files: ASD FieldSpec (versions 1 to 8), Bruker OPUS, Galactic SPC and ENVI libraries."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.readers.headings import axis_in_nanometres, stated_unit
from leafscape.spectra.library.readers.scan import Scan, quantity_in

OPUS_SIGNATURE = b"\n\n\xfe\xfe"
ASD_SIGNATURE = re.compile(rb"ASD|asd|as[2-8]")
_HEADER_BYTES = 484
_REFERENCE_HEADER = struct.Struct("<hddH")  # taken or not, two times, length of a description
_NUMBER_FORMATS = {0: "<f4", 1: "<i4", 2: "<f8"}
_RAW, _REFLECTANCE, _TRANSMITTANCE, _ABSORBANCE = 0, 1, 6, 8
_OTHER_MODES = {2: "radiance", 3: "values with no units", 4: "irradiance", 5: "a quality index"}
# An OPUS file holds several blocks of one measurement; the first of these is the one to take.
_OPUS_BLOCKS = {
    "r": "reflectance",
    "a": "absorbance",
    "logr": "absorbance",
    "km": "kubelka-munk",
    "t": "transmittance",
}
_SPC_UNITS = {"XNMETR": "nm", "XUMETR": "um", "XWAVEN": "cm-1"}
_SPC_VALUES = {
    "YREFLEC": "reflectance",
    "YABSRB": "absorbance",
    "YLOGDR": "absorbance",
    "YKMONK": "kubelka-munk",
    "YTRANS": "transmittance",
}


def read_asd(content: bytes) -> list[Scan]:
    """The target over its white reference or, without one, the numbers that the file stores."""
    if not ASD_SIGNATURE.match(content) or len(content) < _HEADER_BYTES:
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


@contextmanager
def _parsing(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # these libraries raise whatever their parsers raise
        raise InputError(f"cannot be read as {kind}; is it damaged? ({error!s:.80})") from error


def _labelled(
    wavelengths: np.ndarray, values: np.ndarray, label: str, instrument: str = ""
) -> Scan:
    return Scan(
        wavelengths, values.astype(float), quantity_in(label, values), instrument=instrument
    )


def read_opus(url: str) -> list[Scan]:
    """The block that is the sample over its reference, and not their single beams."""
    import brukeropus

    with files.local_copy(url) as path, _parsing("a Bruker OPUS file"):
        opus = brukeropus.read_opus(path)
        if not (found := [key for key in _OPUS_BLOCKS if key in opus.all_data_keys]):
            raise InputError("the OPUS file has no block of reflectance or absorbance")
        block = getattr(opus, found[0])
        label, instrument = _OPUS_BLOCKS[found[0]], f"Bruker {opus.ins or ''}".strip()
        spectra = np.atleast_2d(block.y)
        return [_labelled(1e7 / block.wn, y, label, instrument) for y in spectra]


def read_spc(content: bytes) -> list[Scan]:
    """Every subfile of a Galactic (Thermo GRAMS) file."""
    from spc_io.low_level import SpcRaw

    if content[1:2] != b"K":
        raise InputError("not an SPC file in the format of 1996 or later; export it as JCAMP-DX")
    with _parsing("a Galactic SPC file"):
        spc = SpcRaw.from_bytes_io(io.BytesIO(content))
        header, scans = spc.main_header, []
        if str(header.fxtype) not in ("XARB", *_SPC_UNITS):
            raise InputError("its x axis is neither wavelength nor wavenumber")
        for subfile in spc.subs:
            if not header.ftflgs.TMULTI:
                subfile.header.subexp = header.fexp  # a lone subfile's own exponent is not set
            given = [x for x in (subfile.xarray, spc.xarray) if x is not None]
            x = given[0] if given else np.linspace(header.ffirst, header.flast, header.fnpts)
            unit = _SPC_UNITS.get(str(header.fxtype))
            wavelengths = axis_in_nanometres(x.astype(float), unit, "the numbers of its x axis")
            scans.append(
                _labelled(wavelengths, subfile.yarray, _SPC_VALUES.get(str(header.fytype), ""))
            )
        return scans


def envi_header(url: str) -> str | None:
    """The header that lies beside an ENVI library."""
    stems = (url.rpartition(".")[0], url)
    names = (f"{stem}.{ending}" for stem in stems for ending in ("hdr", "HDR"))
    return next(filter(files.exists, names), None)


def read_envi(url: str, content: bytes) -> list[Scan]:
    """Every spectrum of an ENVI spectral library, which is reflectance unless it says otherwise."""
    from spectral.io import envi

    if (header_url := envi_header(url)) is None:
        raise InputError("an ENVI library needs its .hdr file beside it")
    with files.local_copy(header_url) as path, _parsing("an ENVI spectral library"):
        header = envi.read_envi_header(path)
        form = envi.gen_params(header)
        stored = np.frombuffer(content, form.dtype, form.nrows * form.ncols, form.offset)
        spectra = stored.reshape(form.nrows, form.ncols).astype(float)
        spectra[spectra == float(header.get("data ignore value", "nan"))] = np.nan
        spectra[:, np.array(header.get("bbl", [1] * form.ncols), dtype=float) == 0] = np.nan
        spectra /= float(header.get("reflectance scale factor", 1))
        x = np.array(header["wavelength"], dtype=float).reshape(form.ncols)
        unit = stated_unit(header.get("wavelength units", ""))
        wavelengths = axis_in_nanometres(x, unit, "the header's wavelengths")
        title = header.get("z plot titles", [""])[-1]
        label = "reflectance" if title.lower() in ("", "value", "data value") else title
        # One scale holds for the file: a dark spectrum in percent is no fraction.
        held = quantity_in(label, spectra)
        names = header.get("spectra names", [""] * form.nrows)
        return [
            Scan(wavelengths, values, held, title=name)
            for name, values in zip(names, spectra, strict=True)
        ]
