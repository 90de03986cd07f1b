"""The manual's commands run, its links lead somewhere, and its reference is current."""

import ast
import inspect
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from leafscape.cli import build_parser
from leafscape.engine.jobfile import load_job, parse_assignments
from leafscape.folders import shipped
from leafscape.registry import Kinds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# What each tutorial must leave behind.
RESULTS = {
    "ctsm": "ctsm/export/traits.nc",
    "maps": "table1/comparison/scores.csv",
    "shapes": "placed/projection/leaves.csv",
    "spectra": "sunflower/prediction/predictions.csv",
    "try-to-fates": "fates/export/fates_params_default.json",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorials/*.md")), ids=lambda p: p.stem)
def test_a_tutorial_runs_as_written(page, data, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", "\n".join(blocks(page, "sh"))],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "LEAFSCAPE_DATA": str(data)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / RESULTS[page.stem]).stat().st_size


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda p: p.stem
)
def test_the_python_blocks_run_as_written(page, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    assert len(names) > 1


def test_python_on_users_own_files_imports_real_names():
    for block in (block for page in PAGES for block in blocks(page, "py")):
        imports = [
            node for node in ast.parse(block).body if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        exec(compile(ast.Module(imports, []), "a block", "exec"), {})


def test_public_names_are_shown_and_described():
    names = dict(runpy.run_path(str(ROOT / "docs/make_reference.py"))["public_names"]())
    assert {"leafscape.run", "leafscape.maps.trait_maps", "leafscape.shapes.find_leaves"} <= {
        *names
    }
    takes_arguments = [
        n
        for n, found in names.items()
        if not n.endswith("Error") and inspect.signature(found).parameters
    ]
    assert [
        name for name in takes_arguments if "Parameters\n---" not in inspect.getdoc(names[name])
    ] == []


def test_commands_on_users_own_files_name_real_options_and_settings():
    text = "".join(block for page in PAGES for block in blocks(page, "console"))
    commands = re.findall(r"^leafscape ((?:'[^']*'|\\\n|.)*)", text, re.MULTILINE)
    assert len(commands) > 20
    for command in commands:
        options = build_parser().parse_args(shlex.split(command.replace("\\\n", ""), comments=True))
        if options.command == "run" and options.job in shipped("jobs"):
            job = load_job(options.job)
            known = set(job.parameters)
            for name, step in job.steps.items():
                settings = Kinds()[step["kind"]].settings.model_fields
                known |= {*settings, *(f"{name}.{setting}" for setting in settings)}
            assert set(parse_assignments(options.set)) <= known, command


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs/make_reference.py"))["pages"]()
    written = {page.name: page.read_text() for page in ROOT.glob("docs/reference/*.md")}
    assert written == pages, "run `make docs`"
