"""Images as bytes a channel, upright, with the resolution that a scanner recorded."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps

from leafscape.errors import InputError

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif")
WORKING_PIXELS = 20_000_000
"""Larger images are shrunk by a whole factor before they are segmented."""
MOST_PAGES = 500

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF")
# Screens and editors write 72, 96, 120, 144 or 192, and cameras 180, 314 or 350.
_SCANNER_DPI = (100, 150, 200, 240, 250, 300, 360, 400, 500, 600, 720, 800, 900, 1000, 1200)
_NO_SCANNER = re.compile(
    r"matplotlib|eos|powershot|ixus|nikon|sony|olympus|panasonic|pentax|leica|fujifilm|iphone|ipad"
    r"|galaxy|pixel|huawei|xiaomi|gopro|camera|lightroom",
    re.IGNORECASE,
)
_EXPOSURE = (ExifTags.Base.ExposureTime, ExifTags.Base.FNumber, ExifTags.Base.FocalLength)
_ORIGIN = (ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.Base.Software)

# The limit is ours, checked before decoding and named in its message.
Image.MAX_IMAGE_PIXELS = None


@dataclass(frozen=True)
class Page:
    """One image of a file."""

    pixels: np.ndarray
    """Bytes (row, column, channel), with one channel or three."""
    opacity: np.ndarray | None
    shrunk: int
    """How many of the file's pixels lie along one of these."""
    pixels_per_cm: float | None


def _scanner_resolution(image: Image.Image) -> float | None:
    across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
    if not math.isfinite(across) or abs(across - down) > 0.5:
        return None
    dpi = round(across)
    if dpi not in _SCANNER_DPI and not (dpi > 1200 and dpi % 400 == 0):
        return None
    exif = image.getexif()
    tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    origin = " ".join(str(tags.get(tag, "")) for tag in _ORIGIN) + image.info.get("Software", "")
    if any(tag in tags for tag in _EXPOSURE) or _NO_SCANNER.search(origin):
        return None
    return dpi / 2.54


def _as_bytes(image: Image.Image) -> Image.Image:
    """The image as L, RGB, LA or RGBA."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        values -= min(0, values.min())
        values *= 255 / (values.max() or 1)
        return Image.fromarray(values.round().astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    return image if image.mode == mode else image.convert(mode)


def _page(image: Image.Image, most_pixels: int) -> Page:
    width, height = image.size
    if width * height > most_pixels:
        raise InputError(
            f"{width:,} x {height:,} pixels is past the limit of {most_pixels:,}; shrink the "
            f"image or raise max_pixels"
        )
    resolution = _scanner_resolution(image)
    shrunk = math.ceil(math.sqrt(width * height / WORKING_PIXELS))
    ImageOps.exif_transpose(image, in_place=True)
    image = _as_bytes(image)
    values = np.atleast_3d(np.asarray(image.reduce(shrunk) if shrunk > 1 else image))
    pixels, opacity = (values[..., :-1], values[..., -1]) if "A" in image.mode else (values, None)
    if pixels.shape[2] == 3 and not np.ptp(pixels[::4, ::4], axis=2).any():
        pixels = pixels[..., :1]
    if 0 < (top := int(pixels.max())) < 32:  # a mask of zeros and ones, or 12 bits of 16
        pixels = pixels * np.uint8(255 // top)
    return Page(np.ascontiguousarray(pixels), opacity, shrunk, resolution)


def read_pages(content: bytes, most_pixels: int) -> Iterator[Page]:
    """The image in a file, or each page of a TIFF but its thumbnails."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about damaged metadata
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        if count > MOST_PAGES:
            raise InputError(f"{count:,} pages is past the limit of {MOST_PAGES}")
        for number in range(count):
            image.seek(number)
            if number == 0 or not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
                yield _page(image, most_pixels)
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError("not a JPEG, PNG or TIFF image, or its header is damaged") from None
    except Exception as error:  # decoders raise whatever their parsers raise
        raise InputError(f"the image is damaged: {error}") from error
