import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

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
