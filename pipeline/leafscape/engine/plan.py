"""From a job to a checked plan, before any cluster starts."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pydantic

from leafscape.engine.inputs import Resolver, Source, texts_in
from leafscape.engine.jobfile import Job, parameter_behind, substitute, suggest
from leafscape.engine.step import Estimate, Planned, Settings, StepKind, problems_of
from leafscape.errors import InputError
from leafscape.io import files, public
from leafscape.io.journal import require_finished
from leafscape.io.stores import ARCHIVE_ATTRS

_MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class PlannedStep:
    """A step whose settings and inputs have passed their checks."""

    name: str
    kind_name: str
    kind: StepKind
    settings: Settings
    sources: tuple[Source, ...]
    folder: str
    estimate: Estimate
    indirect: tuple[str, ...] = ()
    """The files and folders that its inputs point to."""

    @property
    def public_names(self) -> list[str]:
        """Every public file that the step reads."""
        named = [name for source in self.sources for name in source.public_names]
        return list(dict.fromkeys([*named, *self.kind.public(self.settings)]))

    def settings_as_given(self) -> dict[str, Any]:
        """Every setting, defaults included, with inputs as the user wrote them."""
        given = {source.url: files.redact(source.given) for source in self.sources}
        return _replaced(self.settings.model_dump(mode="json"), given)

    def reading_from(self, copies: Mapping[str, str]) -> "PlannedStep":
        """The same step, with these inputs read from copies of them."""
        settings = self.settings.model_validate(_replaced(self.settings.model_dump(), copies))
        sources = tuple(replace(each, url=copies.get(each.url, each.url)) for each in self.sources)
        return replace(self, settings=settings, sources=sources)


def _replaced(value: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, texts) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Plan:
    """A job that is ready to run."""

    job: Job
    seed: int
    output: str
    steps: tuple[PlannedStep, ...]
    command: str = ""
    """The command that runs or finishes it."""
    keeps_earlier: bool = False
    """Whether results that it would replace are set aside first, as in a default output."""

    @property
    def archive(self) -> dict[str, str]:
        """What the job says of itself for data archives."""
        given = self.job.parameters
        return {name: str(given[name]) for name in ARCHIVE_ATTRS if given.get(name) is not None}

    def readable(self, step: PlannedStep) -> list[str]:
        """Every file and folder that is in a step's fingerprint, and the step's own."""
        places = [files.join(self.output, files.STATE_FOLDER)]
        needed: set[str | None] = {step.name}
        for each in reversed(self.steps):
            if each.name in needed:
                needed.update(source.step for source in each.sources)
                places += [each.folder, *each.indirect, *(source.url for source in each.sources)]
                places += [str(public.data_folder() / name) for name in each.public_names]
        return places

    def resolved_job(self) -> dict[str, Any]:
        """A job file that repeats this run, with nothing left to a default."""
        steps = {s.name: {"kind": s.kind_name, **s.settings_as_given()} for s in self.steps}
        about = {"title": self.job.title, "description": self.job.description}
        return {**about, "parameters": {"seed": self.seed, **self.archive}, "steps": steps}


def make_plan(
    job: Job, overrides: Mapping[str, Any], output: str, kinds: Mapping[str, StepKind]
) -> Plan:
    """Check a job whole: keys and types first, then that inputs exist, then what they hold."""
    for name, settings in job.steps.items():
        if settings["kind"] not in kinds:
            hint = suggest(settings["kind"], kinds)
            raise InputError(f"{job.source}: steps.{name}.kind: no {settings['kind']!r}; {hint}")
    job = _without_skipped_steps(_with_overrides(job, overrides, kinds))
    seed = _seed(job)
    resolver = Resolver(output, job.folder, set(texts_in(dict(overrides))), list(job.steps))
    steps: list[PlannedStep] = []
    problems: list[str] = []
    for position, name in enumerate(job.steps):
        try:
            steps.append(_validated(job, name, list(job.steps)[:position], resolver, kinds))
        except InputError as error:
            problems += str(error).splitlines()
    if problems:
        raise InputError(f"{job.source}: " + "\n  ".join(dict.fromkeys(problems)))
    public.fetch_all([name for step in steps for name in step.public_names])
    estimates: dict[str, Estimate] = {}
    checked = []
    for step in steps:
        planned = Planned(dict(estimates))
        try:
            estimates[step.folder] = estimate = step.kind.check(step.settings, planned)
            for url in planned.indirect:
                require_finished(url)
        except InputError as error:
            raise InputError(f"{job.source}: steps.{step.name}: {error}") from error
        indirect = tuple(dict.fromkeys(planned.indirect))
        checked.append(replace(step, estimate=estimate, indirect=indirect))
    return Plan(job, seed, output, tuple(checked), _command(job, overrides, output))


def _command(job: Job, overrides: Mapping[str, Any], output: str) -> str:
    words = ["leafscape", "run", job.source]
    for name, value in overrides.items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        words += ["--set", f"{name}={text}"]
    return shlex.join([*words, "--output", output])


def _seed(job: Job) -> int:
    text = str(job.parameters["seed"])
    if not text.isdecimal() or len(text) > 10 or int(text) > _MAX_SEED:
        raise InputError(f"{job.source}: seed: need a whole number from 0 to {_MAX_SEED}: {text}")
    return int(text)


def _with_overrides(job: Job, overrides: Mapping[str, Any], kinds: Mapping[str, StepKind]) -> Job:
    """Apply each ``--set`` to a parameter, to ``STEP.SETTING``, or to every step that has it."""
    parameters = dict(job.parameters)
    steps = {name: dict(settings) for name, settings in job.steps.items()}
    fields = {name: kinds[step["kind"]].settings.model_fields for name, step in steps.items()}
    for key, value in overrides.items():
        if key in parameters or key in ARCHIVE_ATTRS:
            parameters[key] = value
            continue
        step, _, setting = key.rpartition(".")
        targets = [name for name in steps if setting in fields[name] and step in ("", name)]
        if not targets:
            known = [
                f"{name}.{field}" if step else field for name in steps for field in fields[name]
            ]
            hint = suggest(key, dict.fromkeys([*parameters, *known]))
            raise InputError(f"{job.source}: --set {key}: no such parameter or setting; {hint}")
        for name in targets:
            steps[name][setting] = value
    return replace(job, parameters=parameters, steps=steps)


def _is_set(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("false", "no")


def _without_skipped_steps(job: Job) -> Job:
    """Drop the steps that ``when`` and ``unless`` rule out, and settings that point to them."""
    steps: dict[str, dict[str, Any]] = {}
    skipped: list[str] = []
    for name, settings in job.steps.items():
        asked = {"when": settings.get("when", True), "unless": settings.get("unless")}
        when, unless = substitute(asked, job.parameters, f"{job.source}: steps.{name}").values()
        if not _is_set(when) or _is_set(unless):
            skipped.append(f"${{steps.{name}}}")
            continue
        steps[name] = {
            key: [item for item in value if item not in skipped] if type(value) is list else value
            for key, value in settings.items()
            if key not in ("when", "unless") and value not in skipped
        }
    if not steps:
        raise InputError(f"{job.source}: the `when` of every step is empty, so there is no work")
    return replace(job, steps=steps)


def _validated(
    job: Job, name: str, earlier: list[str], resolver: Resolver, kinds: Mapping[str, StepKind]
) -> PlannedStep:
    written = dict(job.steps[name])
    kind_name = written.pop("kind")
    kind = kinds[kind_name]
    values = {}
    for key, value in written.items():
        filled = substitute(value, job.parameters, f"steps.{name}.{key}")
        # A null parameter stands for the default, and a null written in the step for nothing.
        unset = filled is None and parameter_behind(value) and key in kind.settings.model_fields
        if not unset:
            values[key] = filled
    sources: dict[str, Source] = {}

    def take_input(_: str, given: str) -> str:
        source = resolver.resolve(given, earlier)
        return sources.setdefault(source.url, source).url

    try:
        settings = kind.settings.model_validate(
            values, context={"take_input": take_input, "folder": job.folder}
        )
    except pydantic.ValidationError as error:
        raise InputError("\n".join(problems_of(error, kind.settings, name, written))) from None
    folder = files.join(resolver.output, name)
    return PlannedStep(name, kind_name, kind, settings, tuple(sources.values()), folder, Estimate())
