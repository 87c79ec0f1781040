"""Enough rows for threads, chunks and Polars' streaming engine, which small frames never meet."""

import datetime
from unittest import mock

import numpy as np
import polars as pl
import pytest
from scipy.stats import rankdata
from sklearn import metrics as sk

import plframe_eval as pe
from plframe_eval.engine import totals

ROWS = 600_000


@pytest.fixture(scope="module")
def many():
    """Scores that are mostly distinct, with some ties and some that differ only in their last bits."""
    random = np.random.default_rng(0)
    y = random.random(ROWS) < 0.2
    score = 1 / (1 + np.exp(-random.normal(y - 1.0)))
    score[:30_000] = (score[30_000:60_000].view(np.int64) + random.integers(-2, 3, 30_000)).view(float)
    columns = {"y": y.astype(int), "s": score, "w": random.uniform(0, 2, ROWS), "g": random.integers(-1, 2, ROWS) * 5}
    return pl.DataFrame(columns).with_columns(other=pl.col("s") * pl.col("w") - 0.1)


@pytest.mark.parametrize("weight", [None, "w"])
def test_slices_match_scikit_learn(many, weight):
    options = {"metrics": ["roc_auc", "average_precision", "recall"], "threshold": 0.3, "sample_weight": weight}
    expected = []
    for part in many.sort("g").partition_by("g"):
        y, s, w = part["y"].to_numpy(), part["s"].to_numpy(), {"sample_weight": weight and part["w"].to_numpy()}
        expected += [sk.roc_auc_score(y, s, **w), sk.average_precision_score(y, s, **w)]
        expected += [np.average(s[y == 1] >= 0.3, weights=weight and part["w"].to_numpy()[y == 1])]
    assert pe.evaluate(many, "y", "s", by="g", **options)["value"].to_list() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "key",
    [
        pl.col("g").cast(pl.Int8) * 25,
        (pl.col("g") + 5).cast(pl.UInt64) + 2**61,
        pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days="g"),
        pl.col("g").cast(pl.String).cast(pl.Enum(["5", "unused", "-5", "0"])),
        pl.when(pl.col("g") != 0).then("g"),
    ],
)
def test_counts_by_keys_of_any_type_match_the_expression(monkeypatch, many, key):
    monkeypatch.setattr(totals, "_LEAST_KEYS", 0)
    rows = many.head(40_000).with_columns(key=key, s=pl.when(pl.col("w") > 0.1).then("s"))
    options = {"threshold": 0.3, "missing": "drop"}
    found = pe.evaluate(rows, "y", "s", metrics="f1", by="key", **options).select("key", "value", "n")
    expected = rows.group_by("key").agg(value=pe.f1("y", "s", **options), n=pl.col("s").count().cast(pl.Int64))
    assert found.equals(expected.sort("key", nulls_last=True))


@pytest.mark.parametrize(("n_keys", "is_indexed"), [(30, False), (30_000, True)])
def test_only_many_keys_are_counted_by_index(many, n_keys, is_indexed):
    rows = many.with_columns(key=pl.int_range(ROWS) % n_keys)
    with mock.patch.object(totals, "counts_by", wraps=totals.counts_by) as counts_by:
        result = pe.evaluate(rows, "y", "s", metrics="accuracy", threshold=0.3, by="key")
    is_right = (rows["s"] >= 0.3).to_numpy() == rows["y"].to_numpy()
    np.testing.assert_allclose(result["value"], is_right.reshape(-1, n_keys).mean(axis=0))
    assert counts_by.called == is_indexed


def test_the_paired_variance_is_that_of_the_rows_placements(many):
    y = many["y"].to_numpy() == 1

    def placements(scores):
        ranks = rankdata(scores)
        return [(ranks[mask] - rankdata(scores[mask])) / (~mask).sum() for mask in (y, ~y)]

    shifts = map(np.subtract, placements(many["s"].to_numpy()), placements(many["other"].to_numpy()))
    error = np.sqrt(sum(shift.var(ddof=1) / len(shift) for shift in shifts))
    row = pe.compare(many, "y", ["s", "other"]).row(0, named=True)
    assert (row["upper"] - row["lower"]) / 2 == pytest.approx(1.959963984540054 * error, rel=1e-10)


def test_top_k_means_match_the_expressions_list_by_list(many):
    rows = many.with_columns(
        y=pl.col("y") * (pl.col("w") * 2).ceil(),
        s=pl.when(pl.col("w") > 0.1).then(pl.col("s").round(3)),
        query=pl.int_range(ROWS) % 301,
    )
    names = ["precision_at_k", "recall_at_k", "hit_rate_at_k", "average_precision_at_k", "ndcg", "reciprocal_rank"]
    cutoffs = {name: 2 + 3 * (at % 3) for at, name in enumerate(names)}
    lists = rows.group_by("query").agg(getattr(pe, name)("y", "s", k=k, missing="drop") for name, k in cutoffs.items())
    metrics = [pe.metric(name, k=k) for name, k in cutoffs.items()]
    found = pe.evaluate(rows, "y", "s", metrics=metrics, query="query", missing="drop")
    assert found["value"].to_list() == pytest.approx(lists.select(names).mean().row(0), rel=1e-12)


def test_sorted_scores_that_start_with_a_long_tie_are_not_taken_for_few(many):
    rows = many.with_columns(pl.col("s").clip(0.2)).sort("s")
    assert rows["s"].head(20_000).n_unique() == 1
    with mock.patch.object(pl.LazyFrame, "group_by", side_effect=AssertionError("the scores were tallied")):
        value = pe.evaluate(rows, "y", "s", metrics="roc_auc")["value"][0]
    assert value == pytest.approx(sk.roc_auc_score(rows["y"], rows["s"]), rel=1e-12)
