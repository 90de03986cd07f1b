title: Land-model files from simulated maps
description: The simulated maps, then JULES's namelist entries and a netCDF on a coarser grid.

include: [demo_maps]

parameters:
  seed: 0

steps:
  land_model_files:
    kind: land_model_export
    maps: ${steps.maps}
    land_model: [jules, netcdf]
    pft_order: [brd_leaf, ndl_leaf, c3_grass, c4_grass, shrub]
    draws: 3
    resolution: 10
