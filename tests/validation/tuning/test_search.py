import sys

import numpy as np
import polars as pl
import pytest
from optuna.storages import InMemoryStorage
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
    cv = pe.cross_validate(FRAME, pe.Tuned(Guess(), **options), metrics="mse", **TASK | {"folds": folds})
    if folds != "fold":
        assert len(set(fits)) >= len(fits) - 1  # Only a winner's refit may be a later period's inner fit.
    inner = folds if folds == "fold" else pe.forward_splits("fold")
    alone = pe.Tuned(Guess(), **options).fit(FRAME.filter(FRAME["fold"] < 5), **TASK | {"folds": inner})
    assert cv.params["value"][-1] == alone.best_params["value"]


@pytest.mark.parametrize("model", [Guess(), pe.Ridge()])
def test_a_bias_is_tuned_towards_zero_on_each_split(model):
    space = {"value": [-5, 0.1, 5]} if isinstance(model, Guess) else {"alpha": [1e9, 1]}
    frame = FRAME if isinstance(model, Guess) else FRAME.with_columns(y=pl.col("row") * 1.0)
    fitted = pe.Tuned(model, space, metric="bias").fit(frame, **TASK)
    [(name, values)] = space.items()
    assert (fitted.best_params, fitted.metric, fitted.higher_is_better) == ({name: values[1]}, "|bias|", False)
    winner = Guess(0.1) if isinstance(model, Guess) else pe.Ridge(1)
    signed = pe.cross_validate(frame, winner, metrics="bias", **TASK).scores["value"]
    assert fitted.selection_score == pytest.approx(signed.abs().mean())


def test_a_metric_with_no_best_value_is_refused():
    with pytest.raises(pe.InputError, match="neither a higher nor a lower"):
        pe.Tuned(pe.Logistic(), {"alpha": [1]}, metric="flag_rate", threshold=0.5)


@pytest.mark.parametrize("scale", ["scale", pl.col("scale") + 0])
@pytest.mark.parametrize("folds", ["fold", pe.holdout({"train": 0.7, "test": 0.3})])
def test_a_metrics_option_may_be_a_column(scale, folds):
    frame, task = FRAME.with_columns(scale=1.0 + pl.col("row") % 7), TASK | {"folds": folds}
    models, metric = {"guess": Guess(1), "ridge": pe.Ridge(), "line": pe.Linear()}, pe.metric("mase", scale=scale)
    fitted = pe.Tuned(models, metric=metric, storage=InMemoryStorage()).fit(frame, **task)
    expected = pe.cross_validate(frame, models, metrics=metric, **task).scores["value"]
    assert fitted.scores["value"].to_list() == pytest.approx(expected.to_list())


@pytest.mark.parametrize("race", [False, True])
def test_a_drawn_value_that_the_model_refuses_costs_nothing_else(race):
    options = {"metric": "mse", "n_candidates": 4, "time_budget": 60, "race": race, "storage": InMemoryStorage()}
    with pytest.warns(UserWarning, match="cannot win: alpha=-.*at least 0"):
        fitted = pe.Tuned(pe.Ridge(), {"alpha": stats.norm(0.1)}, **options).fit(FRAME, **TASK)
    assert (fitted.leaderboard["alpha"] < 0).to_list() == fitted.leaderboard["rank"].is_null().to_list()
    assert "Leaderboard" in fitted._repr_html_()
