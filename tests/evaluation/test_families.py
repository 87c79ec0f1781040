"""The metrics of numbers, ranges and lists give their expression's value on every path through `evaluate`."""

import polars as pl
import pytest

import plframe_eval as pe

POINTS = ["bias", "wape", "smape", "msle", "rmsle", "explained_variance", "poisson_deviance", "gamma_deviance"]
POINTS += ["spearman", "normalized_gini", "d2_absolute_error", pe.metric("d2_pinball", quantile=0.8)]
POINTS += [pe.metric(name, power=1.5) for name in ("tweedie_deviance", "d2_tweedie")]
POINTS += [pe.metric(name, scale="scale") for name in ("mase", "rmsse")]
RANGES = ["interval_coverage", "interval_width", pe.metric("interval_score", level=0.8)]
families = pytest.mark.parametrize(
    ("prediction", "metrics"),
    [("p", POINTS), ({"lower": "p", "upper": "high"}, RANGES), ({0.2: "p", 0.8: "high"}, ["pinball"])],
    ids=["points", "ranges", "quantiles"],
)


@pytest.fixture(scope="module")
def amounts(scored):
    amount = pl.col("p") + pl.col("tied").abs() / 4 + pl.col("y") / 2
    return scored.with_columns(amount=amount, high=pl.col("p") * 1.5 + 0.4, scale=pl.col("user") + 1)


@families
def test_evaluate_gives_the_expressions_values(run, amounts, prediction, metrics):
    found = run(pe.evaluate, amounts, "amount", {"m": prediction}, metrics=metrics, by="g", sample_weight="w")
    exprs = [one.function("amount", prediction, **one.options, sample_weight="w") for one in map(pe.metric, metrics)]
    expected = amounts.group_by("g").agg(exprs).sort("g", nulls_last=True).drop("g")
    assert found["value"].to_list() == pytest.approx([value for row in expected.rows() for value in row], rel=1e-9)


@families
def test_an_interval_holds_the_value_and_narrows_with_the_rows(amounts, prediction, metrics):
    few, many = (
        pe.evaluate(rows, "amount", {"m": prediction}, metrics=metrics, ci=0.9, n_resamples=100)
        for rows in (amounts.head(60), amounts)
    )
    assert many.filter(~pl.col("value").is_between(pl.col("lower") - 1e-9, pl.col("upper") + 1e-9)).is_empty()
    is_narrower = many["upper"] - many["lower"] <= few["upper"] - few["lower"] + 1e-9
    assert is_narrower.all(ignore_nulls=False)


def test_lists_give_the_mean_of_the_expressions_values(run, scored):
    metrics = [pe.metric("average_precision_at_k", k=5), pe.metric("dcg", gain="exponential")]
    grade = (pl.col("y") * (pl.col("user") % 3)).alias("grade")
    found = run(pe.evaluate, scored, grade, "tied", metrics=metrics, query="user", ci=0.9, n_resamples=50)
    lists = scored.group_by("user").agg(one.function(grade, "tied", **one.options) for one in metrics).drop("user")
    assert found["value"].to_list() == pytest.approx(lists.mean().row(0))
    assert found["n_queries"].to_list() == list(lists.count().row(0))
    assert ((found["lower"] < found["value"]) & (found["value"] < found["upper"])).all(ignore_nulls=False)


def test_the_det_curve_is_the_expressions(run, scored):
    expected = scored.select(pe.det_curve("y", "tied")).unnest("det_curve")
    assert run(pe.curves, scored, "y", "tied", kind="det").drop("model").to_numpy() == pytest.approx(
        expected.to_numpy()
    )
