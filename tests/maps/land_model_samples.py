"""Small files in the layouts of the land models, and maps to export, with made-up values."""

import json

import netCDF4
import numpy as np
import xarray as xr
from made_maps import cell_areas, made_maps

from leafscape.io.stores import Variable, create_store
from leafscape.maps.pfts import PAPER_SCHEME

CTSM_PFTS = ["not_vegetated", *PAPER_SCHEME.names, "c3_crop", "c3_irrigated"]
FATES_PFTS = ["needles", "others", "unplanted"]
HOST_MAP = np.array([[1, 0, 0]] * 3 + [[0, 1, 0]] * 10 + [[0.25, 0.75, 0]], dtype=float)
FATES_ARRAYS = {
    "fates_pftname": (["fates_pft"], FATES_PFTS),
    "fates_alloc_organ_name": (["fates_plant_organs"], ["fine root", "leaf"]),
    "fates_leaf_slamax": (["fates_pft"], [0.09, 0.01, 0.03]),
    "fates_leaf_slatop": (["fates_pft"], [0.005, 0.01, 0.03]),
    "fates_leaf_vcmax25top": (["fates_leafage_class", "fates_pft"], [[60.0] * 3, [45.0] * 3]),
    "fates_stoich_nitr": (["fates_plant_organs", "fates_pft"], [[1e-08] * 3, [0.033] * 3]),
    "fates_stoich_phos": (["fates_plant_organs", "fates_pft"], [[1e-09] * 3, [0.0033] * 3]),
    "fates_hlm_pft_map": (["fates_hlm_pftno", "fates_pft"], HOST_MAP.tolist()),
}
FATES_SIZES = {
    "fates_pft": 3,
    "fates_plant_organs": 2,
    "fates_hlm_pftno": 14,
    "fates_leafage_class": 2,
}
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


def cubed_sphere(side):
    """The (cell, 4) latitudes and longitudes of a cubed sphere's corners, anticlockwise."""
    edges = np.tan(np.linspace(-np.pi / 4, np.pi / 4, side + 1))
    u, v = np.meshgrid(edges, edges, indexing="ij")
    rings = [np.stack([a[:-1, :-1], a[1:, :-1], a[1:, 1:], a[:-1, 1:]], -1) for a in (u, v)]
    face = np.stack([np.ones_like(rings[0]), *rings]).reshape(3, -1, 4)
    faces = [np.roll(face, turn, axis=0) for turn in range(3)]
    x, y, z = np.concatenate([*faces, *(-each[..., ::-1] for each in faces)], axis=1)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), (np.degrees(np.arctan2(y, x)) + 17) % 360


def boxes(lat_edges, lon_edges):
    """The corners of rectangular cells, row by row."""
    lat, lon = np.meshgrid(lat_edges, lon_edges, indexing="ij")
    rings = (np.stack([a[:-1, :-1], a[:-1, 1:], a[1:, 1:], a[1:, :-1]], -1) for a in (lat, lon))
    return tuple(ring.reshape(-1, 4) for ring in rings)


def centres_of(lat, lon):
    phi, lam = np.radians([lat, lon])
    x, y, z = np.mean([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x)) % 360


def scrip_file(path, lat, lon, shape=None, units="degrees"):
    """SCRIP lists centres and corners; `grid_dims` gives the shape, fastest dimension first."""
    scale, cell = np.pi / 180 if units == "radians" else 1, ("grid_size",)
    file = xr.Dataset({"grid_imask": (cell, np.ones(len(lat), "i4"))}, attrs={"title": "test"})
    file["grid_dims"] = "grid_rank", np.array((shape or [len(lat)])[::-1], "i4")
    for axis, centre, corners in zip(("lat", "lon"), centres_of(lat, lon), (lat, lon), strict=True):
        file[f"grid_center_{axis}"] = cell, centre * scale, {"units": units}
        file[f"grid_corner_{axis}"] = (*cell, "grid_corners"), corners * scale, {"units": units}
    file.to_netcdf(path, format="NETCDF3_CLASSIC")
    return path


def esmf_file(path, lat, lon, start_index=1, flat=False, centres=True):
    """An ESMF mesh lists each node once, as (lon, lat). Short rows of links are padded with -1."""
    points = np.column_stack([lon.ravel(), lat.ravel()]).round(9)
    nodes, links = np.unique(points, axis=0, return_inverse=True)
    links = (links.reshape(lat.shape) + start_index).astype("i4")
    described = {"start_index": np.int32(start_index)} if start_index != 1 else {}
    file = xr.Dataset(attrs={"gridType": "unstructured", "version": "0.9"})
    file["nodeCoords"] = ("nodeCount", "coordDim"), nodes, {"units": "degrees"}
    file["numElementConn"] = "elementCount", np.full(len(lat), lat.shape[1], "i1")
    if flat:
        file["elementConn"] = "connectionCount", links.ravel(), described
    else:
        padded = np.pad(links, ((0, 0), (0, 1)), constant_values=-1)
        file["elementConn"] = ("elementCount", "maxNodePElement"), padded, described
        file["elementConn"].encoding["_FillValue"] = -1
    if centres:
        middle = np.column_stack(centres_of(lat, lon)[::-1])
        file["centerCoords"] = ("elementCount", "coordDim"), middle, {"units": "degrees"}
    file.to_netcdf(path, format="NETCDF3_CLASSIC")
    return path


