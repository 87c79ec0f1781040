import pickle

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

FRAME = pl.DataFrame({"y": [1.0, 2, 4, 8, 16, 32], "day": range(6), "text": "a"}).with_columns(
    before=pl.col("y").shift(), fold=pl.col("day") % 3
)


def validated(model, frame=FRAME, **options):
    usual = {"target": "y", "folds": pe.forward_splits("day"), "metrics": "mae"}
    return pe.cross_validate(frame, model, **usual | options)


@pytest.mark.parametrize("frame", [FRAME, FRAME.lazy()])
def test_an_expression_is_scored_on_the_same_splits(frame):
    cv = validated({"naive": pl.col("before"), "double": 2 * pl.col("before"), "zero": pl.lit(0)}, frame)
    assert cv.scores["value"].to_list() == [1, 2, 4, 8, 16] + [0] * 5 + [2, 4, 8, 16, 32]


def test_alone_it_has_its_columns_name_and_a_kept_one_predicts(engine):
    fitted = pickle.loads(pickle.dumps(validated(pl.col("before") + 1, keep_models=True).models["before", 0]))
    assert fitted.predict(pl.LazyFrame({"before": [3]})).collect(engine=engine).rows() == [(3, 4.0)]


def test_scores_by_class_are_matched_by_name():
    frame = pl.DataFrame({"y": list("abcabc"), "fold": [0, 0, 0, 1, 1, 1], "p": [0.1, 0.2, 0.7] * 2})
    model = pl.struct(c=pl.col("p"), b=(1 - pl.col("p")) / 4, a=(1 - pl.col("p")) * 3 / 4)
    cv = validated(model, frame, folds="fold", metrics="log_loss")
    assert cv.summary["mean"].item() == pytest.approx(-np.log([0.675, 0.2, 0.7]).mean())
    with pytest.raises(pe.InputError, match='must be a struct of "a", "b" and "c"'):
        validated(pl.col("p"), frame, folds="fold", metrics="log_loss")


def test_it_nests_in_a_wrapper():
    model = pe.Thresholded(pl.col("day"), metric="accuracy")
    frame = pl.DataFrame({"day": [0, 9] * 6, "y": [0, 1] * 6, "fold": np.arange(12) // 4})
    assert validated(model, frame, folds="fold", metrics="accuracy").summary["mean"].item() == 1


def test_training_rows_without_a_value_score_null_with_a_warning():
    with pytest.warns(UserWarning, match="null or NaN for some training rows"):
        cv = validated(pl.col("before"), folds=pe.forward_splits("day", window=1), train_scores=True)
    assert cv.train_scores["value"].to_list() == [None, 1, 2, 4, 8]


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (pl.col("y"), "y", '"y" holds the target'),
        (pl.col("y").shift().alias("lag"), "y", '"y" holds the target'),
        (pl.col("y") + 1, pl.col("y").log().alias("log"), '"y" holds the target'),
        (pl.col("y") - pl.col("day"), (pl.col("y") - pl.col("day")).alias("rest"), "from which the target is computed"),
        (pl.nth(0), "y", "selector"),
        (pl.col("day") + pl.sum_horizontal(pl.col("^y$")), "y", "selector"),
        (pl.col("day").shift(), "y", "reads other rows"),
        (pl.col("day").mean(), "y", "reads other rows"),
        (pl.col("text"), "y", "gives String"),
        (pl.col("befor"), "y", 'Did you mean "before"'),
    ],
)
def test_what_could_leak_or_cannot_predict_is_refused(model, target, message):
    with pytest.raises(pe.InputError, match=message):
        validated({"rule": model}, target=target)


def test_a_search_names_expressions_by_their_text():
    frame = pl.DataFrame({"far": [9, 9, 9, 9], "near": [1, 2, 3, 5], "y": [1, 2, 3, 4]})
    fitted = pe.Tuned([pl.col("far"), pl.col("near")], metric="mae").fit(frame, target="y", folds=pe.kfold(2))
    assert fitted.best_params == {"candidate": 'col("near")'}


def test_a_class_may_be_named_like_a_pattern():
    shares = {"w": 0.5, "^w$": 0.3, "*": 0.2}
    frame = pl.DataFrame({"y": ["*", "^w$", "w"] * 2, "shares": [shares] * 6, "fold": [0, 0, 0, 1, 1, 1]})
    cv = validated(pl.col("shares"), frame, folds="fold", metrics="log_loss")
    assert cv.predictions["prediction"].to_list() == [shares] * 6
    assert cv.summary["mean"].item() == pytest.approx(-np.log([0.2, 0.3, 0.5]).mean())
