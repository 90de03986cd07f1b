"""What a step kind declares: its settings, its check, its work and its part of the report."""

import os
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Self

import pydantic

from leafscape.engine.inputs import split_list
from leafscape.engine.jobfile import parameter_behind, suggest
from leafscape.errors import InputError
from leafscape.report.blocks import Section

if TYPE_CHECKING:
    from leafscape.engine.context import Context

PROCESS_BYTES = 350_000_000


def _take_input(value: str, info: pydantic.ValidationInfo) -> str:
    take = (info.context or {}).get("take_input")
    return take(info.field_name, value) if take else value


Input = Annotated[str, pydantic.AfterValidator(_take_input)]
"""A file, a folder, a URL, ``public:NAME`` or an earlier step's output. Planning resolves it,
checks that it exists and records its checksum."""


def _alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, with unions and ``Annotated`` opened up."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin is typing.Union or origin is type(int | str):
        return [kind for argument in arguments for kind in _alternatives(argument)]
    return [origin or annotation]


class Settings(pydantic.BaseModel):
    """Settings of a step. Unknown keys are refused, and ``a,b,c`` fills a list."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        revalidate_instances="always",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """A public function's keywords as settings, refused in the command line's words."""
        try:
            return cls(
                **{k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}
            )
        except pydantic.ValidationError as error:
            raise InputError("\n  ".join(problems_of(error, cls))) from None

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _fill_lists(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        allowed = _alternatives(cls.model_fields[str(info.field_name)].annotation)
        if not {list, tuple} & set(allowed) or value is None or isinstance(value, list | tuple):
            return value
        if isinstance(value, str) and "," in value:
            items = split_list(value, (info.context or {}).get("folder", "."))
            if items != [value]:
                return items
        return [value] if set(allowed) <= {list, tuple, type(None)} else value


def problems_of(
    error: pydantic.ValidationError,
    settings: type[pydantic.BaseModel],
    step: str = "",
    written: Mapping[str, Any] | None = None,
) -> list[str]:
    """One line for each wrong setting, in the user's terms."""
    lines: dict[str, str] = {}
    # Of the failed alternatives of one setting, leafscape's own message says most.
    for problem in sorted(error.errors(), key=lambda found: found["type"] != "value_error"):
        path = [str(part) for part in problem["loc"] if _is_key(part)]
        setting = path[0] if path else ""
        parameter = parameter_behind((written or {}).get(setting))
        if problem["type"] == "missing":
            how = f"; give it with --set {parameter or '.'.join([step, *path])}=..."
            cause = f"is required{how if step else ''}"
        elif problem["type"] == "extra_forbidden":
            hint = f"; {suggest(setting, settings.model_fields)}" if len(path) == 1 else ""
            cause, parameter = f"unknown setting{hint}", None
        elif problem["type"] == "value_error":
            cause = problem["msg"].removeprefix("Value error, ").replace("\n", " ")
        else:
            cause = f"{problem['msg'].removeprefix('Input ')}, found {problem['input']!r:.80}"
        within = ["steps", step] if step else []
        place = ".".join([parameter, *path[1:]] if parameter else [*within, *path])
        lines.setdefault(setting, f"{place}: {cause}" if place else cause)
    return list(lines.values())


def _is_key(part: str | int) -> bool:
    """Whether a part of pydantic's error path is the user's key, and not the name of a type."""
    return isinstance(part, str) and "[" not in part and part not in {"int", "float", "str", "bool"}


@dataclass(frozen=True)
class Estimate:
    """What a step will need, in tasks and bytes, and what later steps' checks may rely on."""

    tasks: int = 1
    task_memory: float = 0
    disk: float = 0
    facts: Mapping[str, Any] = field(default_factory=dict)
    lower: str = ""
    """The setting to lower if a task does not fit in a worker's memory."""

    @property
    def peak_memory(self) -> float:
        """What a process holds while it runs the largest task, its libraries included."""
        return PROCESS_BYTES + self.task_memory


@dataclass(frozen=True)
class Planned:
    """The steps before the one being checked, whose outputs need not exist yet."""

    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    """By the step's folder."""
    indirect: list[str] = field(default_factory=list)

    def will_read(self, url: str) -> None:
        """Declare a file or folder that an input points to, so that it joins the fingerprint."""
        self.indirect.append(url)

    def facts(self, url: str | None) -> Mapping[str, Any] | None:
        """The facts of the step that will write ``url``; None if no step of this job does."""
        for folder, estimate in self.estimates.items():
            if f"{url}/".startswith(f"{folder}/"):
                return estimate.facts
        return None


@dataclass(frozen=True)
class StepKind:
    """A kind of step. The module ``KIND_step.py`` declares one as ``STEP``."""

    summary: str
    settings: type[Settings]
    check: Callable[[Any, Planned], Estimate]
    run: Callable[[Any, "Context"], None]
    report: Callable[[str], Sequence[Section]]
    outputs: Mapping[str, str]
    simulates: bool = False
    prominence: int = 0
    """Above 0 if its sections are what readers came for; the highest come first in the report."""
    verdict: Callable[[str], Sequence[Section]] | None = None
    """Sections that lead its report. They also read the job's other steps, and so wait for them."""
    public: Callable[[Any], Sequence[str]] = lambda settings: ()
    """The public files that the step fetches itself."""
