"""Images as bytes a channel, upright, with the resolution that a scanner recorded."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels.masks import MOST_OBJECTS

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
# Damaged metadata spoils no pixels.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


@dataclass(frozen=True)
class Page:
    """One image of a file."""

    pixels: np.ndarray
    """Bytes (row, column, channel), with one channel or three."""
    opacity: np.ndarray | None
    step: tuple[float, float] = (1, 1)
    """How many of the file's pixels lie along one of these square ones, in x and in y."""
    pixels_per_cm: float | None = None
    """Along the file's x."""
    labels: np.ndarray | None = None
    """A number for each object, if the image is an instance mask."""


def _resolution(image: Image.Image) -> tuple[float, float]:
    """Dots an inch in x and y, once the image is upright; NaN if it states none."""
    across, down = (float(value) for value in image.info.get("dpi", (0, 0)))
    if not (0 < across < 1e6 and across / 8.01 < down < across * 8.01):
        return math.nan, math.nan
    if abs(across - down) <= 0.5:
        return across, across
    is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (down, across) if is_turned else (across, down)


def _scanner_resolution(image: Image.Image, across: float) -> float | None:
    if math.isnan(across):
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


def _instance_labels(image: Image.Image) -> np.ndarray | None:
    """Numbers from 1 for the objects of a mask with a flat level or colour for each, on black."""
    if image.format == "JPEG" or image.mode not in ("L", "P", "I", "I;16", "I;16B", "RGB"):
        return None
    if image.mode == "RGB" and image.getcolors(256) is None:
        return None
    values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if values.ndim == 3:
        values = values.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    rim = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if np.mean(rim == 0) < 0.5:
        return None
    # In a picture, the levels along an edge are blends, which have no pixel amid their like.
    changes = values[:, 1:] != values[:, :-1]
    if changes.mean() > 0.2:
        return None
    levels = np.union1d(values[:, 1:][changes], [0])
    if not 2 < len(levels) <= MOST_OBJECTS or levels[0] < 0:
        return None
    labels = np.searchsorted(levels, values).astype(np.uint16)
    flat = labels[cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0]
    sizes, cores = (np.bincount(x, minlength=len(levels) + 1) for x in (labels.ravel(), flat))
    solid = (cores > 0.2 * sizes)[: len(levels)]
    return labels if solid.mean() > 0.8 else None


def page_of(image: Image.Image, most_pixels: int) -> Page:
    """An image, upright, with square pixels, and small enough to work on."""
    width, height = image.size
    if width * height > most_pixels:
        raise InputError(
            f"{width:,} x {height:,} pixels is past the limit of {most_pixels:,}; shrink the "
            f"image or raise max_pixels"
        )
    across, down = _resolution(image)
    resolution = _scanner_resolution(image, across)
    ImageOps.exif_transpose(image, in_place=True)
    aspect = np.ones(2) if math.isnan(across) else np.array([across, down]) / min(across, down)
    shrunk = math.ceil(math.sqrt(width * height / aspect.prod() / WORKING_PIXELS))
    step = (aspect * shrunk).tolist()
    size = (max(1, int(image.width / step[0])), max(1, int(image.height / step[1])))
    labels = _instance_labels(image) if step == [1, 1] else None
    image = _as_bytes(image)
    if (aspect != 1).any():
        covered = (min(image.width, size[0] * step[0]), min(image.height, size[1] * step[1]))
        image = image.resize(size, Image.Resampling.BOX, (0, 0, *covered))
    elif shrunk > 1:
        image = image.reduce(shrunk)
    values = np.atleast_3d(np.asarray(image))
    pixels, opacity = (values[..., :-1], values[..., -1]) if "A" in image.mode else (values, None)
    if pixels.shape[2] == 3 and (pixels[::4, ::4, 1:] == pixels[::4, ::4, :1]).all():
        pixels = pixels[..., :1]
    if 0 < (top := int(pixels.max())) < 32:  # a mask of zeros and ones, or 12 bits of 16
        pixels = pixels * np.uint8(255 // top)
    return Page(np.ascontiguousarray(pixels), opacity, (step[0], step[1]), resolution, labels)


def image_of(array: np.ndarray) -> Image.Image:
    """An array (row, column) or (row, column, channel) of any type of number as an image."""
    values = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
        raise InputError(f"need an image of rows, columns and channels, found shape {array.shape}")
    if values.ndim == 3 and values.shape[2] > 4:
        raise InputError(f"need the channels last, and at most four; found shape {array.shape}")
    if values.dtype.kind in "iu" and values.ndim == 2 and values.dtype != np.uint8:
        return Image.fromarray(values.astype(np.int32))
    if values.dtype != np.uint8:
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).clip(0)
        top = float(values.max())
        values = (values * (255 / top if top > 255 else 255 if top <= 1 else 1)).round()
    return Image.fromarray(values.astype(np.uint8))


def read_pages(content: bytes, most_pixels: int) -> Iterator[Page]:
    """The image in a file, or each page of a TIFF but its thumbnails."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        if count > MOST_PAGES:
            raise InputError(f"{count:,} pages is past the limit of {MOST_PAGES}")
        for number in range(count):
            image.seek(number)
            if number == 0 or not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
                yield page_of(image, most_pixels)
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError("not a JPEG, PNG or TIFF image, or its header is damaged") from None
    except Exception as error:  # decoders raise whatever their parsers raise
        raise InputError(f"the image is damaged: {error}") from error
