description: Calibrate traits on spectra, and test the models on groups that they never saw.
parameters:
  seed: 0
  # Spectra with laboratory values: anything that spectral_library reads, or its store.
  table: null
  # The columns to calibrate. a+b+c is their sum, with a study of which compounds it needs.
  trait: null
  # Columns whose groups are held out whole, such as site,plot. Replicates always stay together.
  group: null
  # auto searches pretreatments and models. pls is plain PLS; pls2 fits all traits in one model.
  method: auto
  # Recipes such as "absorbance + savgol 22 2 1 + snv" or au. Several are compared.
  pretreatment: null
  # Columns that describe each sample's environment. With them, auto also tries local models.
  environment: null
  # A covariate store or rasters, to read the environment at the samples' lat and lon.
  covariates: null
  # Spectra of independent samples with the same traits, to test the final model on.
  validation: null
  # A table of traits and groups to join to the spectra.
  metadata: null
  # reflectance, percent or absorbance. Needed only where the spectra do not settle it.
  values: null
  # The column that names each row's sample; rows with one name are replicates.
  sample_column: null
  # true removes the steps between detectors, here and in every scan that the model is applied to.
  correct_steps: false
steps:
  library:
    kind: spectral_library
    source: ${table}
    metadata: ${metadata}
    values: ${values}
    sample_column: ${sample_column}
    correct_steps: ${correct_steps}
    csv: false
  validation_library:
    kind: spectral_library
    when: ${validation}
    source: ${validation}
    csv: false
  calibration:
    kind: calibration
    table: ${steps.library}
    trait: ${trait}
    group: ${group}
    method: ${method}
    pretreatment: ${pretreatment}
    environment: ${environment}
    covariates: ${covariates}
    validation: ${steps.validation_library}
