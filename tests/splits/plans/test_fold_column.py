import polars as pl
import pytest

import plframe_eval as pe


def pairs(columns, folds):
    return [(train.tolist(), test.tolist()) for train, test in pe.indices(pl.DataFrame(columns), folds)]


@pytest.mark.parametrize(
    "ids",
    [
        [10, -1, 10, 3],
        [2.0, 0.0, 2.0, 1.0],
        ["c", "a", "c", "b"],
        pl.Series(["c", "a", "c", "b"], dtype=pl.Categorical),
        pl.Series(["a", "c", "a", "b"], dtype=pl.Enum(["c", "unused", "b", "a"])),
    ],
)
def test_each_fold_is_tested_once_in_fold_order(ids):
    assert pairs({"f": ids}, "f") == [([0, 2, 3], [1]), ([0, 1, 2], [3]), ([1, 3], [0, 2])]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["test", "other", "dev", "train"])])
def test_names_make_one_split_without_null_or_dev_rows(dtype):
    assert pairs({"f": pl.Series(["test", None, "train", "dev"], dtype=dtype)}, "f") == [([2], [0])]
