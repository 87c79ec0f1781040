import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import plframe_eval as pe

RNG = np.random.default_rng(0)
X, FOLD = RNG.normal(size=(150, 3)), np.arange(150) % 5
Y = X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=150)
FRAME = pl.DataFrame(X, list("abc")).with_columns(
    y=Y, label=Y > 1, kind=np.array(["z", "a", "m"])[np.digitize(Y, [0, 2])], fold=FOLD
)
OPTIONS = {"features": list("abc"), "target": "y", "folds": "fold"}
TREE = DecisionTreeRegressor(max_depth=3, random_state=0)


@pytest.mark.parametrize("passthrough", [True, False])
@pytest.mark.parametrize("target", ["label", "kind"])
def test_two_layers_equal_scikit_learns(target, passthrough, engine):
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-13)
    stack = pe.Stack([{"nb": GaussianNB(), "line": pe.Logistic(1)}, {"blend": pe.Logistic(1)}], passthrough=passthrough)
    fitted = stack.fit(FRAME, **OPTIONS | {"target": target})
    first = [("nb", GaussianNB()), ("line", logistic)]
    peer = StackingClassifier(first, logistic, cv=PredefinedSplit(FOLD), passthrough=passthrough).fit(X, FRAME[target])
    expected = peer.predict_proba(X)
    prediction = fitted.predict(FRAME.lazy()).collect(engine=engine)["prediction"].to_numpy()
    assert_allclose(prediction, expected[:, 1] if target == "label" else expected, atol=1e-7)


def test_each_layer_gets_the_inputs_and_predictions_of_the_one_before():
    fitted = pe.Stack([{"tree": TREE}, {"ridge": pe.Ridge(5)}, {"last": pe.Ridge()}]).fit(FRAME, **OPTIONS)
    inputs, new, oof = X, X, []
    for model in (TREE, Ridge(5)):
        oof.append(cross_val_predict(model, inputs, Y, cv=PredefinedSplit(FOLD)))
        new = np.column_stack([new, type(model)(**model.get_params()).fit(inputs, Y).predict(new)])
        inputs = np.column_stack([inputs, oof[-1]])
    assert_allclose(fitted.oof.select("tree", "ridge"), np.transpose(oof))
    assert_allclose(fitted.predict(FRAME)["prediction"], Ridge().fit(inputs, Y).predict(new))


def test_forward_folds_leave_the_first_periods_out_of_the_upper_layers():
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [1, 10]}, metric="mse")
    stack = pe.Stack([{"first": tuned}, {"second": pe.Ridge()}, {"last": pe.Ridge()}])
    fitted = stack.fit(FRAME, **OPTIONS | {"folds": pe.forward_splits("fold")})
    assert fitted.oof["first"].is_null().to_list() == (FOLD < 2).tolist()
    assert fitted.oof["second"].is_null().to_list() == (FOLD < 3).tolist()
    assert (fitted.layers[0]["first"].model.n, fitted.layers[1]["second"].n, fitted.layers[2]["last"].n) == (
        150,
        90,
        60,
    )
    with pytest.raises(pe.InputError, match=r"too few folds remain.*min_train"):
        pe.cross_validate(FRAME, stack, metrics="mse", **OPTIONS | {"folds": pe.forward_splits("fold", min_train=3)})


def test_repeats_are_averaged():
    stack, repeats = pe.Stack([{"line": pe.Ridge()}, {"last": pe.Ridge()}]), [pe.kfold(3), pe.kfold(3, seed=1)]
    one, other, both = (stack.fit(FRAME, **OPTIONS | {"folds": folds}).oof["line"] for folds in [*repeats, repeats])
    assert_allclose(both, (one + other) / 2)


def test_a_blend_without_a_penalty_takes_class_probabilities():
    fitted = pe.Stack([{"nb": GaussianNB()}, {"blend": pe.Logistic()}], passthrough=False).fit(
        FRAME, **OPTIONS | {"target": "kind"}
    )
    assert fitted.layers[1]["blend"].coefficients["term"].unique(maintain_order=True).to_list() == [
        "intercept",
        "nb_a",
        "nb_m",
    ]


def test_it_finds_no_signal_in_noise():
    frame = pl.DataFrame({"y": [0, 1] * 10, "fold": range(20)})
    stack = pe.Stack([{"mean": pe.Baseline()}, {"tree": DecisionTreeClassifier()}])
    # The leave-one-out mean gives each row's target away...
    assert (
        stack.fit(frame, target="y", folds="fold").oof.select(pe.roc_auc(pl.lit(frame["y"]), -pl.col("mean"))).item()
        == 1
    )
    # ...but never that of a row that is being scored.
    cv = pe.cross_validate(frame, stack, target="y", folds="fold", metrics="accuracy", threshold=0.5)
    assert cv.summary["mean"].item() <= 0.5


def test_a_stack_is_tuned_through_its_models_names():
    stack = pe.Stack([{"tree": TREE}, {"blend": pe.Ridge()}])
    fitted = pe.Tuned(stack, {"blend__alpha": [1e6, 1], "passthrough": [False]}, metric="mse").fit(FRAME, **OPTIONS)
    direct = pe.Stack(stack.layers, passthrough=False).fit(FRAME, **OPTIONS)
    assert_frame_equal(fitted.predict(FRAME), direct.predict(FRAME))


def test_nulls_that_reach_a_linear_blend_are_refused_up_front():
    with pytest.raises(pe.InputError, match='in the stack, "blend": the feature "a" is null'):
        pe.Stack([{"tree": TREE}, {"blend": pe.Ridge()}]).fit(FRAME.with_columns(pl.col("a").shift()), **OPTIONS)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([{"a": TREE}], "two or more"),
        ([[TREE], [TREE]], "two or more"),
        ([{"a": TREE}, {"b": TREE, "c": TREE}], "holds one model"),
        ([{"a": TREE}, {"a": TREE}], "a name of its own"),
    ],
)
def test_bad_layers(layers, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Stack(layers)
