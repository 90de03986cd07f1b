description: Place new leaves in the morphospace of an earlier leaf_shapes job, and classify them.

parameters:
  seed: 0
  model: null            # the output of a leaf_shapes job, or its shape_model.zarr
  leaves: null           # a folder, a zip or one file of new leaves
  labels: null           # a table with a `file` column, to score the predictions
  key: null              # its column of file or outline names, if it is not `file`
  pixels_per_cm: null    # the scale
  reference_area: null   # or the area in cm2 of a square or disc in each image
  marker_spacing: null   # or the cm between four dots on a square, which also correct perspective
  corrections: null      # a table that drops, adds, merges or splits objects, or crops images

steps:
  outlines:
    kind: leaf_outlines
    leaves: ${leaves}
    pixels_per_cm: ${pixels_per_cm}
    reference_area: ${reference_area}
    marker_spacing: ${marker_spacing}
    corrections: ${corrections}

  descriptors:
    kind: leaf_descriptors
    outlines: ${steps.outlines}
    like: ${model}

  projection:
    kind: leaf_projection
    shapes: ${steps.descriptors}
    model: ${model}
    labels: ${labels}
    key: ${key}
