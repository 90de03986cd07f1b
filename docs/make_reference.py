"""Write docs/reference/ from the code: jobs, steps, cluster profiles and the Python names."""

import inspect
import json
import re
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import leafscape
from leafscape.engine.clusters.profiles import KINDS as PROFILES
from leafscape.engine.jobfile import Job, load_job, parameter_behind
from leafscape.folders import shipped
from leafscape.registry import Kinds

NOTICE = "Generated from the code by `make docs`."


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.replace("|", r"\|").split()) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def code(value: Any) -> str:
    if value is None or value in ([], {}, ""):
        return ""
    text = value if isinstance(value, str) else json.dumps(value, default=lambda v: v.model_dump())
    return f"`{text}`"


def parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts(argument)


def mappings_in(annotation: Any) -> list[type[BaseModel]]:
    found = (part for part in parts(annotation) if isinstance(part, type))
    return [part for part in found if issubclass(part, BaseModel)]


def setting_rows(model: type[BaseModel]) -> Iterator[list[str]]:
    for name, field in model.model_fields.items():
        meaning = field.description or ""
        choices = [part for part in parts(field.annotation) if isinstance(part, str)]
        if not all(f"`{choice}`" in meaning for choice in choices):
            meaning += f" Choices: {', '.join(map(code, choices))}."
        for mapping in mappings_in(field.annotation):
            meaning += f" See [{mapping.__name__}](#{mapping.__name__.lower()})."
        default = field.get_default(call_default_factory=True)
        yield [code(name), "required" if field.is_required() else code(default), meaning]


def steps_page() -> Iterator[str]:
    kinds = Kinds()
    yield f"# Steps, settings and outputs\n\n{NOTICE}"
    domains = {name: module.split(".")[0] for name, module in kinds.modules.items()}
    for domain in sorted(set(domains.values())):
        names = [name for name in kinds if domains[name] == domain]
        yield f"{domain.capitalize()}: " + ", ".join(f"[{name}](#{name})" for name in names)
    for name, kind in kinds.items():
        yield f"## {name}\n\n{kind.summary}"
        yield table(["Setting", "Default", "Meaning"], list(setting_rows(kind.settings)))
        yield table(
            ["Output", "Holds"], [[code(file), text] for file, text in kind.outputs.items()]
        )
    yield "## Settings with keys of their own"
    fields = (field for kind in kinds.values() for field in kind.settings.model_fields.values())
    for mapping in dict.fromkeys(m for field in fields for m in mappings_in(field.annotation)):
        yield f"### {mapping.__name__}"
        yield table(["Key", "Default", "Meaning"], list(setting_rows(mapping)))


def parameter_rows(job: Job) -> Iterator[list[str]]:
    """A parameter means what a setting of its name does, or else what the job's comment says."""
    kinds, text = Kinds(), shipped("jobs")[job.name].read_text(encoding="utf-8")
    for parameter, default in job.parameters.items():
        meanings = [
            (setting, kinds[step["kind"]].settings.model_fields[setting].description or "")
            for step in job.steps.values()
            for setting, value in step.items()
            if setting not in ("when", "unless")
            and parameter in map(parameter_behind, value if isinstance(value, list) else [value])
        ]
        own = [meaning for setting, meaning in meanings if setting == parameter]
        comment = re.search(rf"((?:^  # .*\n)*)^  {parameter}:", text, re.M)
        others = [comment[1].replace("  # ", "") if comment else "", *(m for _, m in meanings)]
        fallback = "Results depend on it and on the inputs alone." if parameter == "seed" else ""
        yield [code(parameter), code(default), next(filter(None, own + others), fallback)]


def jobs_page() -> Iterator[str]:
    yield f"# Built-in jobs\n\n{NOTICE} Every job writes `report.html`."
    for job in (load_job(name) for name in shipped("jobs") if not re.match("demo", name)):
        yield f"## {job.name}\n\n{job.description}"
        yield table(["Parameter", "Default", "Meaning"], list(parameter_rows(job)))
        links = (f"`{name}` ([{s['kind']}](steps.md#{s['kind']}))" for name, s in job.steps.items())
        yield f"Steps: {', '.join(links)}."


def profiles_page() -> Iterator[str]:
    yield f"# Cluster profiles\n\n{NOTICE} Times are in seconds or as `30m`, sizes as `4GB`."
    for profile in dict.fromkeys(PROFILES.values()):
        kinds = [kind for kind, model in PROFILES.items() if model is profile]
        yield f"## {', '.join(kinds)}\n\n{profile.__doc__}"
        yield table(["Key", "Default", "Meaning"], list(setting_rows(profile))[1:])


def public_names() -> Iterator[tuple[str, Any]]:
    """Every function and class that a package shows."""
    for package in (leafscape, leafscape.maps, leafscape.spectra, leafscape.shapes):
        for name in package.__all__:
            if callable(found := getattr(package, name)):
                yield f"{package.__name__}.{name}", found


def signature(found: Any) -> str:
    if inspect.isclass(found) and issubclass(found, Exception):
        return ""
    given = inspect.signature(found)
    bare = [each.replace(annotation=each.empty) for each in given.parameters.values()]
    return str(given.replace(parameters=bare, return_annotation=given.empty))


def docstring_blocks(text: str) -> Iterator[str]:
    """A NumPy-style docstring as Markdown."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", text.replace("``", "`"), flags=re.M)
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        elif title in ("Notes", "References"):
            yield body.strip()
        else:
            entries = re.findall(r"^(\S.*)\n?((?:^ .*\n?)*)", body, re.M)
            yield table([title, ""], [[code(name), meaning] for name, meaning in entries])


def python_page() -> Iterator[str]:
    yield f"# Python names\n\n{NOTICE} [The guide](../python.md) shows them at work."
    for name, found in public_names():
        yield f"## {name}\n\n`{name.rpartition('.')[2]}{signature(found)}`"
        yield from docstring_blocks(inspect.getdoc(found))


def pages() -> dict[str, str]:
    """The text of each page, by file name."""
    made = {"jobs.md": jobs_page(), "steps.md": steps_page(), "profiles.md": profiles_page()}
    made["python.md"] = python_page()
    return {name: "\n\n".join(blocks) + "\n" for name, blocks in made.items()}


if __name__ == "__main__":
    folder = Path(__file__).with_name("reference")
    folder.mkdir(exist_ok=True)
    for file_name, page in pages().items():
        (folder / file_name).write_text(page, encoding="utf-8")
