"""Putting a gain in RMSE, and its interval, into words."""

from typing import Any

import pandas as pd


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
