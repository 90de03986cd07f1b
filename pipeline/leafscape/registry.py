"""Step kinds by name. Each feature's ``KIND_step.py`` is imported when first used."""

import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from leafscape.engine.step import StepKind


class Kinds(Mapping[str, StepKind]):
    """The step kinds of all domains."""

    def __init__(self) -> None:
        package = Path(__file__).parent
        self.modules = {
            path.stem.removesuffix("_step"): ".".join(
                path.relative_to(package).with_suffix("").parts
            )
            for path in sorted(package.rglob("*_step.py"))
        }

    def __getitem__(self, kind: str) -> StepKind:
        return importlib.import_module(f"leafscape.{self.modules[kind]}").STEP

    def __contains__(self, kind: object) -> bool:
        return kind in self.modules

    def __iter__(self) -> Iterator[str]:
        return iter(self.modules)

    def __len__(self) -> int:
        return len(self.modules)
