import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

import plframe_eval as pe

RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame(RANDOM.normal(size=(120, 4)), ["a", "b", "noise", "error"]).with_columns(
    y=pl.col("a") + 3 * pl.col("b") + pl.col("error"),
    w=RANDOM.integers(1, 9, 120),
    town=pl.int_range(120) % 4,
    fold=pl.int_range(120) % 3,
)
FRAME = FRAME.with_columns(high=pl.col("y") > 0, kind=(pl.col("y") / 3).round().clip(-1, 1).cast(pl.Int8))
FEATURES = ["a", "b", "noise", "w"]


def validated(model, frame=FRAME, **options):
    usual = {"features": FEATURES, "target": "y", "folds": "fold", "metrics": "mse", "keep_models": True}
    return pe.cross_validate(frame, model, **usual | options)


@pytest.fixture(scope="module")
def line():
    return validated(pe.Linear())


@pytest.mark.parametrize(
    ("make", "target", "metric", "scoring", "weight"),
    [
        (LinearRegression, "y", "mse", "neg_mean_squared_error", None),
        (LinearRegression, "y", "r2", "r2", "w"),
        (LogisticRegression, "high", "roc_auc", "roc_auc", "w"),
        (LinearSVC, "kind", "accuracy", "accuracy", None),
    ],
)
def test_one_test_set_gives_scikit_learns_values(make, target, metric, scoring, weight):
    folds = pe.holdout({"train": 0.6, "test": 0.4})
    [(train, test)] = pe.train_test(FRAME, folds)
    fitted = make().fit(train[FEATURES].to_numpy(), train[target], sample_weight=weight and train[weight])
    options = {"scoring": scoring, "n_repeats": 3, "random_state": 7, "sample_weight": weight and test[weight]}
    theirs = permutation_importance(fitted, test[FEATURES].to_numpy(), test[target], **options)
    cv = validated(make(), target=target, metrics=metric, sample_weight=weight, folds=folds)
    ours = cv.importance(FRAME, n_repeats=3, seed=7)
    assert ours.columns == ["model", "feature", "importance", "lower", "upper"]
    assert ours["importance"].is_sorted(descending=True)
    assert ours.sort("feature")["importance"].to_numpy() == pytest.approx(theirs.importances_mean, abs=1e-9)


