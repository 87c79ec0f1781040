"""Long lists, of which only the highest scores are sorted."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import dcg_score, ndcg_score

import plframe_eval as pe

NAMES = ["ndcg", "dcg", "precision_at_k", "recall_at_k", "average_precision_at_k", "reciprocal_rank", "hit_rate_at_k"]


def lists(seed, grades=3):
    """Lists of 2 to 80 items with many ties, some of them wholly below the others, under keys with gaps."""
    random = np.random.default_rng(seed)
    query = np.arange(0, 80, 2).repeat(random.integers(2, 80, 40))
    score = random.integers(0, 30, len(query)) + 40 * (query % 10 > 0)
    return pl.DataFrame({"q": query, "s": score, "y": random.integers(-4, grades + 1, len(query)).clip(0)}).sample(
        fraction=1, shuffle=True, seed=seed
    )


@pytest.mark.parametrize("grades", [1, 3])
@pytest.mark.parametrize("k", [1, 3, 8])
def test_gains_match_scikit_learn(k, grades):
    rows = lists(k, grades)
    parts = [part for part in rows.partition_by("q") if part["y"].max() > 0]
    expected = [np.mean([score([one["y"]], [one["s"]], k=k) for one in parts]) for score in (ndcg_score, dcg_score)]
    found = pe.evaluate(rows, "y", "s", metrics=[f"ndcg@{k}", f"dcg@{k}"], query="q")
    assert found["value"].to_list() == pytest.approx(expected, rel=1e-12)
    assert found["n_queries"].to_list() == [len(parts)] * 2


@pytest.mark.parametrize(
    "score",
    [
        pl.col("s") / 7 - 7,
        (pl.col("s") / 7).cast(pl.Float32),
        pl.col("s").cast(pl.UInt128) + pl.lit(2**127, pl.UInt128),
        pl.col("s") + 2**62,
        (pl.col("s") / 4).cast(pl.Decimal(9, 2)),
        pl.col("s") > 65,
        pl.when(pl.col("s") % 3 > 0).then("s"),
        pl.when(pl.col("s") < 0).then("s"),
    ],
)
@pytest.mark.parametrize("key", [pl.col("q"), pl.col("q").cast(pl.String), pl.col("q").cast(pl.Date)])
def test_means_match_the_expressions_for_any_scores_and_keys(score, key):
    rows = lists(0).with_columns(s=score, q=key)
    each = rows.group_by("q").agg(getattr(pe, name)("y", "s", k=3, missing="drop") for name in NAMES)
    found = pe.evaluate(rows, "y", "s", metrics=[f"{name}@3" for name in NAMES], query="q", missing="drop")
    assert found["value"].to_list() == pytest.approx(each.select(NAMES).mean().row(0), rel=1e-12)
