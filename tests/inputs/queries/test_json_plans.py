"""Polars may drop or change the JSON form of a plan. That costs `client=` and a damaged file's name, nothing else."""

from types import SimpleNamespace

import polars as pl
import pytest

import plframe_eval as pe


@pytest.fixture(params=[ValueError("no such format"), TypeError("no such argument"), '{"Scan": {"other": 1}}', "[]"])
def scan(request, monkeypatch, tmp_path):
    def serialize(*_, **__):
        if isinstance(request.param, Exception):
            raise request.param
        return request.param

    monkeypatch.setattr(pl.LazyFrame, "serialize", serialize)
    pl.DataFrame({"y": [0, 1, 0, 1] * 2, "s": [0.1, 0.2, 0.3, 0.4] * 2}).write_parquet(tmp_path / "rows.parquet")
    return pl.scan_parquet(tmp_path / "rows.parquet")


def test_local_work_goes_on(scan):
    assert pe.evaluate(scan, "y", "s", metrics="roc_auc").collect()["value"].item() == 0.75
    folds = pl.int_range(pl.len()) // 4
    result = pe.cross_validate(scan, pe.Linear(), features="s", target="y", folds=folds, metrics="roc_auc")
    assert result.scores["value"].to_list() == [0.75, 0.75]


def test_a_damaged_file_gives_polars_own_error(scan, tmp_path):
    (tmp_path / "rows.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(pl.exceptions.ComputeError, match="parquet"):
        pe.evaluate(scan, "y", "s", metrics="roc_auc").collect()


def test_a_client_is_refused(scan):
    with pytest.raises(pe.InputError, match=r"client= needs the query's plan as JSON.*Leave out client="):
        pe.evaluate(scan, "y", "s", metrics="roc_auc", client=SimpleNamespace(nthreads=dict))
