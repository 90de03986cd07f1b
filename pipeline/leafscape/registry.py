"""Every step kind by name. The module ``DOMAIN/steps/KIND.py`` is imported when first used."""

import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from leafscape.engine.step import StepKind


class Kinds(Mapping[str, StepKind]):
    """The step kinds of all domains."""

    def __init__(self) -> None:
        modules = sorted(Path(__file__).parent.glob("*/steps/[!_]*.py"))
        self.domains = {path.stem: path.parents[1].name for path in modules}

    def __getitem__(self, kind: str) -> StepKind:
        return importlib.import_module(f"leafscape.{self.domains[kind]}.steps.{kind}").STEP

    def __contains__(self, kind: object) -> bool:
        return kind in self.domains

    def __iter__(self) -> Iterator[str]:
        return iter(self.domains)

    def __len__(self) -> int:
        return len(self.domains)
