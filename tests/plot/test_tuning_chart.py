import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import plframe_eval as pe

FRAME = pl.DataFrame({"x": range(20)}).with_columns(y=2 * pl.col("x") + pl.col("x") % 3)


def tuned(model, grid=None):
    return pe.Tuned(model, grid, metric="rmse").fit(FRAME, features=["x"], target="y", folds=pe.kfold(4))


@pytest.mark.parametrize("alphas", [[100, 0.01, 1], [0, 1, 100]])
def test_means_and_errors_on_a_scale_of_powers_with_the_winner_ringed(alphas, draw, data):
    fitted = tuned(pe.Ridge(), {"alpha": alphas})
    chart = pe.plot.tuning(fitted)
    values = fitted.scores.sort("alpha")["value"].to_numpy().reshape(3, 4)
    expected = values.mean(axis=1) + values.std(axis=1, ddof=1) / np.sqrt(4)
    assert data(chart, "upper")["upper"].to_numpy() == pytest.approx(expected, rel=1e-5)
    drawing = draw(chart)
    dots, (ring,) = drawing.marks("symbol")
    assert 80 < dots[1]["x"] < 300
    assert ring["x"] == dots[sorted(alphas).index(fitted.best_params["alpha"])]["x"]


def test_a_line_for_each_other_setting(draw):
    drawing = draw(pe.plot.tuning(tuned(pe.Ridge(), {"alpha": [1, 2, 3], "standardize": [True, False]})))
    assert len(drawing.lines()) == 2
    assert "standardize = true" in drawing.texts


def test_whole_models_are_listed_best_first(draw):
    texts = draw(pe.plot.tuning(tuned({"mean": pe.Baseline(), "line": pe.Linear()}))).texts
    assert [text for text in texts if " = " in text] == ["candidate = line", "candidate = mean"]


def test_an_unknown_parameter():
    with pytest.raises(pe.InputError, match='Did you mean "alpha"'):
        pe.plot.tuning(tuned(pe.Ridge(), {"alpha": [1, 2]}), param="alfa")


def test_the_band_is_the_standard_error_that_one_se_goes_by_under_repeats(data):
    alphas = [0.001 * 1.3**power for power in range(45)]
    model = pe.Tuned(pe.Ridge(), {"alpha": alphas}, metric="rmse", rule="one_se")
    fitted = model.fit(FRAME, features=["x"], target="y", folds=[pe.kfold(4, seed=seed) for seed in range(5)])
    chart, values = pe.plot.tuning(fitted), fitted.scores["value"].to_numpy().reshape(45, 20)
    means, upper = values.mean(axis=1), data(chart, "upper")["upper"].to_numpy()
    assert upper == pytest.approx(means + values.std(axis=1, ddof=1) / np.sqrt(4), rel=1e-5)
    assert fitted.best_params["alpha"] == np.array(alphas)[means <= upper[means.argmin()]].max()


@pytest.mark.parametrize(("grid", "lines"), [({"alpha": [1]}, 1), ({"alpha": [1, 2], "max_iter": range(1, 15)}, 12)])
def test_a_named_parameter_is_always_on_the_axis(grid, lines, data):
    fitted = tuned(Ridge(), grid)
    assert pe.plot.tuning(fitted).title.text == ("Candidates" if lines == 1 else "Validation curve")
    assert data(pe.plot.tuning(fitted, param="alpha"), "at", "model")["model"].n_unique() == lines


def test_six_parameters_get_a_panel_each_with_the_winner_ringed_in_all(draw):
    space = {
        "ccp_alpha": stats.loguniform(1e-4, 100),
        "max_depth": [1, 3, None],
        "max_features": stats.uniform(0.1, 0.9),
        "min_samples_leaf": stats.randint(1, 5),
        "random_state": range(99),
        "splitter": ["best", "random"],
    }
    model = pe.Tuned(DecisionTreeRegressor(), space, metric="rmse", n_candidates=10)
    fitted = model.fit(FRAME, features=["x"], target="y", folds=pe.kfold(2))
    drawing = draw(pe.plot.tuning(fitted))
    assert {*space, "none", "random"} <= set(drawing.texts)
    assert list(map(len, drawing.marks("symbol"))) == [10, 1] * 6
    assert len({ring["y"] for (ring,) in drawing.marks("symbol")[1::2]}) == 1
    assert list(map(len, draw(pe.plot.tuning(fitted, param="ccp_alpha")).marks("symbol"))) == [10, 1]


def test_a_dropped_candidate_is_placed_by_its_gap_to_the_winner_and_a_very_poor_one_at_the_edge(data):
    model = pe.Tuned(pe.Ridge(), {"alpha": [20, 21, 22, 23, 1e9]}, metric="mae", race=True)
    fitted = model.fit(FRAME, features=["x"], target="y", folds=pe.kfold(5))
    values = fitted.scores["value"].to_numpy().reshape(5, 5)
    points = data(pe.plot.tuning(fitted), "at", "mean", "dropped").sort("at")
    assert points["dropped"][-1]
    assert points["mean"].to_numpy() == pytest.approx(values[0].mean() + np.nanmean(values - values[0], axis=1), 1e-5)
    assert (points["mean"] - points["place"] > 0.01).to_list() == points["beyond"].to_list() == [False] * 4 + [True]
