from datetime import datetime

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import inner_plan, resolve


def pairs(columns, folds):
    return [(train.tolist(), test.tolist()) for train, test in pe.indices(pl.DataFrame(columns), folds)]


def test_a_fold_expression_is_computed_once():
    calls = []
    fold = pl.col("x").map_batches(lambda x: calls.append(len(x)) or x % 4, pl.Int64)
    for split in resolve(pl.LazyFrame({"x": range(20)}), fold):
        assert len(inner_plan(inner_plan(split)[0])) == 2
    assert calls == [20]


def test_a_query_whose_order_can_change_is_run_once():
    runs = []

    def shuffled():
        runs.append(None)
        return pl.DataFrame({"g": np.random.default_rng(len(runs)).permutation(100) % 10})

    [(train, test), _] = pe.train_test(pl.defer(shuffled, schema={"g": pl.Int64}), pe.kfold(2, group="g"))
    assert not set(train.collect()["g"]) & set(test.collect()["g"])
    assert len(runs) == 1


def test_a_plan_is_for_frames_of_its_own_height():
    frame, folds = pl.DataFrame({"x": range(50)}), [pe.kfold(2), pe.bootstrap_splits(1)]
    plan = resolve(frame, folds)
    assert pairs(frame, plan) == pairs(frame, folds)
    with pytest.raises(pe.InputError, match="for 50 rows, not 10"):
        pairs(frame[:10], plan)


@pytest.mark.parametrize(
    ("values", "folds", "message"),
    [
        ([0, 1], "F", 'no column "F". Did you mean "f"'),
        ([0, 1], pe.kfold(2, group="g"), 'no column "g"'),
        ([0, 1], 5.0, "such as pe.kfold.*got float"),
        ([0, 1], None, "folds= is needed"),
        ([0, 1], [], "an empty list"),
        ([0, 1], pl.col("f").max(), "one value per row"),
        (pl.Series([], dtype=pl.Int64), "f", "no rows"),
        ([3, 3], "f", "holds only 3"),
        ([0, 1, None], "f", "1 null or NaN"),
        ([True, False], "f", "is Boolean"),
        (["train", "valid", "test"], "f", 'no other name than "dev"'),
        (["Train", "Test"], "f", "Rename the parts"),
        (["train", None], "f", 'needs "train" and "test"'),
        (["2024-01-02", "2024-01-03"], "f", "dates as text"),
        (["2.1.2024", "3.1.2024"], "f", "dates as text"),
        ([0, 1], pe.bootstrap_weight(), "not fold ids"),
        (range(20_001), "f", "20,001 splits, more than the limit"),
        (["a", "b"], pe.forward_splits("f"), "is text"),
        ([1.0, float("nan")], pe.forward_splits("f"), "1 null or NaN"),
        ([1, 2], pe.forward_splits("f", min_train=2), "2 periods.*lower min_train"),
        ([1, 2, 9], pe.forward_splits("f", cutoffs=[2, 9], gap=3), "no training rows.*from 2 after gap"),
        ([1, 5, 6], pe.forward_splits("f", window=1, gap=2), "from 6 after gap. Raise window"),
        ([1, 2], pe.forward_splits("f", known_at=pl.col("f").cast(pl.Date)), "same type"),
        ([1, 2], pe.forward_splits("f", known_at=pl.col("f").shift()), "known_at column.*1 null"),
        (
            [datetime(2024, 1, 1), datetime(2024, 1, 2)],
            pe.forward_splits("f", known_at=pl.col("f").dt.replace_time_zone("UTC")),
            "both a time zone",
        ),
        ([0, 1, 2], pe.cold_start_splits(pl.col("f") // 2, pl.col("f") % 2), "no training rows"),
        ([0], pe.bootstrap_splits(1), "took every row"),
    ],
)
def test_errors_name_the_cause(values, folds, message):
    with pytest.raises(pe.InputError, match=message):
        pairs({"f": values}, folds)
