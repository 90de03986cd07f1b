description: Every kind of step, with the maps and the spectra at the size of ordinary use.
steps:
  covariates: {kind: covariates}
  records: {kind: trait_records, table: "public:traits/agg_try30_pred6.csv"}
  sites: {kind: sites, covariates: "${steps.covariates}"}
  fit: {kind: trait_fit, sites: "${steps.sites}"}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.covariates}"}
  cases: {kind: case_studies, maps: "${steps.maps}", sites: "${steps.sites}"}
  sampling: {kind: sampling_sites, fit: "${steps.fit}", covariates: "${steps.covariates}"}
  export: {kind: land_model_export, maps: "${steps.maps}", land_model: netcdf, resolution: 2}
  validation: {kind: map_validation, sites: "${steps.sites}", models: [linear_narrow]}
  independent: {kind: independent_validation, maps: "${steps.maps}", records: "${steps.records}"}
  iberia: {kind: covariates, region: [36, 44, -10, 4], resolution: 0.125}
  ensemble: {kind: map_ensemble, fit: "${steps.fit}", covariates: "${steps.iberia}", members: 4}
  scenario: {kind: map_scenario, fit: "${steps.fit}", covariates: "${steps.iberia}", warming: 2}

  library: {kind: spectral_library, source: "public:spectra/ely2019.csv"}
  scans: {kind: simulate_spectra, samples: 300, sites: 4, replicates: 1}
  survey: {kind: simulate_spectra, samples: 5000, sites: 10, replicates: 1, first_site: 100}
  few: {kind: simulate_spectra, samples: 20, sites: 2, replicates: 1, first_site: 200}
  selection: {kind: sample_selection, table: "${steps.survey}", count: 40}
  auto: {kind: calibration, table: "${steps.scans}", trait: leaf_n, group: site}
  prediction: {kind: prediction, model: "${steps.auto}", table: "${steps.survey}"}
  transfer: {kind: calibration_transfer, model: "${steps.auto}", table: "${steps.few}", trait: leaf_n}
  plantation: {kind: simulate_plantation, samples: 72, sites: 6, spacing: 10}
  local:
    kind: local_models
    table: ${steps.plantation}
    trait: leaf_p
    environment: [parent_material, slope]
    permutations: 39
    restarts: 1

  world: {kind: simulate_map_inputs, resolution: 6, sites: 60, traits: leaf_n}
  analysed: {kind: simulate_scans, records: "${steps.world}/records.parquet", sites: 30}
  pls: {kind: calibration, table: "${steps.analysed}", trait: leaf_n, group: site, method: pls}
  from_spectra: {kind: spectral_records, calibration: "${steps.pls}", library: "${steps.analysed}"}

  leaves: {kind: simulate_leaves, leaves: 300, families: 3, species: 2}
  scanned: {kind: leaf_outlines, leaves: "public:leaves/scans/leafarea"}
  samples: {kind: leaf_samples, outlines: "${steps.scanned}"}
  outlines: {kind: leaf_outlines, leaves: "${steps.leaves}/leaves"}
  descriptors: {kind: leaf_descriptors, outlines: "${steps.outlines}"}
  morphospace: {kind: leaf_morphospace, shapes: "${steps.descriptors}"}
  classes:
    kind: leaf_classes
    shapes: ${steps.descriptors}
    morphospace: ${steps.morphospace}
    labels: ${steps.leaves}/labels.csv
    label: family
    permutations: 99
  projection: {kind: leaf_projection, shapes: "${steps.descriptors}", model: "${steps.classes}"}
  leaf_export: {kind: leaf_export, shapes: "${steps.descriptors}", morphospace: "${steps.morphospace}"}
  from_shapes:
    kind: shape_records
    leaves: ${steps.classes}
    labels: ${steps.leaves}/labels.csv
    traits: solidity
    declared_traits: {solidity: {}}
    model: linear_free
