description: Predict traits from spectra with a stored model, with intervals and outlier flags.
parameters:
  seed: 0
  # A model.zarr from calibration or local_models, or the folder of that job.
  model: null
  # The spectra: anything that spectral_library reads, or its store.
  table: null
  # A table to join to the spectra, such as the environment that a local model needs.
  metadata: null
  # reflectance, percent or absorbance. Needed only where the spectra do not settle it.
  values: null
  # The column that names each row's sample.
  sample_column: null
steps:
  library:
    kind: spectral_library
    source: ${table}
    metadata: ${metadata}
    values: ${values}
    sample_column: ${sample_column}
  prediction:
    kind: prediction
    model: ${model}
    table: ${steps.library}
