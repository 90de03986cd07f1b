"""The calibration step: models of traits from spectra, tested on groups that they never saw."""

from typing import TYPE_CHECKING

from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.spectra.calibration.calibrating import DETAILS, calibrate_library
from leafscape.spectra.calibration.external import VALIDATION
from leafscape.spectra.calibration.report import calibration_sections
from leafscape.spectra.calibration.settings import CalibrationSettings
from leafscape.spectra.library.layout import CHUNK_BYTES
from leafscape.spectra.library.store import describe_library, open_library
from leafscape.spectra.models import published
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.search import searching
from leafscape.spectra.validation.problems import SUBSET_ROWS, fits_in_memory
from leafscape.spectra.validation.results import RESULT_OUTPUTS

if TYPE_CHECKING:
    from leafscape.engine.context import Context

_COPIES_IN_MEMORY = 3.5
_COPIES_OF_SUMS = 4
_BYTES_PER_PREDICTION = 300


def check(settings: CalibrationSettings, planned: Planned) -> Estimate:
    """Check the columns, the recipes and the validation libraries, and size the work."""
    library = describe_library(settings.table, planned)
    others = [describe_library(url, planned) for url in settings.validation]
    settings.check_libraries(library, others, planned)
    recipes = settings.recipes_on(library)
    wavelengths = library.wavelengths[bands_between(library.wavelengths, *settings.span(library))]
    size = 8 * library.rows * len(wavelengths)
    memory, tasks = _COPIES_IN_MEMORY * size, 2 * len(recipes) + 10
    if settings.streaming or not fits_in_memory(library.rows, len(wavelengths)):
        sums = 8 * settings.folds * sum((count + 2) ** 2 for count in recipes.values())
        memory = _COPIES_IN_MEMORY * min(size, CHUNK_BYTES) + _COPIES_OF_SUMS * sums
        tasks += size // (2 * CHUNK_BYTES)
    if settings.method == "auto":
        treated = max(recipes.values()) if settings.pretreatment else None
        memory = max(
            memory, searching.task_memory(library.rows, wavelengths, settings.folds, treated)
        )
        tasks += 2 * len(settings.pretreatment or searching.averaging.search_recipes(wavelengths))
    return Estimate(
        tasks=tasks * len(settings.trait),
        task_memory=memory,
        disk=_BYTES_PER_PREDICTION * library.rows * len(settings.trait),
        facts={"traits": settings.trait},
        lower="folds, or the number of bands with `resample` in the pretreatment",
    )


def run(settings: CalibrationSettings, ctx: "Context") -> None:
    """Calibrate, study, and write the results."""
    others = [open_library(url) for url in settings.validation]
    calibrate_library(ctx, open_library(settings.table), others, settings).write(ctx)


STEP = StepKind(
    summary="Calibrate traits on spectra, and test the models by nested, grouped cross-validation.",
    settings=CalibrationSettings,
    check=check,
    run=run,
    report=calibration_sections,
    prominence=1,
    outputs={
        **RESULT_OUTPUTS,
        "curves.csv": "RMSE of PLS by number of factors, for each scheme, recipe and validation "
        f"set. When streaming, schemes are compared on {SUBSET_ROWS:,} random spectra.",
        "coefficients.csv": "The coefficients and VIP of plain PLS, and percentiles of the "
        "pretreated spectra that they apply to.",
        published.FILE: "Plain PLS as an intercept and a coefficient for each wavelength, in the "
        "form that PLSR models are published in. Further traits get a file each, named after them.",
        DETAILS: "Plain PLS's recipe, factors and intercept, and its scores on random rows.",
        "learning.csv": "RMSEP by number of calibration samples, selection, test set and factors.",
        VALIDATION: "With `validation`: the predictions for its samples.",
        "compounds.csv": "For a sum of compounds: their PLS2 loadings, and which are kept.",
        "indices.csv": "For a sum of compounds: the errors of the full and the reduced index.",
        **searching.OUTPUTS,
    },
)
