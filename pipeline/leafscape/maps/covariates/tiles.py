"""Bring covariates and cover from their sources onto one tile of the map's grid."""

from dataclasses import dataclass

import numpy as np

from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import KM_PER_DEGREE, Raster
from leafscape.maps.covariates.kernels import land_cover
from leafscape.maps.covariates.kernels.climate import TEMPERATE, climate_zones
from leafscape.maps.covariates.public_grids import HALF_DEGREE, LAND_COVER_GRID, Fields
from leafscape.maps.covariates.store import NO_ZONE
from leafscape.maps.covariates.user_grids import GridFile, LayerFile, open_covariate, open_cover
from leafscape.maps.pfts import COVER_FORMS, ZONES, PftScheme
from leafscape.stats.compiled import frozen

# Less than this is the residue of rounding, and not worth a prediction.
_LEAST_COVER = 1e-5
# Smooth rules leave a trace of every life form, each of which would cost a prediction.
_TRACE = 0.0075


@dataclass(frozen=True)
class Sources:
    """Everything that a tile is made from. Cover is the user's, ``land_cover``'s, or none."""

    scheme: PftScheme
    zones: str
    fill_km: float
    public: list[Fields]
    layers: dict[str, LayerFile]
    indicators: Fields | None
    cover: GridFile | None = None
    land_cover: np.ndarray | None = None
    life_form_shares: Fields | None = None


@dataclass(frozen=True)
class _Window:
    grid: Grid
    rows: slice
    columns: slice

    def edges(self, taller: int = 0, wider: int = 0) -> tuple[np.ndarray, np.ndarray]:
        part, step = self.grid.part(self.rows, self.columns), self.grid.resolution
        (south, _, west, _), (rows, columns) = part.box, part.shape
        # Counting from the globe's corner gives a region the very edges of the global grid.
        first = round((south + 90) / step)
        down = np.arange(max(first - taller, 0), min(first + rows + taller, self.grid.rows) + 1)
        across = round((west + 180) / step) + np.arange(-wider, columns + wider + 1)
        return down * step - 90, across * step - 180

    def filled(
        self, raster: Raster, land: np.ndarray, within_km: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A raster on these cells, and where its gaps were. Gaps on land take the nearest value.

        A regional raster is not carried beyond its bounds.
        """
        values = raster.regrid(*self.edges(), smooth=True)
        gaps = np.isnan(values).any(axis=0)
        lat, lon = self.grid.lat[self.rows], self.grid.lon[self.columns]
        bounds = np.outer(raster.rows.cell_of(lat) >= 0, raster.columns.cell_of(lon) >= 0)
        row, column = np.nonzero(land & gaps & bounds)
        if not len(row) or not within_km:
            return values, gaps
        lat, lon = lat[row], lon[column]
        if raster.rows.step < 0.99 * self.grid.resolution:
            raster = self._with_margin(raster, np.abs(lat).max(), within_km)
        values[:, row, column] = raster.sample(lat, lon, within_km).T
        return values, gaps

    def _with_margin(self, raster: Raster, poleward: float, km: float) -> Raster:
        """A fine raster on these cells and those within reach, which are far fewer to search."""
        reach = km / KM_PER_DEGREE / self.grid.resolution + 1
        squeeze = np.cos(np.radians(min(poleward + km / KM_PER_DEGREE, 89)))
        edges = self.edges(int(reach), min(int(reach / squeeze) + 1, self.grid.rows))
        centres = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
        return Raster.of_array(raster.regrid(*edges), *centres)


def make_tile(
    sources: Sources, grid: Grid, rows: slice, columns: slice
) -> tuple[dict[str, np.ndarray], dict[str, dict[str, int]]]:
    """Return a tile's variables, and the cells with cover that had each ``filled`` or ``lacking``.

    A cell that lacks any covariate is blanked in all, and has no cover.
    """
    window = _Window(grid, rows, columns)
    cover, zone, land = _cover(sources, window)
    variables: dict[str, np.ndarray] = {}
    gaps: dict[str, np.ndarray] = {}
    for fields in sources.public:
        values, missing = window.filled(fields.raster(), land, sources.fill_km)
        variables |= zip(fields.names, values, strict=True)
        gaps |= dict.fromkeys(fields.names, missing)
    for name, layer in sources.layers.items():
        with open_covariate(name, layer) as raster:
            (variables[name],), gaps[name] = window.filled(raster, land, sources.fill_km)
    cover[cover < _LEAST_COVER] = 0
    covered = cover.sum(axis=0) > 0
    lacking = {name: int(np.isnan(values[covered]).sum()) for name, values in variables.items()}
    filled = {name: int(gaps[name][covered].sum()) - lacking[name] for name in variables}
    complete = np.isfinite(sum(variables.values()))
    if sources.indicators is not None:
        complete &= land
    for values in variables.values():
        values[~complete] = np.nan
    variables["pft_fraction"] = cover * complete
    variables["vegetated"] = covered & complete
    variables["zone"] = np.where(complete, zone, NO_ZONE)
    return variables, {"lacking": lacking, "filled": filled}


def _cover(sources: Sources, window: _Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cover of each PFT, the zones that go with it, and where there is land."""
    scheme = sources.scheme
    if sources.cover is not None:
        with open_cover(sources.cover, scheme) as raster:
            cover = raster.regrid(*window.edges(), gaps_are_zero=True)
        land = cover.sum(axis=0) > 0
    elif (classes := sources.land_cover) is not None:
        axes = zip((LAND_COVER_GRID.y, LAND_COVER_GRID.x), window.edges(), strict=True)
        overlaps = (axis.shares(edges) for axis, edges in axes)
        parts = ((o.indptr.astype(int), o.indices.astype(int), o.data) for o in overlaps)
        by_class = land_cover.class_shares(frozen(classes, np.uint8), *parts)
        land = by_class.any(axis=2)
    else:
        cover = np.zeros((len(scheme), *(len(edges) - 1 for edges in window.edges())), np.float32)
        land = cover.sum(axis=0) > 0

    zone = np.full(land.shape, TEMPERATE)
    if (fields := sources.indicators) is not None:
        # The climate's cells count as land too, unless land cover knows the coast better.
        if sources.land_cover is None or window.grid.rows <= HALF_DEGREE.rows:
            any_layer = Fields(["any"], fields.values[:1]).raster()
            land |= np.isfinite(any_layer.regrid(*window.edges())[0])
        values, _ = window.filled(fields.raster(), land, sources.fill_km)
        unknown = np.isnan(values[0])
        values[:, unknown] = 0
        climate = dict(zip(fields.names, values, strict=True))
        zone = np.where(unknown, zone, climate_zones(climate, sources.zones))

    if sources.life_form_shares is None:
        allowed = np.array([[name in pft.zone for name in ZONES] for pft in scheme.pfts])
        return cover, land_cover.zones_of_cover(cover, allowed, zone), land
    shares = sources.life_form_shares.raster().regrid(*window.edges(), smooth=True)[:, land]
    named = dict(zip(sources.life_form_shares.names, shares, strict=True))
    kinds = np.einsum("kc,nc->kn", land_cover.KINDS_OF_CLASSES, by_class[land])
    forms = land_cover.without_traces(land_cover.life_form_cover(kinds, named), _TRACE)
    pft_of = np.array([scheme.classify(form) for form in COVER_FORMS])
    cover = np.zeros((len(scheme), *land.shape), np.float32)
    cover[:, land] = land_cover.cover_by_pft(forms, zone[land], pft_of, len(scheme))
    return cover, zone, land
