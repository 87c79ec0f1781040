import math
import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import plframe_eval as pe

RNG = np.random.default_rng(0)
X, FOLD = RNG.normal(size=(99, 1)), np.arange(99) % 3
Y = X[:, 0] + RNG.normal(size=99)
FRAME = pl.DataFrame({"x": X[:, 0], "y": Y, "fold": FOLD, "label": np.where(Y > 0, "bad", "ok")})
FRAME = FRAME.with_columns(kind=pl.Series(list("uvw"), dtype=pl.Enum(list("uvw")))[np.digitize(Y, [-0.6, 0.6])])
TASK = {"features": "x", "target": "y", "folds": "fold"}
CLASSES = [{"target": "label", "pos_label": "bad"}, {"target": "kind"}]


@pytest.mark.parametrize("level", ["0.07", "0.55", "0.9", "0.99", "0.991"])
def test_the_margin_is_the_stated_order_statistic(level):
    errors = np.abs(Y - cross_val_predict(LinearRegression(), X, Y, cv=PredefinedSplit(FOLD)))
    expected = [*np.sort(errors), math.inf][math.ceil(100 * Fraction(level)) - 1]
    made = pe.Conformal(pe.Linear(), level=float(level)).fit(FRAME, **TASK).predict(FRAME).row(0, named=True)
    assert made["upper"] - made["prediction"] == pytest.approx(expected)
    assert made["prediction"] - made["lower"] == pytest.approx(expected)


@pytest.mark.parametrize("options", CLASSES)
def test_a_set_has_the_classes_that_are_probable_enough(options):
    classes, codes = np.unique(FRAME[options["target"]].to_list(), return_inverse=True)
    held_out = cross_val_predict(GaussianNB(), X, codes, cv=PredefinedSplit(FOLD), method="predict_proba")
    least = np.sort(held_out[np.arange(99), codes])[::-1][79]
    expected = [set(classes[row >= least]) for row in GaussianNB().fit(X, codes).predict_proba(X)]
    made = pe.Conformal(GaussianNB(), level=0.8).fit(FRAME, **TASK | options).predict(FRAME)
    assert list(map(set, made["labels"].to_list())) == expected
    assert made.schema["labels"] == pl.List(FRAME.schema[options["target"]])


def test_uneven_weights_count_as_their_effective_number_of_rows():
    # The weights sum to 12 and their squares to 24, so a new row weighs 2. Up to each error they sum to 1, 2, 3, 6, ...
    frame = pl.DataFrame({"y": [1.0, 2, 3, 4, 5, 6, 7, 8, 9], "w": [1, 1, 1, 3, 3, 1, 1, 1, 0], "zero": 0.0})
    fits = [
        pe.Conformal(pl.col("zero"), level=level).fit(frame, target="y", folds=pe.kfold(2), sample_weight="w")
        for level in (6 / 14, 6.1 / 14, 12 / 14, 12.1 / 14)
    ]
    assert [fitted.margin for fitted in fits] == [4, 5, 8, math.inf]


def test_repeats_do_not_count_as_more_rows():
    few, folds = FRAME.head(8), pe.repeated_splits(5, n_splits=2)
    assert pe.Conformal(pe.Linear()).fit(few, **TASK | {"folds": folds}).margin == math.inf


@pytest.mark.parametrize("options", [{}, *CLASSES])
def test_it_predicts_lazily_under_any_name_and_pickles(options, engine):
    fitted = pe.Conformal(pe.Logistic() if options else pe.Linear()).fit(FRAME, **TASK | options)
    lazy = pickle.loads(pickle.dumps(fitted)).predict(FRAME.lazy(), name="p")
    assert_frame_equal(lazy.collect(engine=engine), fitted.predict(FRAME, name="p"))
    assert lazy.collect_schema().names()[FRAME.width :] == (
        ["p", "p_labels"] if options else ["p", "p_lower", "p_upper"]
    )


def test_the_interval_metrics_get_the_bounds():
    metrics = ["interval_coverage", "interval_width", pe.metric("interval_score", level=0.9), "mae"]
    inside = pe.Stack([{"a": pe.Ridge()}, {"b": pe.Conformal(pe.Ridge(), inner="dev")}])
    tuned = pe.Tuned(pe.Conformal(pe.Ridge(), inner="dev"), {"alpha": [1e4, 0.1]}, metric=metrics[2], inner="dev")
    cv = pe.cross_validate(FRAME, {"stack": inside, "tuned": tuned}, metrics=metrics, **TASK | {"folds": pe.kfold(4)})
    assert cv.predictions.columns == ["row", "split", "model", "y", "prediction", "lower", "upper"]
    covered, width = pl.col("y").is_between("lower", "upper"), pl.col("upper") - pl.col("lower")
    for model in ("stack", "tuned"):
        expected = cv.predictions.filter(model=model).select(covered.mean(), width.mean()).row(0)
        assert cv.summary.filter(model=model)["pooled"][:2].to_list() == pytest.approx(expected)
    assert cv.params.filter(model="tuned")["alpha"].to_list() == [0.1] * 4


@pytest.mark.parametrize("options", CLASSES)
def test_sets_have_a_coverage_and_a_size(options):
    model, task = pe.Conformal(GaussianNB(), level=0.6), TASK | options
    cv = pe.cross_validate(FRAME, model, metrics=["interval_coverage", "interval_width", "log_loss"], **task)
    rows = cv.predictions.select(options["target"], "labels").rows()
    expected = np.mean([[truth in labels, len(labels)] for truth, labels in rows], axis=0)
    assert cv.summary["pooled"][:2].to_list() == pytest.approx(expected)
    with pytest.raises(pe.InputError, match="not sets of labels"):
        pe.cross_validate(FRAME, model, metrics=pe.metric("interval_score", level=0.6), **task)


def test_what_is_refused():
    with pytest.raises(pe.InputError, match=r"Wrap the model in pe\.Conformal"):
        pe.cross_validate(FRAME, pe.Linear(), metrics="interval_coverage", **TASK)
    with pytest.raises(pe.InputError, match='"lower"'):
        pe.cross_validate(FRAME.with_columns(lower=1), pe.Conformal(pe.Linear()), metrics="mae", keep="lower", **TASK)
    with pytest.raises(pe.InputError, match=r"pe\.Calibrated first"):
        pe.Conformal(SVC())
    with pytest.raises(pe.InputError, match="conformal already"):
        pe.Conformal(pe.Conformal(pe.Linear()))
    for level in (0, 1, 90, "0.9", math.nan):
        with pytest.raises(pe.InputError, match="level must be"):
            pe.Conformal(pe.Linear(), level=level)


def test_a_class_may_be_named_like_a_pattern():
    names = {"u": "*", "v": "^w$", "w": "w"}

    def sets(frame):
        fitted = pe.Conformal(pe.Logistic(1)).fit(frame, features="x", target="kind", folds="fold")
        return fitted.predict(frame.lazy()).collect()["labels"].to_list()

    plain = FRAME.with_columns(pl.col("kind").cast(pl.String))
    expected = [[names[label] for label in labels] for labels in sets(plain)]
    assert sets(plain.with_columns(pl.col("kind").replace(names))) == expected
