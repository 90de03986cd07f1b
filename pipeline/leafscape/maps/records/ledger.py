"""The account of every row of every source: used, or left out and why."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.io import public

if TYPE_CHECKING:
    from leafscape.engine.context import Context

USED, COPY = "used", "used, as a copy of another source's record"
CENSORED = " is censored"
# Past this many, a row of left_out.csv lists many lines, which keeps the file and memory small.
_ONE_BY_ONE, _LINES_PER_ROW = 100_000, 1_000


@dataclass
class Ledger:
    """Counts rows by fate, and keeps their lines compact until a runner is told of them.

    Rows that are not entered as left out or set aside count as used.
    """

    rows: dict[str, int] = field(default_factory=dict)
    fates: list[tuple[str, str, int]] = field(default_factory=list)
    listed: list[tuple[str, str, np.ndarray]] = field(default_factory=list)

    def count(self, source: str, rows: int) -> None:
        """Enter the number of a source's rows."""
        self.rows[source] = self.rows.get(source, 0) + rows

    def extend(self, other: "Ledger") -> None:
        """Enter all that another ledger holds of other sources."""
        self.rows |= other.rows
        self.fates += other.fates
        self.listed += other.listed

    def set_aside(self, source: str, rows: int, reason: str) -> None:
        """Enter rows that are no measurements of a wanted trait, and so need no listing."""
        if rows:
            self.fates.append((source, reason, int(rows)))

    def leave_out(self, source: str, lines: np.ndarray, reason: str, whole: bool = True) -> None:
        """List lines that are left out; with ``whole`` false, only one value of each is."""
        if len(lines):
            self.listed.append((source, reason if whole else f"one value: {reason}", lines))
            self.set_aside(source, len(lines) * whole, f"left out: {reason}")

    def drop(self, records: pd.DataFrame, mask: np.ndarray, reason: str) -> pd.DataFrame:
        """Leave out some rows of a frame with ``source`` and ``line``, and return the others."""
        if not mask.any():
            return records
        for source, lines in records.loc[mask, ["source", "line"]].groupby("source", observed=True):
            self.leave_out(str(source), lines["line"].to_numpy(), reason)
        return records[~mask].reset_index(drop=True)

    def account(self) -> pd.DataFrame:
        """Rows by source and fate. A source's rows add up to those of its file."""
        entries = []
        for source, rows in self.rows.items():
            own = [entry for entry in self.fates if entry[0] == source]
            entries += [(source, USED, rows - sum(entry[2] for entry in own)), *own]
        frame = pd.DataFrame(entries, columns=["source", "fate", "rows"])
        return frame.groupby(["source", "fate"], sort=False, as_index=False).sum()

    def summary(self) -> str:
        """The commonest fates in a phrase, for a message."""
        totals = self.account().groupby("fate")["rows"].sum().drop(USED).nlargest(4)
        return "; ".join(f"{rows:,} {fate}" for fate, rows in totals.items())

    def censored(self) -> int:
        """How many cells gave a laboratory's limit in place of a value."""
        return sum(len(lines) for _, reason, lines in self.listed if CENSORED in reason)

    def tell(self, runner: Runner, catalogue: bool = False) -> None:
        """Hand a runner what was left out of users' tables, and of the ``catalogue`` if asked."""
        own = (lines for source, _, lines in self.listed if not source.startswith(public.PREFIX))
        few = sum(map(len, own)) <= _ONE_BY_ONE
        rows = []
        for source, reason, lines in self.listed:
            if (is_public := source.startswith(public.PREFIX)) and not catalogue:
                continue
            step, word = (1, "line") if few and not is_public else (_LINES_PER_ROW, "lines")
            parts = (lines[start : start + step].tolist() for start in range(0, len(lines), step))
            rows += [(source, f"{word} {' '.join(map(str, part))}", reason) for part in parts]
        if rows:
            runner.leave_out(*zip(*rows, strict=True))

    def write(self, ctx: "Context") -> None:
        """Write ``accounting.csv``, and hand the engine the list of what was left out."""
        ctx.write_table("accounting.csv", self.account())
        self.tell(ctx, catalogue=True)
