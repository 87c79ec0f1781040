import sys

import numpy as np
import pytest
from scipy import stats

import plframe_eval as pe
from tests.validation.tuning.probes import FRAME, TASK, Guess, errors

SPACE = {"value": stats.uniform(-5, 10)}


def test_the_leaderboard():
    with pytest.warns(UserWarning, match="cannot win"):
        fitted = pe.Tuned(Guess(), {"value": [2, np.nan, 0, 1]}, metric="mse").fit(FRAME, **TASK)
    board = fitted.leaderboard
    assert board.columns == ["param_value", "mean", "std_error", "n_splits", "seconds", "rank"]
    assert board["mean"].to_list() == pytest.approx([*(errors(value).mean() for value in range(3)), None])
    assert board["std_error"][:3].to_list() == pytest.approx([stats.sem(errors(value)) for value in range(3)])
    assert board.select("n_splits", "rank").rows() == [(6, 1), (6, 2), (6, 3), (0, None)]
    assert (board["seconds"] > 0).all()


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_no_candidate_starts_after_the_time_budget(search, fits, monkeypatch):
    monkeypatch.setattr("plframe_eval.validation.tuning.search.monotonic", lambda: len(fits))
    fitted = pe.Tuned(Guess(), SPACE, metric="mse", time_budget=13, search=search).fit(FRAME, **TASK)
    assert fitted.leaderboard["n_splits"].to_list() == [6, 6, 6]
    assert pe.Tuned(Guess(), SPACE, metric="mse", time_budget=1e-9).fit(FRAME, **TASK).leaderboard.height == 1


@pytest.mark.parametrize("metric", ["mse", "r2"])
def test_tpe_closes_in_on_the_best(metric):
    frame = FRAME.with_columns(y=FRAME["y"] + FRAME["row"])
    space = {"alpha": stats.uniform(0, 1e5)}
    tuned = pe.Tuned(pe.Ridge(), space, metric=metric, n_candidates=25, search="tpe")
    alphas = tuned.fit(frame, **TASK).scores.filter(split=0)["alpha"]
    assert alphas.n_unique() == 25
    assert alphas[10:].median() < 2e4


def test_without_optuna_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    for options in [{"search": "tpe"}, {"storage": "study.db"}]:
        with pytest.raises(pe.InputError, match=r"plframe_eval\[optuna\]"):
            pe.Tuned(Guess(), SPACE, metric="mse", n_candidates=2, **options)


@pytest.mark.parametrize("options", [{"race": True}, {"search": "tpe", "race": True}, {"time_budget": 60}])
@pytest.mark.parametrize("folds", ["fold", pe.forward_splits("fold", min_train=4)])
def test_a_nested_search_is_the_search_of_the_training_rows_alone(options, folds, fits):
    options = options | {"space": SPACE, "metric": "mse", "n_candidates": 3, "seed": 2}
    cv = pe.nested_cv(FRAME, Guess(), **options, **TASK | {"folds": folds})
    if folds != "fold":
        assert len(set(fits)) >= len(fits) - 1  # Only a winner's refit may be a later period's inner fit.
    inner = folds if folds == "fold" else pe.forward_splits("fold")
    alone = pe.Tuned(Guess(), **options).fit(FRAME.filter(FRAME["fold"] < 5), **TASK | {"folds": inner})
    assert cv.params["value"][-1] == alone.best_params["value"]
