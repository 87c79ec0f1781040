import threading
import time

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
