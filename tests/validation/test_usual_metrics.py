"""Calls that name no metrics."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.svm import LinearSVC

import plframe_eval as pe

_random = np.random.default_rng(0)
_X, _NOISE = _random.normal(size=(2, 90))
_KIND = np.digitize(_X + _NOISE, [-1, 0.5])
FRAME = pl.DataFrame(
    {
        "x": _X,
        "number": _X + _NOISE,
        "y": (_X + _NOISE > 0).astype(int),
        "called": (_X > 0).astype(int),
        "p": 1 / (1 + np.exp(-_X)),
        "kind": _KIND,
        "word": np.array(list("abc"))[_KIND],
        "called_word": np.array(list("abc"))[np.digitize(_X, [-1, 0.5])],
        "shares": _random.dirichlet([1, 1, 1], 90),
        "user": np.arange(90) % 3,
    }
)
RANKS = ["roc_auc", "average_precision"]
PROBABILITIES = [*RANKS, "log_loss", "brier"]
CUT = ["accuracy", "precision", "recall", "f1"]
LABELS = ["balanced_accuracy", *CUT, "mcc"]
SHARES = ["roc_auc", "log_loss", "accuracy", "balanced_accuracy", "f1"]
QUANTITIES = ["rmse", "mae", "r2"]
LISTS = ["ndcg@10", "recall@10", "precision@10", "mrr@10"]


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        (("y", "p"), {}, {"metrics": PROBABILITIES}),
        (("y", "x"), {"ci": 0.9, "by": "user"}, {"metrics": RANKS}),
        (("y", "p"), {"threshold": {"p": 0.3}}, {"metrics": PROBABILITIES + CUT}),
        (("y", "called"), {}, {"metrics": LABELS}),
        (("number", "x"), {"within": "user"}, {"metrics": QUANTITIES}),
        (("kind", "shares"), {}, {"metrics": SHARES, "average": "macro"}),
        (("word", "called_word"), {"average": "weighted"}, {"metrics": ["accuracy", "balanced_accuracy", "f1", "mcc"]}),
        (("y", "x"), {"query": "user"}, {"metrics": LISTS}),
        (
            ("number", {"range": {"lower": pl.col("x") - 1, "upper": "x"}}),
            {},
            {"metrics": ["interval_coverage", "interval_width"]},
        ),
        (("kind", {"quantiles": {"0.1": pl.col("x") - 1, "0.9": "x"}}), {}, {"metrics": "pinball"}),
        ((None, "called"), {}, {"metrics": "mean"}),
    ],
)
def test_evaluate_gives_the_usual_ones(columns, options, expected):
    named = pe.evaluate(FRAME, *columns, **options, **expected)
    assert_frame_equal(pe.evaluate(FRAME, *columns, **options), named)
    assert_frame_equal(pe.evaluate(FRAME.lazy(), *columns, **options).collect(), named)


def test_a_lazy_frame_is_not_read_until_it_is_collected():
    reads = []
    spied = FRAME.lazy().map_batches(lambda rows: reads.append(rows) or rows, projection_pushdown=False)
    results = [pe.evaluate(spied, "y", "p"), pe.gaps(spied, "y", "p", by="user")]
    assert not reads
    for result in results:
        assert result.collect()["metric"].unique(maintain_order=True).to_list() == PROBABILITIES


def test_a_chart_over_time_draws_them():
    usual = pe.plot.over_time(FRAME, "kind", "shares", time="user")
    named = pe.plot.over_time(FRAME, "kind", "shares", time="user", metrics=SHARES, average="macro")
    assert usual.to_dict(validate=False) == named.to_dict(validate=False)


def test_whole_numbers_are_not_guessed_at():
    with pytest.raises(pe.InputError, match=r'^evaluate: cannot tell.*"kind".*Pass metrics='):
        pe.evaluate(FRAME.lazy(), "kind", "user").collect()
    with pytest.raises(pe.InputError, match=r'cannot tell.*"kind".*Pass metrics='):
        pe.cross_validate(FRAME, pe.Baseline(), target="kind", folds=3)


class Sign(ClassifierMixin, BaseEstimator):
    def fit(self, rows, labels):
        return self

    def predict(self, rows):
        return (np.asarray(rows)[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    ("models", "options", "expected"),
    [
        ({"line": pe.Logistic(), "mean": pe.Baseline()}, {}, PROBABILITIES),
        (pe.Logistic(), {"threshold": 0.4}, PROBABILITIES + CUT),
        (pe.Thresholded(pe.Logistic(), metric="f1"), {}, PROBABILITIES + CUT),
        ({"line": pe.Logistic(), "margin": LinearSVC()}, {}, RANKS),
        ({"line": pe.Logistic(), "number": pe.Ridge()}, {}, RANKS),
        (pe.Logistic(), {"target": "kind"}, SHARES),
        (pe.Baseline(), {"target": "word"}, SHARES),
        (pe.Ridge(), {"target": "kind"}, QUANTITIES),
        (pe.Baseline(), {"target": "number"}, QUANTITIES),
        (pe.Ridge(), {"query": "user"}, LISTS),
        (pe.Quantiles(HistGradientBoostingRegressor(max_iter=2), [0.1, 0.9]), {"target": "number"}, ["pinball"]),
    ],
)
def test_cross_validate_goes_by_what_the_models_predict(models, options, expected):
    summary = pe.cross_validate(FRAME, models, **{"features": "x", "target": "y", "folds": 3} | options).summary
    assert summary["metric"].unique(maintain_order=True).to_list() == expected
    assert not summary["mean"].has_nulls()


def test_a_model_of_labels_is_judged_by_its_labels():
    options = {"features": "x", "target": "y", "folds": 3}
    pooled = dict(pe.cross_validate(FRAME, Sign(), **options).summary["metric", "pooled"].rows())
    assert list(pooled) == LABELS
    assert pooled["f1"] == pytest.approx(metrics.f1_score(FRAME["y"], FRAME["called"]))
    with pytest.raises(pe.InputError, match="Pass threshold="):
        pe.cross_validate(FRAME, {"sign": Sign(), "margin": LinearSVC()}, **options)


def test_a_learning_curve_has_them_too():
    curve = pe.learning_curve(FRAME, pe.Ridge(), features="x", target="number", folds=2, sizes=[1])
    assert curve["metric"].to_list() == QUANTITIES * 2


def test_leave_one_out_of_classes_needs_its_metrics_named():
    frame = pl.DataFrame({"x": range(12), "y": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]})
    task = {"features": "x", "target": "y", "folds": pl.int_range(pl.len())}
    with pytest.raises(pe.InputError, match="each split tests one row"):
        pe.cross_validate(frame, pe.Logistic(1), **task)
    cv = pe.cross_validate(frame, pe.Logistic(1), metrics="roc_auc", **task)
    assert cv.summary["pooled"].item() == pytest.approx(cv.oof.select(pe.roc_auc("y", "Logistic")).item())
