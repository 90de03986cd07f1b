"""Images and outline files to a library of outlines."""

from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.report.blocks import Section
from leafscape.shapes.outlines import importing, library
from leafscape.shapes.outlines.corrections import read_corrections
from leafscape.shapes.outlines.readers import images
from leafscape.shapes.outlines.readers.leaves import NO_REFERENCE, ScaleSettings
from leafscape.shapes.outlines.readers.sources import leaf_sources, pixel_count


class OutlineSettings(ScaleSettings):
    leaves: Input = Field(description="A folder, a zip or one file, of images or outlines.")
    corrections: Input | None = Field(
        None,
        description="A table of `file`, `action` (drop, add, merge, split or crop), `x`, `y`, and "
        "for the last three `x2` and `y2`.",
    )
    max_failures: int | None = Field(
        None,
        ge=0,
        description="The job fails if more files or outlines than this give no leaf. By default, "
        "a quarter of a small library, falling to 2% of a large one, and always at least one.",
    )


def check(settings: OutlineSettings, planned: Planned) -> Estimate:
    """Count the files. A file is taken to hold one leaf until it is read."""
    if (facts := planned.facts(settings.leaves)) is not None:
        count = int(facts.get("leaves", 1))
        return Estimate(1 + count // 1000, 2e8, 8e3 * count, {"leaves": count})
    sources, _ = leaf_sources(settings.leaves)
    if settings.corrections and planned.facts(settings.corrections) is None:
        read_corrections(settings.corrections, [source.name for source in sources])
    largest = max(sources, key=lambda source: source.size * (1 + (source.kind == "image")))
    pixels = min(pixel_count(largest), settings.max_pixels) if largest.kind == "image" else 0
    memory = 6 * pixels + 14 * min(pixels, images.WORKING_PIXELS) or 20 * largest.size
    # Outline files hold names of their own, which labels may use.
    names = [source.name for source in sources if source.kind != "outlines"]
    return Estimate(
        tasks=len(importing.batches_of(sources)),
        task_memory=max(memory, 2e7),
        disk=sum(min(source.size, 4e5) for source in sources),
        facts={"leaves": len(sources), "images": names if len(names) == len(sources) else []},
        lower="max_pixels",
    )


def _earlier_library(settings: OutlineSettings, ctx: Context) -> str | None:
    """The last run's library, if it is whole and was read with the same settings."""
    if not ctx.previous or not ctx.previous_settings:
        return None
    same = ScaleSettings.model_fields
    if any(ctx.previous_settings.get(name) != getattr(settings, name) for name in same):
        return None
    return ctx.previous if library.is_sound(ctx.previous, library.KIND) else None


def _judge(settings: OutlineSettings, contents: importing.Contents, ctx: Context) -> None:
    """Refuse a library without leaves, and fail one in which too much went wrong."""
    leaves, omissions = contents.leaves, contents.omissions
    importing.require_leaves(contents, settings.leaves)
    failed, examples = omissions[omissions["failure"]], importing.examples_of(omissions)
    tried = len(failed) + len(leaves[["file", "name"]].drop_duplicates())
    allowed = settings.max_failures
    if allowed is None:
        allowed = max(1, int(min(tried / 4, 10 + tried / 50)))
    unscaled = leaves["flags"].str.contains(NO_REFERENCE) & leaves["units_per_cm"].isna()
    lacking = leaves["file"][unscaled].nunique()
    if len(failed):
        ctx.log(f"{len(failed):,} of {tried:,} files or outlines gave no leaf:{examples}")
    if lacking:
        ctx.log(f"no reference in {lacking:,} images; their leaves are measured in pixels")
    sought = ("reference_area", "square, disc or rectangle")
    sought = ("marker_spacing", "four dots on a square") if settings.marker_spacing else sought
    if len(failed) > allowed:
        ctx.fail_after_publishing(
            f"{len(failed):,} of {tried:,} files or outlines gave no leaf; see left_out.csv. "
            f"Mend or remove them, or raise max_failures:{examples}"
        )
    elif lacking + len(failed) > allowed or unscaled.all():
        ctx.fail_after_publishing(
            f"{sought[0]} is set, but {lacking:,} images show no {sought[1]}, so their leaves are "
            f"measured in pixels; give pixels_per_cm, or raise max_failures"
        )


def run(settings: OutlineSettings, ctx: Context) -> None:
    """Read the new files and write the library."""
    sources, others = leaf_sources(settings.leaves)
    earlier, corrections = _earlier_library(settings, ctx), {}
    if settings.corrections:
        corrections = read_corrections(settings.corrections, [source.name for source in sources])
    contents = importing.read_files(ctx, sources, settings.reading, corrections, earlier)
    _judge(settings, contents, ctx)
    importing.list_omissions(ctx, contents.omissions, others)
    importing.write_library(ctx, contents, earlier)


def report(folder: str) -> list[Section]:
    """Only the process that draws it needs matplotlib."""
    from leafscape.shapes.outlines.report import outline_sections

    return outline_sections(folder)


STEP = StepKind(
    summary="Find the leaves in images and outline files, and store their outlines.",
    settings=OutlineSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "outlines.zarr": "Every outline's points, its file, size, scale and flags.",
        "overlays": "Each image with its numbered outlines, and boxes around what was set aside.",
    },
)
