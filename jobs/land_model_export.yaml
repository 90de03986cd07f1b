title: Land-model export
description: Trait maps as the parameters of a land model, or as gridded files on its grid.

parameters:
  seed: 0
  # A maps.zarr, or the output folder of global_maps.
  maps: null
  # The output folder of map_ensemble, for a file for each of its members.
  ensemble: null
  # One of ctsm, elm, fates and jules; and any of netcdf, griddingmachine and geotiff.
  land_model: null
  # The model's parameter file. A copy is patched; yours is not changed.
  parameters: null
  # JULES only: jules_surface_types.nml, if it is not beside `parameters`; or else the PFTs in
  # order, such as [brd_leaf, ndl_leaf, c3_grass, c4_grass, shrub].
  surface_types: null
  pft_order: null
  # PFTs of the maps for any of the model's, such as {shrub: [broadleaf_evergreen_shrub]}.
  pft_map: null
  # Further parameters, each a mapped trait times a factor, such as
  # {leaf_long: {trait: lifespan, factor: 0.0833}}.
  trait_parameters: null
  # Weight over [south, north, west, east], or take the cell at [latitude, longitude].
  # Default: all of the maps.
  region: null
  site: null
  # Further parameter files: one at each quantile, such as [0.05, 0.95], and this many joint draws.
  quantiles: null
  draws: null
  # Gridded files only: the degrees of a regular grid; or a SCRIP, ESMF mesh or domain file, or a
  # surface data set, to take the grid from.
  resolution: null
  grid: null

steps:
  export:
    kind: land_model_export
    maps: ${maps}
    ensemble: ${ensemble}
    land_model: ${land_model}
    parameters: ${parameters}
    surface_types: ${surface_types}
    pft_order: ${pft_order}
    region: ${region}
    site: ${site}
    quantiles: ${quantiles}
    draws: ${draws}
    resolution: ${resolution}
    grid: ${grid}
    pft_map: ${pft_map}
    trait_parameters: ${trait_parameters}
