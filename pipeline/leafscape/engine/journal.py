"""The record of the latest run on an output: its steps, where it got to, and how it ended."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from leafscape.io import files
from leafscape.io.documents import read_json, write_json

if TYPE_CHECKING:
    from leafscape.engine.plan import Plan

REPORT_FILE = "report.html"


def _url(output: str) -> str:
    return files.join(output, files.STATE_FOLDER, "job.json")


@dataclass
class Journal:
    """Empty for an output on which no job has run."""

    output: str
    job: str = ""
    steps: list[dict[str, str]] = field(default_factory=list)
    current: str | None = None
    ended: bool = False
    error: str | None = None
    reports: list[str] = field(default_factory=list)
    """Checksums of the last two reports: a crash may leave either in place."""

    @classmethod
    def read(cls, output: str) -> "Journal":
        """The journal of an output."""
        return cls(output, **(read_json(_url(output)) or {}))

    def begin(self, plan: "Plan", fingerprints: Mapping[str, str]) -> None:
        """Note that a run starts."""
        self.job, self.ended, self.error = plan.job.name, False, None
        self.steps = [
            {"name": step.name, "kind": step.kind_name, "fingerprint": fingerprints[step.name]}
            for step in plan.steps
        ]
        self.enter(None)

    def enter(self, step: str | None) -> None:
        """Note the step that is running."""
        self.current = step
        self._write()

    def own_report(self, checksum: str) -> None:
        """Note a report before it is written."""
        self.reports = [*self.reports[-1:], checksum]
        self._write()

    def end(self, error: str | None) -> None:
        """Note how the run ended."""
        self.ended, self.error = True, error
        self._write()

    def _write(self) -> None:
        entries = {name: value for name, value in asdict(self).items() if name != "output"}
        write_json(_url(self.output), entries)
