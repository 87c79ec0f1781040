import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import plframe_eval as pe

# Rounding gives ties, and zeros of both signs.
X, NOISE = np.random.default_rng(0).normal(size=(2, 300)).round()
ROWS = pl.DataFrame({"y": X + NOISE, "p": X, "w": np.arange(300) % 4})


def test_spearman_agrees_with_scipy():
    weighted = pe.spearman("y", "p", sample_weight="w").alias("weighted")
    repeated = [ROWS[name].to_numpy().repeat(ROWS["w"]) for name in ("y", "p")]
    expected = spearmanr(X + NOISE, X).statistic, spearmanr(*repeated).statistic
    assert ROWS.select(pe.spearman("y", "p"), weighted).row(0) == pytest.approx(expected, rel=1e-12)


def test_the_gini_of_two_classes_is_twice_the_auc_less_one():
    found = ROWS.select(pe.normalized_gini(pl.col("y") > 0, "p", sample_weight="w")).item()
    assert found == pytest.approx(2 * roc_auc_score(X + NOISE > 0, X, sample_weight=ROWS["w"]) - 1, rel=1e-12)


@pytest.mark.parametrize("target", [pl.col("y") + 1e15, pl.col("y") * 2e307, pl.col("y") * 1e-300])
def test_the_targets_size_and_offset_do_not_matter(target):
    expected = ROWS.select(pe.normalized_gini("y", "p")).item()
    assert ROWS.select(pe.normalized_gini(target, "p")).item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("metric", [pe.spearman, pe.normalized_gini])
def test_long_integers_rank_exactly(metric):
    shifted = pl.col("p").cast(pl.Int64) + 2**62
    assert ROWS.select(metric("y", shifted)).item() == ROWS.select(metric("y", "p")).item()
