"""Two small step kinds that exercise the engine without any science."""

import errno

import numpy as np
import pandas as pd

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.execution import run_plan
from leafscape.engine.jobfile import load_job
from leafscape.engine.plan import make_plan
from leafscape.engine.step import Estimate, Input, Settings, StepKind
from leafscape.io.stores import Variable, open_store
from leafscape.io.tables import read_table
from leafscape.report.blocks import Facts, Section, Text
from leafscape.stats.seeds import generator

JOB = """\
parameters:
  table: rows.csv
  scale: 2
steps:
  fill: {kind: fill, table: "${table}", scale: "${scale}"}
  total:
    kind: total
    grid: ${steps.fill}
"""
calls = []
failing_rows = set()


class FillSettings(Settings):
    table: Input
    scale: float = 1
    columns: list[str] = ["value"]  # noqa: RUF012


def fill_row(row, store, values, seed):
    if row in failing_rows:
        raise OSError(errno.ENOSPC, "no space left on device")
    calls.append(row)
    noise = generator(seed, row).random((1, 3))
    store.write("value", values[row] + noise, row=slice(row, row + 1))


def check_fill(settings, planned):
    table = read_table(settings.table)
    table.require(settings.columns[0])
    return Estimate(tasks=len(table))


def run_fill(settings, ctx):
    table = read_table(settings.table)
    values = table.numbers(table.require(settings.columns[0])) * settings.scale
    variable = Variable(("row", "column"), "float64", (1, -1), "1", "a value")
    coords = {"row": np.arange(len(values)), "name": ("row", table.text("name"))}
    store = ctx.create_store("grid.zarr", "grid", coords, {"value": variable}, sizes={"column": 3})
    ctx.map(
        fill_row, range(len(values)), shared={"store": store, "values": values, "seed": ctx.seed}
    )
    store.finish()
    ctx.leave_out(table.source, table.text("name")[:1], "x")


class TotalSettings(Settings):
    grid: Input
    offset: int = 0


def run_total(settings, ctx):
    calls.append("total")
    total = float(open_store(settings.grid, "grid")["value"].sum()) + settings.offset
    ctx.write_table("total.csv", pd.DataFrame({"total": [total]}))


def report_fill(folder):
    return [Section("Grid", [Text(name) for name in open_store(folder, "grid")["name"].values])]


def report_total(folder):
    return [Section("Total", [Facts({"total": pd.read_csv(f"{folder}/total.csv")["total"][0]})])]


KINDS = {
    "fill": StepKind("", FillSettings, check_fill, run_fill, report_fill, {"grid.zarr": "values"}),
    "total": StepKind(
        "", TotalSettings, lambda *_: Estimate(), run_total, report_total, {"total.csv": "a sum"}
    ),
}


def write_job(folder, text=JOB):
    (folder / "rows.csv").write_text("name,value\n=1+1,1\n<script>alert(1)</script>,2\nc,3\nd,0\n")
    (folder / "job.yaml").write_text(text)
    return folder / "job.yaml"


def plan(job, output=None, **overrides):
    return make_plan(load_job(str(job)), overrides, str(output or job.parent / "out"), KINDS)


def run(job, cluster, output=None, **overrides):
    with Cluster(cluster) as workers:
        run_plan(plan(job, output, **overrides), workers)
