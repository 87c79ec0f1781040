import signal
import threading
import time

import dask
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, RegressorMixin

import plframe_eval as pe
from plframe_eval.validation import jobs

FRAME = pl.DataFrame({"x": range(8), "y": 0.0, "fold": [0, 1] * 4})
OPTIONS = {"features": "x", "target": "y", "folds": "fold", "metrics": "mae"}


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


def test_a_worker_that_starts_late_gets_the_fits_and_the_settings():
    with cluster(0) as workers, Client(workers, timeout=1) as client, config_context(working_memory=3):
        threading.Timer(0.2, workers.scale, [1]).start()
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
    threads = jobs.run(lambda _: time.sleep(0.02) or threading.get_ident(), range(6), n_jobs=-1, progress=None)
    assert len(set(threads)) == cores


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
