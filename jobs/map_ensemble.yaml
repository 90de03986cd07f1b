title: Ensemble of trait maps
description: Spatially coherent draws of the maps, for carrying their uncertainty through a land model.

parameters:
  seed: 0
  # The output folder of global_maps, run with the pooled model.
  maps: null
  members: 20

steps:
  ensemble:
    kind: map_ensemble
    fit: ${maps}
    covariates: ${maps}
    members: ${members}
