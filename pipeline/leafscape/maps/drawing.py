"""Global layers drawn in the Equal Earth projection, in which equal areas look equal."""

import re
from functools import cache

import matplotlib
import numpy as np
import pyproj
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colorizer import ColorizingArtist
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator

from leafscape.report.figures import figure, literal

SEA, BARE_LAND = "#eef2f4", "#d4d8d5"
SOUTH = -60.0
"""Where maps end, unless something lies further south."""
_PIXELS = 900
_MOST_POINTS = 20_000
_TITLE_INCHES, _BAR_INCHES = 0.42, 0.45
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_OWN_PALETTES = {
    "diverging": matplotlib.colormaps["BrBG"],
    "outside_inside": LinearSegmentedColormap.from_list("outside_inside", ["#d55e00", "#b5d8c4"]),
}


@cache
def parallels() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return latitudes, the y of each, and its x at 180 E, on the unit sphere.

    Parallels are straight and evenly divided, so this table is the whole projection.
    """
    lat = np.linspace(-90, 90, 361)
    half_width, y = pyproj.Proj("+proj=eqearth +R=1")(np.full_like(lat, 180), lat)
    return lat, y, half_width


def project(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y on the map for degrees, with longitudes in either convention."""
    table, y, half_width = parallels()
    lon = np.where(np.asarray(lon) > 180, np.asarray(lon) - 360, lon)
    return np.interp(lat, table, half_width) * lon / 180, np.interp(lat, table, y)


def map_figure(rows: int = 1, columns: int = 1) -> tuple[Figure, np.ndarray]:
    """Return a page-wide figure whose axes have the shape of a world map."""
    height = 4.5 / columns + _TITLE_INCHES + _BAR_INCHES
    drawing, axes = figure(rows, columns, height=height)
    # Maps all have one shape, and automatic layout would take longer than drawing them.
    drawing.set_layout_engine(None)
    drawing.subplots_adjust(
        left=0.005,
        right=0.995,
        bottom=_BAR_INCHES / (height * rows),
        top=1 - _TITLE_INCHES / (height * rows),
        wspace=0.03,
        hspace=(_TITLE_INCHES + _BAR_INCHES) * columns / 4.5,
    )
    return drawing, axes


def typeset(units: str) -> str:
    """Return CF units for people: powers raised, and nothing for a pure number."""
    raised = re.sub(r"(?<=[A-Za-z])-?\d\b", lambda power: power[0].translate(_RAISED), units)
    return "" if units == "1" else raised


def colour_map(palette: str) -> Colormap:
    """Return a matplotlib colour map by name, or ``diverging`` or ``outside_inside``."""
    return _OWN_PALETTES.get(palette) or matplotlib.colormaps[palette]


def colour_limits(values: np.ndarray, palette: str = "") -> tuple[float, float]:
    """Return a range that a few extreme cells do not stretch; about zero if ``diverging``."""
    known = values[np.isfinite(values)].astype(float)
    if not known.size:
        return 0.0, 1.0
    low, high = np.quantile(known, [0.01, 0.99])
    if low == high:
        low, high = known.min(), known.max()
    if palette == "diverging":
        high = max(abs(low), abs(high))
        low = -high
    margin = 0.0 if high > low else abs(high) / 10 or 1.0
    return float(low - margin), float(high + margin)


