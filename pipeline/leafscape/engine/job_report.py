"""A job's report: each step's sections, what was left out, and what it was all made from."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pandas as pd

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.context import LEFT_OUT_FILE
from leafscape.engine.plan import Plan, PlannedStep
from leafscape.engine.provenance import PROVENANCE_FILE
from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.report.blocks import Block, Section, Table, Text
from leafscape.report.page import Drawn, assemble, draw

_LEFT_OUT_SHOWN = 1_000
_DRAWN_AT_ONCE = 4


class Report:
    """A job's page. Each step's part is drawn while later steps run. Use it in ``with``."""

    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self._plan, self._cluster = plan, cluster
        self._pool = ThreadPoolExecutor(_DRAWN_AT_ONCE)
        self._drawn: dict[str, Future[list[Drawn]]] = {}

    def __enter__(self) -> "Report":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def begin(self, step: PlannedStep) -> None:
        """Start to draw the sections of a step that has published its files."""
        if step.name not in self._drawn:
            self._drawn[step.name] = self._pool.submit(self._draw, step, step.kind.report)

    def _draw(self, step: PlannedStep, report: Callable[[str], Sequence[Section]]) -> list[Drawn]:
        simulated = read_json(files.join(step.folder, PROVENANCE_FILE))["simulated"]
        sections = functools.partial(report, step.folder)
        chapter = self._plan.job.chapters.get(step.name, "")
        drawn = self._cluster.call_nearby(draw, sections, simulated)
        return [section._replace(chapter=chapter) for section in drawn]

    def finish(self) -> tuple[str, dict[str, Any]]:
        """The page, from the published files alone, and the provenance of the job as a whole."""
        plan = self._plan
        records = {s.name: read_json(files.join(s.folder, PROVENANCE_FILE)) for s in plan.steps}
        made = list(records.values())
        provenance = {
            "inputs": {name: value for record in made for name, value in record["inputs"].items()},
            "credits": list(dict.fromkeys(text for record in made for text in record["credits"])),
            "simulated": any(record["simulated"] for record in made),
            "versions": made[-1]["versions"],
        }
        chapters = {step.name: plan.job.chapters.get(step.name, "") for step in plan.steps}
        order = list(dict.fromkeys(chapters.values()))
        steps = sorted(
            plan.steps, key=lambda s: (order.index(chapters[s.name]), -s.kind.prominence)
        )
        for step in steps:
            self.begin(step)
        verdicts = {s.name: self._draw(s, s.kind.verdict) for s in steps if s.kind.verdict}

        def closing() -> Iterator[Section]:
            if left_out := list(_left_out(plan)):
                yield Section("Left out", left_out)
            yield Section("Inputs and credits", list(_inputs(provenance)))
            yield Section("Files and settings", list(_settings(plan, records, provenance)))

        last = draw(closing, provenance["simulated"])
        sections = []
        for step in steps:  # a store's error, early in a long run, may have passed by now
            early = self._drawn[step.name]
            sections += verdicts.get(step.name, [])
            sections += self._draw(step, step.kind.report) if early.exception() else early.result()
        about = (plan.job.title, plan.job.description, provenance["simulated"])
        return assemble(*about, sections + last), provenance


def _left_out(plan: Plan) -> Iterator[Block]:
    for step in plan.steps:
        if files.exists(url := files.join(step.folder, LEFT_OUT_FILE)):
            with files.open_file(url) as stream:
                rows = pd.read_csv(stream, dtype="category", keep_default_na=False)
            where = f"{step.name}/{LEFT_OUT_FILE}"
            counts = rows["reason"].value_counts().reset_index()
            yield Table(counts, f"Step {step.name} left out {len(rows):,} items.", 30)
            shown = rows.assign(source=rows["source"].map(files.name_of))
            yield Table(shown, f"Each with its reason; all are in {where}.", _LEFT_OUT_SHOWN)


def _inputs(provenance: dict[str, Any]) -> Iterator[Block]:
    yield from (Text(credit) for credit in provenance["credits"])
    if provenance["inputs"]:
        inputs = pd.DataFrame(provenance["inputs"].items(), columns=["input", "SHA-256"])
        yield Table(inputs, "Every input, with its checksum.", 200)
    else:
        yield Text("This job read no input files.")


def _settings(
    plan: Plan, records: dict[str, dict[str, Any]], provenance: dict[str, Any]
) -> Iterator[Block]:
    written = [
        (f"{step.name}/{name}", step.kind.outputs.get(name, "").replace("`", ""))
        for step in plan.steps
        for name in records[step.name]["files"]
        if name not in (PROVENANCE_FILE, LEFT_OUT_FILE)
    ]
    yield Table(pd.DataFrame(written, columns=["file", "holds"]), "Beside this report.", 200)
    settings = [
        (step.name, name, value if isinstance(value, str) else json.dumps(value))
        for step in plan.steps
        for name, value in step.settings_as_given().items()
        if value not in (None, [], {})
    ]
    frame = pd.DataFrame(settings, columns=["step", "setting", "value"])
    yield Table(frame, f"Every setting. The seed is {plan.seed}.", 1_000)
    yield Text(", ".join(f"{name} {version}" for name, version in provenance["versions"].items()))
