"""The paper's three levels of PFT classification, and the tables that its models report."""

from collections.abc import Mapping

import numpy as np

from leafscape.maps.models.interface import TrainingData

LEVELS = ("free", "broad", "narrow")
ALL_PLANTS = "all plants"


def classes_at(level: str, data: TrainingData) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each PFT's class at this level, and the classes' names."""
    if level == "narrow":
        return np.arange(len(data.pft_names)), data.pft_names
    if level == "broad":
        return data.pft_group, data.group_names
    return np.zeros(len(data.pft_names), dtype=int), (ALL_PLANTS,)


def posterior_rows(
    trait: str, part: str, draws: Mapping[tuple[str, str], np.ndarray]
) -> list[dict[str, str | float]]:
    """Summarise draws, keyed by parameter and units, by their mean and 95% interval."""
    return [
        {"trait": trait, "part": part, "parameter": parameter, "units": units}
        | {"mean": float(values.mean())}
        | dict(
            zip(
                ("lower", "median", "upper"),
                np.quantile(values, [0.025, 0.5, 0.975]).tolist(),
                strict=True,
            )
        )
        for (parameter, units), values in draws.items()
    ]
