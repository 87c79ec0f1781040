import pickle

import numpy as np
import pytest
from scipy import stats

import plframe_eval as pe
from tests.validation.tuning.probes import FRAME, TASK, Guess


def drawn(space, count, **options):
    return [one.params for one in pe.Tuned(Guess(), space, metric="mse", n_candidates=count, **options)._candidates]


def test_draws_follow_their_distributions_and_the_seed():
    space = {"value": stats.loguniform(1e-3, 10), "other": stats.randint(2, 5)}
    found = drawn(space, 150)
    assert stats.kstest([one["value"] for one in found], space["value"].cdf).pvalue > 0.01
    assert {(type(one["other"]), one["other"]) for one in found} == {(int, 2), (int, 3), (int, 4)}
    assert drawn(space, 5) == found[:5] != drawn(space, 5, seed=1)


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="SciPy before 1.16")
def test_scipys_newer_distributions_and_those_without_quantiles():
    [one] = drawn({"value": stats.Uniform(a=3, b=4), "other": stats.Binomial(n=5, p=0.5)}, 1)
    assert 3 < one["value"] < 4
    assert type(one["other"]) is int
    assert [one["other"].sum() for one in drawn({"other": stats.dirichlet([1, 1])}, 3)] == pytest.approx([1] * 3)


@pytest.mark.parametrize("options", [{}, {"search": "tpe"}, {"time_budget": 60}])
@pytest.mark.parametrize("values", [stats.randint(0, 3), [0, 1, 2, 1]])
def test_a_small_space_is_used_up_and_no_setting_is_fitted_twice(values, options, fits):
    space = {"value": values, "other": [1, 1.0]}
    fitted = pe.Tuned(Guess(), space=space, metric="mse", n_candidates=50, inner="dev", **options).fit(FRAME, **TASK)
    assert sorted(map(str, (fit[:2] for fit in fits[:-1]))) == sorted(str((a, b)) for a in range(3) for b in (1, 1.0))
    assert fitted.leaderboard.height == 6


def test_a_value_listed_twice_is_in_the_scores_twice_and_on_the_leaderboard_once(fits):
    fitted = pe.Tuned(Guess(), {"value": [2, 2, 0, 1]}, metric="mse", inner="dev").fit(FRAME, **TASK)
    assert fitted.scores["value"].n_unique() == len(fits) - 1 == 3
    assert fitted.scores["param_value"].to_list() == [2, 2, 0, 1]
    assert fitted.leaderboard["param_value"].to_list() == [0, 1, 2]


def test_a_vast_grid_is_drawn_from_without_being_listed():
    assert len(drawn([{"value": range(10**5), "other": range(10**5)}], 7)) == 7


def test_a_search_pickles_and_draws_the_same_again():
    tuned = pe.Tuned(Guess(), {"value": stats.norm()}, metric="mse", n_candidates=3, search="tpe", inner="dev")
    fitted = pickle.loads(pickle.dumps(tuned.fit(FRAME, **TASK)))
    again = pickle.loads(pickle.dumps(tuned)).fit(FRAME, **TASK)
    assert again.leaderboard.drop("seconds").equals(fitted.leaderboard.drop("seconds"))


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"value": stats.norm()}, {}, "Pass n_candidates= or time_budget="),
        ({"value": stats.loguniform}, {"n_candidates": 2}, 'nothing can be drawn from the distribution of "value"'),
        ({"value": stats.loguniform(0, 1)}, {"n_candidates": 2}, "nothing can be drawn"),
        ({"valve": stats.norm()}, {"time_budget": 2}, 'no parameter "valve"'),
        ({"value": [1]}, {"n_candidates": 0}, "at least 1"),
        ({"value": [1]}, {"time_budget": np.nan}, "seconds above 0"),
        ({"value": [1]}, {"time_budget": "1m"}, "seconds above 0"),
        ({"value": [1]}, {"search": "tpe"}, "when to stop"),
        ({"value": [1]}, {"race": True, "inner": "dev"}, "has only one"),
        ({"value": [1]}, {"storage": 3}, "a file's path"),
    ],
)
def test_a_search_that_cannot_run_is_refused_at_once(space, options, message):
    with pytest.raises(pe.InputError, match=f"^Tuned: .*{message}"):
        pe.Tuned(Guess(), space, metric="mse", **options)


@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ({"value": range(10**4), "other": range(10**4)}, {}),
        ({"value": range(10**8)}, {"n_candidates": 3}),
        ({"value": stats.uniform()}, {"n_candidates": 10**8}),
    ],
)
def test_a_search_too_large_to_list_is_refused(grid, options):
    with pytest.raises(pe.InputError, match=r"1,000,000.*n_candidates="):
        pe.Tuned(Guess(), grid, metric="mse", **options)
