import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import Ridge

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=120), "t": np.arange(120) // 10, "g": np.arange(120) % 3})
FRAME = FRAME.with_columns(y=0.3 * pl.col("x") + RNG.normal(size=120))
TASK = {"features": ["x"], "target": "y"}
TUNED = pe.Tuned(pe.Ridge(), {"alpha": [0.1, 10, 100, 1000]}, metric="mse")


@pytest.mark.parametrize("wrapper", ["Tuned", "Stack", "Thresholded"])
def test_an_inner_forward_split_is_fitted_once(wrapper):
    sizes = []

    class Counting:
        def fit(self, frame, *, features, target):
            sizes.append(frame.height)
            return pe.Ridge().fit(frame, features=features, target=target)

    model = {
        "Tuned": pe.Tuned([Counting()], metric="mse"),
        "Stack": pe.Stack([{"a": Counting()}, {"b": pe.Ridge()}]),
        "Thresholded": pe.Thresholded(Counting(), metric="f1"),
    }[wrapper]
    folds = pe.forward_splits("t", min_train=2)
    pe.cross_validate(FRAME, model, features="x", target=pl.col("y") > 0, folds=folds, metrics="mse")
    assert sorted(sizes) == sorted([*range(10, 110, 10), *range(20, 120, 10)])


@pytest.mark.parametrize("options", [{}, {"window": 4}, {"gap": 1}])
def test_shared_inner_splits_choose_as_separate_searches_do(options):
    folds = pe.forward_splits("t", min_train=4, **options)
    cv = pe.cross_validate(FRAME, TUNED, folds=folds, metrics="mse", n_jobs=2, **TASK)
    inner = pe.forward_splits("t", **options)
    alone = [TUNED.fit(FRAME[train], folds=inner, **TASK).best_params["alpha"] for train, _ in pe.indices(FRAME, folds)]
    assert cv.params["alpha"].to_list() == alone


def test_leave_one_out_of_many_cells_matches_the_closed_form():
    x, y = RNG.normal(size=300), RNG.normal(size=300)
    frame, design = pl.DataFrame({"x": x, "y": y, "row_id": range(300)}), np.column_stack([np.ones(300), x])
    hat = design @ np.linalg.pinv(design)
    scores = pe.Tuned([pe.Linear()], metric="mse").fit(frame, folds="row_id", **TASK).scores
    np.testing.assert_allclose(scores["value"], ((y - hat @ y) / (1 - hat.diagonal())) ** 2, rtol=1e-8)


def test_many_candidates_score_as_few_do(monkeypatch):
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [1, 10, 100]}, metric="mae")
    few = tuned.fit(FRAME, folds="g", **TASK).scores
    monkeypatch.setattr("plframe_eval.validation.tuning.trials._MOST_COLUMNS", 1)
    monkeypatch.setattr("plframe_eval.validation.tuning.trials._MOST_HELD", 2000)
    assert_frame_equal(tuned.fit(FRAME, folds="g", **TASK).scores, few)


def test_a_draw_that_leaves_nothing_out_scores_null_and_is_counted():
    folds = pe.bootstrap_splits(20, group="g")
    empty = [at for at, (_, test) in enumerate(pe.indices(FRAME, folds)) if len(test) == 0]
    cv = pe.cross_validate(FRAME, {"ours": pe.Ridge(), "theirs": Ridge()}, folds=folds, metrics="mse", **TASK)
    assert empty
    assert cv.summary["n_undefined"].to_list() == [len(empty)] * 2
    assert cv.scores.filter(pl.col("value").is_null(), model="ours")["split"].to_list() == empty
    for model in (pe.Ridge(), Ridge()):
        fitted = pe.Tuned([model], metric="mse").fit(FRAME, folds=folds, **TASK)
        assert fitted.scores["value"].is_null().arg_true().to_list() == empty
        assert fitted.selection_score == pytest.approx(cv.summary["mean"][0])
    assert (
        pe.Thresholded(pe.Logistic(), metric="f1")
        .fit(FRAME, features="x", target=pl.col("y") > 0, folds=folds)
        .threshold
        < 1
    )
    assert pe.Stack([{"a": pe.Ridge()}, {"b": pe.Ridge()}]).fit(FRAME, folds=folds, **TASK).oof["a"].null_count() == 0


def test_tuning_inside_draws_of_few_groups():
    folds = pe.bootstrap_splits(20, group="g")
    with pytest.warns(UserWarning, match="too small for inner splits"):
        cv = pe.cross_validate(FRAME, TUNED, folds=folds, metrics="mse", **TASK)
    two_drawn = [len(test) == 40 for _, test in pe.indices(FRAME, folds)]
    assert cv.scores["value"].is_not_null().to_list() == two_drawn
    assert cv.summary["n_undefined"].item() == two_drawn.count(False)
