"""The paper's linear and spatial models: a Bayesian regression for each group of PFTs."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from leafscape.maps.models.interface import (
    ALL_PLANTS,
    LEVELS,
    FitOptions,
    Model,
    Points,
    Prediction,
    TrainingData,
    TraitPrediction,
)
from leafscape.maps.models.nngp.field_fit import FieldFit, PosteriorDraws, fit_field
from leafscape.maps.models.nngp.kernels.envelope import Envelope
from leafscape.maps.models.nngp.kernels.field_posterior import FieldPosterior
from leafscape.maps.models.nngp.kernels.likelihood import Records, arrange
from leafscape.stats.labels import Label
from leafscape.stats.seeds import generator

NEIGHBOURS = 15
_DECAY_LIMITS = (50.0, 2000.0)
_RANGE_TIMES_DECAY = 3 * EARTH_RADIUS_KM  # the range is where correlation has fallen to 5%
_FEWEST_RECORDS, _FEWEST_CELLS = 15, 4  # for a group to be fitted by itself
_INTERCEPT_PRECISION, _SLOPE_PRECISION = 1e-4, 1.0
_QUANTILES = {"lower": 0.025, "median": 0.5, "upper": 0.975}


@dataclass(frozen=True)
class Part:
    """The regression that predicts some of the PFTs."""

    name: str
    terms: Annotated[list[str], Label("term", long_name="term of the regression", coordinate=True)]
    pfts: Annotated[np.ndarray, Label("predicted", long_name="positions of the PFTs it predicts")]
    intercepts: Annotated[np.ndarray, Label("pft", "intercept", long_name="loading on intercepts")]
    unseen_variance: Annotated[
        np.ndarray, Label("pft", long_name="variance added where the class had no records")
    ]
    envelope: Envelope
    field: FieldFit


@dataclass(frozen=True)
class RegressionFit:
    """A fitted linear or spatial model of one trait."""

    KIND: ClassVar[str] = "regression"

    trait: str
    covariates: Annotated[list[str], Label("covariate", long_name="covariate", coordinate=True)]
    centre: Annotated[np.ndarray, Label("covariate", long_name="mean, in its own units")]
    scale: Annotated[np.ndarray, Label("covariate", long_name="SD, in its own units")]
    offset: float
    limits: tuple[float, float]  # of the records; no mean is predicted beyond them
    largest_variance: float  # of a mean; a log-normal's moments would explode with it
    parts: list[Part]
    summary: Annotated[pd.DataFrame, Label(long_name="posterior")]
    convergence: Annotated[pd.DataFrame, Label(long_name="convergence")]

    @property
    def has_field(self) -> bool:
        """Whether the model is a spatial one."""
        return any(part.field.neighbours for part in self.parts)

    def predict(self, points: Points) -> Prediction:
        """Average over the posterior, with covariates held to each part's training range."""
        place = (points.lat, points.lon) if points.cell_position is None else points.cell_position.T
        xyz = unit_vectors(*place)
        covariates = (points.covariates - self.centre) / self.scale
        mean, variance, within, remote = np.full((4, *points.cover.shape), np.nan)
        pixel_variance = np.zeros(len(xyz))
        for part in self.parts:
            present = points.cover[:, part.pfts] > 0
            wanted = np.flatnonzero(present.any(axis=1))
            if not len(wanted):
                continue
            point, column = np.nonzero(present[wanted])
            at = wanted[point], part.pfts[column]
            intercepts, held = part.intercepts[at[1]], part.envelope.hold(covariates[wanted])
            design = np.zeros((len(point), part.field.nodes.coefficients.shape[1]))
            design[:, : intercepts.shape[1] + held.shape[1]] = np.hstack([intercepts, held[point]])
            found = part.field.predict(xyz[wanted], design, point, points.cover[at])
            mean[at] = np.clip(found.mean + self.offset, *self.limits)
            variance[at] = found.variance + part.unseen_variance[at[1]]
            remote[at] = found.remote_variance + part.unseen_variance[at[1]]
            within[at] = part.field.residual_variance
            pixel_variance[wanted] += found.sum_variance
            pixel_variance += points.cover[:, part.pfts] ** 2 @ part.unseen_variance[part.pfts]
        variance, remote, pixel_variance = (
            each.clip(max=self.largest_variance) for each in (variance, remote, pixel_variance)
        )
        result = TraitPrediction(
            mean,
            variance,
            within,
            pixel_variance,
            remote_variance=remote if self.has_field else None,
        )
        return Prediction({self.trait: result})

    def diversity(self) -> np.ndarray:
        """Give the (trait, PFT) variance among the plants of one cell."""
        variance = np.empty((1, len(self.parts[0].intercepts)))
        for part in self.parts:
            variance[0, part.pfts] = part.field.residual_variance
        return variance

    def posterior(self) -> pd.DataFrame:
        """Summarise every parameter of every part."""
        return self.summary

    def diagnostics(self) -> pd.DataFrame:
        """Show how each part converged."""
        return self.convergence


