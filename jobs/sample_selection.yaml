description: Pick the samples to send to the laboratory, so that they cover the spectra's variation.
parameters:
  seed: 0
  # Anything that spectral_library reads, or its store.
  table: null
  # How many samples to pick. Without it, SELECT picks as many as H calls for. 20 serve a transfer.
  count: null
  # select or kennard_stone.
  method: select
  # Samples within this H of a pick count as covered by it.
  h: 0.6
  # A table of groups to join, so that the list shows them.
  metadata: null
  # reflectance, percent or absorbance. Needed only where the spectra do not settle it.
  values: null
  # The column that names each row's sample; rows with one name are replicates.
  sample_column: null
steps:
  library:
    kind: spectral_library
    source: ${table}
    metadata: ${metadata}
    values: ${values}
    sample_column: ${sample_column}
  selection:
    kind: sample_selection
    table: ${steps.library}
    count: ${count}
    method: ${method}
    h: ${h}
