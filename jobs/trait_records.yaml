title: Trait records
description: Turn TRY exports and field tables into records.csv, which global_maps takes as `records`.

parameters:
  seed: 0
  # One or more sources: TRY text exports (zipped or not), CSV, TSV, Parquet or Excel.
  table: null
  # Tables of species, growth_form, leaf_type, phenology and pathway, such as TRY's categorical
  # one. Species of the public table need no entry.
  species: null
  # Default: every known trait that the sources hold.
  traits: null
  # Units that the headings do not give, such as {LMA: g/m2, N: percent}.
  units: null
  # Further traits, such as {ldmc: {units: g g-1, try_ids: [47]}}.
  declared_traits: null
  # Your own PFTs, such as [{name: woody, growth_form: [tree, shrub]}, {name: grass, growth_form: grass}].
  pfts: null

steps:
  records:
    kind: trait_records
    table: ${table}
    species: ${species}
    traits: ${traits}
    units: ${units}
    declared_traits: ${declared_traits}
    pfts: ${pfts}
    # Filters for TRY exports, at their defaults.
    sla_ids: [3115, 3116, 3117, 11]  # petiole excluded, included, undefined; older exports
    duplicates: once  # a copy counts only if its original is absent; or drop, or keep
    max_error_risk: 4
    keep_juveniles: false
    keep_experiments: false
    keep_unhealthy: false
    keep_extremes: false
    # Filters for every source.
    keep_herbs: false
    keep_unlocated: false
