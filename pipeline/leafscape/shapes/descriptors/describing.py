"""The descriptors of images and outlines that are given in Python."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import current_runner
from leafscape.io.stores import stamp
from leafscape.shapes.descriptors import store
from leafscape.shapes.descriptors.store import ARRAYS, COLUMNS, CurveSettings, Description
from leafscape.shapes.outlines.finding import gather
from leafscape.shapes.outlines.readers.leaves import ScaleSettings

_TASK_LEAVES = 64


def _describe(outlines: list[np.ndarray], how: Description) -> dict[str, np.ndarray]:
    return how.describe(outlines)


def describe_leaves(leaves: Any, *, corrections: Any = None, **settings: Any) -> xr.Dataset:
    """Find leaves, and compute every descriptor of each.

    Parameters
    ----------
    leaves : image, outlines, path or URL
        An image as :func:`find_leaves` takes it; one (n, 2) outline or a sequence of them; or a
        file, folder or zip of images and outline files.
    corrections : DataFrame or path, optional
        As for the job ``leaf_shapes``. The ``file`` of an image in memory is ``image``.
    **settings
        The scale, as ``pixels_per_cm``, ``reference_area`` or ``marker_spacing``; ``tps_unit`` and
        ``max_pixels``; and ``rings``, ``thresholds``, ``bandwidth``, ``ring_spacing``, ``points``
        and ``harmonics``. All are as in the steps ``leaf_outlines`` and ``leaf_descriptors``.

    Returns
    -------
    xarray.Dataset
        The variables of ``shapes.zarr``, along ``leaf``. The attribute ``left_out`` lists the
        objects and files that gave no leaf.
    """
    scale = {name: settings.pop(name) for name in ScaleSettings.model_fields if name in settings}
    reading, how = (
        ScaleSettings.checked(**scale).reading,
        CurveSettings.checked(**settings).description(),
    )
    runner = current_runner()
    table, outlines = gather(runner, leaves, reading, corrections)
    tasks = [outlines[first : first + _TASK_LEAVES] for first in range(0, len(table), _TASK_LEAVES)]
    parts = runner.map(_describe, tasks, shared={"how": how})
    values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    values |= store.scaled_columns(table, values)
    variables = {
        name: (x.dims, values[name].astype(x.dtype), {"units": x.units, "long_name": x.long_name})
        for name, x in (ARRAYS | COLUMNS).items()
    }
    coords = store.leaf_coords(table) | how.coords()
    return runner.annotated(xr.Dataset(variables, coords, how.as_attrs() | stamp(store.KIND)))


def measure_leaves(leaves: Any, *, corrections: Any = None, **settings: Any) -> pd.DataFrame:
    """Find leaves, and tabulate their sizes and traditional descriptors.

    Parameters
    ----------
    leaves, corrections, **settings
        As for :func:`describe_leaves`.

    Returns
    -------
    pandas.DataFrame
        A row a leaf, as ``leaves.csv`` begins: ``area``, ``perimeter``, ``circularity``, ``flags``
        and so on. Sizes are in the ``unit`` of their row.
    """
    described = describe_leaves(leaves, corrections=corrections, **settings)
    table = store.leaf_table(described)
    table.attrs = {name: described.attrs[name] for name in ("left_out", "credits")}
    return table
