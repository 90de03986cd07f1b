title: Trait records
description: Turn TRY exports and field tables into records.csv, which global_maps takes as `records`.

parameters:
  seed: 0
  # One or more sources: TRY text exports (zipped or not), CSV, TSV, Parquet, Excel or R tables,
  # or `public` for the catalogue of public records.
  table: null
  # Tables of species, growth_form, leaf_type, phenology and pathway, such as TRY's categorical
  # one. They come before the public tables of life forms.
  species: null
  # Default: every known trait that the sources hold.
  traits: null
  # Units that the headings do not give, such as {LMA: g/m2, N: percent}.
  units: null
  # Headings that are not recognised, such as {lat: Y, site: plot, sla: my_sla}.
  columns: null
  # Rows to use, or to leave out, by a column's values, such as {treatment: control}.
  keep_rows: null
  drop_rows: null
  # A table of site, lat and lon, for records that name only their site.
  locations: null
  # values, sites or both: comparisons with the public records that yours need not pass.
  skip_checks: null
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
    columns: ${columns}
    keep_rows: ${keep_rows}
    drop_rows: ${drop_rows}
    locations: ${locations}
    skip_checks: ${skip_checks}
    declared_traits: ${declared_traits}
    pfts: ${pfts}
    # Filters for TRY exports, at their defaults.
    sla_ids: [3115, 3116, 3117, 11]  # petiole excluded, included, undefined; older exports
    duplicates: once  # a copy counts only if its original is absent; or drop, or keep
    max_error_risk: 4
    keep_juveniles: false
    keep_experiments: false
    keep_unhealthy: false
    keep_shade: false
    keep_extremes: false
    # Filters for every source.
    keep_herbs: false
    keep_unlocated: false
