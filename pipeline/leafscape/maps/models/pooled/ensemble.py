"""Members of an ensemble at any set of places."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leafscape.maps.models.interface import Points
from leafscape.maps.models.pooled.fitted import PooledFit
from leafscape.maps.models.pooled.kernels.draws import draw, seed_members
from leafscape.maps.models.pooled.kernels.moments import mix_traits


class Drawn(NamedTuple):
    """Draws of one trait."""

    pixel: np.ndarray  # (point, member): the mean over the pixel's plants, on the natural scale
    by_pft: np.ndarray  # (point, PFT, member): on the model's scale; NaN where there is no cover


def draw_members(
    fit: PooledFit, points: Points, seed: int, numbers: Sequence[int], by_pft: bool = True
) -> dict[str, Drawn]:
    """Draw every fitted and derived trait. A place's values do not depend on the other places."""
    members, outputs = seed_members(fit.model, seed, numbers), fit.outputs()
    count, pfts = points.cover.shape
    drawn = {
        name: Drawn(
            np.empty((count, len(members)), np.float32),
            np.full((count, pfts * by_pft, len(members)), np.nan, np.float32),
        )
        for name in outputs
    }
    for rows, near in fit.neighbourhoods(points, sets=len(members)):
        values = draw(fit.model, members, near, points.covariates[rows])
        present = np.ix_(rows, near.pfts)
        cover = points.cover[present][:, :, None]
        for name, output in outputs.items():
            means = mix_traits(output.powers, values)
            plants = output.plant_mean(means.swapaxes(1, 2), near.pfts)
            drawn[name].pixel[rows] = ((np.exp(plants) if output.log_scale else plants) @ cover)[
                ..., 0
            ]
            if by_pft:
                drawn[name].by_pft[present] = np.where(cover > 0, means, np.nan)
    return drawn
