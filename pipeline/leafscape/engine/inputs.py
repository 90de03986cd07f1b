"""Where each input of a step really is."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from leafscape.engine.jobfile import suggest
from leafscape.errors import InputError
from leafscape.io import access, files, public
from leafscape.io.journal import Journal, require_finished

_STEP_OUTPUT = re.compile(r"\$\{steps\.([^{}]*)\}(/.*)?")
_COMMAS = 8  # more than any path has


@dataclass(frozen=True)
class Source:
    """One input: as the user wrote it, and where it is."""

    given: str
    url: str
    step: str | None = None
    """The earlier step that writes it, if one does."""

    @property
    def public_names(self) -> list[str]:
        """The registered files that it stands for."""
        is_public = self.given.startswith(public.PREFIX)
        return public.names_under(self.given.removeprefix(public.PREFIX)) if is_public else []


def texts_in(value: Any) -> Iterator[str]:
    """Every string in a nested value, and each part of those that are lists with commas."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif isinstance(value, str):
        yield from (value, *split_list(value))


def split_list(text: str, folder: str = ".") -> list[str]:
    """The items of ``a,b,c``. A comma that is part of an existing path divides nothing."""
    parts, items = text.split(","), []
    while parts:
        joined = (",".join(parts[:end]).strip() for end in range(min(len(parts), _COMMAS), 1, -1))
        path = next((each for each in joined if _is_path(each, folder)), None)
        count = path.count(",") + 1 if path else 1
        items.append(path or parts[0].strip())
        del parts[:count]
    return [item for item in items if item]


def _is_path(text: str, folder: str) -> bool:
    if files.is_local(text):
        return any(os.path.exists(files.absolute(text, base)) for base in (".", folder))
    return text.count("://") == 1 and not text.startswith("http") and files.exists(text)


@dataclass(frozen=True)
class Resolver:
    """Finds inputs. Paths typed on the command line start from the working folder, and those in a
    job file from that file's folder."""

    output: str
    job_folder: str
    typed: Collection[str]
    all_steps: Collection[str]

    def resolve(self, given: str, earlier: Collection[str]) -> Source:
        """Locate one input of a step that comes after the steps ``earlier``."""
        if reference := _STEP_OUTPUT.fullmatch(given):
            step = reference[1]
            if step not in earlier:
                hint = suggest(step, earlier) if earlier else "this is the first step"
                raise InputError(f"no earlier step is named {step!r}; {hint}")
            return Source(given, files.join(self.output, step) + (reference[2] or ""), step)
        if given.startswith(public.PREFIX):
            name = given.removeprefix(public.PREFIX).rstrip("/")
            public.names_under(name)
            return Source(given, str(public.data_folder() / name))
        if not given.strip():
            raise InputError("need a file, folder or URL, found an empty value")
        url = files.absolute(given, "." if given in self.typed else self.job_folder)
        if not files.exists(url):
            raise InputError(f"{files.redact(url)}: no such file or folder")
        for step in self._steps_to_replace() if _lies_in(url, self.output) else ():
            if _lies_in(url, files.join(self.output, step)):
                raise InputError(
                    f"{files.redact(url)} lies in the folder that the step {step!r} is about to "
                    f"replace; choose another --output"
                )
        if url != self.output:
            require_finished(url)
        return Source(given, url)

    def _steps_to_replace(self) -> list[str]:
        """Those of this job, and those of the last run, which are moved if it has lost them."""
        before = [step["name"] for step in Journal.read(self.output).steps]
        return [*self.all_steps, *before] if before else []


def _lies_in(url: str, folder: str) -> bool:
    """Whether it does by name, or once links are followed."""
    local = files.is_local(url) and files.is_local(folder)
    return access.lies_in(url, folder) or (
        local and access.lies_in(os.path.realpath(url), os.path.realpath(folder))
    )
