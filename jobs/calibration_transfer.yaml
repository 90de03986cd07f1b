description: Adapt a model to another instrument or campaign with 5 to 50 new reference leaves.
parameters:
  seed: 0
  # Any model that prediction takes: a stored one, general, or a CSV file of coefficients.
  model: null
  # The new spectra, some or all with laboratory values: anything that spectral_library reads.
  table: null
  # Which of the model's traits to adapt. Default: each that the table has values of.
  trait: null
  # The column of laboratory values, if it is not headed as the model's trait is.
  column: null
  # sqrt or log, if published coefficients give that of the trait. Default: as their heading says.
  transform: null
  # A table of laboratory values to join to the spectra.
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
  transfer:
    kind: calibration_transfer
    model: ${model}
    table: ${steps.library}
    trait: ${trait}
    column: ${column}
    transform: ${transform}
