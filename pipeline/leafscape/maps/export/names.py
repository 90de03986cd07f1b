"""Names of an export's own files."""

NETCDF, GRID_STORE, SUMMARY = "traits.nc", "regridded.zarr", "export.json"
OUTPUTS = {
    "(the name of `parameters`)": "A copy of the parameter file, with each PFT's mean values.",
    "jules_pftparm_entries.nml": "JULES's new namelist entries, if no file was given to patch.",
    "parameter_changes.csv": "Old against new for each parameter and PFT, with its distribution.",
    "ensemble": "A copy of the parameter file for each quantile and each joint draw.",
    "ensemble.csv": "The values in every file of the ensemble.",
    NETCDF: "CF netCDF on the chosen grid.",
    "gridding_machine": "One netCDF for each trait, in the GriddingMachine layout.",
    "geotiff": "One cloud-optimised GeoTIFF for each layer.",
    GRID_STORE: "The maps on the chosen grid, from which the gridded files are written.",
    SUMMARY: "What was exported and for where, any cautions, and how the maps were made.",
    "CREDITS.txt": "The credits that the inputs ask for. Keep it with the files.",
}
RESERVED = {*OUTPUTS, "provenance.json"} - {"jules_pftparm_entries.nml"}


def quantile_label(level: float) -> str:
    """Return a quantile as part of a name: ``q025`` for 0.025, and ``q500`` for the median."""
    return "q" + f"{level:.6f}"[2:].rstrip("0").ljust(3, "0")
