"""The models that the automatic search tries on each pretreatment: tuning and fitting them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leafscape.spectra.models.kernels.members import LinearMember, Member
from leafscape.spectra.models.kernels.scales import Scale, from_scale, scales_for, to_scale
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.search.kernels.ridge import ExactKernel, FourierKernel
from leafscape.spectra.validation.kernels.errors import floor_of
from leafscape.spectra.validation.kernels.folds import Folds, Split, held_out_rows
from leafscape.stats.seeds import generator

PLS, KERNEL, CLUSTERED = "PLS", "kernel ridge", "LM-WEVC"
# Far from its training spectra a kernel falls back on the mean, where an equation can run wild.
SHARES = {PLS: 1.0, KERNEL: 2.0, CLUSTERED: 1.0}
KERNEL_WIDTH = 8.0  # times the spectra's mean squared distance from their centre
RIDGES = 2 * 8.0 ** -np.arange(1, 7)
MOST_EXACT_ROWS = 1500
SCALE_MARGIN = 0.05
SMALLEST_CLUSTER = 12
EXTRAPOLATION = 0.5
_PAST_THE_BEST = 0.01
_ROWS_FOR_A_WIDTH = 1000


@dataclass(frozen=True)
class Tuned:
    """One model in one loop: its best scale and setting, and its predictions of the samples."""

    model: str
    scale: Scale
    setting: float
    predictions: np.ndarray


@dataclass(frozen=True)
class Training:
    """Pretreated spectra of the samples, followed by any perturbed copies of those in ``copied``.

    A copy has the laboratory value and the cell of its sample, and is never scored.
    """

    spectra: np.ndarray
    observed: np.ndarray
    folds: Folds
    copied: np.ndarray
    seed: int

    @cached_property
    def source(self) -> np.ndarray:
        """The sample behind each row."""
        return np.append(np.arange(len(self.observed)), self.copied)

    @cached_property
    def row_folds(self) -> Folds:
        """The folds of all rows."""
        return self.folds.take(self.source)

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        """The scales that the trait allows."""
        return scales_for(self.observed)

    def without_copies(self) -> "Training":
        """The samples alone."""
        return replace(self, spectra=self.spectra[: len(self.observed)], copied=self.copied[:0])

    def target(self, scale: Scale) -> np.ndarray:
        """What each row is fitted to."""
        return to_scale(self.observed, scale)[self.source]

    def width(self, loop: int) -> float:
        """The kernel's squared width, from a variance rounded so that most loops agree on it."""
        rows = np.flatnonzero(self.folds.training(loop))
        variance = self.spectra[rows[:: 1 + len(rows) // _ROWS_FOR_A_WIDTH]].var(axis=0).sum()
        return float(KERNEL_WIDTH * 2 ** np.round(np.log2(variance + 1e-30)))

    def kernel(self, width: float) -> ExactKernel | FourierKernel:
        """Kernel ridge regression of the trait on every scale."""
        targets = np.column_stack([self.target(scale) for scale in self.scales])
        given = (self.spectra, targets, self.row_folds.cell, self.source, width)
        if len(self.observed) <= MOST_EXACT_ROWS:
            return ExactKernel(*given)
        return FourierKernel(*given, generator(self.seed, "cosines"))

    def scored(
        self, loop: int, by_split: dict[Split, np.ndarray], scale: Scale
    ) -> tuple[np.ndarray, np.ndarray]:
        """A loop's predictions of the samples by (sample, setting), and each one's inner RMSE."""
        training = self.folds.training(loop)
        predicted = self.row_folds.predictions_of(loop, by_split)[: len(training)]
        predicted = from_scale(predicted, scale).clip(*limits(self.observed[training]))
        errors = predicted[training] - self.observed[training, None]
        return predicted, np.sqrt(np.einsum("rs,rs->s", errors, errors) / len(errors))


def limits(observed: np.ndarray) -> tuple[float, float]:
    """The range that predictions are held to, lest one wild model spoil an average."""
    reach, floor = EXTRAPOLATION * np.ptp(observed), floor_of(observed)
    low = observed.min() - reach
    return float(low if floor is None else max(low, floor)), float(observed.max() + reach)


def tune_models(
    data: Training,
    loops: Sequence[int],
    factors: int,
    clusters: Sequence[np.ndarray] = (),
    like: dict[int, list[Tuned]] | None = None,
) -> dict[int, list[Tuned]]:
    """Tune every model in each loop. ``clusters`` is empty, or has each loop's sample labels.

    With ``like``, the models keep the scales and ridge penalties of an earlier tuning.
    """
    pls = _tune_pls(data, loops, factors, like)
    kernel = _tune_kernel(data, loops, like)
    tuned = {loop: [pls[loop], kernel[loop]] for loop in loops}
    for loop in loops if clusters else ():
        if clusters[loop].max() > 0:
            tuned[loop].append(_tune_clustered(data, loop, factors, clusters[loop][data.source]))
    return tuned


def _margin(scale: Scale) -> float:
    """The few large values that decide between scales are a poor guide, so linear is favoured."""
    return 1.0 if scale == "linear" else 1 + SCALE_MARGIN


def _pls(
    spectra: np.ndarray, target: np.ndarray, held_out: list[np.ndarray], factors: int
) -> list[np.ndarray]:
    return [values[:, :, 0] for values in held_out_predictions(spectra, target, held_out, factors)]


def _tune_pls(
    data: Training, loops: Sequence[int], factors: int, like: dict[int, list[Tuned]] | None
) -> dict[int, Tuned]:
    best: dict[int, Tuned] = {}
    least = dict.fromkeys(loops, np.inf)
    for scale in data.scales:
        if own := [loop for loop in loops if not like or like[loop][0].scale == scale]:
            splits = data.folds.splits_of(own)
            held_out = held_out_rows(data.row_folds.cell, splits)
            fitted = _pls(data.spectra, data.target(scale), held_out, factors)
            for loop in own:
                predicted, errors = data.scored(loop, dict(zip(splits, fitted, strict=True)), scale)
                at = int(errors.argmin())
                if errors[at] * _margin(scale) < least[loop]:
                    least[loop] = errors[at] * _margin(scale)
                    best[loop] = Tuned(PLS, scale, at + 1, predicted[:, at].astype("f4"))
    return best


def _tune_kernel(
    data: Training, loops: Sequence[int], like: dict[int, list[Tuned]] | None
) -> dict[int, Tuned]:
    """Each loop lowers the penalty until its own error has clearly passed its least."""
    best: dict[int, Tuned] = {}
    least = dict.fromkeys(loops, np.inf)
    by_width = defaultdict(list)
    for loop in loops:
        by_width[data.width(loop)].append(loop)
    for width, searching in by_width.items():
        kernel = data.kernel(width)
        for ridge in RIDGES.tolist():
            if not (own := [n for n in searching if not like or like[n][1].setting == ridge]):
                continue
            splits = data.folds.splits_of(own)
            fitted = kernel.held_out(splits, ridge)
            by_scale = {
                scale: {split: rows[:, [at]] for split, rows in zip(splits, fitted, strict=True)}
                for at, scale in enumerate(data.scales)
            }
            for loop in own:
                scales = [like[loop][1].scale] if like else data.scales
                tried = [(scale, *data.scored(loop, by_scale[scale], scale)) for scale in scales]
                errors = [error[0] * _margin(scale) for scale, _, error in tried]
                scale, predicted, _ = tried[int(np.argmin(errors))]
                if min(errors) < least[loop]:
                    least[loop] = min(errors)
                    best[loop] = Tuned(KERNEL, scale, ridge, predicted[:, 0].astype("f4"))
                elif min(errors) > (1 + _PAST_THE_BEST) * least[loop]:
                    searching.remove(loop)
    return best


def _tune_clustered(data: Training, loop: int, factors: int, labels: np.ndarray) -> Tuned:
    """PLS within each cluster; of all rows where a row has none, or too few are left in it."""
    splits, target = data.folds.splits_of([loop]), data.target("linear")
    held_out = held_out_rows(data.row_folds.cell, splits)
    fitted = _pls(data.spectra, target, held_out, factors)
    for cluster in range(labels.max() + 1):
        members, samples = np.flatnonzero(labels == cluster), len(data.observed)
        inside = {
            fit: np.searchsorted(members, own)
            for fit, rows in enumerate(held_out)
            if len(own := rows[labels[rows] == cluster])
            and (members < samples).sum() - (own < samples).sum() >= SMALLEST_CLUSTER
        }
        if inside:
            local = _pls(data.spectra[members], target[members], list(inside.values()), factors)
            for fit, values in zip(inside, local, strict=True):
                fitted[fit][labels[held_out[fit]] == cluster] = values
    predicted, errors = data.scored(loop, dict(zip(splits, fitted, strict=True)), "linear")
    at = int(errors.argmin())
    return Tuned(CLUSTERED, "linear", at + 1, predicted[:, at].astype("f4"))


def fit_members(
    data: Training,
    wanted: Sequence[tuple[int, str, Scale, float, float]],
    clusters: Sequence[np.ndarray] = (),
) -> list[Member]:
    """Fit each (loop, model, scale, setting, weight) to its loop's training rows."""
    members: list[Member] = []
    kernels: dict[float, ExactKernel | FourierKernel] = {}
    for loop, model, scale, setting, weight in wanted:
        if model == KERNEL:
            if (width := data.width(loop)) not in kernels:
                kernels[width] = data.kernel(width)
            split = tuple(np.flatnonzero(data.folds.tested[loop]).tolist())
            target = data.scales.index(scale)
            members.append(kernels[width].fit(split, setting, target, scale, weight))
            continue
        training, subsets = data.folds.training(loop), []
        for cluster in range(clusters[loop].max() + 1 if model == CLUSTERED else 0):
            own = training & (clusters[loop] == cluster)
            subsets.append(own if own.sum() >= SMALLEST_CLUSTER else training)
        fits = [
            fit_pls(data.spectra[rows], data.target(scale)[rows], int(setting))
            for rows in (subset[data.source] for subset in [*subsets, training])
        ]
        coefficients = np.array([fit.coefficients[-1, :, 0] for fit in fits])
        intercepts = [float(fit.intercepts[-1, 0]) for fit in fits]
        members.append(LinearMember(weight, scale, coefficients, intercepts))
    return members
