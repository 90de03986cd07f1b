"""Reading covariate stores and rasters at the coordinates of samples."""

from collections.abc import Sequence

from leafscape.engine.step import Planned
from leafscape.errors import InputError
from leafscape.io import cells, files, rasters

_NOT_COVARIATES = ("vegetated", "zone")  # codes that a covariate store keeps for its own use


def layers_of(urls: Sequence[str], planned: Planned) -> dict[str, tuple[str, str]]:
    """The name and the file of every layer, by its key. Of two with one name, the first counts."""
    layers: dict[str, tuple[str, str]] = {}
    for url in urls:
        facts = planned.facts(url)
        for name in _layer_names(url) if facts is None else facts.get("covariates", []):
            layers.setdefault(cells.key(name), (name, url))
    return layers


def _layer_names(url: str) -> list[str]:
    if rasters.is_image(url):
        with rasters.open_raster(url) as raster:
            return [raster.name] if len(raster.layers) == 1 else list(raster.layers)
    names = []
    for name in rasters.raster_variables(url):
        with rasters.open_raster(url, name) as raster:
            if len(raster.layers) == 1 and not (name in _NOT_COVARIATES and files.is_folder(url)):
                names.append(name)
    if not names:
        raise InputError(f"{files.redact(url)}: no variable has just one value for each cell")
    return names
