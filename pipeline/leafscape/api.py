"""Jobs, single steps and their results from Python."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.execution import run_plan
from leafscape.engine.given import as_job_value
from leafscape.engine.jobfile import Job, load_job
from leafscape.engine.plan import Plan, make_plan
from leafscape.engine.runner import callers_client
from leafscape.errors import InputError
from leafscape.io import files, stores
from leafscape.io.journal import Journal, require_finished
from leafscape.registry import Kinds

Location = str | os.PathLike[str]
_MAIN_STORES = ("maps", "ensemble", "model", "shapes", "spectra", "fit", "covariates", "sites")


@contextmanager
def planned(
    job: Job | Location, output: Location | None, overrides: Mapping[str, Any]
) -> Iterator[Plan]:
    """Check a job, with ``overrides`` as ``--set`` would give them or as Python objects."""
    loaded = job if isinstance(job, Job) else load_job(os.fspath(job))
    folder = files.absolute(output or os.path.join("results", loaded.name))
    state = files.join(folder, files.STATE_FOLDER)
    above = Path(state).parents if files.is_local(state) else ()
    new_folders = [each for each in above if not os.path.exists(each)]
    try:
        steps = {
            name: {key: as_job_value(value, key, folder) for key, value in settings.items()}
            for name, settings in loaded.steps.items()
        }
        values = {name: as_job_value(value, name, folder) for name, value in overrides.items()}
        plan = make_plan(replace(loaded, steps=steps), values, folder, Kinds())
        command = "" if job is loaded else plan.command  # no command runs a job made in Python
        yield replace(plan, keeps_earlier=not output, command=command)
    finally:
        # A job that never began leaves nothing behind.
        with suppress(OSError, InputError):
            found = [] if Journal.read(folder).steps else files.walk(state)
            if found and all(entry.name.startswith("given/") for entry in found):
                files.remove(state)
                for each in new_folders:
                    each.rmdir()


def check(job: Location, /, output: Location | None = None, **parameters: Any) -> Plan:
    """Check a job and its inputs without running it.

    Parameters
    ----------
    job, output, **parameters
        As for `run`.

    Returns
    -------
    Plan
        Its ``steps`` each have an ``estimate`` of tasks, memory and disk.

    Raises
    ------
    InputError
        If the job or an input is wrong.
    """
    with planned(job, output, parameters) as plan:
        return plan


def run(
    job: Job | Location,
    /,
    output: Location | None = None,
    cluster: Any = None,
    redo: Collection[str] = (),
    **parameters: Any,
) -> Path | str:
    """Run or resume a job.

    Parameters
    ----------
    job : str or path
        The name of a built-in job, or a job file.
    output : str or path, optional
        A folder or URL. By default ``results/JOB``, whose earlier results are set aside.
    cluster : str or distributed.Client, optional
        Whatever ``--cluster`` takes. By default your Dask client if there is one, or ``local``.
    redo : list of str
        Steps to run again even if nothing has changed.
    **parameters
        The job's parameters. Any table may be a DataFrame, and any store or raster a Dataset.

    Returns
    -------
    Path or str
        The output folder, or its URL if it is remote.

    Raises
    ------
    InputError
        If the job or an input is wrong.
    RunError
        If the run failed, and can be resumed.
    """
    cluster = cluster or callers_client() or "local"
    with Cluster(cluster) as workers, planned(job, output, parameters) as plan:
        run_plan(plan, workers, redo)
    return Path(plan.output) if files.is_local(plan.output) else plan.output


def run_step(
    kind: str,
    /,
    output: Location | None = None,
    cluster: Any = None,
    seed: int = 0,
    **settings: Any,
) -> Path | str:
    """Run one step.

    Parameters
    ----------
    kind : str
        The kind of step, such as ``spectral_library``.
    output, cluster
        As for `run`.
    seed : int
        Results depend on it and on the inputs alone.
    **settings
        The step's settings. Any table may be a DataFrame, and any store or raster a Dataset.

    Returns
    -------
    Path or str
        The folder of the step's files.
    """
    kinds = Kinds()
    summary = kinds[kind].summary if kind in kinds else ""
    title = kind.replace("_", " ").capitalize()
    archive = {name: settings.pop(name) for name in stores.ARCHIVE_ATTRS if name in settings}
    steps = {kind: {"kind": kind, **settings}}
    job = Job(kind, kind, files.absolute("."), title, summary, {"seed": seed, **archive}, steps)
    folder = run(job, output, cluster)
    return folder / kind if isinstance(folder, Path) else files.join(folder, kind)


def open(url: Location) -> xr.Dataset:
    """Open a result lazily, in today's format whichever release wrote it.

    Parameters
    ----------
    url : str or path
        A store, a step's folder, or a job's folder, which gives its main store: the maps, the
        model, the shapes or the library.

    Returns
    -------
    xarray.Dataset
        Backed by Dask. PFTs are selected by name, as in ``.sel(pft="c4_grass")``.

    Raises
    ------
    InputError
        If there is no store, or its run did not finish.
    """
    place = files.absolute(url)
    require_finished(place)
    found = place if stores.store_kind(place) else _main_store(place)
    return stores.labelled_view(stores.open_store(found, str(stores.store_kind(found)), {}))


def _main_store(place: str) -> str:
    folders = [files.join(place, step["name"]) for step in Journal.read(place).steps] or [place]
    found = {}
    for folder in filter(files.is_folder, folders):
        filesystem, path = files.locate(folder)
        for name in sorted(map(files.name_of, filesystem.ls(path, detail=False))):
            if name.endswith(".zarr") and stores.store_kind(files.join(folder, name)):
                found[files.join(folder, name)] = name.removesuffix(".zarr")
    if main := next((kind for kind in _MAIN_STORES if kind in found.values()), None):
        found = {store: kind for store, kind in found.items() if kind == main}
    if only := stores.the_only(place, list(found)):
        return only
    from leafscape.spectra.library.store import find_library  # a large one lies elsewhere

    if (library := find_library(place)) and stores.store_kind(library):
        return library
    raise InputError(f"{files.redact(place)}: found no finished store written by leafscape")
