"""Images and outline files to a library of outlines."""

from typing import Literal

from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.shapes.outlines import importing, library
from leafscape.shapes.outlines.previews import write_previews
from leafscape.shapes.outlines.readers import images, outline_files
from leafscape.shapes.outlines.readers.leaves import NO_REFERENCE, Reading
from leafscape.shapes.outlines.readers.sources import Source, list_sources
from leafscape.shapes.outlines.report import outline_sections

_UNITS_PER_CM = {"cm": 1.0, "mm": 10.0, "um": 1e4, "m": 0.01, "inch": 1 / 2.54}
_OTHER_FILE = "not an image or an outline file"


class OutlineSettings(Settings):
    leaves: Input = Field(description="A folder, a zip or one file, of images or outlines.")
    pixels_per_cm: float | None = Field(
        None, gt=0, description="The scale. It overrides any that the files state."
    )
    reference_area: float | None = Field(
        None, gt=0, description="The area in cm2 of a square, disc or rectangle in each image."
    )
    tps_unit: Literal["cm", "mm", "um", "m", "inch"] = Field(
        "cm", description="The unit of SCALE in TPS files, which do not state it."
    )
    max_pixels: int = Field(
        Reading.max_pixels, gt=0, description="Larger images are refused before they are decoded."
    )
    max_failures: int | None = Field(
        None,
        ge=0,
        description="The job fails if more files or outlines than this give no leaf. By default, "
        "a quarter of a small library, falling to 2% of a large one, and always at least one.",
    )

    @property
    def reading(self) -> Reading:
        """What decides the leaves that a file gives."""
        tps = _UNITS_PER_CM[self.tps_unit]
        return Reading(self.pixels_per_cm, self.reference_area, tps, self.max_pixels)


def _list(url: str) -> tuple[list[Source], list[str]]:
    """The files that may hold leaves, and the names of the others."""
    listed = list_sources(url)
    sources = [source for source in listed if source.kind or source.problem]
    if not any(source.kind for source in sources):
        suffixes = ", ".join(images.SUFFIXES + outline_files.SUFFIXES)
        cause = sources[0].problem if sources else f"no file ends in {suffixes}"
        raise InputError(f"{files.redact(url)}: no images or outline files: {cause}")
    return sources, [source.name for source in listed if not (source.kind or source.problem)]


def check(settings: OutlineSettings, planned: Planned) -> Estimate:
    """Count the files. A file is taken to hold one leaf until it is read."""
    if (facts := planned.facts(settings.leaves)) is not None:
        count = int(facts.get("leaves", 1))
        return Estimate(1 + count // 1000, 2e8, 8e3 * count, {"leaves": count})
    sources, _ = _list(settings.leaves)
    # A JPEG holds up to some 50 pixels a byte; the stored image and its contrasts take 40 bytes.
    largest = max(source.size * (50 if source.kind == "image" else 0.5) for source in sources)
    memory = 4 * min(largest, settings.max_pixels) + 40 * min(largest, images.WORKING_PIXELS)
    # Outline files hold names of their own, which labels may use.
    names = [source.name for source in sources if source.kind != "outlines"]
    return Estimate(
        tasks=len(importing.batches_of(sources)),
        task_memory=min(memory, 1e9),
        disk=sum(min(source.size, 1e5) for source in sources),
        facts={"leaves": len(sources), "images": names if len(names) == len(sources) else []},
        lower="max_pixels",
    )


def _earlier_library(settings: OutlineSettings, ctx: Context) -> str | None:
    """The last run's library, if it is whole and was read with the same settings."""
    if not ctx.previous or not ctx.previous_settings:
        return None
    same = ("pixels_per_cm", "reference_area", "tps_unit", "max_pixels")
    if any(ctx.previous_settings.get(name) != getattr(settings, name) for name in same):
        return None
    return ctx.previous if library.is_sound(ctx.previous, library.KIND) else None


def _judge(settings: OutlineSettings, contents: importing.Contents, ctx: Context) -> None:
    """Refuse a library without leaves, and fail one in which too much went wrong."""
    leaves, omissions = contents.leaves, contents.omissions
    failed = omissions[omissions["failure"]]
    first = (failed if len(failed) else omissions)[["file", "item", "reason"]][:3]
    examples = "".join(f"\n  {' '.join(row[:2]).strip()}: {row[2]}" for row in first.to_numpy())
    if leaves.empty:
        raise InputError(f"{files.redact(settings.leaves)}: no leaf could be read:{examples}")
    tried = len(failed) + len(leaves[["file", "name"]].drop_duplicates())
    allowed = settings.max_failures
    if allowed is None:
        allowed = max(1, int(min(tried / 4, 10 + tried / 50)))
    unscaled = leaves["flags"].str.contains(NO_REFERENCE) & leaves["units_per_cm"].isna()
    lacking = leaves["file"][unscaled].nunique()
    if len(failed):
        ctx.log(f"{len(failed):,} of {tried:,} files or outlines gave no leaf:{examples}")
    if lacking:
        ctx.log(f"no reference object in {lacking:,} images; their leaves are measured in pixels")
    if len(failed) > allowed:
        ctx.fail_after_publishing(
            f"{len(failed):,} of {tried:,} files or outlines gave no leaf; see left_out.csv. "
            f"Mend or remove them, or raise max_failures:{examples}"
        )
    elif lacking + len(failed) > allowed or unscaled.all():
        ctx.fail_after_publishing(
            f"reference_area is set, but {lacking:,} images show no square, disc or rectangle, so "
            f"their leaves are measured in pixels; give pixels_per_cm, or raise max_failures"
        )


def run(settings: OutlineSettings, ctx: Context) -> None:
    """Read the new files and write the library."""
    sources, others = _list(settings.leaves)
    earlier = _earlier_library(settings, ctx)
    contents = importing.read_files(ctx, sources, settings.reading, earlier)
    _judge(settings, contents, ctx)
    omitted = contents.omissions.sort_values("failure", ascending=False, kind="stable")
    ctx.leave_out(**omitted[["file", "item", "reason"]].rename(columns={"file": "source"}))
    ctx.leave_out(others, "", _OTHER_FILE)
    url = importing.write_library(ctx, contents, earlier)
    write_previews(ctx, url, sources, settings.max_pixels)


STEP = StepKind(
    summary="Find the leaves in images and outline files, and store their outlines.",
    settings=OutlineSettings,
    check=check,
    run=run,
    report=outline_sections,
    outputs={
        "outlines.zarr": "Every outline's points, its file, size, scale and flags.",
        "previews.zarr": "The pictures of the contact sheet.",
    },
)