def test_several_test_sets_share_each_shuffle(line):
    def errors(fold):
        """Scikit-learn shuffles all the rows, and scores one fold's."""
        tested = (FRAME["fold"] == fold).to_numpy()
        x, y = FRAME[FEATURES].to_numpy(), FRAME["y"].to_numpy()
        fitted = LinearRegression().fit(x[~tested], y[~tested])
        options = {"scoring": "neg_mean_squared_error", "n_repeats": 3, "random_state": 7}
        return permutation_importance(fitted, x, y, sample_weight=tested, **options).importances_mean

    by_split = np.array([errors(fold) for fold in range(3)])
    found = line.importance(FRAME, n_repeats=3, seed=7).sort("feature")
    assert found["importance"].to_numpy() == pytest.approx(by_split.mean(axis=0), abs=1e-9)
    half = stats.t.ppf(0.975, 2) * by_split.std(axis=0, ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert (found["upper"] - found["importance"]).to_numpy() == pytest.approx(half, abs=1e-9)


def test_a_group_moves_as_one():
    frame = FRAME.with_columns(twin=pl.col("a"))
    cv = validated(pl.col("b") + 9 * (pl.col("a") - pl.col("twin")), frame, features=[])
    assert cv.importance(frame)["feature"][2] == "b"
    found = cv.importance(frame, groups={"pair": ["a", "twin"]})
    assert found["feature"].to_list() == ["b", "pair"]
    assert found["importance"][1] == 0


def test_each_model_has_its_own_features_and_a_baseline_its_keys():
    models = {"line": pe.Linear(), "towns": pe.Baseline(by="town")}
    found = validated(models, features={"line": ["a", "b"]}).importance(FRAME.lazy(), metric="mae")
    assert found.select("model", "feature").rows() == [("line", "b"), ("line", "a"), ("towns", "town")]


def test_dropped_rows_repeats_and_categories():
    frame = FRAME.with_columns(y=pl.when(pl.col("w") > 1).then(pl.col("y") + 20 * (pl.col("town") == 1)))
    frame = frame.to_pandas().astype({"town": "category"})
    cv = validated(pe.Linear(), frame, features=["b", "town"], folds=pe.repeated_splits(2, 2), missing="drop")
    assert cv.importance(frame)["feature"].to_list() == ["town", "b"]
    assert cv.models["Linear", 0].predict(frame).filter(town=1)["prediction"].mean() > 15


def test_expressions_are_computed_again_and_pickled_for_the_same_polars_only(monkeypatch):
    cube, target = (pl.col("b") ** 3).alias("cube"), pl.col("y") * 2
    cv = validated(pe.Linear(), features=["a", cube], target=target)
    pickled = pickle.dumps(cv)
    assert_frame_equal(pickle.loads(pickled).importance(FRAME), cv.importance(FRAME))
    monkeypatch.setattr(pl, "__version__", "99.0.0")
    loaded = pickle.loads(pickled)
    with pytest.raises(pe.InputError, match=r'no column "cube".*pickle'):
        loaded.importance(FRAME)
    assert_frame_equal(loaded.importance(FRAME.with_columns(cube, target)), cv.importance(FRAME))


def test_the_default_metric_is_the_first_with_a_better_direction(line):
    assert_frame_equal(validated(pe.Linear(), metrics=["bias", "mse"]).importance(FRAME), line.importance(FRAME))


@pytest.mark.parametrize("scale", ["w", pl.col("w") * 2])
def test_a_metrics_columns_stay_with_their_rows_whether_or_not_it_was_computed(scale):
    metric = pe.metric("mase", scale=scale)
    other = validated(pe.Linear(), metrics=pe.metric("mase", scale=pl.col("w") + 9))
    assert_frame_equal(other.importance(FRAME, metric=metric), validated(pe.Linear(), metrics=metric).importance(FRAME))


def test_bounds_are_scored_as_they_are_in_cross_validation():
    metrics = ["interval_coverage", pe.metric("interval_score", level=0.9)]
    cv = validated(pe.Conformal(pe.Linear()), metrics=metrics, train_scores=True)
    assert cv.importance(FRAME, n_repeats=1)["feature"][0] == "b"
    assert cv.train_scores.filter(metric="interval_coverage")["value"].min() > 0.85


def test_one_split_has_no_interval():
    found = validated(pe.Linear(), folds=pe.holdout({"train": 0.5, "test": 0.5})).importance(FRAME)
    assert found.select("importance", "lower").null_count().row(0) == (0, 4)


@pytest.mark.parametrize(
    ("frame", "sign"),
    [
        (FRAME[1:], "119 rows, not 120"),
        (FRAME.reverse(), '"y" differs'),
        (FRAME.reverse().drop("y"), "predicts other values"),
        (FRAME.with_columns(pl.col("a") * 1.01), "predicts other values"),
        (FRAME.drop("a"), 'no column "a"'),
    ],
)
def test_another_frame_is_refused(line, frame, sign):
    with pytest.raises(pe.InputError, match=f"not the frame that was cross-validated: .*{sign}"):
        line.importance(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_repeats": 0}, "n_repeats must be"),
        ({"metric": ["mae", "mse"]}, "one metric"),
        ({"metric": "bias"}, "neither a higher nor a lower"),
        ({"metric": "ndcg"}, "Pass query="),
        ({"groups": [["a", "b"]]}, "groups= names features"),
        ({"groups": {"g": ["a", "nois"]}}, 'Did you mean "noise"'),
        ({"groups": {"g": []}}, "has no features"),
        ({"groups": {"w": ["a", "b"]}}, "Rename the group"),
    ],
)
def test_bad_options_name_the_cause(line, options, message):
    with pytest.raises(pe.InputError, match=message):
        line.importance(FRAME, **options)


def test_the_models_must_have_been_kept():
    with pytest.raises(pe.InputError, match="keep_models=True"):
        validated(pe.Linear(), keep_models=False).importance(FRAME)


def test_a_feature_with_one_value_in_each_test_set_is_shuffled_across_them():
    rng = np.random.default_rng(0)
    temp = rng.normal(size=30).repeat(10)
    frame = pl.DataFrame({"day": np.arange(300) // 10, "temp": temp, "price": rng.normal(size=300)})
    frame = frame.with_columns(y=10 * pl.col("temp") + pl.col("price"))

    def importances(folds):
        task = {"features": ["temp", "price"], "target": "y", "metrics": "mse", "keep_models": True}
        cv = pe.cross_validate(frame, pe.Linear(), folds=folds, **task)
        return dict(cv.importance(frame).select("feature", "importance").rows())

    # The model is exact, so a shuffle costs the mean squared difference of two values: twice their variance.
    assert importances(pe.forward_splits("day", min_train=3))["temp"] == pytest.approx(200 * temp[30:].var(), rel=0.1)
    assert importances(pe.forward_splits("day", last=1))["temp"] is None
