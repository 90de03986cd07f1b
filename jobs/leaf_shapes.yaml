description: Measure leaves in scans, photos or outline files, and compare their shapes by persistent homology.

parameters:
  seed: 0
  leaves: null           # a folder, a zip or one file, here or at any fsspec location
  labels: null           # a table with a `file` column; without it, folder names label the leaves
  key: null              # the table's column of file or outline names, if it is not `file`
  label: null            # its column of classes, such as species
  group: null            # its column of leaves that are near copies, such as plant; kept together in tests
  clade: null            # its column that gathers classes, for the test of diversity
  pixels_per_cm: null    # the scale; without it, a scanner's resolution or else pixels
  reference_area: null   # or the area in cm2 of a square or disc in each image
  marker_spacing: null   # or the cm between four dots on a square, which also correct perspective
  corrections: null      # a table that drops, adds, merges or splits objects, or crops images
  masses: null           # a table of `file` or `sample`, and `dry_mass` with its unit, for SLA

steps:
  outlines:
    kind: leaf_outlines
    leaves: ${leaves}
    pixels_per_cm: ${pixels_per_cm}
    reference_area: ${reference_area}
    marker_spacing: ${marker_spacing}
    corrections: ${corrections}

  samples:
    kind: leaf_samples
    outlines: ${steps.outlines}
    labels: ${labels}
    key: ${key}
    label: ${label}
    masses: ${masses}

  descriptors:
    kind: leaf_descriptors
    outlines: ${steps.outlines}
    rings: 16
    thresholds: 500
    bandwidth: 0.085
    points: even         # as_given uses the files' own points, as the paper does

  morphospace:
    kind: leaf_morphospace
    shapes: ${steps.descriptors}
    variance: 0.95

  classes:
    kind: leaf_classes
    shapes: ${steps.descriptors}
    morphospace: ${steps.morphospace}
    labels: ${labels}
    key: ${key}
    label: ${label}
    group: ${group}
    clade: ${clade}
    permutations: 1000

  export:
    kind: leaf_export
    shapes: ${steps.descriptors}
    morphospace: ${steps.morphospace}
