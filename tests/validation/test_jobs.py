import signal
import threading

import dask
import joblib
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, as_completed
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, RegressorMixin

import plframe_eval as pe
from plframe_eval.errors import concerning, warn
from plframe_eval.validation import jobs

FRAME = pl.DataFrame({"x": range(8), "y": 0.0, "fold": [0, 1] * 4})
OPTIONS = {"features": "x", "target": "y", "folds": "fold", "metrics": "mae"}
# The seconds after which a test that waits for another thread fails, and does not hang.
PATIENCE = 60


class Settings(RegressorMixin, BaseEstimator):
    """Predicts the sum of a setting as it was when fitting and as it is when predicting."""

    def fit(self, x, y):
        self.memory_ = get_config()["working_memory"]
        return self

    def predict(self, x):
        return np.full(len(x), self.memory_ + get_config()["working_memory"])


def cluster(n_workers):
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, processes=False, dashboard_address=None)


def test_threads_and_lazy_predictions_keep_scikit_learns_settings(engine):
    with config_context(working_memory=3):
        assert pe.cross_validate(FRAME, Settings(), n_jobs=2, **OPTIONS).scores["value"].to_list() == [6, 6]
        lazy = pe.Estimator(Settings()).fit(FRAME, features="x", target="y").predict(FRAME.lazy())
    assert lazy.collect(engine=engine)["prediction"].unique().to_list() == [6]


def test_a_worker_that_starts_late_gets_the_fits_and_the_settings(monkeypatch):
    with cluster(0) as workers, Client(workers, timeout=1) as client, config_context(working_memory=3):

        def start_a_worker_and_wait(*arguments, **options):
            assert not client.scheduler_info()["workers"]
            workers.scale(1)
            return as_completed(*arguments, **options)

        # Every fit has been submitted by the time that the call waits for them.
        monkeypatch.setattr("distributed.as_completed", start_a_worker_and_wait)
        assert pe.cross_validate(FRAME, Settings(), client=client, **OPTIONS).scores["value"].to_list() == [6, 6]


@pytest.mark.slow
def test_the_fits_survive_the_loss_of_the_only_worker(tmp_path):
    class DiesOnce:
        def fit(self, x, y):
            import os

            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)

        def predict(self, x):
            return [2.0] * len(x)

    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as workers, Client(workers) as client:
        assert pe.cross_validate(FRAME, DiesOnce(), client=client, **OPTIONS).scores["value"].to_list() == [2, 2]
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("cores", [1, 3])
def test_every_core_means_those_that_may_be_used(cores, monkeypatch):
    monkeypatch.setattr(jobs, "usable_cores", lambda: cores)
    together = threading.Barrier(cores, timeout=PATIENCE)

    def meet(_):
        together.wait()
        return threading.get_ident()

    assert len(set(jobs.run(meet, range(6), n_jobs=-1, progress=None))) == cores


def test_results_come_in_the_order_of_the_jobs_and_on_threads_whatever_joblib_is_set_to():
    second_is_done = threading.Event()

    def work(job):
        assert job or second_is_done.wait(PATIENCE)
        second_is_done.set()
        return job

    with joblib.parallel_config("sequential"):
        assert jobs.run(work, range(2), n_jobs=2, progress=None) == [0, 1]


def test_the_first_failure_in_order_is_raised_with_its_cause_and_later_jobs_do_not_start():
    started, third_has_started = [], threading.Event()

    def work(job):
        started.append(job)
        if job == 2:
            third_has_started.set()
            raise ZeroDivisionError
        if job == 0:
            assert third_has_started.wait(PATIENCE)
            raise KeyError("first") from OSError("cause")
        return job

    finished = {}
    with pytest.raises(KeyError, match="first") as caught:
        jobs.run(work, range(9), n_jobs=2, progress=None, finished=finished)
    assert isinstance(caught.value.__cause__, OSError)
    assert sorted(started) == [0, 1, 2]
    assert finished == {1: 1}


def test_a_warning_on_a_thread_names_the_call():
    with pytest.warns(pe.InputWarning, match="^call: careful"), concerning("call"):
        jobs.run(warn, ["careful"] * 2, n_jobs=2, progress=None)


@pytest.mark.slow
def test_a_fit_that_keeps_killing_its_worker_loses_no_other(tmp_path):
    class Dies:
        def fit(self, x, y):
            import os

            if 1 not in x["x"]:
                os._exit(1)

        def predict(self, x):
            return [2.0] * len(x)

    options = OPTIONS | {"folds": pl.col("x") % 4}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, **local) as workers,
        Client(workers) as client,
    ):
        with pytest.warns(pe.InputWarning, match="failed on split 1 .*worker that ran it died"):
            cv = pe.cross_validate(FRAME, Dies(), client=client, on_failure="warn", **options)
        assert cv.scores["value"].to_list() == [2, None, 2, 2]
        with pytest.raises(pe.InputError, match=r"failed on split 1 .*died") as caught:
            pe.cross_validate(FRAME, Dies(), client=client, **options)
        assert caught.value.partial.scores["value"][0] == 2


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_keeps_the_finished_fits(n_jobs):
    class Interrupted:
        def fit(self, x, y):
            if 2 not in x["x"]:
                signal.raise_signal(signal.SIGINT)

        def predict(self, x):
            return [2.0] * len(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        pe.cross_validate(FRAME, Interrupted(), n_jobs=n_jobs, **OPTIONS | {"folds": "x"})
    assert caught.value.partial.scores["value"].to_list()[:2] == [2, 2]


def test_ctrl_c_waits_for_the_jobs_that_have_begun(monkeypatch):
    together, is_waiting, join = threading.Barrier(2, timeout=PATIENCE), threading.Event(), threading.Thread.join
    workers, finished = set(), {}

    def noting_join(thread, *arguments):
        if thread in workers:
            is_waiting.set()
        join(thread, *arguments)

    def work(job):
        workers.add(threading.current_thread())
        if job < 2:
            together.wait()
        return is_waiting.wait(PATIENCE) if job else signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(threading.Thread, "join", noting_join)
    with pytest.raises(KeyboardInterrupt):
        jobs.run(work, range(20), n_jobs=2, progress=None, finished=finished)
    assert finished[1]
    assert max(finished) <= 2


def test_workers_stream_the_files_that_the_client_listed(client, tmp_path, monkeypatch):
    (folder := tmp_path / "run[1]").mkdir()
    FRAME.with_columns(y=pl.col("x") ** 2).write_parquet(folder / "rows.parquet")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("plframe_eval.models.data.loading.MOST_COLLECTED_VALUES", 0)
    expected = pe.cross_validate(pl.read_parquet("rows.parquet"), pe.Linear(), **OPTIONS).scores["value"].to_list()
    for path in ["rows.parquet", "*.parquet"]:
        cv = pe.cross_validate(pl.scan_parquet(path), pe.Linear(), client=client, **OPTIONS)
        assert cv.scores["value"].to_list() == pytest.approx(expected)
    curve = pe.learning_curve(pl.scan_parquet("rows.parquet"), pe.Linear(), sizes=[1], client=client, **OPTIONS)
    assert curve["test"].to_list() == pytest.approx(expected)
