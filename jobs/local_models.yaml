description: Calibrate a trait with a local model in each cluster of the environment (LM-WEVC), beside its rivals.
parameters:
  seed: 0
  # Anything that spectral_library reads, or its store.
  table: null
  # The column or columns to calibrate.
  trait: null
  # Columns of the table, or variables of `covariates`. Text is categorical, and `aspect` circular.
  environment: null
  # Columns whose groups are held out whole, such as the site.
  group: null
  # Covariate stores or rasters, read at the samples' latitude and longitude.
  covariates: null
  # Variables whose numbers are codes of categories.
  categorical: null
  # Variables that wrap around: NAME in degrees, or NAME:PERIOD.
  circular: null
  # grouped, or plain for the paper's test of MIC, which ignores groups.
  mic_test: grouped
  # reflectance, continuum_removed or derivative.
  input: null
  # network or pls.
  cluster_model: null
  # A table of traits, groups and environment to join.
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
  local_models:
    kind: local_models
    table: ${steps.library}
    trait: ${trait}
    environment: ${environment}
    group: ${group}
    covariates: ${covariates}
    categorical: ${categorical}
    circular: ${circular}
    mic_test: ${mic_test}
    input: ${input}
    cluster_model: ${cluster_model}
