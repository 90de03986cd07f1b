title: Global maps of leaf trait distributions
description: >-
  The distribution of each leaf trait in every vegetated cell, from trait records, climate, soil
  and the cover of plant functional types (PFTs).

parameters:
  seed: 0
  # Tables with species, lat, lon and traits, or `public` for the catalogue of public records (the
  # default): public,mine.csv adds to it.
  records: null
  # Default: each of sla, leaf_n and leaf_p that the records have. vcmax25 only if named.
  traits: null
  # pooled, random_forest, or categorical_, linear_ or spatial_ followed by free, broad or narrow.
  model: pooled
  # Width of a cell in degrees.
  resolution: 0.5
  # The box to map, as south,north,west,east. The fit is the same. Default: the globe.
  region: null
  # How the model is scored: on spatial blocks, or on random cells, which is quicker but flatters.
  split: blocks
  # A model to score beside it, or null for none.
  baseline: random_forest
  # Further traits, such as {leaf_c: {units: mg g-1, distribution: normal}}.
  declared_traits: null
  # Units of the records' columns where they are not the trait's own, such as {LMA: g/m2}.
  units: null
  # Your tables' own headings, rows to keep or drop, and a table of locations to join.
  columns: null
  keep_rows: null
  drop_rows: null
  locations: null
  # Checks against the public records to do without: values, sites or both.
  skip_checks: null
  # Covariates by name, all or screened. Default: the paper's five for its models, else all.
  predictors: null
  # Further public covariates, such as elevation,p_retention.
  extra_covariates: null
  # Covariates to add or replace, such as {elevation: elevation.tif}.
  layers: null
  # Your own PFT cover and PFT scheme.
  cover: null
  pfts: null

steps:
  covariates:
    kind: covariates
    resolution: ${resolution}
    region: ${region}
    extra: ${extra_covariates}
    layers: ${layers}
    cover: ${cover}
    pfts: ${pfts}
  sites:
    kind: sites
    records: ${records}
    traits: ${traits}
    declared_traits: ${declared_traits}
    units: ${units}
    columns: ${columns}
    keep_rows: ${keep_rows}
    drop_rows: ${drop_rows}
    locations: ${locations}
    skip_checks: ${skip_checks}
    split: ${split}
    predictors: ${predictors}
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
    sites: ${steps.sites}
    models: ["${model}", "${baseline}"]
    split: ${split}
  case_studies:
    kind: case_studies
    maps: ${steps.maps}
    sites: ${steps.sites}
    # regions:
    #   Iberia: {south: 36, north: 44, west: -10, east: 3}
  sampling:
    kind: sampling_sites
    fit: ${steps.fit}
    covariates: ${steps.covariates}
