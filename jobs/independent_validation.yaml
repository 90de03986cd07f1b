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

steps:
  validation:
    kind: independent_validation
    maps: ${maps}
    records: ${records}
    raster: ${raster}
    traits: ${traits}
