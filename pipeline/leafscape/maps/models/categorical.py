"""The paper's categorical models: each class is the distribution of its species' means."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.maps.models.interface import (
    LEVELS,
    FitOptions,
    Model,
    Points,
    Prediction,
    TrainingData,
    TraitPrediction,
)
from leafscape.stats.labels import Label

_FEWEST_SPECIES = 3  # a class with fewer takes the distribution of the next wider class


@dataclass(frozen=True)
class CategoricalFit:
    """A distribution for each PFT."""

    KIND: ClassVar[str] = "categorical"
    has_field: ClassVar[bool] = False

    trait: str
    by_pft: Annotated[pd.DataFrame, Label(long_name="species means of each PFT's class")]

    def predict(self, points: Points) -> Prediction:
        """Give each PFT its class's distribution, wherever it grows."""
        names = ("mean", "mean_variance", "within_variance", "best_guess", "lower", "upper")
        present = np.where(points.cover > 0, 1.0, np.nan)
        layers = {name: present * self.by_pft[name].to_numpy() for name in names}
        return Prediction({self.trait: TraitPrediction(**layers)})

    def diversity(self) -> np.ndarray:
        """Give the (trait, PFT) variance among the plants of one cell."""
        return self.by_pft["within_variance"].to_numpy()[None]

    def posterior(self) -> pd.DataFrame:
        """Describe the species' means in each class."""
        classes = self.by_pft.drop_duplicates("part")
        table = classes[["part", "best_guess", "lower", "median", "upper"]]
        labels = {"trait": self.trait, "parameter": "species means", "units": "trait units"}
        return table.rename(columns={"best_guess": "mean"}).assign(**labels)

    def diagnostics(self) -> pd.DataFrame:
        """Count each class's records; nothing is sampled."""
        table = self.by_pft.groupby(["part", "sites", "records"], sort=False)["note"].sum()
        return table.str.strip().reset_index().assign(trait=self.trait)


def _describe_classes(level: str, data: TrainingData) -> list[dict[str, float | str] | None]:
    """Describe each PFT's class at this level, or give None if it has too few species."""
    class_of_pft, names = data.classes(level)
    log_scale = data.log_scale[0]
    values = np.exp(data.values[:, 0]) if log_scale else data.values[:, 0]
    # A record with no species name counts as a species of its own.
    species = np.where(data.species >= 0, data.species, -1 - np.arange(len(data)))
    records = pd.DataFrame({"value": values, "species": species, "cell": data.cell})
    described = {}
    for index, members in records.groupby(class_of_pft[data.pft]):
        means = members.groupby("species")["value"].mean().to_numpy()
        if len(means) < _FEWEST_SPECIES:
            if level != "free":
                continue
            means = members["value"].to_numpy()
        variance = max(float(np.var(np.log(means) if log_scale else means, ddof=1)), 1e-12)
        total = variance * (1 + 1 / len(means))
        lower, median, upper = np.quantile(means, [0.025, 0.5, 0.975])
        described[index] = {
            "part": names[index],
            "sites": members["cell"].nunique(),
            "records": len(members),
            # The distribution's mean is exactly the mean over species.
            "mean": np.log(means.mean()) - total / 2 if log_scale else means.mean(),
            "mean_variance": total - variance,
            "within_variance": variance,
            "best_guess": means.mean(),
            "lower": lower,
            "median": median,
            "upper": upper,
        }
    return [described.get(index) for index in class_of_pft]


def fit_categorical(
    level: str, data: TrainingData, options: FitOptions, runner: Runner
) -> CategoricalFit:
    """Describe each PFT by the narrowest class, down to ``level``, that has enough species."""
    choices = [_describe_classes(each, data) for each in LEVELS[LEVELS.index(level) :: -1]]
    rows = []
    for name, *options_of_pft in zip(data.pft_names, *choices, strict=True):
        note = "" if options_of_pft[0] else f"Stands in for {name}, which has too few species. "
        rows.append(next(filter(None, options_of_pft)) | {"note": note})
    return CategoricalFit(data.traits[0], pd.DataFrame(rows))


_CLASSES = ("of all plants", "in each broad group", "in each PFT")
MODELS = {
    f"categorical_{level}": Model(
        f"The distribution of species means {classes}",
        partial(fit_categorical, level),
        needs_pft=level != "free",
    )
    for level, classes in zip(LEVELS, _CLASSES, strict=True)
}
