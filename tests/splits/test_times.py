from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

STEPS = [step % 12 for step in range(60)]
# A type, its first value and its step.
SCALES = [
    (pl.Int8, -120, 20),
    (pl.UInt8, 0, 1),
    (pl.UInt64, 2**64 - 12, 1),
    (pl.Int64, -(2**63), 1),
    (pl.Int128, 2**100, 1),
    (pl.Float32, 0, 0.25),
    (pl.Decimal(10, 2), Decimal(0), Decimal("0.25")),
    (pl.Decimal(38, 0), Decimal(10**20), Decimal(1)),
    (pl.Decimal(38, 2), Decimal(10**20), Decimal(1)),
    (pl.Duration("ms"), timedelta(hours=-4), timedelta(hours=1)),
    (pl.Duration("ns"), timedelta(0), timedelta(days=1)),
]


def splits(dtype, first, step):
    frame = pl.DataFrame({"t": pl.Series([first + at * step for at in STEPS], dtype=dtype), "user": np.arange(60) % 5})
    schemes = [
        "t",
        pe.forward_splits("t", n_splits=3),
        pe.forward_splits("t", every=2 * step),
        pe.forward_splits("t", gap=2 * step, known_at="t"),
        pe.forward_splits("t", cutoffs=[first + 4 * step, first + 8 * step]),
        pe.time_holdout("t", first + 6 * step, gap=2 * step),
        pe.leave_last("t", by="user"),
        pe.quantile_bins("t", 3),
    ]
    for folds in (pe.kfold(3, group="t"), pe.hash_fold("t", 2), pe.bootstrap_splits(2, group="t")):
        assert pe.audit_split(frame, folds, group="t").filter(check="group")["ok"].all()
    return [[(train.tolist(), test.tolist()) for train, test in pe.indices(frame, folds)] for folds in schemes]


@pytest.mark.parametrize(("dtype", "first", "step"), SCALES, ids=str)
def test_every_type_splits_as_small_integers_do(dtype, first, step):
    assert splits(dtype, first, step) == splits(pl.Int64, 0, 1)


def test_a_float32_on_a_step_starts_its_period():
    frame = pl.DataFrame({"t": pl.Series([0.6, 0.65, 0.7, 0.75, 0.9], dtype=pl.Float32)})
    assert [test.tolist() for _, test in pe.indices(frame, pe.forward_splits("t", every=0.1))] == [[2, 3], [4]]


@pytest.mark.parametrize(
    "folds", [pe.forward_splits("t", gap="1d"), pe.forward_splits("t", every=1), pe.time_holdout("t", 1)]
)
def test_durations_need_timedeltas(folds):
    with pytest.raises(pe.InputError, match="must be a timedelta"):
        pe.indices(pl.DataFrame({"t": [timedelta(1), timedelta(2)]}), folds)


@pytest.mark.parametrize("folds", [pe.kfold(3, group="k"), pe.kfold(3, stratify="k"), pe.hash_fold("k", 3), "k"])
def test_a_pandas_category_of_numbers_splits_as_its_numbers(folds):
    frame = pl.DataFrame({"k": STEPS})
    found = pe.expand(frame.to_pandas().astype("category"), folds)
    assert found["role"].equals(pe.expand(frame, folds)["role"])
