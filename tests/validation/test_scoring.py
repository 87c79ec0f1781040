import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.svm import SVC, LinearSVC

import plframe_eval as pe

X, Y = make_classification(120, 4, n_informative=3, n_redundant=0, n_classes=3, n_clusters_per_class=1, random_state=0)
FRAME = pl.DataFrame(X, schema=list("abcd")).with_columns(y=Y, signed=np.where(Y > 0, 1, -1), fold=np.arange(120) % 4)
OPTIONS = {"features": list("abcd"), "folds": "fold"}
RNG = np.random.default_rng(0)
LISTS = pl.DataFrame({"x": RNG.normal(size=60), "y": RNG.integers(0, 2, 60), "q": np.arange(60) % 6})
TASK = {"features": ["x"], "target": "y", "folds": pe.kfold(3)}
NDCG = pe.metric("ndcg", k=3)
OWN = pe.metric(lambda y, p: ((y - p) ** 2).mean(), name="own", higher_is_better=False)
WRAPPERS = {
    "plain": lambda model: model,
    "thresholded": lambda model: pe.Thresholded(model, metric="f1"),
    "stack": lambda model: pe.Stack([{"a": pe.Baseline()}, {"b": model}]),
    "tuned among others": lambda model: pe.Tuned([pe.Ridge(), model], metric="accuracy", threshold=0.5),
    "thresholded in a stack": lambda model: WRAPPERS["stack"](WRAPPERS["thresholded"](model)),
}


def test_a_model_may_choose_without_any_metric():
    stack = pe.Stack([{"a": pe.Logistic(1), "b": pe.Baseline()}, {"c": pe.Blend()}])
    assert pe.cross_validate(FRAME, stack, target="y", metrics="log_loss", **OPTIONS).scores.height == 4


def test_several_classes_are_ranked_by_the_decision_function():
    cv = pe.cross_validate(FRAME, LinearSVC(), target="y", metrics=["roc_auc", "accuracy"], **OPTIONS)
    test = FRAME["fold"].to_numpy() == 0
    direct = LinearSVC().fit(X[~test], Y[~test])
    found = dict(cv.scores.filter(split=0).select("metric", "value").rows())
    assert found["roc_auc"] == pytest.approx(roc_auc_score(np.eye(3)[Y[test]], direct.decision_function(X[test])))
    assert found["accuracy"] == pytest.approx(accuracy_score(Y[test], direct.predict(X[test])))


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: pe.Tuned([model], metric="f1"), "stack"])
def test_label_metrics_use_the_estimators_own_labels(wrap):
    rng = np.random.default_rng(0)
    x, y, test = rng.normal(size=(300, 4)), rng.choice(list("vwxyz"), 300), np.arange(300) % 3 == 0
    frame = pl.DataFrame(x, schema=list("abcd")).with_columns(y=y, fold=np.arange(300) % 3)
    model = pe.Stack([{"m": pe.Baseline()}, {"s": SVC()}]) if wrap == "stack" else wrap(SVC())
    cv = pe.cross_validate(frame, model, target="y", metrics=["accuracy", "roc_auc"], **OPTIONS)
    made, found = cv.predictions.filter(split=0), cv.scores.filter(split=0)["value"]
    scores = made["prediction"].struct.unnest().to_numpy()
    assert (np.array(list("vwxyz"))[scores.argmax(axis=1)] != made["predicted_label"].to_numpy()).any()
    assert found[0] == pytest.approx(accuracy_score(y[test], made["predicted_label"]))
    assert found[1] == pytest.approx(roc_auc_score(y[test, None] == list("vwxyz"), scores))
    if wrap != "stack":
        assert made["predicted_label"].to_list() == SVC().fit(x[~test], y[~test]).predict(x[test]).tolist()


def test_scores_for_pairs_of_classes_are_not_taken_for_the_classes():
    fits = [pe.Estimator(SVC(decision_function_shape=shape)) for shape in ("ovo", "ovr")]
    first, second = (one.fit(FRAME, features=list("abcd"), target="y").predict(FRAME) for one in fits)
    assert first.equals(second)


def test_a_class_that_training_lacks_scores_lowest():
    frame = FRAME.with_columns(fold=pl.when(y=1).then(0).otherwise("fold"))
    with pytest.warns(UserWarning, match="class 1"):
        cv = pe.cross_validate(frame, LinearSVC(), target="y", metrics="accuracy", **OPTIONS)
    scores = cv.predictions.filter(split=0)["prediction"].struct.unnest()
    assert scores["1"].max() < min(scores["0"].min(), scores["2"].min())


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("model", "metric", "message"),
    [
        (pe.Logistic(1), "mse", "probabilities with labels of -1 and 1"),
        (LinearSVC(), "log_loss", "needs probabilities"),
        (LinearSVC(), "brier", "needs probabilities"),
        (VotingClassifier([("a", LinearSVC())]), "roc_auc", "gives only labels"),
    ],
)
def test_no_wrapper_skips_a_check(wrapper, model, metric, message):
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(FRAME, WRAPPERS[wrapper](model), target="signed", metrics=metric, **OPTIONS)


def test_the_advised_threshold_suits_a_decision_function():
    with pytest.raises(pe.InputError, match=r"threshold= \(0 for"):
        pe.cross_validate(FRAME, LinearSVC(), target="signed", metrics="f1", **OPTIONS)


