title: Traits from simulated spectra
description: From simulated leaf scans to a calibration of nitrogen, and its predictions at new sites.
parameters:
  seed: 0
steps:
  leaf_scans:
    kind: simulate_spectra
    samples: 240
    sites: 12
    spacing: 8
  scans_to_analyse:
    kind: sample_selection
    table: ${steps.leaf_scans}
    count: 40
  nitrogen_calibration:
    kind: calibration
    table: ${steps.leaf_scans}
    trait: leaf_n
    group: [site, plot]
    method: pls
  new_site_scans:
    kind: simulate_spectra
    samples: 100
    sites: 10
    replicates: 1
    spacing: 8
    first_site: 100
  nitrogen_predictions:
    kind: prediction
    model: ${steps.nitrogen_calibration}
    table: ${steps.new_site_scans}
