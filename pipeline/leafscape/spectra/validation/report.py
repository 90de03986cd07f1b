"""What every calibration reports: its scores, its predictions and its outliers."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.spectra.validation.results import MEAN_MODEL, SUMMARY

DRAWN_POINTS = 4000
_NAME_COLUMNS = ("sample", "trait", "target", "group", "set", "compound", "compounds")
METRICS = ["rmse", "r2", "bias", "rpd", "coverage"]
LEAST_SKILL = 0.05  # R2 below which a model does no better than the mean
_FAR_WORSE = 1.5
_SUSPECTS_NAMED = 10
_SCREENING_RPD, _GOOD_RPD = 1.4, 2.0


def result_sections(folder: str) -> list[Section]:
    """A section for each trait."""
    scores, predictions = read_table(folder, "scores.csv"), read_table(folder, "predictions.csv")
    return [
        Section(
            f"Calibration of {summary['trait']}",
            _trait_blocks(
                summary, of_trait(scores, summary, "target"), of_trait(predictions, summary)
            ),
        )
        for summary in read_json(files.join(folder, SUMMARY))
    ]


def read_table(folder: str, name: str) -> pd.DataFrame:
    """A table of results, in which users' names stay text even where they look like numbers."""
    return read_result(folder, name, dtype=dict.fromkeys(_NAME_COLUMNS, "str"))


def of_trait(frame: pd.DataFrame, entry: dict[str, Any], column: str = "trait") -> pd.DataFrame:
    """The rows of an entry's trait."""
    return frame[frame[column] == entry["trait"]]


