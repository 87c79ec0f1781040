"""An item without a score leaves the ranking and stays in the truth."""

import math

import polars as pl
import pytest

import plframe_eval as pe

NAMES = ["recall_at_k", "precision_at_k", "hit_rate_at_k", "ndcg", "reciprocal_rank"]
IDEAL = 1 + 1 / math.log2(3) + 1 / 2
LISTS = {
    "short": ([1, 1, 1], [0.9, None, math.nan], [1 / 3, 1 / 3, 1, 1 / IDEAL, 1]),
    "empty": ([1, 0], [None, None], [0, 0, 0, 0, 0]),
    "all missed": ([0, 0, 2], [0.2, 0.1, None], [0, 0, 0, 0, 0]),
    "graded": ([3, 0, 1, None], [None, 0.5, 0.4, 0.9], [1 / 2, 1 / 3, 1, 1 / (3 * math.log2(3) + 1), 1 / 2]),
    "nothing relevant": ([0], [None], [None] * 5),
}
ROWS = pl.concat(
    pl.DataFrame({"y": y, "s": pl.Series(s, dtype=pl.Float64)}).with_columns(q=pl.lit(q))
    for q, (y, s, _) in LISTS.items()
)
MEANS = [sum(values[at] or 0 for *_, values in LISTS.values()) / 4 for at in range(5)]


def test_an_expression_counts_unscored_items_as_misses(engine):
    metrics = [getattr(pe, name)("y", "s", k=3, missing="drop") for name in NAMES]
    for q, *values in ROWS.lazy().group_by("q").agg(metrics).collect(engine=engine).rows():
        assert values == pytest.approx(LISTS[q][2])
        assert ROWS.lazy().filter(q=q).select(metrics).collect(engine=engine).row(0) == pytest.approx(LISTS[q][2])


def test_a_user_without_a_list_scores_zero_on_every_path(run):
    metrics = [pe.metric(name, k=3) for name in NAMES]
    table = run(pe.evaluate, ROWS, "y", "s", metrics=metrics, query="q", missing="drop")
    assert table["value"].to_list() == pytest.approx(MEANS)


def test_one_models_nulls_do_not_change_anothers_value():
    users = pl.concat(ROWS.with_columns(copy=copy, full=pl.col("y")) for copy in range(5))
    options = {"query": ["q", "copy"], "missing": "drop", "n_resamples": 40}
    metric = pe.metric("recall_at_k", k=3)
    row = pe.compare(users, "y", ["s", "full"], metric=metric, **options).row(0, named=True)
    assert (row["value"], row["baseline_value"]) == pytest.approx((1, MEANS[0]))
    assert 0 < row["lower"] < row["difference"] < row["upper"]
    row = pe.evaluate(users, "y", "s", metrics=metric, ci=0.9, **options).row(0, named=True)
    assert row["lower"] < MEANS[0] < row["upper"] < 0.5


def test_an_own_metric_of_lists_may_not_lose_unscored_items():
    own = pe.metric(lambda y, s: y.sum(), higher_is_better=True, per_query=True)
    with pytest.raises(pe.InputError, match="would not see the items without a score"):
        pe.evaluate(ROWS, "y", "s", metrics=own, query="q", missing="drop")
