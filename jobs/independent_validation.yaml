title: A trait map against independent data
description: Scores of any map against records or a raster that it was not made from.

parameters:
  seed: 0
  # A maps.zarr or the output folder of global_maps; or any netCDF, GeoTIFF or Zarr map.
  maps: null
  # Give either or both: a table with lat, lon and traits, and a gridded file.
  records: null
  raster: null
  # Default: every trait that both sides have. Name the trait if a gridded file does not.
  traits: null
  # Units and headings of the records' columns, such as {SLA: cm2/g} and {lat: Y}.
  units: null
  columns: null
  # Set to values to do without the check of the records against the public ones.
  skip_checks: null

steps:
  validation:
    kind: independent_validation
    maps: ${maps}
    records: ${records}
    raster: ${raster}
    traits: ${traits}
    units: ${units}
    columns: ${columns}
    skip_checks: ${skip_checks}