def wide_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each model and split, in their order, and a column for each metric."""
    wide = scores.pivot_table("value", ["model", "split"], "metric", sort=False)
    return wide.reindex(columns=METRICS).rename_axis(columns=None)


def _trait_blocks(
    summary: dict[str, Any], scores: pd.DataFrame, predictions: pd.DataFrame
) -> list[Block]:
    wide = wide_scores(scores)
    headline, mean = (wide.loc[model, summary["split"]] for model in (summary["model"], MEAN_MODEL))
    held_out = f"groups of {summary['level']}" if summary["level"] else "samples"
    facts = {
        "Model": summary["model"],
        "RMSE": f"{headline['rmse']:.3g}",
        "R²": f"{headline['r2']:.2f}",
        "Bias": f"{headline['bias']:.2g}",
        "RPD": f"{headline['rpd']:.2f}",
        "95% interval, mid-range": f"± {summary['half_width']:.3g}",
    }
    blocks: list[Block] = [
        Facts(facts),
        _verdict(headline, mean, held_out),
        *(Note(text, "warning") for text in summary["warnings"]),
        *_suspect_blocks(predictions),
        *transfer_warnings(wide, headline["rmse"]),
        Text(
            f"{summary['spectra']:,} spectra of {summary['samples']:,} samples, "
            f"{summary['wavelengths'][0]:g} to {summary['wavelengths'][1]:g} nm. "
            f"{summary['groups']:,} {held_out} were held out whole in {summary['folds']} folds, "
            "and every choice was made without the fold that scored it."
        ),
    ]
    if not summary["level"]:
        text = (
            "No groups were held out, only samples with their replicates. The scores and intervals "
            "hold for more samples from the same places; name a group to test on new ones."
        )
        blocks.append(Note(text))
    elif summary["groups"] < 5:
        text = f"With only {summary['groups']} {held_out}, the error at a new one is poorly known."
        blocks.append(Note(text, "warning"))
    blocks += [Note(note) for note in summary["notes"]]
    drawing, axes = figure(1, 2, height=4)
    draw_against_observed(axes[0, 0], predictions.dropna(subset="fold"), "group")
    axes[0, 0].set_title("Out-of-fold predictions")
    draw_distances(axes[0, 1], predictions)
    caption = "Left: ringed points are spectral outliers, which stay in the scores. Right: spectra "
    return [
        *blocks,
        Picture(drawing, f"{caption}beyond either line are flagged."),
        Table(wide.reset_index(), "Scores. The model named mean predicts the training mean."),
        *outlier_blocks(predictions),
    ]


def _suspect_blocks(predictions: pd.DataFrame) -> list[Block]:
    suspects = predictions[predictions["suspect"]]
    if suspects.empty:
        return []
    errors = (suspects["observed"] - suspects["predicted"]).abs().nlargest(_SUSPECTS_NAMED)
    named = "; ".join(
        f"{row.sample} ({row.observed:.4g}, against {row.predicted:.3g} from its spectrum)"
        for row in suspects.loc[errors.index].itertuples()
    )
    more = len(suspects) - len(errors)
    rest = f"; and {more:,} more, marked `suspect` in predictions.csv" if more else ""
    text = (
        f"Check these laboratory values, which disagree grossly with their spectra: {named}{rest}. "
        "They were fitted and scored like the others, so correct any slip and calibrate again."
    )
    return [Note(text, "warning")]


def _verdict(headline: pd.Series, mean: pd.Series, held_out: str) -> Note:
    if headline["r2"] < LEAST_SKILL:
        return Note(
            f"On held-out {held_out} this model is no better than the mean: its R² is "
            f"{headline['r2']:.2f}, and its RMSE is {headline['rmse']:.3g} against "
            f"{mean['rmse']:.3g} for the training mean. Do not use its predictions.",
            "warning",
        )
    if headline["rpd"] < _SCREENING_RPD:
        text = f"An RPD under {_SCREENING_RPD} is too weak for predicting single samples."
        return Note(text, "warning")
    if headline["rpd"] < _GOOD_RPD:
        return Note(f"An RPD from {_SCREENING_RPD} to {_GOOD_RPD:g} suits screening and ranking.")
    return Note(f"An RPD above {_GOOD_RPD:g} on held-out {held_out} is a good calibration.", "good")


def transfer_warnings(wide: pd.DataFrame, expected: float) -> list[Block]:
    """Warn of each set of new samples, among these scores, with far more error than expected."""
    return [
        Note(
            f"The model does not carry over to {split}: its RMSE there is {row['rmse']:.3g} "
            f"against {expected:.3g} in cross-validation, its bias is {row['bias']:.3g}, and its "
            f"intervals cover {row['coverage']:.0%}. Add some of those samples to the calibration.",
            "warning",
        )
        for split, (_, row) in zip(
            wide.index.get_level_values("split"), wide.iterrows(), strict=True
        )
        if row["rmse"] > _FAR_WORSE * expected and row["coverage"] < 1
    ]


def thinned(frame: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced rows, few enough to draw."""
    return frame.iloc[:: max(1, -(-len(frame) // DRAWN_POINTS))]


def draw_against_observed(axes: Axes, predictions: pd.DataFrame, by: str | None = None) -> None:
    """Predicted against observed, coloured by a column, with the 1:1 line."""
    drawn = thinned(predictions)
    names = drawn[by].astype("str").fillna("") if by else pd.Series("", drawn.index)
    groups = drawn.groupby(names)
    for number, (name, rows) in enumerate(groups):
        marker = "osD^"[number // len(PALETTE) % 4]
        style: dict[str, Any] = {"color": PALETTE[number % len(PALETTE)], "marker": marker}
        style |= {"markersize": 3.5, "alpha": 0.65, "markeredgewidth": 0, "linestyle": ""}
        axes.plot(rows["observed"], rows["predicted"], label=literal(name)[:24], **style)
    flagged = drawn[drawn["outlier"]]
    axes.plot(flagged["observed"], flagged["predicted"], "ko", fillstyle="none", mew=0.6)
    middle = drawn["observed"].mean()
    axes.axline((middle, middle), slope=1, color="#555555", linewidth=0.8)
    axes.set(xlabel="Observed", ylabel="Predicted")
    if 1 < len(groups) <= 2 * len(PALETTE):
        axes.legend(
            loc="upper left", ncols=1 + len(groups) // 7, handletextpad=0, columnspacing=0.6
        )


def draw_distances(axes: Axes, predictions: pd.DataFrame) -> None:
    """Q against T2, as multiples of their limits."""
    drawn = thinned(predictions.dropna(subset="t2_ratio"))
    colours = np.where(drawn["outlier"], PALETTE[1], PALETTE[0])
    t2, q = (drawn[name].clip(lower=1e-4) for name in ("t2_ratio", "q_ratio"))
    axes.scatter(t2, q, s=10, c=colours, alpha=0.65, linewidths=0)
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.axhline(1, color="#555555", linewidth=0.8)
    axes.set(xscale="log", yscale="log", xlabel="T² over its limit", ylabel="Q over its limit")
    axes.set_title("Distance from the calibration spectra")


def outlier_blocks(predictions: pd.DataFrame) -> list[Block]:
    """A table of the farthest outliers, if there are any."""
    flagged = predictions[predictions["outlier"]].dropna(subset="predicted")
    if flagged.empty:
        return []
    order = flagged[["t2_ratio", "q_ratio"]].max(axis=1).nlargest(8).index
    shown = flagged.loc[order, ["sample", "predicted", "observed", "t2_ratio", "q_ratio"]]
    caption = f"{len(flagged):,} of {len(predictions):,} spectra are outliers. The farthest:"
    return [Table(shown, caption)]


def gain_in_words(row: Any, rival: str, rival_rmse: float) -> str:
    """Such as "0.25, 8% below that of PLS (0.27; 95% interval of the gain 2% to 14%)"."""
    side = "below" if row["gain"] >= 0 else "above"
    return (
        f"{row['rmse']:.3g}, which is {abs(row['gain']):.1%} {side} that of {rival} "
        f"({rival_rmse:.3g}; 95% interval of the gain: {row['lower']:+.1%} to {row['upper']:+.1%})"
    )


def gain_interval(rows: pd.DataFrame) -> list[str]:
    """Each row's gain with its interval, for a table."""
    return [f"{row.gain:+.1%} ({row.lower:+.1%} to {row.upper:+.1%})" for row in rows.itertuples()]
