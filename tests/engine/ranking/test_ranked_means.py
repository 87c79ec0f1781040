"""The metrics of ranks and quantiles give their expressions' values without holding a slice."""

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.engine import measures

METRICS = [*map(pe.metric, ["spearman", "normalized_gini"]), pe.metric("d2_pinball", quantile=0.8)]


@pytest.fixture(autouse=True)
def no_whole_slices(monkeypatch):
    monkeypatch.delattr(measures, "slice_aggregates")


def expressions(truth, prediction, metrics=METRICS, **options):
    return [one.function(truth, prediction, **one.options, **options) for one in metrics]


@pytest.mark.parametrize("weight", [None, "w"])
def test_large_ties_and_missing_values_in_slices(run, scored, weight):
    rows = scored.with_columns(
        amount=pl.when(pl.col("user") > 2).then(pl.col("y") * pl.col("p") + 1e9).otherwise(float("nan")),
        tied=pl.when(pl.col("user") < 38, pl.col("g").ne_missing("tiny")).then("tied"),
    )
    options = {"sample_weight": weight, "missing": "drop"}
    found = run(pe.evaluate, rows, "amount", "tied", metrics=METRICS, by="g", **options)
    expected = rows.group_by("g").agg(expressions("amount", "tied", **options)).sort("g", nulls_last=True).drop("g")
    assert found["value"].to_numpy() == pytest.approx(expected.to_numpy().ravel(), rel=1e-9, nan_ok=True)
    assert not found["value"].is_nan().any()


@pytest.mark.parametrize(
    "prediction",
    [pl.col("user").cast(pl.Int128) * 2**70 + pl.col("y"), pl.col("p").cast(pl.Decimal(9, 3)), pl.col("tied") > 0],
    ids=["long", "decimal", "boolean"],
)
def test_columns_rank_in_their_own_types(scored, prediction):
    rows = scored.with_columns(q=prediction)
    found = pe.evaluate(rows, "y", "q", metrics=METRICS[:2])["value"].to_list()
    assert found == pytest.approx(rows.select(expressions("y", "q", METRICS[:2])).row(0), rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"ci": 0.9}, {"ci": 0.9, "by": "g"}])
def test_no_rows_have_no_value(scored, options):
    found = pe.evaluate(scored.clear(), "tied", "p", metrics=METRICS, **options)
    assert found["value"].to_list() == ([] if "by" in options else [None] * 3)
