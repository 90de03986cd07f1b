"""Peak memory and time of the job trait_records on a simulated TRY export of 2 GB.

The rows are short and a quarter are measurements, so the file holds several times as many
measurements as a real export of its size. The peer is pandas, merely reading the same columns.
"""

import argparse
import contextlib
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

COLUMNS = [
    *("AccSpeciesName", "ObservationID", "ObsDataID", "TraitID", "DataID", "OrigValueStr"),
    *("ValueKindName", "StdValue", "UnitName", "OrigObsDataID", "ErrorRisk", "Dataset"),
]
BATCH, SITES, SPECIES_AT_SITE = 20_000, 10_000, 20


def simulate(path: Path, size: float) -> int:
    """Write observations of SLA with coordinates and maturity; return how many."""
    rng = np.random.default_rng(0)
    lat, lon = rng.uniform(48, 65, SITES).round(4), rng.uniform(35, 130, SITES).round(4)
    end = f"\tSimulated\t{'Simulated reference. ' * 9}\t\r\n"
    count = 0
    with path.open("w", encoding="cp1252", newline="") as export:
        export.write("\t".join([*COLUMNS, "Reference"]) + "\t\r\n")
        while export.tell() < size:
            site, offset = (
                rng.integers(SITES, size=BATCH),
                rng.integers(SPECIES_AT_SITE, size=BATCH),
            )
            sla, risk = rng.lognormal(2.6, 0.4, BATCH), rng.exponential(1, BATCH)
            stage = rng.choice(["mature", "juvenile"], BATCH, p=[0.9, 0.1])
            drawn = (site + offset, lat[site], lon[site], sla.round(3), risk.round(2), stage)
            for species, y, x, value, z, age in zip(*(a.tolist() for a in drawn), strict=True):
                count += 1
                start = f"Simulata species{species}\t{count}\t{count}"
                export.write(
                    f"{start}0\t3115\t6582\t{value}\tSingle\t{value}\tmm2 mg-1\t\t{z}{end}"
                    f"{start}1\t\t59\t{y}\t\t{y}\t\t\t{end}"
                    f"{start}2\t\t60\t{x}\t\t{x}\t\t\t{end}"
                    f"{start}3\t\t413\t{age}\t\t\t\t\t{end}"
                )
    return count


def watch(command: list[str]) -> tuple[float, float]:
    """Run a command; return its seconds, and the peak of its processes' summed memory in bytes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    if process.returncode:
        sys.exit("the job failed")
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    size = parser.parse_args().gigabytes * 1e9
    with tempfile.TemporaryDirectory() as folder:
        export, output = Path(folder) / "export.txt", Path(folder) / "output"
        measurements = simulate(export, size)
        leafscape = str(Path(sys.executable).with_name("leafscape"))
        job = ["run", "trait_records", "--set", f"table={export}", "--output", str(output)]
        seconds, peak = watch([leafscape, *job])
        account = pd.read_csv(output / "records/accounting.csv")
        assert account["rows"].sum() == 4 * measurements
        start = time.perf_counter()
        options = {"sep": "\t", "encoding": "cp1252", "quoting": csv.QUOTE_NONE}
        for _ in pd.read_csv(export, usecols=COLUMNS, chunksize=100_000, dtype=str, **options):
            pass
        peer_seconds = time.perf_counter() - start
    result = {
        "gigabytes": size / 1e9,
        "measurements": measurements,
        "peak_memory_gb": round(peak / 1e9, 2),
        "seconds": round(seconds, 1),
        "pandas_reading_seconds": round(peer_seconds, 1),
        "speedup": round(peer_seconds / seconds, 2),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
