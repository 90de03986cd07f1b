"""Layers drawn as maps: the globe in the Equal Earth projection, and a region as it lies."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import contourpy
import matplotlib
import numpy as np
import pyproj
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from leafscape.geo.grid import Grid
from leafscape.report.figures import figure, literal

SEA, BARE_LAND = "#eef2f4", "#d4d8d5"
SOUTH = -60.0
"""Where maps end, unless something lies further south."""
_PIXELS_PER_INCH = 130
_FADE, _HATCH = 0.55, 0.35  # toward white, and of the brightness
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


def _is_regional(grid: Grid) -> bool:
    return grid.box.width < 359 or grid.box.north - grid.box.south < 100


def map_figure(
    rows: int = 1, columns: int = 1, grid: Grid | None = None
) -> tuple[Figure, np.ndarray]:
    """Return a page-wide figure whose axes have the shape of a world map, or of a regional grid."""
    inches = 4.5 / columns
    if grid is not None and _is_regional(grid):
        south, north, *_ = grid.box
        shape = (north - south) / (grid.box.width * np.cos(np.radians((south + north) / 2)))
        inches = float(np.clip(9.8 / columns * shape, 1, 4.5))
    height = inches + _TITLE_INCHES + _BAR_INCHES
    drawing, axes = figure(rows, columns, height=height)
    # Maps all have one shape, and automatic layout would take longer than drawing them.
    drawing.set_layout_engine(None)
    drawing.subplots_adjust(
        left=0.005,
        right=0.995,
        bottom=_BAR_INCHES / (height * rows),
        top=1 - _TITLE_INCHES / (height * rows),
        wspace=0.03,
        hspace=(_TITLE_INCHES + _BAR_INCHES) / inches,
    )
    return drawing, axes


def typeset(units: str) -> str:
    """Return CF units for people: powers raised, and nothing for a pure number."""
    raised = re.sub(r"(?<=[A-Za-z])-?\d\b", lambda power: power[0].translate(_RAISED), units)
    return "" if units == "1" else raised


def degrees_label(degrees: float, sides: str) -> str:
    """Return a latitude (``sides`` is ``NS``) or a longitude (``EW``) for people."""
    degrees = round(degrees - 360 * (degrees > 180), 6)
    return f"{abs(degrees):g}°{sides[int(degrees < 0)]}"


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
    faded: np.ndarray | None = None,
    hatched: np.ndarray | None = None,
    bar: bool = True,
) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Draw a (lat, lon) layer with a colour bar, and return the projection that it is in.

    ``points`` are the latitudes and longitudes of sites to mark. The mask ``land`` gets a
    coastline, and is grey where it has no value. Cells of the other two masks are doubtful.
    """
    grid = None if lat is None or lon is None else Grid.around(lat, lon)
    if grid is not None and _is_regional(grid):
        place, pixels, extent = _draw_region(ax, grid)
    else:
        shown = [np.isfinite(values)] if values is not None else []
        shown += [land] if land is not None else []
        southern = [np.asarray(lat)[mask.any(axis=1)] for mask in shown]
        southern += [np.asarray(points[0])] if points is not None else []
        south = -90.0 if any((some < SOUTH).any() for some in southern) else SOUTH
        place, (pixels, extent) = project, _draw_globe(ax, south)
    view = ax.get_xlim(), ax.get_ylim()
    if grid is not None:
        colours = np.zeros((*grid.shape, 4), np.uint8)
        if land is not None:
            colours[land] = np.multiply(to_rgba(BARE_LAND), 255)
            x, y = place(*_coast(land.tobytes(), grid.lat.tobytes(), grid.lon.tobytes()))
            ax.plot(x, y, color="#46504b", linewidth=0.35, zorder=3)
        if values is not None:
            limits, known = limits or colour_limits(values, palette), np.isfinite(values)
            scale = ScalarMappable(Normalize(*limits), colour_map(palette))
            colours[known] = scale.to_rgba(values[known], bytes=True)
            if bar:
                _colour_bar(ax, scale, values, units)
        if faded is not None:
            colours[faded, :3] += (_FADE * (255 - colours[faded, :3])).astype(np.uint8)
        picture = _warped(colours, hatched, *grid.locate(*pixels))
        ax.imshow(picture, origin="lower", extent=extent, interpolation="none", zorder=2)
    if points is not None and len(points[0]):
        x, y = place(*points)
        every = -(-len(x) // _MOST_POINTS)
        size = float(np.clip(1500 / len(x), 0.6, 14))
        ax.scatter(x[::every], y[::every], s=size, c="black", linewidths=0, zorder=4)
    ax.set(xlim=view[0], ylim=view[1], aspect="equal")
    ax.set_title(literal(title), y=1, pad=4)
    ax.set_axis_off()
    return place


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


def _colour_bar(ax: Axes, drawn: ScalarMappable, values: np.ndarray, units: str) -> None:
    """Draw it from shapes and text. Matplotlib's own takes longer than the map."""
    low, high = drawn.get_clim()
    below: Any = ax.transAxes
    inches = ax.figure.dpi_scale_trans + ScaledTranslation(0.5, 0, below)
    half, top, bottom = (
        ax.get_position(True).width * ax.figure.bbox.width / ax.figure.dpi / 4,
        -0.07,
        -0.16,
    )
    edges = np.linspace(-half, half, 65)
    shapes = [[(x, top), (half, top), (half, bottom), (x, bottom)] for x in edges[:-1]]
    shades = list(np.linspace(low, high, 64))
    for side, end, beyond in ((-1, low, values < low), (1, high, values > high)):
        if beyond.any():
            tip = side * (half + 0.12), (top + bottom) / 2
            shapes.append([(side * half, top), tip, (side * half, bottom)])
            shades.append(end)
    style: dict[str, Any] = {"transform": inches, "clip_on": False}
    colours = drawn.to_rgba(np.array(shades))
    ax.add_collection(PolyCollection(shapes, color=colours, lw=0, **style), autolim=False)
    for tick in MaxNLocator(5).tick_values(low, high):
        if low <= tick <= high:
            x, label = np.interp(tick, (low, high), (-half, half)), f"{round(tick, 12) + 0:g}"
            ax.text(x, bottom - 0.04, label, size=8, ha="center", va="top", **style)
    ax.text(half + 0.2, (top + bottom) / 2, literal(typeset(units)), size=8, va="center", **style)


def _pixel_centres(ax: Axes, extent: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The x of each column and the y of each row of a picture that fills the axes."""
    left, right, bottom, top = extent
    per_unit = min(ax.bbox.width / (right - left), ax.bbox.height / (top - bottom))
    per_unit *= _PIXELS_PER_INCH / ax.figure.dpi
    x, y = (
        np.linspace(low, high, 2 * max(round((high - low) * per_unit), 1) + 1)[1::2]
        for low, high in ((left, right), (bottom, top))
    )
    return x, y[:, None]


def _draw_globe(ax: Axes, south: float) -> tuple[tuple[np.ndarray, np.ndarray], Any]:
    """Draw the sea and the graticule. Return the pixels' places, and the picture's extent."""
    lat = np.linspace(south, 90, 76)
    meridians = [np.column_stack(project(lat, lat * 0 + lon)) for lon in range(-180, 181, 60)]
    ends = np.array([-180, 180])
    rings = [np.column_stack(project(ends * 0 + y, ends)) for y in range(-60, 61, 30) if y > south]
    outline = np.vstack([meridians[0], meridians[-1][::-1]])
    ax.add_patch(Polygon(outline, facecolor=SEA, edgecolor="#b9c2bd", linewidth=0.6, zorder=0))
    ax.add_collection(LineCollection(meridians[1:-1] + rings, colors="white", lw=0.7, zorder=1))
    table, ys, half_widths = parallels()
    right, bottom, top = half_widths.max(), float(np.interp(south, table, ys)), ys[-1]
    ax.set(xlim=(-right - 0.01, right + 0.01), ylim=(bottom - 0.01, top + 0.01))
    x, y = _pixel_centres(ax, (-right, right, bottom, top))
    lon = 180 * x / np.interp(y, ys, half_widths)
    places = np.interp(y, ys, table), np.where(np.abs(lon) <= 180, lon, np.nan)
    return places, (-right, right, bottom, top)


def _draw_region(ax: Axes, grid: Grid) -> tuple[Any, tuple[np.ndarray, np.ndarray], Any]:
    """As ``_draw_globe``, for a box that is true to scale along its middle; also its projection."""
    south, north, west, east = grid.box
    squeeze, middle = np.cos(np.radians((south + north) / 2)), (west + east) / 2

    def place(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return ((np.asarray(lon) - middle + 180) % 360 - 180) * squeeze, np.asarray(lat)

    right = (east - middle) * squeeze
    corners = [(-right, south), (right, south), (right, north), (-right, north)]
    ax.add_patch(Polygon(corners, facecolor=SEA, edgecolor="#b9c2bd", linewidth=0.6, zorder=0))
    ax.set(xlim=(-right, right), ylim=(south, north))
    style: dict[str, Any] = {"size": 6.5, "color": "#3c4641", "zorder": 5, "clip_on": True}
    style["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.6}
    for low, high, sides in ((south, north, "NS"), (west, east, "EW")):
        for tick in MaxNLocator(4).tick_values(low, high):
            if 0.08 < (tick - low) / (high - low) < 0.95:
                label = degrees_label(tick, sides)
                if sides == "NS":
                    ax.text(-right, tick, label, va="center", **style)
                else:
                    ax.text(
                        (tick - middle) * squeeze, south, label, ha="center", va="bottom", **style
                    )
    x, y = _pixel_centres(ax, (-right, right, south, north))
    return place, (y, middle + x / squeeze), (-right, right, south, north)


@lru_cache(maxsize=2)  # a report draws one coast many times
def _coast(land: bytes, lat: bytes, lon: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The latitudes and longitudes of a mask's outline, with NaN between its pieces."""
    rows, columns = np.frombuffer(lat), np.frombuffer(lon)
    mask = np.frombuffer(land, bool).reshape(len(rows), len(columns))
    if min(mask.shape) < 2:
        return np.empty(0), np.empty(0)
    contours = contourpy.contour_generator(columns, rows, mask * 1.0, line_type="ChunkCombinedNan")
    line: Any = contours.lines(0.5)[0][0]
    x, y = np.empty((2, 0)) if line is None else line.T
    if np.ptp(columns) > 350:  # a piece must not be joined across the map's edge
        x[1:][np.diff(x > 180)] = np.nan
    return y, x


def _warped(
    colours: np.ndarray, hatched: np.ndarray | None, row: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """Give each pixel the colour of the cell under it."""
    cell = row * colours.shape[1] + column
    picture = colours.reshape(-1, 4).take(cell, axis=0, mode="clip")
    picture[(row < 0) | (column < 0)] = 0
    if hatched is not None:
        stripes = np.subtract(*np.ogrid[: cell.shape[0], : cell.shape[1]]) % 5 == 0
        stripes &= hatched.take(cell, mode="clip")
        picture[stripes, :3] = picture[stripes, :3] * _HATCH
    return picture
