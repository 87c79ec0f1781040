import numpy as np
import polars as pl

import plframe_eval as pe


def pairs(columns, folds):
    return [(train.tolist(), test.tolist()) for train, test in pe.indices(pl.DataFrame(columns), folds)]


def test_cold_start_tests_every_row_once_on_strangers():
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"user": random.integers(0, 30, 400), "item": random.integers(0, 30, 400)})
    by_user, by_item = pe.kfold(3, group="user"), pe.hash_fold("item", 2)

    def leaks(folds):
        return any(set(a[key]) & set(b[key]) for a, b in pe.train_test(frame, folds) for key in ("user", "item"))

    assert leaks(by_user)
    assert leaks(by_item)
    assert not leaks(pe.cold_start_splits(by_user, by_item))
    assert sorted(row for _, test in pairs(frame, pe.cold_start_splits(by_user, by_item)) for row in test) == list(
        range(400)
    )
