import numpy as np
import polars as pl

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import inner_plan, resolve


def pairs(columns, folds):
    return [(train.tolist(), test.tolist()) for train, test in pe.indices(pl.DataFrame(columns), folds)]


def test_the_bootstrap_trains_on_the_draws_and_tests_the_rest():
    frame = pl.DataFrame({"x": range(40)})
    weights = frame.select(pe.bootstrap_weight(seed=4)).to_series().to_numpy()
    first, second = pairs(frame, pe.bootstrap_splits(2, seed=4))
    assert first == (np.repeat(np.arange(40), weights).tolist(), np.flatnonzero(weights == 0).tolist())
    assert second not in (first, pairs(frame, pe.bootstrap_splits(1, seed=5))[0])


def test_repeats_follow_each_other():
    frame, sizes = pl.DataFrame({"x": range(30)}), {"train": 20, "test": 10}
    assert pairs(frame, [pe.kfold(2), pe.holdout(sizes)]) == pairs(frame, pe.kfold(2)) + pairs(frame, pe.holdout(sizes))
    assert pairs(frame, pe.repeated_splits(2, 3, seed=1))[:3] == pairs(frame, pe.kfold(3, seed=1))
    assert len({tuple(test) for _, test in pairs(frame, pe.repeated_splits(4, sizes=sizes))}) == 4


def test_a_draw_of_few_groups_has_an_inner_fold_for_each():
    frame = pl.DataFrame({"g": np.arange(40) % 4})
    plan = resolve(frame, pe.bootstrap_splits(10, group="g"))
    assert [len(inner_plan(split)) for split in plan] == [frame["g"][split.rows("fit")].n_unique() for split in plan]
