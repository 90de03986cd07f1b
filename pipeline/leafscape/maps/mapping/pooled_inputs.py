"""What the steps that work from a stored pooled fit have in common."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from leafscape.engine.step import Estimate, Input, Planned, Settings
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.maps.mapping import trait_maps_step as trait_maps
from leafscape.maps.models.fit_store import StoredFit


class StoredFitSettings(Settings):
    """A fit, and the grid to use it on."""

    fit: Input = Field(description="The output folder of `global_maps`, or of a `trait_fit` step.")
    covariates: Input = Field(
        description="The output folder of `global_maps`, or of a `covariates` step."
    )


def check_fit_on_grid(settings: StoredFitSettings, planned: Planned) -> Estimate:
    """Check as for mapping. The facts are the fit's, and the grid's `resolution`."""
    mapping = trait_maps.MapSettings.model_construct(
        fit=settings.fit, covariates=settings.covariates
    )
    return trait_maps.check(mapping, planned)


def used_predictors(fit: StoredFit) -> list[str]:
    """Name the covariates that a joint fit takes, in order."""
    return [fit.predictors[column] for column in fit.columns[0]]


def require_pooled(facts: Mapping[str, Any], url: str, purpose: str) -> None:
    """Refuse a fit that has no joint distribution over places, PFTs and traits."""
    if facts["model"] != "pooled":
        raise InputError(
            f"{files.redact(url)}: {purpose} need a fit of the pooled model, and this one is "
            f"{facts['model']}. Run global_maps with model=pooled."
        )