def draw_layer(
    ax: Axes,
    values: np.ndarray | None,
    lat: np.ndarray | None = None,
    lon: np.ndarray | None = None,
    title: str = "",
    units: str = "",
    palette: str = "viridis",
    limits: tuple[float, float] | None = None,
    points: tuple[np.ndarray, np.ndarray] | None = None,
    land: np.ndarray | None = None,
) -> None:
    """Draw a (lat, lon) layer of evenly spaced cells, with a colour bar.

    ``points`` are the latitudes and longitudes of sites to mark. Cells of the mask ``land`` that
    have no value are grey. With ``values`` None, only those two are drawn.
    """
    shown = [np.isfinite(values)] if values is not None else []
    shown += [land] if land is not None else []
    southern = [np.asarray(lat)[mask.any(axis=1)] for mask in shown]
    southern += [np.asarray(points[0])] if points is not None else []
    south = -90.0 if any((some < SOUTH).any() for some in southern) else SOUTH
    outline = _draw_globe(ax, south)
    if lat is not None and lon is not None:
        if land is not None:
            grey = ListedColormap([BARE_LAND])
            _draw_cells(ax, np.where(land, 0.0, np.nan), lat, lon, south, grey, (0, 1))
        if values is not None:
            limits = limits or colour_limits(values, palette)
            image = _draw_cells(ax, values, lat, lon, south, colour_map(palette), limits)
            _colour_bar(ax, image, values, units)
    if points is not None and len(points[0]):
        x, y = project(*points)
        every = -(-len(x) // _MOST_POINTS)
        size = float(np.clip(1500 / len(x), 0.6, 14))
        ax.scatter(x[::every], y[::every], s=size, c="black", linewidths=0, zorder=4)
    (left, bottom), (right, top) = outline.min(axis=0), outline.max(axis=0)
    ax.set(xlim=(left - 0.01, right + 0.01), ylim=(bottom - 0.01, top + 0.01), aspect="equal")
    ax.set_title(literal(title), y=1, pad=4)
    ax.set_axis_off()


def draw_scattered(
    ax: Axes,
    values: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    title: str = "",
    units: str = "",
    palette: str = "viridis",
) -> None:
    """Draw values at the centres of cells that lie in no rows and columns."""
    draw_layer(ax, None, title=title)
    low, high = colour_limits(values, palette)
    size = float(np.clip(40_000 / values.size, 0.3, 12))
    x, y = project(lat, lon)
    dots = ax.scatter(x, y, size, values, cmap=colour_map(palette), vmin=low, vmax=high, lw=0)
    # An outline keeps pale dots from vanishing in the sea, where they are few enough to have one.
    dots.set(zorder=2, edgecolor="0.4", linewidth=0.25 if size > 8 else 0)
    _colour_bar(ax, dots, values, units)


def _colour_bar(ax: Axes, drawn: ColorizingArtist, values: np.ndarray, units: str) -> None:
    low, high = drawn.get_clim()
    inches = ax.bbox.height / ax.figure.dpi
    beyond = int((values < low).any()) + 2 * int((values > high).any())
    bar = ax.figure.colorbar(
        drawn,
        cax=ax.inset_axes((0.25, -0.16 / inches, 0.5, 0.09 / inches)),
        orientation="horizontal",
        extend=("neither", "min", "max", "both")[beyond],
        ticks=MaxNLocator(5),
    )
    bar.ax.spines["outline"].set_visible(False)
    bar.ax.tick_params(labelsize=8, length=2, pad=1)
    label = literal(typeset(units))
    bar.ax.text(1.08, 0.5, label, size=8, va="center", transform=bar.ax.transAxes)


def _draw_globe(ax: Axes, south: float) -> np.ndarray:
    """Draw the sea and the graticule, and return the outline."""
    lat = np.linspace(south, 90, 76)
    meridians = [np.column_stack(project(lat, lat * 0 + lon)) for lon in range(-180, 181, 60)]
    ends = np.array([-180, 180])
    rings = [np.column_stack(project(ends * 0 + y, ends)) for y in range(-60, 61, 30) if y > south]
    outline = np.vstack([meridians[0], meridians[-1][::-1]])
    ax.add_patch(Polygon(outline, facecolor=SEA, edgecolor="#b9c2bd", linewidth=0.6, zorder=0))
    ax.add_collection(LineCollection(meridians[1:-1] + rings, colors="white", lw=0.7, zorder=1))
    return outline


def _draw_cells(
    ax: Axes,
    values: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    south: float,
    colours: Colormap,
    limits: tuple[float, float],
) -> AxesImage:
    """Give each pixel of the projected picture the value of the cell under it."""
    table, ys, half_widths = parallels()
    right, bottom, top = half_widths.max(), float(np.interp(south, table, ys)), ys[-1]
    height = round(_PIXELS * (top - bottom) / (2 * right))
    pixel_lat = np.interp(bottom + (np.arange(height) + 0.5) * (top - bottom) / height, ys, table)
    x = ((np.arange(_PIXELS) + 0.5) * 2 / _PIXELS - 1) * right
    pixel_lon = 180 * x / np.interp(pixel_lat, table, half_widths)[:, None]
    lat_step, lon_step = (np.diff(axis).mean() if len(axis) > 1 else 1.0 for axis in (lat, lon))
    row = np.floor((pixel_lat - lat[0]) / lat_step + 0.5).astype(int)[:, None]
    column = ((pixel_lon - lon[0] + lon_step / 2) % 360 / lon_step).astype(int)
    inside = (np.abs(pixel_lon) <= 180) & (row >= 0) & (row < len(lat)) & (column < len(lon))
    warped = np.asarray(values, dtype="float32")[row % len(lat), column % len(lon)]
    return ax.imshow(
        np.where(inside, warped, np.nan),
        cmap=colours,
        vmin=limits[0],
        vmax=limits[1],
        origin="lower",
        extent=(-right, right, bottom, top),
        interpolation="nearest",
        interpolation_stage="data",
        zorder=2,
    )
