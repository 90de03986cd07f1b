"""The tables that the analyses of classes end in."""

from collections import Counter

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.shapes.classes.classification import (
    LEAVE_GROUP_OUT,
    LEAVE_ONE_OUT,
    PERMANOVA_SETS,
    Assessment,
)
from leafscape.shapes.classes.kernels.diversity import Diversity, signed_rank_p
from leafscape.shapes.classes.kernels.permutation import Design, p_value
from leafscape.shapes.morphospace.kernels import correlations
from leafscape.stats.scores import score_rows

_PART_ROWS = 20_000


def _part(rows: pd.DataFrame) -> tuple[pd.DataFrame, None]:
    return rows, None


def write_leaves(ctx: Context, leaves: pd.DataFrame) -> dict:
    """Have the workers write ``leaves.csv``, and count its flags for the summary."""
    parts = [leaves[first : first + _PART_ROWS] for first in range(0, len(leaves), _PART_ROWS)]
    ctx.write_parts("leaves.csv", _part, parts, "writing leaves.csv")
    flags = leaves["flags"][leaves["flags"] != ""].astype(object)
    counts = Counter(flag for text in flags for flag in text.split("; "))
    return {"leaves": len(leaves), "flagged": len(flags), "flags": dict(counts.most_common())}


def scores(
    target: str,
    labels: np.ndarray,
    assessments: dict[str, Assessment],
    held_out: pd.DataFrame | None,
    held_out_labels: np.ndarray,
) -> pd.DataFrame:
    """``scores.csv``"""
    right = {(name, LEAVE_ONE_OUT): x.predicted == labels for name, x in assessments.items()}
    if held_out is not None:
        right |= {
            (name, LEAVE_GROUP_OUT): held_out[name] == held_out_labels for name in assessments
        }
    return pd.DataFrame(
        row
        for (name, split), hits in right.items()
        for row in score_rows(target, name, split, {"accuracy": hits.mean()})
    )


def permutation_tests(design: Design, assessments: dict[str, Assessment]) -> pd.DataFrame:
    """Each set's leave-one-out accuracy beside what permuted labels reach."""
    rows, labels = [], design.labels
    for name, result in assessments.items():
        right = result.predicted == labels
        permuted = pd.Series(result.statistics[1:, 0])
        rows.append(
            {
                "model": name,
                "descriptors": len(result.classifier.features),
                "ridge": result.has_ridge,
                "accuracy": right.mean(),
                "class_mean_accuracy": np.mean(np.bincount(labels, right) / np.bincount(labels)),
                "permutations": len(permuted),
                "permuted_mean": permuted.mean() / len(labels),
                "permuted_max": permuted.max() / len(labels),
                "p_value": p_value(result.statistics[0], result.statistics[1:]),
                "permuted": design.scheme,
            }
        )
    return pd.DataFrame(rows)


def permanova(design: Design, assessments: dict[str, Assessment]) -> pd.DataFrame:
    """Shape by class, on Euclidean distances (Anderson 2001)."""
    between = int(design.labels.max())
    within, rows = len(design.labels) - between - 1, []
    for name in PERMANOVA_SETS:
        explained = assessments[name].explained[:, None]
        share = float(explained[0, 0])
        rows.append(
            {
                "model": name,
                "df_classes": between,
                "df_residual": within,
                "r_squared": share,
                "pseudo_f": share / between / (max(1 - share, 1e-12) / within),
                "permutations": len(explained) - 1,
                "p_value": p_value(explained[0], explained[1:]),
                "permuted": design.scheme,
            }
        )
    return pd.DataFrame(rows)


def mean_outlines(classes: np.ndarray, outlines: np.ndarray) -> pd.DataFrame:
    """A row a point."""
    x, y = outlines.reshape(-1, 2).round(4).T
    return pd.DataFrame({"class": np.repeat(classes, outlines.shape[1]), "x": x, "y": y})


def confusion(
    classes: np.ndarray, labels: np.ndarray, assessments: dict[str, Assessment]
) -> pd.DataFrame:
    """How many leaves of each class each set gives to each class, where any."""
    frames = [
        pd.DataFrame(
            {"model": name, "observed": classes[labels], "predicted": classes[result.predicted]}
        )
        for name, result in assessments.items()
    ]
    return pd.concat(frames).value_counts(sort=False).rename("leaves").reset_index()


def by_class(
    classes: np.ndarray,
    labels: np.ndarray,
    diversity: Diversity,
    assessments: dict[str, Assessment],
) -> pd.DataFrame:
    """Each class's size and diversity, and its accuracy and chance level by each set."""
    counts = np.bincount(labels)
    table = pd.DataFrame(
        {
            "class": classes,
            "leaves": counts,
            "median_rank": diversity.median_rank,
            "diversity": diversity.residual,
        }
    )
    for name, result in assessments.items():
        table[f"accuracy_{name}"] = np.bincount(labels, result.predicted == labels) / counts
        if len(permuted := result.shares[1:]):
            table[f"chance_{name}"] = permuted.mean(axis=0)
            table[f"chance_95_{name}"] = np.quantile(permuted, 0.95, axis=0)
    return table


def accuracy_correlations(table: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    """Spearman correlations of a class's accuracy with its size and its diversity."""
    ranks = table[[f"accuracy_{name}" for name in models]].rank().to_numpy()
    others = ("leaves", "median_rank", "diversity")
    rho = {f"rho_{other}": correlations(ranks, table[other].rank().to_numpy()) for other in others}
    return pd.DataFrame({"model": models, **rho})


def clade_tests(table: pd.DataFrame) -> pd.DataFrame:
    """Whether each clade's classes are more or less diverse than their sizes predict."""
    rows = [
        (clade, len(members), members.median(), signed_rank_p(members.to_numpy()))
        for clade, members in table.groupby("clade")["diversity"]
        if clade
    ]
    return pd.DataFrame(rows, columns=["clade", "classes", "median_diversity", "p_value"])
