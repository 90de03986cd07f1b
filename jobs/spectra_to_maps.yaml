title: Trait maps from spectra and laboratory records
description: >-
  Calibrate traits on spectra or take a ready model, predict georeferenced scans, and map the
  predictions, with their errors, together with laboratory records.

parameters:
  seed: 0
  # Spectra, some or all with laboratory values: anything that spectral_library reads, or its store.
  # To be mapped, a spectrum needs lat, lon, and a pft or a species.
  table: null
  # In place of table, a ready model for survey: general, for LMA and N of fresh leaves, or the
  # folder of a calibration or calibration_transfer.
  calibration: null
  # The columns of table to calibrate, such as N_percent or LMA_g_m2, or which of the ready model's.
  trait: null
  # Its column of sites, which are held out whole to measure the error that a site shares.
  group: null
  # auto searches pretreatments and models. pls is plain PLS.
  method: auto
  # Further georeferenced spectra to predict, perhaps from another instrument.
  survey: null
  # Tables of traits, places and species to join to table and to survey.
  metadata: null
  survey_metadata: null
  # Units that the calibrated columns' headings do not give, such as {N: percent, LMA: g/m2}.
  units: null
  # Headings of the spectra that are not recognised, such as {species: taxon_code, leaf_n: total_N}.
  columns: null
  # Tables of species, growth_form, leaf_type, phenology and pathway, for spectra with no pft.
  # Species of the public table need no entry.
  species: null
  # Laboratory records to map with them, as for global_maps. [] gives none.
  records: public
  # Comparisons with the public records that yours need not pass: values, sites.
  skip_checks: null
  # Traits other than sla, leaf_n and leaf_p, such as {lignin: {units: percent}}.
  declared_traits: null
  # The traits to map. Default: each that the spectra or the records have.
  traits: null
  # pooled, or one of the paper's spatial or linear models.
  model: pooled
  # Width of a cell in degrees.
  resolution: 0.5
  # The box to map, as south,north,west,east. Default: the globe.
  region: null
  # How the map is scored against laboratory records: blocks, random, or null for not at all.
  split: blocks

steps:
  library:
    kind: spectral_library
    when: ${table}
    source: ${table}
    metadata: ${metadata}
  survey:
    kind: spectral_library
    when: ${survey}
    source: ${survey}
    metadata: ${survey_metadata}
  covariates:
    kind: covariates
    resolution: ${resolution}
    region: ${region}
  calibration:
    kind: calibration
    when: ${table}
    unless: ${calibration}
    table: ${steps.library}
    trait: ${trait}
    group: ${group}
    method: ${method}
    learning_curves: false
  prediction:
    kind: prediction
    when: ${survey}
    model: ["${calibration}", "${steps.calibration}"]
    trait: ${trait}
    table: ${steps.survey}
  spectral_records:
    kind: spectral_records
    calibration: ["${calibration}", "${steps.calibration}"]
    trait: ${trait}
    library: ${steps.library}
    survey: ${steps.survey}
    prediction: ${steps.prediction}
    units: ${units}
    columns: ${columns}
    species: ${species}
    declared_traits: ${declared_traits}
    model: ${model}
    # Prior SD of an offset that cross-validation cannot see, as a share of the trait's value.
    transfer_bias: 0.3
  records:
    kind: trait_records
    table: ${steps.spectral_records}
    skip_checks: ${skip_checks}
    species: ${species}
    declared_traits: ${declared_traits}
  sites:
    kind: sites
    skip_checks: ${skip_checks}
    records: ["${records}", "${steps.records}"]
    traits: ${traits}
    declared_traits: ${declared_traits}
    covariates: ${steps.covariates}
  fit:
    kind: trait_fit
    sites: ${steps.sites}
    model: ${model}
  maps:
    kind: trait_maps
    fit: ${steps.fit}
    covariates: ${steps.covariates}
  validation:
    kind: map_validation
    when: ${split}
    sites: ${steps.sites}
    models: ["${model}"]
    split: ${split}
