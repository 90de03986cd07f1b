"""Small simulated tables and instrument files."""

import struct

import numpy as np
import pandas as pd

from leafscape.simulate.kernels.spectra import simulate_library

GRID = np.arange(400, 2501, 20.0)


def leaves(samples=6, replicates=1, wavelengths=GRID, seed=0):
    return simulate_library(seed, samples, replicates, 3, wavelengths)[1]


def wide(spectra, wavelengths=GRID, heading="{:g}", **columns):
    bands = pd.DataFrame(spectra, columns=[heading.format(nm) for nm in wavelengths])
    return pd.concat([pd.DataFrame(columns, index=bands.index), bands], axis=1)


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def asd_bytes(reflectance, mode=1, referenced=True, wavelengths=GRID):
    header = bytearray(484)
    header[:3], header[186], header[199] = b"as7", mode, 2
    struct.pack_into("<ff", header, 191, wavelengths[0], wavelengths[1] - wavelengths[0])
    struct.pack_into("<H", header, 204, len(wavelengths))
    struct.pack_into("<ff", header, 444, 1000, 1800)
    white = np.linspace(9000, 3000, len(wavelengths))
    between = struct.pack("<hddH", -referenced, 0, 0, 5) + b"panel"
    return bytes(header) + (reflectance * white).tobytes() + between + white.tobytes()


def sed_bytes(reflectance, wavelengths=GRID):
    rows = [
        f"{nm:.1f}\t2.0\t1.0\t{100 * r:.6f}" for nm, r in zip(wavelengths, reflectance, strict=True)
    ]
    header = [f"Channels: {len(rows)}", "Latitude: 33.5", "Longitude: -116.25", "Data:"]
    return "\r\n".join([*header, "Wvl\tDN (Ref.)\tDN (Target)\tReflect. %", *rows, ""]).encode()


def sig_bytes(reflectance, wavelengths=GRID):
    rows = [
        f"{nm:.1f}  2.0  1.0  {100 * r:.6f}" for nm, r in zip(wavelengths, reflectance, strict=True)
    ]
    header = ["longitude= 09200.0000W , 09230.0000W", "latitude= 4600.0000N , 4645.0000N", "data= "]
    return "\r\n".join(["/*** Spectra Vista SIG Data ***/", *header, *rows, ""]).encode()


def jcamp_bytes(data, points, units="REFLECTANCE", title="leaf", factor=0.01):
    return (
        f"##TITLE= {title}\n##XUNITS= NANOMETERS\n##YUNITS= {units}\n##YFACTOR= {factor} $$ note\n"
        f"##FIRSTX= 400\n##LASTX= 2500\n##NPOINTS= {points}\n"
        f"##XYDATA= (X++(Y..Y))\n{data}\n##END=\n"
    ).encode()
