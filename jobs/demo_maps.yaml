title: Trait maps from simulated records
description: The steps of global_maps, on a small simulated world.

parameters:
  seed: 0

steps:
  simulated_world:
    kind: simulate_map_inputs
    resolution: 4
    sites: 250
  sites:
    kind: sites
    records: ${steps.simulated_world}
    covariates: ${steps.simulated_world}
    cell_size: 4
  fit:
    kind: trait_fit
    sites: ${steps.sites}
  maps:
    kind: trait_maps
    fit: ${steps.fit}
    covariates: ${steps.simulated_world}
  map_scores:
    kind: map_validation
    sites: ${steps.sites}
    models: [categorical_narrow, linear_narrow, spatial_narrow, pooled]
    split: random
  case_studies:
    kind: case_studies
    maps: ${steps.maps}
    sites: ${steps.sites}
    regions:
      Simulated tropics: {south: -23.5, north: 23.5, west: -180, east: 180}