class _Share(NamedTuple):
    """One regression's share of the work."""

    name: str
    pfts: np.ndarray  # that it predicts
    rows: np.ndarray  # that it learns from
    note: str = ""


def _divide(level: str, data: TrainingData) -> list[_Share]:
    """Divide the PFTs among regressions."""
    everything = np.arange(len(data))
    if level == "free":
        return [_Share(ALL_PLANTS, np.arange(len(data.pft_names)), everything)]
    parts, scarce = [], []
    groups = data.pft_group[data.pft]
    for group, name in enumerate(data.group_names):
        rows = np.flatnonzero(groups == group)
        if len(rows) >= _FEWEST_RECORDS and len(pd.unique(data.cell[rows])) >= _FEWEST_CELLS:
            parts.append(_Share(name, np.flatnonzero(data.pft_group == group), rows))
        else:
            scarce.append(group)
    if scarce:
        names = ", ".join(data.group_names[group] for group in scarce)
        note = f"Predicts the groups with too few records for a fit of their own: {names}."
        parts.append(
            _Share(ALL_PLANTS, np.flatnonzero(np.isin(data.pft_group, scarce)), everything, note)
        )
    return parts


def _prior_scale(data: TrainingData) -> float:
    """Scale the paper's variance priors, which suit logs that vary as much as its traits' do."""
    variance = float(data.values.var()) or 1e-6
    return min(1.0, variance / 0.1) if data.log_scale[0] else variance / 0.25


@dataclass(frozen=True)
class _Problem:
    """One trait's data, and what its regressions have in common."""

    data: TrainingData
    centre: np.ndarray  # of the covariates
    scale: np.ndarray
    offset: float  # taken off the values
    prior_scale: float
    class_of_pft: np.ndarray
    class_names: tuple[str, ...]
    between_classes: float  # variance of the classes' means
    decay_limits: tuple[float, float] | None  # None: there is no field

    @classmethod
    def of(cls, spatial: bool, level: str, data: TrainingData, options: FitOptions) -> Self:
        values = data.values[:, 0]
        centre, scale = data.covariates.mean(axis=0), data.covariates.std(axis=0)
        class_of_pft, class_names = data.classes(level)
        class_means = pd.Series(values).groupby(class_of_pft[data.pft]).mean()
        decay_limits = _DECAY_LIMITS
        if options.range_km:
            shortest, longest = options.range_km
            decay_limits = _RANGE_TIMES_DECAY / longest, _RANGE_TIMES_DECAY / shortest
        return cls(
            data=data,
            centre=centre,
            scale=np.where(scale > 1e-9 * np.abs(centre), scale, 1.0),
            offset=float(values.mean()),
            prior_scale=_prior_scale(data),
            class_of_pft=class_of_pft,
            class_names=class_names,
            between_classes=float(class_means.var() if len(class_means) > 2 else values.var()),
            decay_limits=decay_limits if spatial else None,
        )


@dataclass(frozen=True)
class _Design:
    """The columns of one regression: intercepts, slopes, then the calibrations' biases."""

    records: Records
    seen: np.ndarray  # the classes that have records
    unseen: np.ndarray  # by PFT: whether its class has none
    intercepts: np.ndarray  # (PFT, seen class)
    covariates: np.ndarray  # (record, covariate), standardised
    sources: np.ndarray  # the calibrations that have a bias

    @classmethod
    def of(cls, problem: _Problem, rows: np.ndarray, starts: np.ndarray) -> Self:
        data = problem.data
        seen = np.unique(problem.class_of_pft[data.pft[rows]])
        own = problem.class_of_pft[:, None] == seen
        unseen = ~own.any(axis=1)
        intercepts = np.where(unseen[:, None], 1 / len(seen), own)
        covariates = (data.covariates[rows] - problem.centre) / problem.scale
        source, loading = data.bias_source[rows], data.bias_loading[rows]
        sources = np.unique(source[(source >= 0) & (loading != 0)])
        columns = [intercepts[data.pft[rows]], covariates, loading * (source == sources)]
        table = np.column_stack([*columns, data.values[rows, 0] - problem.offset])
        own_error = data.error_sd[rows]
        shared_error = 0 * own_error if data.site_error_sd is None else data.site_error_sd[rows]
        errors = np.hstack([own_error, shared_error])
        records = Records(table, starts, errors if errors.any() else None)
        return cls(records, seen, unseen, intercepts, covariates, sources)

    def posterior(self, problem: _Problem, sites: int) -> FieldPosterior:
        widths = [len(self.seen), self.covariates.shape[1], len(self.sources)]
        return FieldPosterior(
            records=len(self.covariates),
            sites=sites,
            decay_limits=problem.decay_limits,
            residual_scale=0.1 * problem.prior_scale,
            field_scale=0.2 * problem.prior_scale,
            precision=np.repeat([_INTERCEPT_PRECISION, _SLOPE_PRECISION, 1.0], widths),
            is_bias=np.repeat([False, False, True], widths),
            has_errors=self.records.errors is not None or len(self.sources) > 0,
        )


