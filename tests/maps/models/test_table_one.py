"""Table 1 of Butler et al. (2017), from the published table and the paper's held-out cells."""

import pandas as pd
import pytest

MODELS = [
    f"{kind}_{level}"
    for kind in ("categorical", "linear", "spatial")
    for level in ("free", "broad", "narrow")
]
# Pseudo-R2 in percent, RMSPE, and coverage in percent, in the order of MODELS.
PUBLISHED = {
    "sla": (
        (None, 16.9, 26.0, 4.6, 23.4, 30.7, 45.5, 58.5, 60.2),
        (8.13, 7.13, 6.66, 7.99, 6.93, 6.53, 7.54, 6.31, 6.13),
        (91.2, 94.7, 95.8, 91.3, 94.0, 95.2, 93.6, 97.7, 97.7),
    ),
    "leaf_n": (
        (None, 12.5, 19.4, 5.2, 16.7, 24.1, 44.2, 53.7, 54.8),
        (7.16, 6.95, 6.47, 7.28, 6.71, 6.42, 7.19, 6.36, 6.18),
        (93.3, 93.2, 92.7, 93.2, 94.3, 94.6, 93.6, 96.1, 96.1),
    ),
    "leaf_p": (
        (None, 5.3, 28.1, 25.6, 32.8, 35.4, 62.0, 66.7, 67.6),
        (0.86, 0.86, 0.78, 0.84, 0.85, 0.82, 0.83, 0.81, 0.80),
        (90.5, 90.5, 91.1, 87.2, 85.3, 87.0, 90.7, 92.0, 91.3),
    ),
}


@pytest.fixture(scope="module")
def comparison(data, run_job):
    return run_job("model_comparison", split="paper", models=MODELS) / "comparison"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("trait", PUBLISHED)
def test_row_matches_the_paper(comparison, trait, model):
    scores = pd.read_csv(comparison / "scores.csv")
    rows = scores.query("target == @trait and model == @model and split == 'paper'")
    found = dict(zip(rows["metric"], rows["value"], strict=True))
    pseudo_r2, rmspe, coverage = (column[MODELS.index(model)] for column in PUBLISHED[trait])
    assert found["rmse"] == pytest.approx(rmspe, rel=0.015)
    assert 100 * found["coverage"] == pytest.approx(coverage, abs=1.5)
    if pseudo_r2 is None:
        assert "pseudo_r2" not in found
    else:
        assert 100 * found["pseudo_r2"] == pytest.approx(pseudo_r2, abs=1)


def test_the_papers_records_are_held_out(comparison):
    held_out = pd.read_parquet(comparison / "held_out.parquet").query("model == 'linear_free'")
    counts = held_out["target"].value_counts().to_dict()
    assert counts == {"sla": 791, "leaf_n": 765, "leaf_p": 461}
