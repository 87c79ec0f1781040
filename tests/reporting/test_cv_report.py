import pickle
import re
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import plframe_eval as pe


@pytest.fixture(scope="module")
def cv(scored):
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.5, 1e4]}, metric="rmse")
    models = {"mean": pe.Baseline(), "tuned": tuned}
    return pe.cross_validate(scored, models, features=["x"], target="t", folds="g", metrics=["rmse", "r2"])


def test_ranking_choices_and_audit(cv, words):
    text = words(pe.cv_report(pickle.loads(pickle.dumps(cv))))
    best = cv.summary.row(by_predicate=(pl.col("model") == "tuned") & (pl.col("metric") == "rmse"), named=True)
    assert f"“tuned” has the best mean RMSE, {best['mean']:.3f} (95% interval {best['lower']:.3f} to" in text
    assert "Metric tuned mean" in text
    assert "“tuned” is better than “mean”" in text
    assert "alpha 0.5 in every split" in text
    assert "Groups stay whole Not checked" in text
    assert "No repeated rows Passes" in text


def test_an_audit_of_the_users_own_shows_a_leak(cv, scored, no_charts):
    leak = "In 4 of 4 splits, the same groups are in training and test rows, which flatters the scores."
    assert leak not in pe.cv_report(cv).warnings
    assert leak in pe.cv_report(cv, audit=pe.audit_split(scored, "g", group="y")).warnings
    with pytest.raises(pe.InputError, match="on the same folds"):
        pe.cv_report(cv, audit=pe.audit_split(scored, pe.kfold(2)))


@pytest.mark.parametrize(
    ("model", "target", "options", "charts"),
    [
        (pe.Logistic(), "y", {"folds": pe.holdout({"train": 0.7, "test": 0.3}), "sample_weight": "old"}, 6),
        (LinearSVC(), pl.col("y").cast(pl.String), {"folds": pe.bootstrap_splits(3), "pos_label": "false"}, 5),
        (pe.Thresholded(pe.Logistic(), metric="f1"), "y", {"folds": pe.forward_splits("g", min_train=2)}, 6),
        (pe.Logistic(1), (pl.col("g") % 3).cast(pl.String), {"folds": pe.kfold(3)}, 7),
    ],
)
def test_each_kind_of_model_and_split(scored, model, target, options, charts):
    cv = pe.cross_validate(scored, model, features=["new"], target=target, metrics="roc_auc", **options)
    assert pe.cv_report(cv).to_html().count("<figure>") == charts


def test_what_was_dropped_or_undefined(scored, words, no_charts):
    target = pl.when(pl.int_range(pl.len()) >= 7).then(pl.col("y") & (pl.col("g") > 0)).alias("y")
    cv = pe.cross_validate(
        scored, pe.Logistic(), features=["new"], target=target, folds="g", metrics="roc_auc", missing="drop"
    )
    text = words(pe.cv_report(cv))
    assert "Undefined in 1 of 4 splits" in text
    assert "Dropped for a missing value: 7 test rows." in text