def _named_draws(
    problem: _Problem, design: _Design, draws: PosteriorDraws
) -> dict[tuple[str, str], np.ndarray]:
    """Key each parameter's draws by its name and units."""
    units = "log" if problem.data.log_scale[0] else "trait units"
    names = [(f"intercept: {problem.class_names[index]}", units) for index in design.seen]
    names += [(f"slope: {each}", f"{units} per SD") for each in problem.data.covariate_names]
    names += [(f"bias of calibration {each + 1}", "stated SDs") for each in design.sources]
    coefficients = draws.coefficients.copy()
    coefficients[:, : len(design.seen)] += problem.offset
    named = dict(zip(names, coefficients.T, strict=True))
    named["residual SD", units] = np.sqrt(draws.residual_variance)
    if problem.decay_limits:
        named["field SD", units] = np.sqrt(draws.field_variance)
        named["range", "km"] = _RANGE_TIMES_DECAY / draws.decay
    return named


def _note(problem: _Problem, share: _Share, design: _Design, draws: PosteriorDraws) -> str:
    note = share.note
    if missing := [problem.data.pft_names[pft] for pft in share.pfts if design.unseen[pft]]:
        note += f" No records of {', '.join(missing)}: given the mean intercept, less surely."
    if problem.decay_limits and np.median(draws.decay) < 1.2 * problem.decay_limits[0]:
        note += " The range is near its prior's upper limit, which `range_km` can raise."
    return note.strip()


def _fit_part(
    problem: _Problem, options: FitOptions, runner: Runner, share: _Share
) -> tuple[Part, list[dict[str, Any]], dict[str, Any]]:
    """Fit one regression. Also gives its rows of the posterior and the convergence table."""
    data, trait = problem.data, problem.data.traits[0]
    rng, label = generator(options.seed, trait, share.name), f"{trait}, {share.name}"
    position = np.c_[data.lat, data.lon] if data.cell_position is None else data.cell_position
    _, first, site = np.unique(data.cell[share.rows], return_index=True, return_inverse=True)
    tree, order, starts = arrange(unit_vectors(*position[share.rows[first]].T), site, rng)
    design, sites = _Design.of(problem, share.rows[order], starts), len(first)
    posterior = design.posterior(problem, sites)
    neighbours = min(options.neighbours or NEIGHBOURS, sites) if problem.decay_limits else 0
    field, draws = fit_field(
        label, tree, design.records, posterior, neighbours, options, runner, rng
    )
    runner.log(f"{label}: {sites:,} cells fitted in {draws.rounds} rounds")

    unseen_variance = design.unseen * problem.between_classes
    envelope = Envelope.around(design.covariates)
    convergence = (
        {"trait": trait, "part": share.name, "sites": sites, "records": len(share.rows)}
        | {"rounds": draws.rounds, "draws": draws.evaluations}
        | {"effective_draws": draws.effective_draws, "note": _note(problem, share, design, draws)}
    )
    named = _named_draws(problem, design, draws)
    terms = [name for name, _ in named][: draws.coefficients.shape[1]]
    summary = [
        {"trait": trait, "part": share.name, "parameter": name, "units": units}
        | {"mean": values.mean()}
        | dict(zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values())), strict=True))
        for (name, units), values in named.items()
    ]
    part = Part(share.name, terms, share.pfts, design.intercepts, unseen_variance, envelope, field)
    return part, summary, convergence


def fit_regression(
    spatial: bool, level: str, data: TrainingData, options: FitOptions, runner: Runner
) -> RegressionFit:
    """Fit one trait's model: one regression in all, or one for each broad group."""
    problem, values = _Problem.of(spatial, level, data, options), data.values[:, 0]
    fitted = runner.together(partial(_fit_part, problem, options, runner), _divide(level, data))
    parts, parameters, convergence = zip(*fitted, strict=True)
    largest = 2 * float(values.var()) + 0.2 * problem.prior_scale
    return RegressionFit(
        trait=data.traits[0],
        covariates=list(data.covariate_names),
        centre=problem.centre,
        scale=problem.scale,
        offset=problem.offset,
        limits=(float(values.min()), float(values.max())),
        largest_variance=largest if data.log_scale[0] else np.inf,
        parts=list(parts),
        summary=pd.DataFrame([row for rows in parameters for row in rows]),
        convergence=pd.DataFrame(convergence),
    )


_KINDS = {
    "linear": "Bayesian regression on the covariates",
    "spatial": "Bayesian regression with a nearest-neighbour Gaussian process",
}
_CLASSES = ("for all plants", "for each broad group", "for each broad group, with PFT intercepts")
MODELS = {
    f"{kind}_{level}": Model(
        f"{summary}, {classes}",
        partial(fit_regression, kind == "spatial", level),
        needs_pft=level != "free",
    )
    for kind, summary in _KINDS.items()
    for level, classes in zip(LEVELS, _CLASSES, strict=True)
}