def test_an_option_without_effect_warns():
    with pytest.warns(UserWarning, match="cross_validate: threshold= has no effect"):
        pe.cross_validate(LISTS, pe.Logistic(), metrics="roc_auc", threshold=0.5, **TASK)
    with pytest.warns(UserWarning, match="cross_validate: threshold= has no effect"):
        pe.cross_validate(LISTS, pe.Thresholded(pe.Logistic(), metric="f1"), metrics="f1", threshold=0.5, **TASK)
    for option, value in [("threshold", 0.5), ("query", "q")]:
        with pytest.warns(UserWarning, match=f"Tuned: {option}= has no effect"):
            pe.Tuned([pe.Logistic()], metric="log_loss", **{option: value})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("metric", "option"), [("f1", {"threshold": 0.5}), (NDCG, {"query": "q"})])
def test_an_option_that_only_the_search_uses_is_used(metric, option):
    inherits, has = (pe.Tuned(pe.Logistic(), {"alpha": [1000, 1]}, metric=metric, **own) for own in ({}, option))
    expected = pe.cross_validate(LISTS, has, metrics="log_loss", **TASK).params
    assert pe.cross_validate(LISTS, inherits, metrics="log_loss", **option, **TASK).params.equals(expected)


@pytest.mark.parametrize("metric", ["average_precision", OWN])
def test_a_pooled_metric_beside_lists_is_refused(metric):
    with pytest.raises(pe.InputError, match="pool the rows of all lists"):
        pe.cross_validate(LISTS, pe.Logistic(), metrics=[metric, NDCG], query="q", **TASK)


def test_an_own_metric_has_one_value_beside_a_threshold():
    options = {"metrics": [OWN, "f1"], "threshold": 0.5}
    with pytest.warns(pe.InputWarning, match="takes="):
        cv = pe.cross_validate(LISTS, pe.Logistic(), **options, **TASK)
    with pytest.warns(pe.InputWarning, match="takes="):
        table = pe.evaluate(cv.predictions, "y", "prediction", **options)
    assert table["value"].to_list() == pytest.approx(cv.summary["pooled"].to_list())


def test_a_label_metric_does_not_change_an_own_one():
    alone = pe.cross_validate(LISTS, pe.Logistic(), metrics=OWN, **TASK).summary
    with pytest.warns(UserWarning, match="takes="):
        beside = pe.cross_validate(LISTS, pe.Logistic(), metrics=[OWN, "f1"], threshold=0.5, **TASK).summary
    assert beside.row(0) == alone.row(0)


def test_an_option_may_be_a_column_or_an_expression_of_its_row():
    frame = LISTS.with_columns(scale=pl.col("q") + 1.0, fold=np.arange(60) % 3)
    frame = frame.with_columns(running=pl.col("scale").cum_sum(), holed=pl.when(pl.col("q") > 0).then("scale"))
    scales = {"name": "running", "expr": pl.col("running") * 1, "holed": "holed"}
    metrics = [pe.metric("mase", scale=scale, name=name) for name, scale in scales.items()]
    options = {"features": "x", "target": "y", "folds": "fold", "missing": "drop"}
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [1, 99]}, metric=metrics[1])
    cv = pe.cross_validate(frame, tuned, metrics=[*metrics, "mae"], **options)
    expected = frame.with_columns(cv.predictions["prediction"]).select(
        pe.mase("y", "prediction", scale="running"),
        pe.mase("y", "prediction", scale="holed", missing="drop").alias("holed"),
        pe.mae("y", "prediction"),
    )
    found = dict(cv.summary.select("metric", "pooled").rows())
    assert [found[name] for name in ("expr", "holed", "mae")] == pytest.approx(expected.row(0))
    assert found["name"] == found["expr"]


def test_a_search_may_choose_a_model_with_or_without_its_own_labels():
    models = [pe.Thresholded(pe.Logistic(), metric="accuracy", inner="dev"), pe.Logistic()]
    tuned = pe.Tuned(models, metric="accuracy", inner="dev")
    cv = pe.cross_validate(LISTS, tuned, metrics="accuracy", threshold=0.5, **TASK | {"folds": pe.kfold(8)})
    assert 0 < cv.predictions["predicted_label"].null_count() < 60
    label = pl.col("predicted_label").fill_null(pl.col("prediction") >= 0.5)
    assert cv.summary["pooled"][0] == pytest.approx(cv.predictions.select((label == pl.col("y")).mean()).item())


@pytest.mark.parametrize("amount", ["q", pl.col("q") * 1])
def test_a_threshold_takes_costs_by_row_and_a_limit_on_the_rows_flagged(amount):
    options = {"metric": pe.metric("expected_cost", cost_fn=amount), "at_most": {"flag_rate": 0.3}}
    fitted = pe.Thresholded(pe.Logistic(), **options).fit(LISTS, **TASK)
    scored = pe.cross_validate(LISTS, pe.Logistic(), metrics="brier", keep="q", **TASK).predictions
    assert fitted.threshold == scored.select(pe.best_threshold("y", "prediction", **options)).item()["threshold"]
    assert (scored["prediction"] >= fitted.threshold).mean() <= 0.3
