"""Where the classes that a fit of format 1 names are now."""
# ruff: noqa: E501

MOVED = {
    "leafscape.maps.numerics.envelope": "leafscape.maps.models.kernels.envelope",
    "leafscape.maps.numerics.applicability": "leafscape.maps.models.kernels.applicability",
    "leafscape.maps.numerics.lanes": "leafscape.maps.models.kernels.lanes",
    "leafscape.maps.numerics.site_tree": "leafscape.maps.models.kernels.site_tree",
    "leafscape.maps.numerics.splits": "leafscape.maps.models.kernels.splits",
    "leafscape.maps.models.field_fit": "leafscape.maps.models.nngp.field_fit",
    "leafscape.maps.models.regression": "leafscape.maps.models.nngp.regression",
    "leafscape.maps.numerics.field_posterior": "leafscape.maps.models.nngp.kernels.field_posterior",
    "leafscape.maps.numerics.importance": "leafscape.maps.models.nngp.kernels.importance",
    "leafscape.maps.numerics.kriging": "leafscape.maps.models.nngp.kernels.kriging",
    "leafscape.maps.numerics.nngp": "leafscape.maps.models.nngp.kernels.likelihood",
    "leafscape.maps.numerics.pooled": "leafscape.maps.models.pooled.kernels",
    "leafscape.maps.numerics.pooled.basis": "leafscape.maps.models.pooled.kernels.basis",
    "leafscape.maps.numerics.pooled.covariance": "leafscape.maps.models.pooled.kernels.covariance",
    "leafscape.maps.numerics.pooled.design": "leafscape.maps.models.pooled.kernels.design",
    "leafscape.maps.numerics.pooled.draws": "leafscape.maps.models.pooled.kernels.draws",
    "leafscape.maps.numerics.pooled.kernels": "leafscape.maps.models.pooled.kernels.loops",
    "leafscape.maps.numerics.pooled.likelihood": "leafscape.maps.models.pooled.kernels.likelihood",
    "leafscape.maps.numerics.pooled.moments": "leafscape.maps.models.pooled.kernels.moments",
    "leafscape.maps.numerics.pooled.observations": "leafscape.maps.models.pooled.kernels.observations",
    "leafscape.maps.numerics.pooled.passes": "leafscape.maps.models.pooled.kernels.passes",
    "leafscape.maps.numerics.pooled.posterior": "leafscape.maps.models.pooled.kernels.posterior",
    "leafscape.maps.numerics.pooled.tuning": "leafscape.maps.models.pooled.kernels.tuning",
    "leafscape.maps.numerics.pooled.units": "leafscape.maps.models.pooled.kernels.units",
}
