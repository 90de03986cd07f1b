title: Shapes of simulated leaves
description: Find, describe and classify simulated leaves, from their scans.

parameters:
  seed: 0

steps:
  simulated_leaves:
    kind: simulate_leaves
    form: scans
    leaves: 120
    families: 6
    species: 3
    imbalance: 0.4

  leaf_outlines:
    kind: leaf_outlines
    leaves: ${steps.simulated_leaves}/leaves

  leaf_descriptors:
    kind: leaf_descriptors
    outlines: ${steps.leaf_outlines}

  leaf_morphospace:
    kind: leaf_morphospace
    shapes: ${steps.leaf_descriptors}

  leaf_classes:
    kind: leaf_classes
    shapes: ${steps.leaf_descriptors}
    morphospace: ${steps.leaf_morphospace}
    labels: ${steps.simulated_leaves}/labels.csv
    label: family
    group: species
    clade: clade
    permutations: 200
    folds: 3
