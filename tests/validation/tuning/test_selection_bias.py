import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from tests.validation.tuning.probes import FRAME, TASK, Guess

COLUMNS = [f"c{at}" for at in range(16)]


def on_noise(seed, copies=1, **options):
    """Sixteen columns of coin flips as the models of one more. `copies` rows in a row are the same, and a group."""
    flips = np.random.default_rng(seed).integers(0, 2, (200 // copies, 17)).repeat(copies, axis=0)
    frame = pl.DataFrame(flips, [*COLUMNS, "y"]).with_columns(group=pl.int_range(pl.len()) // copies)
    folds = options.pop("folds", pe.kfold(5, group="group"))
    tuned = pe.Tuned({name: pl.col(name) for name in COLUMNS}, metric="mae", **options)
    fitted = tuned.fit(frame, target="y", folds=folds)
    return fitted.selection_score, fitted.corrected_score


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"copies": 5}, {"race": True}, {"inner": "dev"}, {"folds": pe.repeated_splits(2, n_splits=2)}],
    ids=["folds", "groups", "race", "dev", "repeats"],
)
def test_on_noise_the_corrected_score_averages_chance_and_the_selection_score_does_not(options):
    selection, corrected = np.array([on_noise(seed, **options) for seed in range(12)]).T
    error = corrected.std(ddof=1) / np.sqrt(len(corrected))
    assert abs(corrected.mean() - 0.5) < 2.5 * error
    assert 0.5 - selection.mean() > 3 * error


@pytest.mark.parametrize("inner", ["cv", "dev"])
@pytest.mark.parametrize("metric", ["rmse", "max_error"])
def test_a_clear_winner_has_no_bias_and_it_takes_no_fit(inner, metric, fits):
    fitted = pe.Tuned(Guess(), {"value": [9, 0]}, metric=metric, inner=inner).fit(FRAME, **TASK)
    assert fitted.corrected_score == fitted.selection_score
    assert len(fits) == (13 if inner == "cv" else 3)


@pytest.mark.parametrize("metric", ["mse", "mae"])
@pytest.mark.parametrize("folds", [pe.holdout({"train": 0.5, "dev": 0.5}, seed=2), pe.bootstrap_splits(3)])
def test_linear_models_get_the_correction_that_the_same_estimator_does(metric, folds):
    from sklearn.linear_model import Ridge

    frame = FRAME.with_columns(w=pl.col("row") % 3 + 1)
    options = TASK | {"folds": folds, "sample_weight": "w"}
    grid = {"alpha": [1, 1e3, 1e4, 1e6]}
    ours, theirs = (pe.Tuned(model, grid, metric=metric).fit(frame, **options) for model in (pe.Ridge(), Ridge()))
    assert ours.corrected_score == pytest.approx(theirs.corrected_score)
    assert ours.corrected_score > ours.selection_score
