description: Local models of leaf phosphorus in simulated rubber plantations.
parameters:
  seed: 0
steps:
  plantation:
    kind: simulate_plantation
    spacing: 10
  plantation_models:
    kind: local_models
    table: ${steps.plantation}
    trait: leaf_p
    environment: [parent_material, slope, aspect, temperature, stand_age]
    group: site
    mic_test: plain
    folds: 5
    permutations: 99
    restarts: 3
