"""Small files in the layouts of the land models, with made-up values."""

import json

import netCDF4
import numpy as np

from leafscape.maps.pfts import PAPER_SCHEME

CTSM_PFTS = ["not_vegetated", *PAPER_SCHEME.names, "c3_crop", "c3_irrigated"]
FATES_PFTS = ["needle_tree", "broad_tree", "unplanted_shrub"]
HOST_MAP = np.array([[1, 0, 0]] * 3 + [[0, 1, 0]] * 10 + [[0.25, 0.75, 0]], dtype=float)
FATES_ARRAYS = {
    "fates_pftname": (["fates_pft"], FATES_PFTS),
    "fates_alloc_organ_name": (["fates_plant_organs"], ["fine root", "leaf"]),
    "fates_leaf_slamax": (["fates_pft"], [0.09, 0.01, 0.03]),
    "fates_leaf_slatop": (["fates_pft"], [0.005, 0.01, 0.03]),
    "fates_stoich_nitr": (["fates_plant_organs", "fates_pft"], [[1e-08] * 3, [0.033] * 3]),
    "fates_stoich_phos": (["fates_plant_organs", "fates_pft"], [[1e-09] * 3, [0.0033] * 3]),
    "fates_hlm_pft_map": (["fates_hlm_pftno", "fates_pft"], HOST_MAP.tolist()),
}
FATES_SIZES = {"fates_pft": 3, "fates_plant_organs": 2, "fates_hlm_pftno": 14}
JULES_TYPES = "&jules_surface_types npft=3, nnvg=1, shrub=1, brd_leaf=2, c3_crop=3, soil=4 /\n"
JULES_PARAMETERS = """! lma_io=1,2,3 in a comment
&JULES_PFTPARM
 kn_io=3*0.78,
 LMA_IO = 3*0.1,  ! kg/m2, from a/b
 nmass_io(1)=0.011, nmass_io(2:3)=0.012
   1.3d-2,
 sigl_io=0.03,0.04,0.05, nl0_io=2*0.03,0.06
/
"""


def _write_names(file, name, dim, names):
    if "string_length" not in file.dimensions:
        file.createDimension("string_length", 40)
    padded = np.array([each.ljust(40) for each in names], "S40").view("S1").reshape(-1, 40)
    file.createVariable(name, "S1", (dim, "string_length"))[:] = padded


def ctsm_file(path, extra=(), file_format="NETCDF3_CLASSIC"):
    values = {"slatop": 0.01, "leafcn": 30.0, "lflitcn": 70.0, "flnr": 0.1, **dict(extra)}
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.history = "made for a test"
        file.createDimension("pft", len(CTSM_PFTS))
        _write_names(file, "pftname", "pft", CTSM_PFTS)
        for name, value in values.items():
            variable = file.createVariable(name, "f8", ("pft",), fill_value=0.0)
            variable[:] = value * np.r_[0, np.linspace(1, 1.1, len(CTSM_PFTS) - 1)]
            variable.long_name = name
    return path


def fates_file(path):
    """The same parameters as JSON, CDL or netCDF, by the suffix of `path`."""
    texts = {name for name, (_, data) in FATES_ARRAYS.items() if isinstance(data[0], str)}
    if path.suffix == ".json":
        parameters = {
            name: {"dtype": "string" if name in texts else "float", "dims": dims, "data": data}
            for name, (dims, data) in FATES_ARRAYS.items()
        }
        path.write_text(json.dumps({"dimensions": FATES_SIZES, "parameters": parameters}, indent=1))
    elif path.suffix == ".cdl":
        lines = ["netcdf tmp {", "dimensions:", "\tlength = 60 ;"]
        lines += [f"\t{name} = {size} ;" for name, size in FATES_SIZES.items()]
        lines += ["variables:"]
        for name, (dims, _) in FATES_ARRAYS.items():
            kind, more = ("char", ["length"]) if name in texts else ("double", [])
            lines += [f"\t{kind} {name}({', '.join(dims + more)}) ;"]
            lines += [f'\t\t{name}:long_name = "data: {name} = 1 ;" ;']
        lines += ["data:", "// fates_leaf_slatop = 1, 2, 3 ;"]
        for name, (_, data) in FATES_ARRAYS.items():
            lines += [f" {name} =", ",\n  ".join(map(json.dumps, np.ravel(data).tolist())) + " ;"]
        path.write_text("\n".join([*lines, "}", ""]))
    else:
        with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
            for name, size in FATES_SIZES.items():
                file.createDimension(name, size)
            for name, (dims, data) in FATES_ARRAYS.items():
                if name in texts:
                    _write_names(file, name, dims[0], data)
                else:
                    file.createVariable(name, "f8", dims)[:] = data
    return path


def jules_files(folder):
    (folder / "jules_surface_types.nml").write_text(JULES_TYPES)
    (folder / "pft_params.nml").write_text(JULES_PARAMETERS)
    return folder / "pft_params.nml"


def surface_data(path, lat, lon):
    """A surface data set's grid: (lsmlat, lsmlon) centres, or `gridcell` ones if they are 1-D."""
    dims = ("gridcell",) if lat.ndim == 1 else ("lsmlat", "lsmlon")
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        for dim, size in zip(dims, lat.shape, strict=True):
            file.createDimension(dim, size)
        file.createVariable("LATIXY", "f8", dims)[:] = lat
        file.createVariable("LONGXY", "f8", dims)[:] = lon
    return path
