"""Leaves from images, files and outlines that are given in Python."""

import os
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.shapes.outlines import importing
from leafscape.shapes.outlines.corrections import read_corrections
from leafscape.shapes.outlines.readers import images, leaves
from leafscape.shapes.outlines.readers.leaves import Reading
from leafscape.shapes.outlines.readers.outline import Outline, checked
from leafscape.shapes.outlines.readers.sources import leaf_sources

_AXES = (("y", "row", "height"), ("x", "column", "col", "width"))


def _page(image: Any) -> images.Page:
    if isinstance(image, Image.Image):
        # Turning it upright changes it, and a copy forgets the format.
        copy = image.copy()
        copy.format = image.format
        return images.page_of(copy, Reading.max_pixels)
    if dims := getattr(image, "dims", ()):
        named = [name for names in _AXES for name in names if name in dims]
        image = image.transpose(*named, ...) if len(named) == 2 else image
    return images.page_of(images.image_of(np.asarray(image)), Reading.max_pixels)


def find_leaves(image: Any) -> list[np.ndarray]:
    """Find the leaves in a scan, a photo or a mask.

    Parameters
    ----------
    image : array, PIL image, path or URL
        An array is (row, column) or (row, column, channel), in RGB order. Floats run from 0 to 1.

    Returns
    -------
    list of ndarray
        Each leaf's outline as (n, 2) x and y in pixels, from the top of the image down. The list
        is empty if there is no leaf.

    See Also
    --------
    measure_leaves : Their sizes and shapes, and what else was in the image.
    """
    if isinstance(image, str | os.PathLike):
        url = Runner().locate(image)
        if files.is_folder(url):
            raise InputError(f"{files.redact(url)}: need an image; measure_leaves takes a folder")
        try:
            pages = list(images.read_pages(files.read_bytes(url), Reading.max_pixels))
        except InputError as error:
            raise InputError(f"{files.redact(url)}: {error}") from None
    else:
        pages = [_page(image)]
    findings = (leaves.page_leaves(page, 1, Reading())[1] for page in pages)
    return [(x + 0.5) * found.page.step - 0.5 for found in findings for x, _ in found.leaves]


def as_outlines(outlines: Any) -> list[Outline]:
    """Outlines from a sequence of (n, 2) arrays, or from an array (leaf, point, 2)."""
    found = []
    for number, given in enumerate(outlines):
        try:
            points = np.asarray(given, float)
            if points.ndim != 2 or points.shape[1] != 2:
                raise InputError(f"need an (n, 2) array of x and y, found shape {points.shape}")
            found.append(checked(points))
        except (InputError, ValueError, TypeError) as error:
            raise InputError(f"outline {number}: {error}") from None
    if not found:
        raise InputError("there are no outlines")
    return found


def _in_memory(source: Any, reading: Reading, corrections: Any) -> importing.Batch:
    shape = getattr(source, "shape", None)
    if isinstance(source, Image.Image) or (shape and len(shape) > 1 and shape[-1] != 2):
        own = (
            [] if corrections is None else read_corrections(corrections, ["image"]).get("image", [])
        )
        name, found = "image", leaves.page_leaves(_page(source), 1, reading, own)[0]
    elif corrections is not None:
        raise InputError("corrections apply to images and files, not to outlines in memory")
    else:
        name, found = "outlines", [*as_outlines([source] if shape and len(shape) == 2 else source)]
    batch = importing.Batch()
    batch.add(name, "", leaves.with_given_scale(found, reading))
    return batch


def gather(
    runner: Runner, source: Any, reading: Reading, corrections: Any = None
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The table of a library, and each leaf's points, with no file written."""
    others: list[str] = []
    corrections, shown = runner.locate(corrections), "the image"
    if isinstance(source, str | os.PathLike):
        with runner.listing_omissions():
            sources, others = leaf_sources(shown := runner.locate(source))
        names = [source.name for source in sources]
        own = {} if corrections is None else read_corrections(corrections, names)
        tasks = [importing.Task(source, own.get(source.name, ())) for source in sources]
        parts = [tasks[batch] for batch in importing.batches_of(sources)]
        batches = runner.map(importing.read_batch, parts, shared={"reading": reading})
    else:
        batches = [_in_memory(source, reading, corrections)]
    whole = importing.Batch()
    for batch in batches:
        for name, rows in vars(batch).items():
            getattr(whole, name).extend(rows)
    contents = whole.contents()
    contents.leaves["row"] = contents.leaves.index
    contents = importing.without_annotated_images(contents)
    importing.require_leaves(contents, shown)
    importing.list_omissions(runner, contents.omissions, others)
    return contents.leaves, [whole.points[row].astype(float) for row in contents.leaves["row"]]