def test_a_missing_target_hides_no_check(scored, words, no_charts):
    def results(frame):
        options = {"features": ["x"], "target": "t", "folds": pe.repeated_splits(1, group="user"), "missing": "drop"}
        report = pe.cv_report(pe.cross_validate(frame, pe.Linear(), metrics="mae", **options))
        return re.findall("Passes|Fails|Not checked", words(report)), report.warnings

    frame = scored.with_columns(user=pl.int_range(pl.len()) // 4, t=pl.col("t") + 10 * pl.col("new"))
    holed = frame.with_columns(t=pl.when(pl.int_range(pl.len()) > 0).then("t"))
    assert results(holed) == results(frame) == (["Passes", "Not checked", "Passes", "Passes", "Passes"], ())


@pytest.mark.parametrize("y", [[0] * 700 + [1] * 299 + [7], [0, 1, 1, 0, 1] * 200])
def test_chance_raises_no_alarm_about_the_splits(y, no_charts):
    frame = pl.DataFrame({"y": y}).with_columns(a=pl.int_range(1000) % 3, b=pl.int_range(1000) % 7)
    cv = pe.cross_validate(frame, pe.Linear(), features=["a", "b"], target="y", folds=pe.kfold(5), metrics="mae")
    assert pe.cv_report(cv).warnings == ()


@pytest.mark.slow
def test_fifty_models_and_a_partial_metric(scored, words, charted):
    def loss(y_true, y_pred, power):
        return (y_true - y_pred).abs().pow(power).mean()

    cubed = pe.metric(partial(loss, power=3), name="cubed", higher_is_better=False)
    models = {f"m{at}": pe.Ridge(50 - at) for at in range(50)}
    cv = pe.cross_validate(scored.head(20), models, features=["x"], target="t", folds=pe.kfold(2), metrics=cubed)
    report = pe.cv_report(cv)
    assert all(f" {model} " in words(report) for model in models)
    assert "The charts show the 12 best of 50 models by cubed." in words(report)
    best = set(cv.summary.sort("mean")["model"].head(12))
    leaderboard, *others = charted(report)
    assert best <= {row.get("model") for row in leaderboard}
    assert [{row["model"] for row in chart} for chart in others[:2]] == [best, best]


def test_repeats_do_not_make_a_rare_class_look_common(scored, no_charts):
    folds = [pe.kfold(2, stratify="y", seed=seed) for seed in range(3)]
    frame = scored.with_columns(y=pl.int_range(pl.len()) < 12)
    cv = pe.cross_validate(frame, pe.Logistic(), features=["x"], target="y", folds=folds, metrics="log_loss")
    assert any("“true” (12 rows)" in warning for warning in pe.cv_report(cv).warnings)


def test_raw_scores_get_a_note_for_their_calibration(scored, words, no_charts):
    cv = pe.cross_validate(scored, LinearSVC(), features=["new"], target="y", folds=pe.kfold(2), metrics="roc_auc")
    assert 'the calibration chart, since "prediction" has scores outside 0 to 1' in words(pe.cv_report(cv))


def test_a_draw_that_leaves_nothing_out(scored, words):
    folds = pe.bootstrap_splits(8, group=pl.col("g") % 2)
    cv = pe.cross_validate(scored.head(40), pe.Linear(), features=["x"], target="t", folds=folds, metrics="mae")
    assert f"Undefined in {cv.scores['value'].null_count()} of 8 splits" in words(pe.cv_report(cv))


def test_importance_a_learning_curve_and_horizons(scored, words):
    frame = scored.with_columns(day=pl.int_range(400) // 20)
    task = {"features": ["x", "new"], "target": "t", "folds": pe.forward_splits("day", every=1, horizon=3, last=3)}
    cv = pe.cross_validate(frame, {"line": pe.Linear()}, metrics="mae", keep_models=True, **task)
    curve = pe.learning_curve(frame, {"line": pe.Linear()}, metrics="mae", **task)
    report = pe.cv_report(cv, importance=cv.importance(frame), learning_curve=curve)
    errors = cv.predictions.group_by("horizon").agg((pl.col("t") - pl.col("prediction")).abs().mean()).sort("horizon")
    assert report.tables["horizons"]["value"].to_list() == pytest.approx(errors["t"].to_list())
    assert "“line” clearly relies on x" in words(report)
    assert report.tables["learning_curve"].equals(curve)
    with pytest.raises(pe.InputError, match=r"expected a result of cv\.importance"):
        pe.cv_report(cv, importance=curve)


class Fussy:
    """A model that cannot be fitted without the rows of one fold."""

    def fit(self, X, y):
        if np.asarray(X)[:, 0].min() > 0:
            raise ValueError("no zeros")
        return self

    def predict(self, X):
        return np.zeros(len(X))

    def get_params(self, deep=True):
        return {}


def test_a_failed_fit_is_the_first_warning_and_no_dropped_row(scored, words):
    task = {"features": ["k"], "target": "t", "folds": "g", "metrics": "mae", "on_failure": "warn"}
    with pytest.warns(pe.InputWarning, match="no zeros"):
        cv = pe.cross_validate(scored.with_columns(k="g"), {"mean": pe.Baseline(), "fussy": Fussy()}, **task)
    report = pe.cv_report(cv)
    assert report.warnings[0].startswith("Fitting “fussy” failed or did not finish in 1 of 4 splits (split 0).")
    assert "Dropped" not in words(report)
    assert "Undefined" not in words(report)


def test_horizons_of_a_metric_whose_option_is_an_expression(scored, no_charts):
    frame = scored.with_columns(day=pl.int_range(400) // 20)
    task = {"features": ["x"], "target": "t", "folds": pe.forward_splits("day", every=1, horizon=3, last=3)}
    cv = pe.cross_validate(frame, pe.Linear(), metrics=pe.metric("mase", scale=pl.col("g") * 0 + 2), **task)
    errors = cv.predictions.group_by("horizon").agg((pl.col("t") - pl.col("prediction")).abs().mean()).sort("horizon")
    assert pe.cv_report(cv).tables["horizons"]["value"].to_list() == pytest.approx((errors["t"] / 2).to_list())


def test_miscalibrated_predictions_are_warned_of_and_fitted_ones_are_not(no_charts):
    random = np.random.default_rng(0)
    x = random.normal(size=6000)
    frame = pl.DataFrame({"x": x, "y": random.random(6000) < 1 / (1 + np.exp(2 - 1.5 * x))})
    models = {"mean": pe.Baseline(), "fitted": pe.Logistic(), "balanced": LogisticRegression(class_weight="balanced")}
    cv = pe.cross_validate(frame, models, features=["x"], target="y", folds=pe.kfold(5), metrics="brier")
    (warning,) = pe.cv_report(cv).warnings
    assert warning.startswith("“balanced” is miscalibrated")


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_luck_of_groups_in_three_folds_is_not_miscalibration(is_stored, no_charts):
    random, user = np.random.default_rng(1), np.arange(4000) // 100
    x = random.normal(size=40)
    frame = pl.DataFrame({"user": user, "x": x[user], "y": (random.random(40) < 1 / (1 + np.exp(1 - x)))[user]})
    frame = frame.with_columns(fold=pe.kfold(3, group="user"))
    folds = {"folds": "fold", "cluster": "user"} if is_stored else {"folds": pe.kfold(3, group="user")}
    cv = pe.cross_validate(frame, pe.Logistic(), features=["x"], target="y", metrics="brier", **folds)
    assert "is miscalibrated" in pe.report(cv.predictions, "y", "prediction", metrics="brier").warnings[-1]
    assert not any("miscalibrated" in warning for warning in pe.cv_report(cv).warnings)


def test_five_folds_of_independent_rows_show_a_moderate_miscalibration(no_charts):
    random = np.random.default_rng(0)
    p = random.uniform(0, 0.5, 2000)
    frame = pl.DataFrame({"p": p, "y": random.random(2000) < p})
    models = {"true": pl.col("p"), "low": pl.col("p") * 0.8}
    cv = pe.cross_validate(frame, models, target="y", folds=pe.kfold(5), metrics="brier")
    (warning,) = pe.cv_report(cv).warnings
    assert warning.startswith("“low” is miscalibrated")
