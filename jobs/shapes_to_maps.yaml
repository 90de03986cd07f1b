title: Maps of leaf shape
description: Measure georeferenced leaves, and map a shape descriptor or morphospace score.

parameters:
  seed: 0
  # Scans, photos or outline files: a folder, a zip or one file.
  leaves: null
  # A table with file, lat, lon, and pft or species.
  labels: null
  # What to map: any of declared_traits, such as aspect_ratio,pc1.
  traits: null
  # The scale, which sizes need: pixels in a cm, or the area in cm2 of a square or disc in each image.
  pixels_per_cm: null
  reference_area: null
  # Or the cm between four dots on a square, which also correct perspective.
  marker_spacing: null
  # A table that drops, adds, merges or splits objects, or crops images, as for leaf_shapes.
  corrections: null
  # Tables of species, growth_form, leaf_type, phenology and pathway, for leaves with no pft.
  # Species of the public table need no entry.
  species: null
  # As for global_maps. spatial_free needs no PFTs.
  model: pooled
  # Width of a cell in degrees.
  resolution: 0.5
  # The box to map, as south,north,west,east. Default: the globe.
  region: null
  # Comparisons with the public records that yours need not pass: sites.
  skip_checks: null
  # How the map is scored: blocks, random, or null for not at all.
  split: blocks
  # The columns of leaves.csv that can be mapped.
  declared_traits:
    area: {units: cm2, long_name: leaf area}
    perimeter: {units: cm, long_name: leaf perimeter}
    length: {units: cm, long_name: leaf length}
    width: {units: cm, long_name: leaf width}
    aspect_ratio: {long_name: aspect ratio}
    circularity: {}
    solidity: {}
    pc1: {distribution: normal, long_name: morphospace score 1}
    pc2: {distribution: normal, long_name: morphospace score 2}
    pc3: {distribution: normal, long_name: morphospace score 3}
    pc4: {distribution: normal, long_name: morphospace score 4}
    pc5: {distribution: normal, long_name: morphospace score 5}
    pc6: {distribution: normal, long_name: morphospace score 6}
    pc7: {distribution: normal, long_name: morphospace score 7}
    pc8: {distribution: normal, long_name: morphospace score 8}
    pc9: {distribution: normal, long_name: morphospace score 9}
    pc10: {distribution: normal, long_name: morphospace score 10}

steps:
  covariates:
    kind: covariates
    resolution: ${resolution}
    region: ${region}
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
  morphospace:
    kind: leaf_morphospace
    shapes: ${steps.descriptors}
  classes:
    kind: leaf_classes
    shapes: ${steps.descriptors}
    morphospace: ${steps.morphospace}
    labels: ${labels}
    permutations: 0
  shape_records:
    kind: shape_records
    leaves: ${steps.classes}
    labels: ${labels}
    traits: ${traits}
    declared_traits: ${declared_traits}
    species: ${species}
    model: ${model}
  records:
    kind: trait_records
    table: ${steps.shape_records}
    skip_checks: ${skip_checks}
    traits: ${traits}
    declared_traits: ${declared_traits}
    species: ${species}
  sites:
    kind: sites
    skip_checks: ${skip_checks}
    records: ${steps.records}
    traits: ${traits}
    declared_traits: ${declared_traits}
    covariates: ${steps.covariates}
  fit:
    kind: trait_fit
    sites: ${steps.sites}
    model: ${model}
  maps:
    kind: trait_maps
    fit: ${steps.fit}
    covariates: ${steps.covariates}
  validation:
    kind: map_validation
    when: ${split}
    sites: ${steps.sites}
    models: ["${model}"]
    split: ${split}
