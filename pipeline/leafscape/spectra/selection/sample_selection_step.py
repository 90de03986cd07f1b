"""The sample_selection step: which samples to send to the laboratory."""

from typing import TYPE_CHECKING

from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.spectra.library.layout import CHUNK_BYTES
from leafscape.spectra.library.store import describe_library, open_library
from leafscape.spectra.selection.report import SUMMARY, selection_sections
from leafscape.spectra.selection.selecting import SelectionSettings, check_selection, select_from

if TYPE_CHECKING:
    from leafscape.engine.context import Context


def check(settings: SelectionSettings, planned: Planned) -> Estimate:
    """Check the settings against the library, and size the work."""
    facts = describe_library(settings.table, planned)
    bands = check_selection(settings, facts)
    size = 8 * facts.rows * len(facts.wavelengths)
    return Estimate(
        tasks=2 * (1 + size // CHUNK_BYTES),
        task_memory=4 * min(size, CHUNK_BYTES) + 24 * bands**2,
        disk=200 * facts.rows,
    )


def run(settings: SelectionSettings, ctx: "Context") -> None:
    """Pick, and write the lists."""
    found = select_from(ctx, open_library(settings.table), settings)
    ctx.write_table("samples.csv", found.samples)
    ctx.write_table("selection.csv", found.picked)
    ctx.write_json(SUMMARY, found.summary)


STEP = StepKind(
    summary="Pick the samples that cover a library's spectral variation, and flag outliers.",
    settings=SelectionSettings,
    check=check,
    run=run,
    report=selection_sections,
    outputs={
        "selection.csv": "The samples to send to the laboratory, in the order of picking, with "
        "`h`, `t2`, `q`, `outlier` and the library's columns.",
        "samples.csv": "Every sample, ranked by H from the centre (CENTER), with its distances, "
        "its first two scores, and whether it is selected.",
        SUMMARY: "The pretreatment, components, H and limits that were used.",
    },
    prominence=1,
)
