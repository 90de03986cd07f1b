"""A simulated library of leaves, with its labels."""

import io
import zipfile
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.simulate.kernels import leaves as simulation
from leafscape.stats.seeds import generator

_ZIP_FILES = 2000
_SCAN_LEAVES = 6
_SCAN_DPI = 150
_CLADES = 6


class SimulationSettings(Settings):
    leaves: int = Field(180, ge=1, le=5_000_000, description="How many leaves.")
    families: int = Field(6, ge=1, le=2000, description="How many families.")
    species: int = Field(3, ge=1, le=1000, description="Species in each family.")
    form: Literal["outlines", "scans"] = Field(
        "outlines", description="A text file of x y for each leaf, or scans of six leaves each."
    )
    imbalance: float = Field(
        0, ge=0, le=2, description="Family k gets leaves in proportion to k to minus this power."
    )
    collection: int = Field(
        0, ge=0, description="Another number gives new leaves of the same species."
    )


def check(settings: SimulationSettings, planned: Planned) -> Estimate:
    """Every family needs a leaf."""
    if settings.leaves < settings.families:
        raise InputError(f"{settings.leaves} leaves cannot fill {settings.families} families")
    tasks = -(-settings.leaves // _ZIP_FILES)
    return Estimate(tasks, 1e8, 7000 * settings.leaves, {"leaves": settings.leaves})


def _plan_files(settings: SimulationSettings, seed: int) -> pd.DataFrame:
    """A row a file, with its species and how many leaves it holds."""
    shares = np.arange(1.0, settings.families + 1) ** -settings.imbalance
    spare = settings.leaves - settings.families
    sizes = 1 + np.diff(np.round(spare * np.cumsum(shares) / shares.sum()), prepend=0).astype(int)
    each = _SCAN_LEAVES if settings.form == "scans" else 1
    rows = [
        (family, turn % settings.species, min(each, size - first))
        for family, size in enumerate(sizes)
        for turn, first in enumerate(range(0, size, each))
    ]
    plan = pd.DataFrame(rows, columns=["family", "species", "leaves"])
    suffix = "png" if settings.form == "scans" else "txt"
    rng = generator(seed, "places", settings.collection)
    return plan.assign(
        file=[f"simulated_{number + 1}.{suffix}" for number in plan.index],
        lat=rng.uniform(-40, 60, len(plan)).round(3),
        lon=rng.uniform(-120, 140, len(plan)).round(3),
    )


def _content(outlines: list[np.ndarray], name: str, rng: np.random.Generator) -> bytes:
    if name.endswith(".txt"):
        whole = np.round(10_000 * (outlines[0] + 4)).astype(int)
        return b"%d\t%d\n" * len(whole) % tuple(whole.ravel().tolist())
    content = io.BytesIO()
    scan = Image.fromarray(simulation.simulate_scan(outlines, rng))
    scan.save(content, "PNG", dpi=(_SCAN_DPI, _SCAN_DPI), compress_level=1)
    return content.getvalue()


def _write_zip(task: tuple[str, pd.DataFrame], seed: int, collection: int) -> None:
    url, plan = task
    rng = generator(seed, "leaves", collection, plan["file"].iloc[0])
    traits = {
        pair: simulation.species_traits(seed, *pair)
        for pair in plan.groupby(["family", "species"]).groups
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, family, species, count in plan[
            ["file", "family", "species", "leaves"]
        ].to_numpy():
            outlines = [
                simulation.simulate_leaf(traits[family, species], rng) for _ in range(count)
            ]
            # A bare ZipInfo has a fixed date, so that the same leaves give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), _content(outlines, name, rng))
    files.write_bytes(url, content.getvalue())


def run(settings: SimulationSettings, ctx: Context) -> None:
    """Write zips of leaves, and their labels."""
    plan = _plan_files(settings, ctx.seed)
    size = _ZIP_FILES if settings.form == "outlines" else _ZIP_FILES // 40
    tasks = [
        (ctx.path(f"leaves/part_{start // size + 1}.zip"), plan[start : start + size])
        for start in range(0, len(plan), size)
    ]
    ctx.map(
        _write_zip,
        tasks,
        "simulating",
        "zips",
        {"seed": ctx.seed, "collection": settings.collection},
    )
    family = "Simulated " + (plan["family"] + 1).astype(str)
    clades = min(_CLADES, max(1, settings.families // 3))
    labels = plan[["file", "lat", "lon"]].assign(
        family=family,
        species=family + "." + (plan["species"] + 1).astype(str),
        clade="Clade " + (plan["family"] % clades + 1).astype(str),
    )
    ctx.write_table("labels.csv", labels)


STEP = StepKind(
    summary="Simulate leaves of several families and species, as outline files or as scans.",
    settings=SimulationSettings,
    check=check,
    run=run,
    report=lambda folder: [],
    simulates=True,
    outputs={
        "leaves": "Zips of the simulated files.",
        "labels.csv": "Each file's family, species, clade and a random lat and lon.",
    },
)
