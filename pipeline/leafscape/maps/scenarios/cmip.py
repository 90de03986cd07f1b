"""CMIP files as they are distributed, reduced to the mean of each calendar month."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cftime
import numpy as np
import xarray as xr

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.geo.raster_grid import Raster
from leafscape.io import files
from leafscape.io.listing import list_files
from leafscape.io.rasters import MAX_LAYERS, dataset_raster, open_gridded, source_name
from leafscape.maps.covariates.layer_units import conversion
from leafscape.maps.covariates.public_grids import HALF_DEGREE

# CMIP's units; those used here; and the range in which a mean over the whole file must lie.
VARIABLES = {
    "tas": ("K", "degC", (-60, 50)),
    "tasmin": ("K", "degC", (-70, 45)),
    "tasmax": ("K", "degC", (-55, 60)),
    "pr": ("kg m-2 s-1", "mm day-1", (0.01, 50)),
    "rsds": ("W m-2", "W m-2", (30, 400)),
}
OBSERVED_YEARS = (1961, 1990)
_LEAST_YEARS = 10  # of those, for the historical mean to be taken over them
_LEAST_COVERED = 0.9  # of the years that were asked for
_VALUES_AT_ONCE = 4_000_000
_PAST = ("historical", "esm-hist", "esmHistorical")
Source = str | xr.Dataset


@dataclass(frozen=True)
class Series:
    """One variable of one file, and the time steps of it that are used."""

    url: Source
    variable: str
    dim: str
    model: str
    experiment: str
    steps: np.ndarray
    months: np.ndarray  # of each step, counted from January of year 0


def _is_time(axis: xr.DataArray) -> bool:
    return hasattr(axis, "dt") or " since " in str(axis.attrs.get("units"))


def _months(dataset: xr.Dataset, dim: str, source: str) -> np.ndarray:
    time = dataset[dim]
    # Some models stamp a month's mean with its end, so bounds are the safer guide.
    bounds = dataset.get(time.attrs.get("bounds", ""))
    moments = time if bounds is None else bounds.compute().mean(set(bounds.dims) - {dim})
    try:
        if hasattr(moments, "dt"):  # a caller's Dataset, whose times xarray has decoded
            return (12 * moments.dt.year + moments.dt.month - 1).values
        dates = cftime.num2date(
            moments.values, time.attrs["units"], time.attrs.get("calendar", "standard")
        )
        return np.array([12 * date.year + date.month - 1 for date in dates], np.int64)
    except (ValueError, OverflowError, AttributeError, TypeError) as error:
        raise InputError(f"{source}: cannot read its times: {error}") from error


def _series_in(url: Source) -> list[Series]:
    source, found = source_name(url), []
    with open_gridded(url) as dataset:
        for name in (name for name in VARIABLES if name in dataset):
            dims = dataset[name].dims
            timed = [str(d) for d in dims if _is_time(dataset[d])]
            if not timed:
                raise InputError(f"{source}: {name} has no time axis; need monthly or daily values")
            if conversion(_units(dataset, name), VARIABLES[name][1]) is None:
                raise InputError(f"{source}: {name} cannot be in {_units(dataset, name)}")
            dataset_raster(dataset.isel({timed[0]: slice(1)}), name, source)
            months, attrs = _months(dataset, timed[0], source), dataset.attrs
            about = (
                attrs.get("source_id", attrs.get("model_id", "")),
                attrs.get("experiment_id", ""),
            )
            found.append(Series(url, name, timed[0], *about, np.arange(len(months)), months))
    return found


def _units(dataset: xr.Dataset, name: str) -> str:
    return str(dataset[name].attrs.get("units") or VARIABLES[name][0])


def _listed(urls: Sequence[Source], runner: Runner) -> list[Series]:
    """The series of some Datasets, files, or folders of files."""
    found = [each for url in urls if isinstance(url, xr.Dataset) for each in _series_in(url)]
    for url in dict.fromkeys(url for url in urls if isinstance(url, str)):
        is_file = not files.is_folder(url) or url.endswith(".zarr")
        for each in [url] if is_file else [entry.url for entry in list_files(url)]:
            held = _series_in(each) if is_file or each.endswith((".nc", ".nc4")) else []
            if not held:
                runner.leave_out(each, "the file", f"it has none of {', '.join(VARIABLES)}")
            found += held
    return found


def _without(
    series: Sequence[Series], unwanted: Sequence[bool], why: str, runner: Runner
) -> list[Series]:
    """Leave out the series that are marked, unless they are all that there is."""
    if all(unwanted):
        return list(series)
    for each in itertools.compress(series, unwanted):
        runner.leave_out(source_name(each.url), each.variable, why)
    return [each for each, out in zip(series, unwanted, strict=True) if not out]


def years_of(series: Sequence[Series]) -> np.ndarray:
    """The years that some series reach into."""
    return np.unique(np.concatenate([each.months // 12 for each in series]))


def _within(
    series: Sequence[Series], wanted: np.ndarray, setting: str, runner: Runner
) -> list[Series]:
    """Keep the steps of these years, and see that they make a mean for every month."""
    kept, years = [], wanted[[0, -1]]
    for each in series:
        if (used := np.isin(each.months // 12, wanted)).any():
            kept.append(replace(each, steps=each.steps[used], months=each.months[used]))
        else:
            reason = f"it has none of the years {years[0]} to {years[1]}"
            runner.leave_out(source_name(each.url), each.variable, reason)
    for name in dict.fromkeys(each.variable for each in series):
        own = [each for each in kept if each.variable == name]
        held = years_of([each for each in series if each.variable == name])
        if not own or len(years_of(own)) < _LEAST_COVERED * len(wanted):
            raise InputError(
                f"{setting}: need {name} for the years {years[0]} to {years[1]}, but the files "
                f"have {len(held)} years, from {held[0]} to {held[-1]}. Add files, or set `years`."
            )
        if len(np.unique(np.concatenate([each.months % 12 for each in own]))) < 12:
            raise InputError(f"{setting}: {name} lacks some months; need monthly or daily values")
        by_experiment: dict[str, set[int]] = {}
        for each in own:
            by_experiment.setdefault(each.experiment, set()).update(each.months.tolist())
        if sum(map(len, by_experiment.values())) > len(set().union(*by_experiment.values())):
            raise InputError(
                f"{setting}: {' and '.join(by_experiment)} both give {name} for the same years; "
                "give one experiment"
            )
    if len(named := sorted({each.experiment for each in kept} - {"", *_PAST})) > 1:
        raise InputError(f"{setting}: the files are of {' and '.join(named)}; give one experiment")
    return kept


def plan_series(
    climate: Sequence[Source],
    historical: Sequence[Source],
    years: Sequence[int] | None,
    runner: Runner,
) -> tuple[list[Series], list[Series]]:
    """Choose, from the files' headers, the steps of the scenario and of the model's past."""
    future, past = _listed(climate, runner), _listed(historical, runner)
    if not future:
        raise InputError(f"climate: the files have none of {', '.join(VARIABLES)}")
    # One folder often holds both runs, and a mean over the two would be neither.
    if not years:
        of_past = [each.experiment in _PAST for each in future]
        future = _without(future, of_past, "it is the past, and no part of `climate`", runner)
    of_future = [each.experiment.startswith(("ssp", "rcp")) for each in past]
    past = _without(past, of_future, "it is a scenario, and no part of `historical`", runner)
    wanted = dict.fromkeys(each.variable for each in future)
    if absent := [name for name in wanted if name not in {each.variable for each in past}]:
        raise InputError(
            f"historical: need the same model's past of {', '.join(absent)}, or its bias would be "
            "taken for change. To use values as they are, give them as `layers`."
        )
    for each in past:
        if each.variable not in wanted:
            runner.leave_out(source_name(each.url), each.variable, "`climate` does not have it")
    past = [each for each in past if each.variable in wanted]
    if len(models := dict.fromkeys(each.model for each in (*future, *past) if each.model)) > 1:
        raise InputError(f"climate, historical: need one model, but found {', '.join(models)}")
    if {each.experiment for each in future} == {"historical"} and any(
        each.experiment.startswith(("ssp", "rcp")) for each in past
    ):
        raise InputError("climate, historical: the two are swapped; `climate` is the scenario")
    held = years_of(past)
    observed = held[(held >= OBSERVED_YEARS[0]) & (held <= OBSERVED_YEARS[1])]
    base = observed if len(observed) >= _LEAST_YEARS else held
    span = np.arange(years[0], years[1] + 1) if years else years_of(future)
    return _within(future, span, "climate", runner), _within(past, base, "historical", runner)


def _month_sums(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """Each calendar month's sum on the half-degree grid, in the units used here, and its steps."""
    name, source = series.variable, source_name(series.url)
    with open_gridded(series.url) as dataset:
        cells = dataset[name].size // dataset.sizes[series.dim]
        size = min(max(_VALUES_AT_ONCE // cells, 1), MAX_LAYERS)
        sums, calendar = None, series.months % 12
        for batch in (slice(at, at + size) for at in range(0, len(calendar), size)):
            raster = dataset_raster(dataset.isel({series.dim: series.steps[batch]}), name, source)
            values = raster.read()
            sums = np.zeros((12, *values.shape[1:])) if sums is None else sums
            for month, layer in zip(calendar[batch], values, strict=True):
                sums[month] += layer
        given = _units(dataset, name)
    assert sums is not None
    factor, offset = conversion(given, VARIABLES[name][1]) or (1, 0)
    counts = np.bincount(calendar, minlength=12)
    sums = sums * factor + offset * counts[:, None, None]
    known = sums.sum(axis=0)[np.isfinite(sums).all(axis=0)] / counts.sum()
    if not known.size or not VARIABLES[name][2][0] <= known.mean() <= VARIABLES[name][2][1]:
        found = f"a mean of {known.mean():.3g} {VARIABLES[name][1]}" if known.size else "no values"
        raise InputError(f"{source}: read in {given}, {name} has {found}. Check its units.")
    whole = Raster.of_array(sums, raster.lat, raster.lon)
    return whole.regrid(*HALF_DEGREE.edges(), smooth=True), counts


def _added(one: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [first + second for first, second in zip(one, other, strict=True)]


def monthly_means(series: Sequence[Series], runner: Runner) -> Mapping[str, np.ndarray]:
    """Each variable's (month, lat, lon) means on the half-degree grid."""
    means = {}
    for name in dict.fromkeys(each.variable for each in series):
        own = [each for each in series if each.variable == name]
        sums, counts = runner.reduce(_month_sums, own, _added, f"averaging {name}", "files")
        means[name] = (sums / counts[:, None, None]).astype(np.float32)
    return means
