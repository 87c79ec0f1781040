import numpy as np
import polars as pl
import pytest
from scipy import stats

import plframe_eval as pe
from tests.validation.tuning.probes import FRAME, TASK, Guess, errors

VALUES = [3, -0.6, 0.5, 0.1, 0, 0.3, -2]


@pytest.mark.parametrize("seed", range(3))
def test_a_candidate_is_dropped_when_a_paired_t_test_first_shows_it_behind(seed, fits):
    fitted = pe.Tuned(Guess(), {"value": VALUES}, metric="mse", race=True, seed=seed).fit(FRAME, **TASK)
    order, expected = np.random.default_rng(seed).permutation(6), dict.fromkeys(VALUES, 6)
    for count in (3, 4, 5):
        live = {value: errors(value)[order[:count]] for value in VALUES if expected[value] == 6}
        leader = min(live.values(), key=np.mean)
        for value, own in live.items():
            if own is not leader and stats.ttest_rel(own, leader, alternative="greater").pvalue < 0.05:
                expected[value] = count
    board = fitted.leaderboard
    assert dict(board.select("param_value", "n_splits").rows()) == expected
    assert len(fits) - 1 == len(set(fits)) - 1 == sum(expected.values()) == fitted.scores["value"].count() < 36
    assert board["n_splits"].is_sorted(descending=True)
    assert board["param_value"][0] == fitted.best_params["value"] == min(VALUES, key=lambda one: errors(one).mean())


def test_a_dropped_candidate_never_outranks_a_finished_one_whatever_its_mean():
    late = np.random.default_rng(0).permutation(6)[3:].tolist()
    frame = FRAME.with_columns(y=pl.when(pl.col("fold").is_in(late)).then(50 * pl.col("y")).otherwise(0))
    fitted = pe.Tuned(Guess(), {"value": [1, 0]}, metric="mse", race=True).fit(frame, **TASK)
    assert fitted.leaderboard.select("param_value", "n_splits", "rank").rows() == [(0, 6, 1), (1, 3, 2)]
    assert fitted.leaderboard["mean"][1] < fitted.leaderboard["mean"][0] == fitted.selection_score


def test_those_behind_a_leader_that_fails_late_are_taken_up_again():
    last = int(np.random.default_rng(0).permutation(6)[-1])

    class Brittle(Guess):
        def fit(self, x, y):
            assert self.value or last in x["row"]
            return self

    with pytest.warns(UserWarning, match="cannot win: value=0"):
        fitted = pe.Tuned(Brittle(), {"value": [0, 4, 9]}, metric="mse", race=True).fit(FRAME, **TASK)
    assert fitted.leaderboard.select("param_value", "rank").rows() == [(4, 1), (9, 2), (0, None)]
    assert fitted.selection_score == pytest.approx(errors(4).mean())


def test_a_race_spares_what_one_standard_error_would_choose():
    frame = FRAME.with_columns(y=pl.col("y") + pl.col("row") / 20)
    grid, options = {"alpha": np.logspace(1, 6, 12)}, {"metric": "mse", "rule": "one_se"}
    full, raced = (pe.Tuned(pe.Ridge(), grid, race=race, **options).fit(frame, **TASK) for race in (False, True))
    assert raced.best_params == full.best_params != {"alpha": full.leaderboard["alpha"][0]}
    assert raced.leaderboard["n_splits"].min() < 6


def test_two_splits_are_too_few_to_race():
    with pytest.warns(UserWarning, match="race=True has no effect"):
        pe.Tuned(Guess(), {"value": [0, 1]}, metric="mse", race=True).fit(FRAME, **TASK | {"folds": pe.kfold(2)})