def domain_file(path, lat, lon, shape):
    cells = ("nj", "ni")
    file = xr.Dataset({"mask": (cells, np.ones(shape, "i4"))})
    for axis, centre, corners in zip("yx", centres_of(lat, lon), (lat, lon), strict=True):
        file[f"{axis}c"] = cells, centre.reshape(shape)
        file[f"{axis}v"] = (*cells, "nv"), corners.reshape(*shape, -1)
    file.to_netcdf(path, format="NETCDF3_CLASSIC")
    return path


def rich_maps(resolution=6):
    """Maps with vcmax25 and a signed trait, and each PFT predicted on all land, some barren."""
    maps = made_maps(resolution)
    for part in ("mean", "sd", "quantile"):
        maps[f"vcmax25_{part}"] = (3 * maps[f"leaf_n_{part}"]).assign_attrs(units="umol m-2 s-1")
    maps["vcmax25_log_mean"] = maps["leaf_n_log_mean"] + np.log(3)
    maps["vcmax25_log_sd"] = maps["leaf_n_log_sd"]
    signed = made_maps(resolution, traits=("signed",))
    maps.update({name: signed[name] for name in signed.data_vars if name.startswith("signed")})
    for name in [name for name in maps.data_vars if name.startswith("signed_pft")]:
        maps[name] = maps[name].fillna(0.3).where(maps["pft_fraction"] > 0)
    traits = [*maps.attrs["traits"], "vcmax25", "signed"]
    correlation = np.eye(5)
    correlation[:3, :3] = maps["trait_correlation"]
    maps = maps.drop_dims(["trait", "other_trait"]).assign_coords(trait=traits, other_trait=traits)
    described = {"units": "1", "long_name": "correlation"}
    maps["trait_correlation"] = ("trait", "other_trait"), correlation, described
    land = maps["sla_mean"].notnull() | (maps["lat"] == -63)
    for trait in traits:
        scale = "pft" if trait == "signed" else "log"
        mean = maps[f"{trait}_{scale}_mean"]
        usual = mean.mean(["lat", "lon"]) + maps["lat"] / 300
        maps[f"{trait}_potential_{scale}_mean"] = (
            mean.fillna(usual).where(land).assign_attrs(described)
        )
        maps[f"{trait}_potential_{scale}_sd"] = "pft", np.full(14, 0.3), described
    for name, layer in maps.data_vars.items():
        layer.attrs = {"units": "1", "long_name": name} | layer.attrs
    return maps.assign_attrs(traits=traits)


def save_ensemble(maps, folder, members=3, older=False):
    """Members of SLA and N, whose logs are the maps' plus a tenth of their number for SLA."""
    shift = xr.DataArray(np.arange(members) / 10, dims="member")
    ensemble = maps[["pft_fraction", *["vegetated_fraction"] * (not older)]]
    logs = {"sla": ["log"], "leaf_n": ["log"]} if older else {}
    for trait, moved in (("sla", shift), ("leaf_n", 0 * shift)):
        ensemble[f"{trait}_mean"] = (np.exp(moved) * maps[f"{trait}_mean"]).assign_attrs(
            maps[f"{trait}_mean"].attrs
        )
        for scale in logs.get(trait, ["log", "potential_log"]):
            ensemble[f"{trait}_{scale}_mean"] = moved + maps[f"{trait}_{scale}_mean"]
        ensemble[f"{trait}_log_sd"] = "pft", np.zeros(14)
    sizes = {"member": 2, "lat": 25, "lon": 25}
    variables = {
        name: Variable(
            layer.dims,
            "float32",
            tuple(sizes.get(dim, -1) for dim in layer.dims),
            layer.attrs.get("units", "1"),
            name,
        )
        for name, layer in ensemble.data_vars.items()
    }
    coords = {name: each.variable for name, each in ensemble.coords.items()}
    coords["member"] = np.arange(members, dtype="i4")
    attrs = {"traits": ["sla", "leaf_n"], "resolution": maps.attrs["resolution"]}
    store = create_store(str(folder / "ensemble.zarr"), "ensemble", coords, variables, attrs)
    for name, layer in ensemble.data_vars.items():
        store.write(name, layer.values)
    store.finish()
    return store.url


def cover_of(maps):
    return (maps["pft_fraction"] * maps["vegetated_fraction"] * cell_areas(maps)).fillna(0)


def plant_mean(maps, potential=False, **powers):
    """The mean over each PFT's plants in each cell of a product of powers of traits."""
    scale, names = "potential_log" if potential else "log", list(powers)
    mean = sum(power * maps[f"{name}_{scale}_mean"] for name, power in powers.items())
    sds = {name: power * maps[f"{name}_{scale}_sd"] for name, power in powers.items()}
    correlation = maps["trait_correlation"].to_pandas() if len(names) > 1 else None
    variance = sum(
        sds[a] * sds[b] * (1 if a == b else correlation.loc[a, b]) for a in names for b in names
    )
    return np.exp(mean + variance / 2)


def expected_mean(maps, shares, cover=None, **powers):
    """The same over every cell, with a share for each of the maps' PFTs."""
    weight = (cover_of(maps) if cover is None else cover) * xr.DataArray(shares, dims="pft")
    return float((weight * plant_mean(maps, **powers)).sum() / weight.sum())
