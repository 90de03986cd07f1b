title: leafscape demo
description: Every domain on small simulated data, through the same code as the real jobs.

include: [demo_export, demo_spectra, demo_local_models, demo_shapes, demo_spectra_to_maps]

parameters:
  seed: 0
