"""The tables that the analyses of classes end in."""

import numpy as np
import pandas as pd

from leafscape.shapes.classes.classification import LEAVE_GROUP_OUT, LEAVE_ONE_OUT, Assessment
from leafscape.shapes.classes.kernels.diversity import Diversity, rank_correlation, signed_rank_p
from leafscape.stats.scores import score_rows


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


def permutation_tests(labels: np.ndarray, assessments: dict[str, Assessment]) -> pd.DataFrame:
    """Each set's leave-one-out accuracy beside what permuted labels reach."""
    rows = []
    for name, result in assessments.items():
        right = result.predicted == labels
        permuted = pd.Series(result.permuted_hits.sum(axis=1))
        rows.append(
            {
                "model": name,
                "descriptors": result.descriptors,
                "ridge": result.has_ridge,
                "accuracy": right.mean(),
                "class_mean_accuracy": np.mean(np.bincount(labels, right) / np.bincount(labels)),
                "permutations": len(permuted),
                "permuted_mean": permuted.mean() / len(labels),
                "permuted_max": permuted.max() / len(labels),
                "p_value": (1 + (permuted >= right.sum()).sum()) / (1 + len(permuted)),
            }
        )
    return pd.DataFrame(rows)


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
        if len(result.permuted_hits):
            table[f"chance_{name}"] = result.permuted_hits.mean(axis=0) / counts
            table[f"chance_95_{name}"] = np.quantile(result.permuted_hits, 0.95, axis=0) / counts
    return table


def accuracy_correlations(table: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    """Spearman correlations of a class's accuracy with its size and its diversity."""
    return pd.DataFrame(
        {
            "model": name,
            **{
                f"rho_{other}": rank_correlation(
                    table[f"accuracy_{name}"].to_numpy(), table[other].to_numpy()
                )
                for other in ("leaves", "median_rank", "diversity")
            },
        }
        for name in models
    )


def clade_tests(table: pd.DataFrame) -> pd.DataFrame:
    """Whether each clade's classes are more or less diverse than their sizes predict."""
    rows = [
        (clade, len(members), members.median(), signed_rank_p(members.to_numpy()))
        for clade, members in table.groupby("clade")["diversity"]
        if clade
    ]
    return pd.DataFrame(rows, columns=["clade", "classes", "median_diversity", "p_value"])
