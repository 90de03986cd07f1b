"""Job files: their outline, their parameters, and what the command line changes in them."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from leafscape.errors import InputError
from leafscape.folders import shipped
from leafscape.io import files
from leafscape.io.documents import parse_yaml, read_yaml

_KEYS = ("title", "description", "include", "parameters", "steps")
_STEP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_PARAMETER = re.compile(r"\$\{(?!steps\.)([^{}]*)\}")


@dataclass(frozen=True)
class Job:
    """A job as its file gives it. Relative paths in it start from ``folder``."""

    name: str
    source: str
    folder: str
    title: str
    description: str
    parameters: dict[str, Any]
    steps: dict[str, dict[str, Any]]
    chapters: dict[str, str] = field(default_factory=dict)
    """For each included step, the title of the job that it came from."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or else all."""
    names = list(known)
    close = difflib.get_close_matches(str(word).lower(), names, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


def load_job(job: str) -> Job:
    """Read a job file, or the built-in job of this name."""
    built_in = shipped("jobs")
    if job in built_in:
        return _outline(read_yaml(str(built_in[job])), job, job, files.absolute("."))
    url = files.absolute(job)
    if not files.exists(url):
        hint = suggest(job, (name for name in built_in if not name.startswith("demo_")))
        raise InputError(f"{files.redact(job)}: neither a file nor a built-in job; {hint}")
    name = files.name_of(url).rsplit(".", 1)[0]
    return _outline(read_yaml(url), name, files.redact(job), files.parent_of(url))


def _outline(document: Any, name: str, source: str, folder: str) -> Job:
    if not isinstance(document, dict):
        raise InputError(f"{source}: need a mapping with `steps`; `leafscape init JOB` writes one")
    for key in document:
        if key not in _KEYS:
            raise InputError(f"{source}: unknown key {key!r}; {suggest(key, _KEYS)}")
    parameters = {"seed": 0, **_mapping(document, "parameters", source)}
    steps, chapters = _included_steps(document.get("include") or [], source)
    for step, settings in _mapping(document, "steps", source).items():
        if not _STEP_NAME.fullmatch(step) or step.lower() in map(str.lower, steps):
            raise InputError(
                f"{source}: steps.{step}: a step needs a name of its own, made of letters, digits, "
                f"_ and -"
            )
        if not isinstance(settings, dict) or not isinstance(settings.get("kind"), str):
            raise InputError(f"{source}: steps.{step}: need a mapping with `kind` and its settings")
        steps[step] = settings
    if not steps:
        raise InputError(f"{source}: the job has no steps")
    title = str(document.get("title") or name.replace("_", " ").capitalize())
    description = str(document.get("description") or "")
    return Job(name, source, folder, title, description, parameters, steps, chapters)


def _mapping(document: dict[str, Any], key: str, source: str) -> dict[str, Any]:
    value = document.get(key) or {}
    if not isinstance(value, dict):
        raise InputError(f"{source}: {key}: need lines of `name: value`")
    return {str(name): item for name, item in value.items()}


def _included_steps(names: Any, source: str) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    steps: dict[str, dict[str, Any]] = {}
    chapters: dict[str, str] = {}
    for name in map(str, names if isinstance(names, list) else [names]):
        if name not in shipped("jobs"):
            raise InputError(
                f"{source}: include: no job {name!r}; {suggest(name, shipped('jobs'))}"
            )
        job = load_job(name)
        for step, settings in substitute(job.steps, job.parameters, name).items():
            if steps.setdefault(step, settings) != settings:
                raise InputError(f"{source}: include: two jobs differ in the step {step!r}")
            chapters.setdefault(step, job.chapters.get(step, job.title))
    return steps, chapters


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of ``--set NAME=VALUE``; text, unless empty, null, or a YAML list or mapping."""
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set {files.redact(assignment)}: need NAME=VALUE")
        structured = text in ("", "null") or (text.startswith(("{", "[")) and not _is_paths(text))
        values[name.strip()] = parse_yaml(text, f"--set {name}") if structured else text
    return values


def _is_paths(text: str) -> bool:
    return os.path.exists(text) or os.path.exists(text.partition(",")[0])


def substitute(value: Any, parameters: Mapping[str, Any], place: str) -> Any:
    """Replace each ``${name}``. One that stands alone keeps its parameter's type."""

    def look_up(match: re.Match[str]) -> Any:
        if match[1] not in parameters:
            raise InputError(f"{place}: no parameter {match[1]!r}; {suggest(match[1], parameters)}")
        return parameters[match[1]]

    if isinstance(value, dict):
        return {key: substitute(item, parameters, place) for key, item in value.items()}
    if isinstance(value, list):
        # A list parameter inside a list is spliced in, and a null one drops out.
        spliced: list[Any] = []
        for item in value:
            filled = substitute(item, parameters, place)
            if not (isinstance(item, str) and _PARAMETER.fullmatch(item)):
                spliced.append(filled)
            elif filled is not None:
                spliced += filled if isinstance(filled, list) else [filled]
        return spliced
    if not isinstance(value, str):
        return value
    if whole := _PARAMETER.fullmatch(value):
        return look_up(whole)
    return _PARAMETER.sub(lambda match: str(look_up(match)), value)


def parameter_behind(value: Any) -> str | None:
    """The parameter's name, if ``value`` is exactly ``${name}``."""
    whole = _PARAMETER.fullmatch(value) if isinstance(value, str) else None
    return whole[1] if whole else None
