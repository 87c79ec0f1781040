import pickle

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    x = random.normal(size=240)
    y = x + random.normal(size=240) > 0
    frame = pl.DataFrame({"x": x, "y": y, "p": 1 / (1 + np.exp(-x)), "w": random.integers(4, size=240)})
    return frame.with_columns(g=pl.int_range(240) % 3, word=pl.when("y").then(pl.lit("fraud")).otherwise(pl.lit("ok")))


@pytest.mark.parametrize(
    ("function", "options", "ours"),
    [
        (sk.roc_auc_score, {}, "roc_auc"),
        (sk.log_loss, {"takes": "probability"}, "log_loss"),
        (sk.fbeta_score, {"takes": "label", "beta": 2}, pe.metric("fbeta", beta=2)),
    ],
)
def test_scikit_learns_functions_give_our_values_by_slice_and_weight(function, options, ours, rows):
    theirs = pickle.loads(pickle.dumps(pe.metric(function, arrays=True, name="theirs", **options)))
    threshold = 0.4 if options.get("takes") == "label" else None
    table = pe.evaluate(rows.lazy(), "y", "p", metrics=[theirs, ours], by="g", sample_weight="w", threshold=threshold)
    table = table.collect()
    assert table["value"][::2].to_list() == pytest.approx(table["value"][1::2].to_list())


def test_it_gets_an_interval_and_can_tune_once_it_has_a_direction(rows):
    auc = pe.metric(sk.roc_auc_score, arrays=True)
    table = pe.evaluate(rows, "y", "p", metrics=[auc, "roc_auc"], ci=0.9, n_resamples=200)
    assert table["lower"][0] == pytest.approx(table["lower"][1], abs=0.02)
    with pytest.raises(pe.InputError, match="which way"):
        pe.leaderboard(rows, "y", ["p", "x"], metric=auc)
    loss = pe.metric(sk.log_loss, arrays=True, higher_is_better=False)
    tuned = pe.Tuned(pe.Logistic(), {"alpha": [1000, 1]}, metric=loss)
    assert tuned.fit(rows, features="x", target="y", folds="g").best_params == {"alpha": 1}


@pytest.mark.parametrize("pos_label", [None, "fraud"])
def test_the_function_never_picks_the_positive_class(pos_label, rows):
    with pytest.raises(pe.InputError, match="not told which class"):
        pe.evaluate(rows, "word", "p", metrics=pe.metric(sk.roc_auc_score, arrays=True), pos_label=pos_label)
    told = pe.metric(sk.roc_auc_score, arrays=True, takes="score")
    value = pe.evaluate(rows, "word", "p", metrics=told, pos_label="fraud")["value"].item()
    assert value == pytest.approx(sk.roc_auc_score(rows["y"], rows["p"]))


def test_cross_validation_does_not_let_it_pick_either(rows):
    auc = pe.metric(sk.roc_auc_score, arrays=True)
    with pytest.raises(pe.InputError, match="not told which class"):
        pe.cross_validate(rows, pe.Logistic(), features="x", target="word", pos_label="fraud", folds="g", metrics=auc)


@pytest.mark.parametrize("takes", [None, "probability"])
def test_scores_by_class_meet_their_classes_in_any_order(takes):
    random = np.random.default_rng(0)
    y = np.arange(120) % 12
    scores = random.dirichlet(np.ones(12), 120)
    frame = pl.DataFrame(
        {"y": y, "p": pl.DataFrame({str(c): scores[:, c] for c in random.permutation(12)}).to_struct()}
    )
    table = pe.evaluate(frame, "y", "p", metrics=pe.metric(sk.log_loss, arrays=True, takes=takes))
    assert table["value"].item() == pytest.approx(sk.log_loss(y, scores))


def test_the_function_cannot_change_the_frame_and_nan_is_null(rows):
    def spoil(y_true, y_pred):
        y_pred[:] = 0
        return np.nan

    before = rows["p"].to_list()
    assert pe.evaluate(rows, "y", "p", metrics=pe.metric(spoil, arrays=True))["value"].item() is None
    assert rows["p"].to_list() == before


@pytest.mark.parametrize(
    ("function", "message"),
    [(sk.f1_score, 'takes="label"'), (lambda y, p: p, "one number"), ("f1", "is for your own function")],
)
def test_faults_are_named(function, message, rows):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(rows, "y", "p", metrics=pe.metric(function, arrays=True))


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize(
    ("function", "options"),
    [(sk.cohen_kappa_score, {"weights": "quadratic"}), (sk.f1_score, {"labels": [2, 10], "average": "macro"})],
)
def test_classes_that_are_numbers_arrive_as_numbers(function, options, dtype):
    random = np.random.default_rng(0)
    y = random.integers(12, size=200).astype(dtype)
    scores = random.normal(size=(200, 12)) - abs(np.arange(12) - y[:, None])
    called = scores.argmax(axis=1)
    by_class = pl.DataFrame(scores, schema=list(map(str, range(12))))
    metric = pe.metric(function, arrays=True, takes="label", **options)
    average = None if "average" in options else "macro"
    for prediction in called, by_class:
        table = pe.evaluate(
            {"y": y, "p": prediction}, "y", "p", metrics=metric, average=average, ci=0.9, n_resamples=40
        )
        assert table["value"].item() == pytest.approx(function(y, called, **options))


def test_boolean_classes_arrive_as_booleans(rows):
    metric = pe.metric(sk.f1_score, arrays=True, takes="label", labels=[True], average="macro")
    value = pe.evaluate(rows, "y", pl.col("x") > 0, metrics=metric)["value"].item()
    assert value == pytest.approx(sk.f1_score(rows["y"], rows["x"] > 0))


def test_labels_beside_one_of_our_metrics_draw_no_warning_of_a_threshold(rows):
    table = pe.evaluate(rows, "y", pl.col("x") > 0, metrics=[pe.metric(sk.f1_score, arrays=True), "f1"])
    assert table["value"][0] == pytest.approx(table["value"][1])
