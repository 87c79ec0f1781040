"""A result's summary, which is worked out when it is first read."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.validation import assembly

OPTIONS = {"features": ["x"], "target": "y", "folds": "fold", "metrics": ["mae", "r2"]}


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    x, noise, weight = random.random((3, 200))
    return {"x": x, "y": x + noise.cumsum() / 50, "w": weight, "t": np.arange(200), "fold": np.arange(200) % 4}


def test_the_summary_is_worked_out_once_and_only_when_it_is_read(arrays, monkeypatch):
    calls = []
    summary = assembly.summary
    monkeypatch.setattr(assembly, "summary", lambda *arguments: calls.append(1) or summary(*arguments))
    cv = pe.cross_validate(pl.DataFrame(arrays), {"a": pe.Ridge(), "b": pe.Linear()}, **OPTIONS)
    assert (cv.scores.height, cv.oof.height, len(calls)) == (16, 200, 0)
    assert (cv.summary.height, cv.compare().height, len(calls)) == (4, 2, 1)


@pytest.mark.parametrize("changed", ["y", "w", "t"])
def test_a_later_change_to_the_arrays_behind_the_frame_does_not_reach_the_summary(arrays, changed):
    frame = pl.DataFrame(arrays)
    early, late = (pe.cross_validate(frame, pe.Ridge(), sample_weight="w", time="t", **OPTIONS) for _ in range(2))
    expected = early.summary
    np.random.default_rng(1).shuffle(arrays[changed])
    assert np.array_equal(frame[changed], arrays[changed])
    assert_frame_equal(late.summary, expected)


def test_nor_does_a_lost_file_or_a_change_to_the_results_own_tables(arrays, tmp_path):
    path = tmp_path / "rows.parquet"
    pl.DataFrame(arrays).write_parquet(path)
    early, late = (pe.cross_validate(pl.scan_parquet(path), pe.Ridge(), **OPTIONS) for _ in range(2))
    expected = early.summary
    path.unlink()
    late.scores[0, "value"] = 100.0
    late.predictions.drop_in_place("prediction")
    assert_frame_equal(late.summary, expected)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda cv: pickle.loads(pickle.dumps(cv))])
def test_a_copy_of_an_unread_result_has_its_summary(arrays, copied):
    cv = pe.cross_validate(pl.DataFrame(arrays), {"a": pe.Ridge(), "b": pe.Linear()}, **OPTIONS)
    twice_copied = copied(copied(cv))
    assert_frame_equal(twice_copied.summary, cv.summary)
    assert_frame_equal(twice_copied.compare(), cv.compare())


def test_a_users_metric_is_not_left_to_read_a_variable_later(arrays):
    scale = [1.0]

    def scaled_error(y_true, y_pred):
        return (y_true - y_pred).abs().mean() * scale[0]

    metrics = ["mae", pe.metric(scaled_error, higher_is_better=False)]
    cv = pe.cross_validate(pl.DataFrame(arrays), pe.Ridge(), **OPTIONS | {"metrics": metrics})
    scale[0] = 2.0
    of_library, of_user = cv.summary["pooled"]
    assert of_user == pytest.approx(of_library)
