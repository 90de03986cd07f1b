description: Read tables or instrument files of leaf spectra into a library, and check the scans.
parameters:
  seed: 0
  # A table (CSV, Parquet, Excel), or instrument files: ASD, .sed, .sig, JCAMP-DX, OPUS, SPC, ENVI.
  source: null
  # A table of traits and groups, joined by the file's or the sample's name.
  metadata: null
  # reflectance, percent or absorbance. Needed only where the spectra do not settle it.
  values: null
  # The column that names each row's sample; rows with one name are replicates.
  sample_column: null
  # true stores the mean of each sample's scans.
  average: false
  # false skips spectra.csv, the library as a wide table.
  csv: true
steps:
  library:
    kind: spectral_library
    source: ${source}
    metadata: ${metadata}
    values: ${values}
    sample_column: ${sample_column}
    average: ${average}
    csv: ${csv}
