title: Local models and the automatic search
description: Local models and the automatic search, for leaf phosphorus in simulated rubber plantations.
parameters:
  seed: 0
steps:
  plantation:
    kind: simulate_plantation
    spacing: 20
  plantation_models:
    kind: local_models
    table: ${steps.plantation}
    trait: leaf_p
    environment: [parent_material, slope, aspect, stand_age]
    group: site
    mic_test: plain
    folds: 4
    permutations: 59
    restarts: 2
  plantation_search:
    kind: calibration
    table: ${steps.plantation}
    trait: leaf_p
    group: site
    method: auto
    pretreatment:
      - reflectance
      - absorbance + snv
      - absorbance + savgol 80 2 1
      - absorbance + crop 1100 2400 + savgol 80 2 1
    learning_curves: false
