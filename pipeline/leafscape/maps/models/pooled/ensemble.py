"""Members of an ensemble at any set of places."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leafscape.maps.models.interface import Points
from leafscape.maps.models.pooled.fitted import PooledFit, compact_batches
from leafscape.maps.models.pooled.kernels.draws import draw, seed_members

_VALUES_AT_ONCE = 4_000_000


class Drawn(NamedTuple):
    """Draws of one trait."""

    pixel: np.ndarray  # (point, member): the mean over the pixel's plants, on the natural scale
    by_pft: np.ndarray  # (point, PFT, member): on the model's scale, whatever the cover


def draw_members(
    fit: PooledFit,
    points: Points,
    seed: int,
    numbers: Sequence[int],
    by_pft: bool = True,
) -> dict[str, Drawn]:
    """Draw every fitted and derived trait. A place's values do not depend on the other places."""
    members, outputs = seed_members(fit.model, seed, numbers), fit.outputs()
    count, pfts = points.cover.shape
    drawn = {
        name: Drawn(
            np.empty((count, len(members)), np.float32),
            np.empty((count, pfts * by_pft, len(members)), np.float32),
        )
        for name in outputs
    }
    size = max(_VALUES_AT_ONCE // (len(members) * len(fit.model.table)), 1)
    for rows, some in compact_batches(points, size):
        values = draw(fit.model, members, some.lat, some.lon, some.covariates)
        if fit.trees:
            values += fit.joint([some], np.eye(len(fit.traits)))[1].transpose(2, 1, 0, 3)
        for name, output in outputs.items():
            means = output.powers @ values
            plants = np.exp(means + output.within / 2) if output.log_scale else means
            drawn[name].pixel[rows] = (plants @ some.cover[:, :, None])[:, :, 0]
            if by_pft:
                drawn[name].by_pft[rows] = means.swapaxes(1, 2)
    return drawn
