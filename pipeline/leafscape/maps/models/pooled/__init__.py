"""The pooled model: one fit for all traits and PFTs, which share what they have in common."""

from leafscape.maps.models.interface import Model
from leafscape.maps.models.pooled.fitting import fit_pooled

MODELS = {
    "pooled": Model(
        "Traits and PFTs share spatial fields at several ranges and smooth effects of the "
        "environment.",
        fit_pooled,
        joint=True,
        all_covariates=True,
    )
}
