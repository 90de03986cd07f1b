title: A small store of every kind
steps:
  world: {kind: simulate_map_inputs, resolution: 15, sites: 40, traits: [sla, leaf_n]}
  sites: {kind: sites, records: "${steps.world}", covariates: "${steps.world}", cell_size: 15}
  pooled: {kind: trait_fit, sites: "${steps.sites}"}
  spatial: {kind: trait_fit, sites: "${steps.sites}", model: spatial_broad}
  linear: {kind: trait_fit, sites: "${steps.sites}", model: linear_narrow}
  categorical: {kind: trait_fit, sites: "${steps.sites}", model: categorical_narrow}
  forest: {kind: trait_fit, sites: "${steps.sites}", model: random_forest}
  pooled_maps: {kind: trait_maps, fit: "${steps.pooled}", covariates: "${steps.world}"}
  spatial_maps: {kind: trait_maps, fit: "${steps.spatial}", covariates: "${steps.world}"}
  linear_maps: {kind: trait_maps, fit: "${steps.linear}", covariates: "${steps.world}"}
  categorical_maps: {kind: trait_maps, fit: "${steps.categorical}", covariates: "${steps.world}"}
  forest_maps: {kind: trait_maps, fit: "${steps.forest}", covariates: "${steps.world}"}
  ensemble: {kind: map_ensemble, fit: "${steps.pooled}", covariates: "${steps.world}", members: 2}
  export: {kind: land_model_export, maps: "${steps.pooled_maps}", land_model: netcdf, resolution: 30}

  scans: {kind: simulate_plantation, samples: 72, sites: 6, spacing: 50}
  other_scans: {kind: simulate_plantation, samples: 36, sites: 3, spacing: 50}
  pls:
    kind: calibration
    table: ${steps.scans}
    trait: leaf_p
    group: site
    method: pls
    pretreatment: absorbance + msc
    learning_curves: false
  auto:
    kind: calibration
    table: ${steps.scans}
    trait: leaf_p
    group: site
    pretreatment: [reflectance, absorbance + snv]
    learning_curves: false
  local:
    kind: local_models
    table: ${steps.scans}
    trait: leaf_p
    environment: [parent_material, slope, aspect]
    mic_test: plain
    permutations: 39
    restarts: 1
  pls_predictions: {kind: prediction, model: "${steps.pls}", table: "${steps.scans}"}
  auto_predictions: {kind: prediction, model: "${steps.auto}", table: "${steps.scans}"}
  local_predictions: {kind: prediction, model: "${steps.local}", table: "${steps.scans}"}
  transfer: {kind: calibration_transfer, model: "${steps.pls}", table: "${steps.other_scans}", trait: leaf_p}
  transfer_predictions: {kind: prediction, model: "${steps.transfer}", table: "${steps.scans}"}

  leaves: {kind: simulate_leaves, leaves: 12, families: 2, species: 1}
  outlines: {kind: leaf_outlines, leaves: "${steps.leaves}/leaves"}
  descriptors: {kind: leaf_descriptors, outlines: "${steps.outlines}", thresholds: 25}
  morphospace: {kind: leaf_morphospace, shapes: "${steps.descriptors}"}
  classes:
    kind: leaf_classes
    shapes: ${steps.descriptors}
    morphospace: ${steps.morphospace}
    labels: ${steps.leaves}/labels.csv
    label: family
    permutations: 9
  projection: {kind: leaf_projection, shapes: "${steps.descriptors}", model: "${steps.classes}"}
