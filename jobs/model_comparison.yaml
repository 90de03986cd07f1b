title: Comparison of trait map models
description: Each map model's accuracy and calibration on cells that it was not fitted to.

parameters:
  seed: 0
  # Tables with species, lat, lon and traits. Default: the catalogue of public records, or with
  # split=paper the table of Butler et al. (2017), untouched.
  # A table with covariate columns keeps them; any other is joined to the public grids.
  records: null
  # Default: each of sla, leaf_n and leaf_p that the records have.
  traits: null
  # blocks (the default), random, or paper, which reproduces Table 1 of Butler et al.
  split: null
  # A table of the cells to hold out: dists, or lat and lon, and optionally trait.
  holdout: null
  # Checks against the public records to do without: values, sites or both.
  skip_checks: null
  # Default: the paper's nine models, random_forest and pooled.
  models: null

steps:
  sites:
    kind: sites
    records: ${records}
    traits: ${traits}
    skip_checks: ${skip_checks}
    split: ${split}
  comparison:
    kind: map_validation
    sites: ${steps.sites}
    models: ${models}
    split: ${split}
    holdout: ${holdout}
