description: The smallest job that has every domain's workers read and write.
steps:
  world: {kind: simulate_map_inputs, resolution: 6, sites: 120, traits: [sla]}
  sites: {kind: sites, records: "${steps.world}", covariates: "${steps.world}", cell_size: 6}
  fit: {kind: trait_fit, sites: "${steps.sites}"}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.world}"}
  scans: {kind: simulate_spectra, samples: 80, sites: 5, spacing: 16}
  calibration: {kind: calibration, table: "${steps.scans}", trait: leaf_n, group: site, method: pls}
  leaves: {kind: simulate_leaves, form: scans, leaves: 24, families: 3, species: 2}
  outlines: {kind: leaf_outlines, leaves: "${steps.leaves}/leaves"}
  descriptors: {kind: leaf_descriptors, outlines: "${steps.outlines}"}
  morphospace: {kind: leaf_morphospace, shapes: "${steps.descriptors}"}
  classes:
    kind: leaf_classes
    shapes: ${steps.descriptors}
    morphospace: ${steps.morphospace}
    labels: ${steps.leaves}/labels.csv
    label: family
    permutations: 20
