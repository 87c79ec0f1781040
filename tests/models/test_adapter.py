import pickle
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=40), "y": RNG.normal(size=40), "w": RNG.integers(0, 3, 40), "id": range(40)})
OPTIONS = {"features": ["x"], "target": "y", "folds": pe.kfold(4), "metrics": "mse"}


@dataclass(frozen=True)
class Own:
    """Predicts with any function of the test frame."""

    function: object
    shift: float = 0

    def fit(self, frame, *, features, target):
        return Own(self.function, self.shift)

    def predict(self, frame):
        return self.function(frame.with_columns(prediction=pl.col("id") + self.shift))


def test_predictions_find_their_rows_whatever_order_they_come_in():
    cv = pe.cross_validate(FRAME, Own(lambda frame: frame.lazy().reverse()), **OPTIONS)
    assert cv.predictions["prediction"].to_list() == list(range(40))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frame: frame.with_columns(prediction="y"), "ColumnNotFoundError"),
        (lambda frame: frame.head(3), "did not return each of them once"),
        (lambda frame: frame.drop("prediction"), 'with a "prediction" column'),
        (lambda frame: frame.with_columns(prediction=pl.lit("a")), "must be a number"),
        (lambda frame: frame.with_columns(prediction=None), "null or NaN for 10 test rows"),
    ],
)
def test_bad_predictions_and_peeking_at_the_target(function, message):
    with pytest.raises(pe.InputError, match=f'"Own" failed on split 0 .*{message}'):
        pe.cross_validate(FRAME, Own(function), **OPTIONS)


def test_it_can_be_tuned_and_refuses_weights():
    tuned = pe.Tuned(Own(lambda frame: frame), {"shift": [0, -20, -40]}, metric="mse")
    fitted = tuned.fit(FRAME, target="y", folds=pe.kfold(4))
    assert (fitted.best_params, fitted.model.shift) == ({"shift": -20}, -20)
    assert_frame_equal(fitted.predict(FRAME.lazy()).collect(), fitted.predict(FRAME))
    with pytest.raises(pe.InputError, match=r"Own\.fit takes no sample_weight"):
        pe.cross_validate(FRAME, tuned, sample_weight="w", **OPTIONS)


@pytest.mark.parametrize("folds", [pe.kfold(4), pe.bootstrap_splits(2)])
def test_a_wrapper_can_hand_on_the_folds_that_remain(folds):
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.1, 3, 10, 100]}, metric="mse")

    class Wrapper:
        def fit(self, frame, *, features, target, **options):
            return tuned.fit(frame, features=features, target=target, **options)

    options = OPTIONS | {"folds": folds, "sample_weight": "w"}
    direct, wrapped = (pe.cross_validate(FRAME, {"m": model}, **options) for model in (tuned, Wrapper()))
    assert_frame_equal(wrapped.predictions, direct.predictions)


@pytest.mark.parametrize("reorder", [lambda frame: frame.sort("x"), pl.DataFrame.reverse])
def test_predictions_without_row_numbers_must_follow_their_rows(reorder):
    cv = pe.cross_validate(FRAME, Own(lambda frame: frame.select("prediction")), **OPTIONS)
    assert cv.predictions["prediction"].to_list() == list(range(40))
    with pytest.raises(pe.InputError, match="does not keep the order of the rows"):
        pe.cross_validate(FRAME, Own(lambda frame: reorder(frame).select("prediction")), **OPTIONS)


def test_an_order_that_cannot_be_checked_is_refused():
    with pytest.raises(pe.InputError, match="no telling whether it keeps their order"):
        pe.cross_validate(FRAME, Own(lambda frame: frame.select(pl.col("prediction").cum_sum())), **OPTIONS)


@pytest.mark.parametrize(
    ("target", "features", "shown"),
    [(pl.col("x") > 0, [], {"y", "w", "id"}), (pl.col("x") - pl.col("y"), ["y"], {"y", "w", "id"})],
)
def test_what_the_target_is_computed_from_is_hidden_unless_it_is_a_feature(target, features, shown):
    seen = set()
    spy = Own(lambda frame: seen.update(frame.columns) or frame)
    stack = pe.Stack([{"spy": pe.Tuned([spy], metric="mse")}, {"blend": pe.Ridge()}])
    options = OPTIONS | {"target": target.alias("t"), "features": features}
    pe.cross_validate(FRAME, {"alone": spy, "stack": stack}, **options)
    assert seen - {"_row", "prediction"} == shown


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier versions evaluate annotations as they define a method")
def test_annotations_may_name_what_only_a_type_checker_imports():
    class Annotated:
        def fit(self, frame: Unimported, *, features, target, sample_weight=None):  # noqa: F821
            return pe.Baseline().fit(frame, target=target, sample_weight=sample_weight)

    class AnnotatedEstimator:
        def fit(self, x: Unimported, y, sample_weight=None):  # noqa: F821
            self.mean = y @ sample_weight / sample_weight.sum()

        def predict(self, x):
            return [self.mean] * len(x)

    frame = pl.DataFrame({"x": 0, "y": [0, 4, 0, 8], "w": [1, 3, 1, 3], "fold": [0, 0, 1, 1]})
    for model in (Annotated(), AnnotatedEstimator()):
        cv = pe.cross_validate(frame, model, features="x", target="y", folds="fold", sample_weight="w", metrics="mae")
        assert cv.predictions["prediction"].to_list() == [6, 6, 3, 3]


DERIVED = [pl.col("x").log(), (pl.col("x") * pl.col("z")).alias("both")]


@pytest.mark.parametrize(
    "model",
    [
        pe.Linear(),
        pe.Tuned(pe.Ridge(), {"alpha": [1, 2]}, metric="mse"),
        pe.Stack([{"line": pe.Ridge()}, {"top": pe.Ridge()}]),
        pe.Pipeline([pl.col("x") * 2], pe.Ridge()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fitted_model_computes_the_features_that_were_expressions(model):
    frame = pl.select(
        x=pl.int_range(1, 21) / 2, z=pl.int_range(20) % 3, y=pl.int_range(20) * 7 % 5, f=pl.int_range(20) % 4
    )
    computed = frame.with_columns(DERIVED)
    expected = model.fit(computed, features=["x", "both"], target="y", folds="f").predict(computed)["prediction"]
    fitted = pickle.loads(pickle.dumps(model.fit(frame, features=DERIVED, target="y", folds="f")))
    new = frame.select("x", "z")
    assert fitted.predict(new).equals(new.with_columns(expected))
    assert fitted.predict(new.lazy()).collect().equals(new.with_columns(expected))
    if isinstance(model, pe.Linear):
        assert new.select(fitted.expr).to_series().equals(expected)
    if isinstance(model, pe.Tuned):
        assert fitted.model.predict(new)["prediction"].equals(expected)
    with pytest.raises(pe.InputError, match='no column "z"'):
        fitted.predict(new.drop("z"))
