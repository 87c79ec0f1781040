import numpy as np
import pytest

from plframe_eval.uncertainty.bootstrap.replicates import drawn, jackknife_groups


def test_draws_are_those_of_the_raw_stream_in_whole_numbers():
    words = [int(word) for word in np.random.PCG64(7).random_raw(12)]
    halves = [half for word in words for half in (word % 2**32, word >> 32)]
    picks = [[half * 7 >> 32 for half in halves[8 * draw : 8 * draw + 7]] for draw in range(3)]
    assert drawn(7, range(3), 7).tolist() == [[one.count(unit) for unit in range(7)] for one in picks]


def test_draws_never_change():
    assert drawn(6, range(2), 0).tolist() == [[1, 2, 0, 2, 0, 1], [2, 1, 0, 1, 1, 1]]
    assert jackknife_groups(6, 0).tolist() == [4, 5, 1, 2, 0, 3]


@pytest.mark.parametrize("units", [5, 1001, 40_000])
def test_a_draw_is_the_same_in_any_range(units):
    counts = drawn(units, range(70), 3)
    assert (counts.sum(axis=1) == units).all()
    assert (counts[33:69] == drawn(units, range(33, 69), 3)).all()
    assert (counts != drawn(units, range(70), 4)).any()


def test_counts_are_multinomial():
    counts = drawn(10, range(40_000), 0)
    assert counts.mean(axis=0) == pytest.approx(1, abs=0.02)
    assert np.cov(counts.T) == pytest.approx(np.eye(10) - 0.1, abs=0.03)
