title: Trait maps under a scenario
description: A stored fit under other climate, soil or cover, with the change and its uncertainty.

parameters:
  seed: 0
  # The output folder of global_maps, run with the pooled model.
  maps: null
  # CMIP files (tas, tasmin, tasmax, pr, rsds) of a scenario, and of the same model's past.
  climate: null
  historical: null
  # The first and last year of the scenario, such as 2071,2100. Default: all of `climate`.
  years: null
  # Degrees C added to every month, and a factor on its rain. All climate covariates follow.
  warming: 0
  rainfall: 1
  # Other PFT cover: a netCDF, GeoTIFF or Zarr file, such as a CTSM surface data set.
  cover: null

steps:
  scenario:
    kind: map_scenario
    fit: ${maps}
    covariates: ${maps}
    climate: ${climate}
    historical: ${historical}
    years: ${years}
    warming: ${warming}
    rainfall: ${rainfall}
    cover: ${cover}
    # Any covariate can be shifted, scaled or replaced:
    # shift: {pH: -0.3}
    # scale: {rad: 1.05}
    # layers: {pre: {file: climate_2080.nc, variable: pr, combine: mean}}
