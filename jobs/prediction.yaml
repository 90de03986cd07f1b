description: Predict traits from spectra with a model, with intervals and outlier flags.
parameters:
  seed: 0
  # The folder or model.zarr of a calibration, local_models or calibration_transfer; general, for
  # LMA and N of fresh leaves; or a CSV file of published PLSR coefficients.
  model: null
  # The spectra: anything that spectral_library reads, or its store.
  table: null
  # Which of the model's traits to predict. Default: all.
  trait: null
  # sqrt or log, if published coefficients give that of the trait. Default: as their heading says.
  transform: null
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
    trait: ${trait}
    transform: ${transform}
