"""`combine` against one call with all the models."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.naive_bayes import GaussianNB

import plframe_eval as pe
from plframe_eval.models.data import loading

RANDOM = np.random.default_rng(0)
ROW = pl.int_range(120)
FRAME = pl.DataFrame(RANDOM.normal(size=(120, 3)), ["a", "b", "noise"]).with_columns(
    y=pl.col("a") + pl.col("noise"), fold=ROW % 4, user=ROW % 30, day=ROW // 10, w=1 + ROW % 3, town=ROW % 2
)
FRAME = FRAME.with_columns(up=(pl.col("y") > 0).cast(pl.Int8), kind=pl.col("y").clip(-1, 1).round().cast(pl.Int8))
USUAL = {"features": ["a", "b"], "target": "y", "folds": "fold", "metrics": ["mae", "r2"]}
TUNED = pe.Tuned(pe.Ridge(), {"alpha": [1, 50]}, metric="mae")


def validated(models, frame=FRAME, **options):
    return pe.cross_validate(frame, models, **USUAL | options)


def repickled(cv):
    return pickle.loads(pickle.dumps(cv))


def assert_same(actual, expected):
    for table in ("scores", "summary", "predictions", "params", "oof"):
        assert_frame_equal(getattr(actual, table), getattr(expected, table), rel_tol=1e-9)
    assert_frame_equal(actual.compare(), expected.compare(), rel_tol=1e-9)
    assert actual.timings["model", "split"].equals(expected.timings["model", "split"])


def stored(name, release="89a1ecb"):
    path = Path(__file__).parents[2] / "releases" / f"{release}.pickle.gz"
    return pickle.loads(pickle.loads(gzip.decompress(path.read_bytes()))["validation", name][0])


class Fussy:
    """Cannot be fitted without the first row."""

    def fit(self, frame, *, features, target):
        assert FRAME["a"][0] in frame["a"]
        return self

    def predict(self, frame):
        return frame.with_columns(prediction="a")


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (pe.Baseline(), TUNED, {"folds": pe.kfold(4, group="user"), "sample_weight": "w"}),
        (pe.Linear(), pe.Baseline(), {"folds": pe.forward_splits("day", min_train=6, horizon=2)}),
        (pe.Linear(), pe.Baseline(), {"folds": pe.bootstrap_splits(3), "method": "nadeau_bengio"}),
        (pe.Linear(), pe.Conformal(pe.Linear()), {"folds": pe.repeated_splits(2, n_splits=3)}),
        (pe.Logistic(1), GaussianNB(), {"target": "kind", "metrics": ["log_loss", "accuracy"]}),
        (pe.Ridge(), pe.Logistic(1), {"target": "up", "metrics": "mse"}),
        (pe.Linear(), pl.col("b"), {"metrics": pe.metric("mase", scale=pl.col("w") * 2), "cluster": "user"}),
        (pe.Logistic(1), pl.col("b"), {"target": "up", "metrics": "ndcg", "query": "town"}),
    ],
)
def test_it_equals_one_call(first, second, options):
    yesterday = repickled(validated({"*": first}, **options))
    combined = pe.combine(yesterday, validated({"second": second}, **options))
    assert_same(repickled(combined), validated({"*": first, "second": second}, **options))


def test_so_do_its_models_training_scores_and_report():
    options = {"keep_models": True, "train_scores": True, "sample_weight": "w"}
    features = {"cube": [(pl.col("a") ** 3).alias("cube")], "tuned": ["town"], "line": ["b", "town"]}
    models = {"cube": pe.Linear(), "tuned": TUNED, "line": pe.Linear()}
    whole = validated(models, features=features, keep="day", **options)
    cube = validated({"cube": models["cube"]}, features=features["cube"], **options)
    tuned = validated({"tuned": TUNED}, features="town", keep="day", metrics=["r2", "mae"], **options)
    line = validated({"line": pe.Linear()}, features=features["line"], **options)
    combined = pe.combine(pe.combine(cube, tuned), line)
    for result in combined, pe.combine(*map(repickled, [cube, tuned, line])):
        assert_same(result, whole)
        assert_frame_equal(result.train_scores, whole.train_scores)
        assert_frame_equal(result.importance(FRAME, n_repeats=1), whole.importance(FRAME, n_repeats=1))
        assert_frame_equal(result.predict(FRAME), whole.predict(FRAME))
    tables = pe.cv_report(whole).tables
    for name, table in pe.cv_report(combined).tables.items():
        assert_frame_equal(table, tables.pop(name))
    assert not tables


def test_each_model_keeps_its_own_expression_and_only_kept_models_predict():
    parts = [
        validated({"raw": pe.Linear()}, features="a", keep_models=True),
        validated({"cubed": pe.Linear()}, features=pl.col("a") ** 3, keep_models=True, train_scores=True),
    ]
    combined = pe.combine(validated({"mean": pe.Baseline()}), *parts)
    assert_frame_equal(combined.predict(FRAME), parts[1].predict(parts[0].predict(FRAME)))
    assert_frame_equal(combined.importance(FRAME), pl.concat(cv.importance(FRAME) for cv in parts))
    assert_frame_equal(combined.train_scores, parts[1].train_scores)


def test_what_only_one_call_was_told_holds_for_all():
    options = {"target": "up", "metrics": "f1"}
    models = {"chosen": pe.Thresholded(pe.Logistic(1), metric="f1"), "cut": pe.Logistic(1)}
    chosen = validated({"chosen": models["chosen"]}, method="nadeau_bengio", **options)
    cut = validated({"cut": models["cut"]}, threshold=0.4, cluster="user", **options)
    assert_same(pe.combine(chosen, cut), validated(models, threshold=0.4, cluster="user", **options))


@pytest.mark.filterwarnings("ignore:.*failed on split")
def test_failed_fits_and_dropped_rows():
    frame = FRAME.with_columns(y=pl.when(ROW % 50 != 7).then("y"))
    options = {"on_failure": "warn", "missing": "drop"}
    models = {"fussy": Fussy(), "line": pe.Linear()}
    parts = [validated({name: model}, frame, **options) for name, model in models.items()]
    assert_same(pe.combine(*parts), validated(models, frame, **options))
    with pytest.raises(pe.InputError, match="left out different rows"):
        pe.combine(parts[1], validated(pe.Baseline()))


def test_the_same_rows_may_come_streamed_or_in_other_types(monkeypatch):
    folds = pe.forward_splits("day", min_train=9)
    frame = FRAME.with_columns(pl.col("y").round())
    expected = validated({"line": pe.Linear(), "mean": pe.Baseline()}, frame, folds=folds)
    line = validated({"line": pe.Linear()}, frame, folds=folds)
    monkeypatch.setattr(loading, "MOST_COLLECTED_VALUES", 0)
    mean = validated({"mean": pe.Baseline()}, frame.lazy().cast({"y": pl.Int32}), folds=folds)
    assert_same(pe.combine(line, mean), expected)
    other = validated(pe.Baseline(), frame.lazy().with_columns(pl.col("y") + (pl.col("day") == 0)), folds=folds)
    with pytest.raises(pe.InputError, match='different values in "y"'):
        pe.combine(line, other)


@settings(max_examples=12)
@given(st.sampled_from(["y", "w", "a"]), st.integers(0, 119), st.booleans())
def test_any_changed_value_is_refused_even_in_a_row_that_only_trains(column, row, is_pickled):
    options = {"folds": pe.forward_splits("day", min_train=10), "sample_weight": "w", "method": "nadeau_bengio"}
    first = validated(pe.Baseline(), **options)
    second = validated(pe.Linear(), FRAME.with_columns(pl.col(column) + (row == ROW)), **options)
    with pytest.raises(pe.InputError, match=f'results 1 and 2 have different values in "{column}"'):
        pe.combine(repickled(first) if is_pickled else first, second)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"frame": FRAME.head(100)}, "120 and 100 rows"),
        ({}, {"target": "noise"}, 'target=: "y" and "noise"'),
        ({}, {"target": pl.col("y") * 2}, 'values in "y"'),
        ({}, {"sample_weight": "w"}, "sample_weight="),
        ({}, {"folds": "town"}, "4 and 2 splits"),
        ({}, {"folds": pe.kfold(4)}, "different rows in split 0"),
        ({}, {"metrics": "mae"}, "metrics="),
        ({}, {"ci": 0.9}, "ci="),
        ({"metrics": pe.metric("pinball", quantile=0.1, name="p")}, {"metrics": pe.metric("pinball", name="p")}, '"p"'),
        ({"cluster": "user"}, {"cluster": "day"}, "belong together"),
        ({"time": "day"}, {"cluster": "day"}, "belong together"),
        ({"keep": "town"}, {"keep": pl.col("day").alias("town")}, 'values in "town"'),
        (
            {"folds": pe.forward_splits("day", min_train=10)},
            {"folds": pe.forward_splits("day", min_train=10, gap=1, last=2)},
            "split",
        ),
        (
            {"target": "up", "metrics": "f1", "threshold": 0.5},
            {"target": "up", "metrics": "f1", "threshold": 0.4},
            "threshold=",
        ),
    ],
)
def test_another_question_is_refused(first, second, message):
    with pytest.raises(pe.InputError, match=f"^combine: .*{message}"):
        pe.combine(validated(pe.Baseline(), **first), validated(pe.Linear(), **second))


def test_rows_in_another_order_are_refused_though_the_target_is_the_same():
    options = {"target": "up", "folds": pe.kfold(4)}
    results = [validated({key: pe.Linear()}, FRAME.sort("up", key), **options) for key in "ab"]
    with pytest.raises(pe.InputError, match='different values in "a" and "b"'):
        pe.combine(*results)


def test_bad_input():
    cv = validated(pe.Baseline())
    for results, message in [((), "nothing"), (([cv],), r"combine\(\*results\)"), ((cv, cv), 'called "Baseline"')]:
        with pytest.raises(pe.InputError, match=message):
            pe.combine(*results)
    assert_frame_equal(pe.combine(cv).summary, cv.summary)


def test_a_result_of_release_89a1ecb_combines_where_its_rows_can_be_checked():
    from tests.releases.stored import FRAME as OLD
    from tests.releases.stored import models, schemes

    options = {"features": ["x", "z"], "target": "y", "metrics": ["roc_auc", "log_loss"], "keep": "town"}
    folds = pe.kfold(4, group="user")
    new = pe.cross_validate(OLD, {"bayes": GaussianNB()}, folds=folds, **options)
    combined = pe.combine(stored("groups"), new)
    whole = {"base": pe.Baseline(), "tuned": models()["tuned"][0], "bayes": GaussianNB()}
    whole = pe.cross_validate(OLD, whole, folds=folds, **options)
    assert_frame_equal(combined.predictions, whole.predictions, check_dtypes=False)
    # That release did not note that a baseline is steady, so its interval may be wider.
    assert_frame_equal(combined.summary.remove(model="base"), whole.summary.remove(model="base"))
    assert_frame_equal(combined.compare(baseline="tuned").tail(2), whole.compare(baseline="tuned").tail(2))
    assert_frame_equal(pe.combine(stored("groups")).compare(), stored("groups").compare())

    assert not any("failed" in warning for warning in pe.cv_report(pe.combine(stored("groups", "0.1.0"), new)).warnings)

    flipped = pe.cross_validate(OLD.with_columns(~pl.col("y")), GaussianNB(), folds=folds, **options)
    with pytest.raises(pe.InputError, match='different values in "y"'):
        pe.combine(stored("groups"), flipped)
    forward = pe.cross_validate(OLD, GaussianNB(), folds=schemes()["forward"], **options)
    with pytest.raises(pe.InputError, match="older release kept the target of tested rows only"):
        pe.combine(stored("forward"), forward)


@pytest.mark.parametrize(
    "as_kind",
    [
        lambda number: number + 1_700_000_000,
        lambda number: number.cast(pl.UInt64) + 2**63,
        lambda number: pl.from_epoch(number + 1_700_000_000),
        lambda number: pl.concat_list(number, 1),
        lambda number: pl.concat_arr(number, pl.lit(1, pl.Int64)),
        lambda number: pl.struct(text=number.cast(pl.String), other=1),
    ],
    ids=["seconds", "id", "datetime", "list", "array", "struct"],
)
def test_a_change_to_a_last_digit_or_within_a_nested_value_is_refused(as_kind):
    def result(name, number):
        frame = FRAME.with_columns(extra=as_kind(number))
        return repickled(validated({name: pe.Baseline()}, frame, folds=pe.forward_splits("day"), keep="extra"))

    pe.combine(result("first", ROW), result("second", ROW))
    # The first row only trains.
    with pytest.raises(pe.InputError, match='different values in "extra"'):
        pe.combine(result("first", ROW), result("second", ROW.clip(1)))
