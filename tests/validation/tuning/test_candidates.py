import polars as pl
import pytest
from sklearn.linear_model import Ridge

import plframe_eval as pe
from tests.validation.tuning.probes import FRAME, TASK, Guess


def test_a_large_grid_does_not_copy_the_estimator_for_every_candidate():
    copies = []

    class Counted(Ridge):
        def __sklearn_clone__(self):
            copies.append(1)
            return super().__sklearn_clone__()

    pe.Tuned(Counted(), {"alpha": range(30), "max_iter": range(1, 31), "tol": range(30)}, metric="mae")
    assert len(copies) < 1000


def test_faults_late_in_a_large_grid_are_still_refused():
    with pytest.raises(pe.InputError, match='no parameter "alpah"'):
        pe.Tuned(pe.Ridge(), [{"alpha": range(1, 999)}, {"alpah": 1}], metric="mae")
    frame = pl.DataFrame({"x": range(4), "y": range(4)})
    with pytest.raises(pe.InputError, match="alpha"):
        pe.Tuned(pe.Ridge(), {"alpha": range(999, -2, -1)}, metric="mae").fit(
            frame, features="x", target="y", folds=pe.kfold(2)
        )


@pytest.mark.parametrize(
    ("values", "shown"), [([1, 1.0], ["1", "1.0"]), ([1, "1"], ["1", '"1"']), ([0.5, 2], [0.5, 2.0])]
)
def test_values_that_would_look_alike_are_told_apart(values, shown):
    fitted = pe.Tuned(Guess(), {"other": values}, metric="mse").fit(FRAME, **TASK)
    assert fitted.leaderboard["other"].to_list() == shown
