"""An option takes effect or is warned of, and no metric changes another."""

from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from tests.metrics.order.test_class_orders import expected, rows

SCORED = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1], "t": [0.5, 0.1, 0.9, 0.2], "q": [1, 1, 2, 2]})


def squared(y, p, scale=1):
    return scale * ((y.cast(float) - p.cast(float)) ** 2).mean()


@pytest.mark.parametrize(
    ("run", "average"), [("memory", "weighted"), ("disk", "per_class"), ("dask", "micro")], indirect=["run"]
)
def test_an_average_of_scores_has_an_interval_on_every_path(run, average):
    frame = rows(240)
    table = run(pe.evaluate, frame, "y", "s", metrics="roc_auc", average=average, ci=0.9, n_resamples=40)
    assert table["value"].to_list() == pytest.approx(expected("roc_auc", frame, average))
    assert table.select(
        (pl.col("lower") < pl.col("value")) & (pl.col("value") < pl.col("upper"))
    ).to_series().sum() == len(table)


def test_a_class_is_resampled_as_its_own_binary_problem():
    frame, options = rows(), {"metric": "average_precision", "by": "g", "n_resamples": 40, "adjust": "none"}
    models = {"old": {0: "w", 1: "w", 2: "w"}, "new": "s"}
    table = pe.compare(frame, "y", models, average="per_class", **options).filter(metric="average_precision[1]")
    alone = pe.compare(frame, pl.col("y") == 1, {"old": "w", "new": "1"}, **options)
    assert_frame_equal(table.drop("metric"), alone.drop("metric"))


@pytest.mark.parametrize(
    ("call", "option"),
    [
        (lambda: pe.evaluate(SCORED, "y", "s", metrics="roc_auc", threshold=0.5), "threshold"),
        (lambda: pe.evaluate(SCORED, "y", "s", metrics=pe.metric("f1", threshold=0.2), threshold=0.5), "threshold"),
        (lambda: pe.evaluate(SCORED, "y", "s", metrics="roc_auc", average="weighted"), "average"),
        (lambda: pe.evaluate(SCORED, "y", "y", metrics="f1", inclusive=False), "inclusive"),
        (lambda: pe.evaluate(SCORED, "y", "y", metrics="f1", average="macro", pos_label=0), "pos_label"),
        (lambda: pe.evaluate(SCORED, "y", "s", metrics="mse", pos_label=0), "pos_label"),
        (lambda: pe.evaluate(SCORED, "y", "s", metrics="mse", seed=1), "seed"),
        (lambda: pe.compare(SCORED, "y", ["s", "t"], threshold=0.5), "threshold"),
        (lambda: pe.curves(SCORED, "y", "s", n_bins=3), "n_bins"),
        (lambda: pe.curves(SCORED, "y", "s", n_resamples=50), "n_resamples"),
        (lambda: pe.f1("y", "y", inclusive=False), "inclusive"),
        (lambda: pe.f1("y", "y", average="macro", pos_label=0), "pos_label"),
    ],
)
def test_an_option_without_effect_is_warned_of_at_the_users_line(call, option):
    with pytest.warns(UserWarning, match=f"{option}= has no effect") as caught:
        call()
    assert [warning.filename for warning in caught] == [__file__]


def test_an_option_that_one_metric_takes_leaves_the_others_alone():
    own = pe.metric(squared, higher_is_better=False, takes="number")
    options = {"threshold": 0.5, "inclusive": False, "average": "weighted", "pos_label": 1, "seed": 0}
    table = pe.evaluate(SCORED, "y", "s", metrics=["roc_auc", own, "f1"], **options)
    assert table["value"].to_list() == pytest.approx([0.75, 0.185, 0.5])


def test_a_threshold_does_not_cut_an_undeclared_metric():
    metrics = [pe.metric(squared, higher_is_better=False), "f1"]
    with pytest.warns(pe.InputWarning, match='"squared" gets the predictions as they are'):
        table = pe.evaluate(SCORED, "y", "s", metrics=metrics, threshold=0.5)
    assert table["value"][0] == pytest.approx(0.185)


@pytest.mark.parametrize(
    ("metric", "way"),
    [("average_precision", "within="), (pe.metric(squared, higher_is_better=False), "per_query=True")],
)
def test_a_metric_that_pools_the_lists_is_refused(metric, way):
    with pytest.raises(pe.InputError, match=f"pool the rows of all lists.*{way}"):
        pe.evaluate(SCORED, "y", "s", metrics=[metric, "ndcg"], query="q")


def test_any_callable_is_a_named_metric():
    class Margin:
        def __call__(self, y, p):
            return p.max()

    def above(y, p, threshold):
        return (p > threshold).sum()

    own = [partial(squared, scale=2), Margin(), lambda y, p: p.min(), partial(above, threshold=0.2)]
    metrics = [partial(pe.fbeta, beta=0), *(pe.metric(one, higher_is_better=True, takes="number") for one in own)]
    found = dict(pe.evaluate(SCORED, "y", "s", metrics=metrics, threshold=0.7)["metric", "value"].rows())
    assert found == pytest.approx({"fbeta": 1, "squared": 0.37, "Margin": 0.9, "lambda": 0.1, "above": 3})


def test_the_interval_of_a_binary_brier_score_stops_at_one():
    wrong = pl.DataFrame({"y": [1] * 6, "s": [0.0] * 5 + [1.0]})
    assert pe.evaluate(wrong, "y", "s", metrics="brier", ci=0.99)["upper"].item() == 1
