title: Trait maps from simulated spectra
description: Leaf nitrogen, mapped from 30 laboratory sites and 150 that were scanned with a bias.

parameters:
  seed: 0

steps:
  scanned_world:
    kind: simulate_map_inputs
    resolution: 6
    sites: 180
    traits: leaf_n
  analysed_scans:
    kind: simulate_scans
    records: ${steps.scanned_world}/records.parquet
    sites: 30
  survey_scans:
    kind: simulate_scans
    records: ${steps.scanned_world}/records.parquet
    first_site: 30
    sites: 150
    labelled: 0
    bias: 1.2
  survey_calibration:
    kind: calibration
    table: ${steps.analysed_scans}
    trait: leaf_n
    group: site
    method: pls
    pretreatment: absorbance
    factors: 12
    learning_curves: false
  survey_predictions:
    kind: prediction
    model: ${steps.survey_calibration}
    table: ${steps.survey_scans}
  survey_records:
    kind: spectral_records
    calibration: ${steps.survey_calibration}
    library: ${steps.analysed_scans}
    survey: ${steps.survey_scans}
    prediction: ${steps.survey_predictions}
    cell_size: 6
  survey_sites:
    kind: sites
    records: ${steps.survey_records}
    covariates: ${steps.scanned_world}
    cell_size: 6
  survey_fit:
    kind: trait_fit
    sites: ${steps.survey_sites}
  survey_maps:
    kind: trait_maps
    fit: ${steps.survey_fit}
    covariates: ${steps.scanned_world}
