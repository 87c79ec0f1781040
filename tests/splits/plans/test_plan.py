import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import enough
from plframe_eval.splits.plans.resolve import inner_plan, resolve

RANDOM = np.random.default_rng(0)
DATA = pl.DataFrame(
    {
        "row": range(600),
        "user": RANDOM.integers(0, 60, 600),
        "item": RANDOM.integers(0, 40, 600),
        "day": RANDOM.integers(0, 100, 600),
        "y": RANDOM.integers(0, 2, 600),
    }
).with_columns(known=pl.col("day") + pl.col("item") % 15)
THREE_WAY = pe.holdout({"train": 0.6, "dev": 0.2, "test": 0.2})
SCHEMES = {
    "kfold": pe.kfold(5, stratify="y"),
    "groups": pe.kfold(5, group="user"),
    "repeats": pe.repeated_splits(2, 4, group="user"),
    "forward": pe.forward_splits("day", every=10, min_train=6, gap=3, known_at="known"),
    "sliding": pe.forward_splits("day", every=10, min_train=6, window=5, gap=3),
    "backtest": pe.forward_splits("day", every=5, horizon=3, last=2, gap=3, known_at="known"),
    "dated backtest": pe.forward_splits(pl.col("day").cast(pl.Date), every="1w", horizon="10d", window="60d", last=2),
    "purged": pe.purged_splits("day", n_groups=6, n_test=1, known_at=pl.col("day") + 2, embargo=2),
    "cold start": pe.cold_start_splits(pe.kfold(4, group="user"), pe.kfold(4, group="item")),
    "bootstrap": pe.bootstrap_splits(2, group="user"),
}


def pairs(plan):
    return [(split.rows("fit").tolist(), split.rows("test").tolist()) for split in plan]


def nested(plan, depth):
    for split in plan:
        yield split
        # In time order, the first inner splits have too few periods to be split again.
        if depth > 1 and not (split.inside and isinstance(split.layout, Forward) and split is not plan[-1]):
            yield from nested(enough(inner_plan(split)), depth - 1)


def shared(split, column):
    return set(DATA[column][split.rows("fit")]) & set(DATA[column][split.rows("test")])


@pytest.mark.parametrize("name", SCHEMES)
def test_inner_splits_use_only_the_training_rows_at_any_depth(name):
    outer = {0: set(DATA["row"])}
    for split in nested(resolve(DATA, SCHEMES[name]), 3):
        assert split.size("fit") > 0 < split.size("test")
        assert not shared(split, "row")
        outer[len(split.inside) + 1] = set(split.rows("fit"))
        assert {*split.rows("fit"), *split.rows("test")} <= outer[len(split.inside)]


@pytest.mark.parametrize("name", SCHEMES)
def test_sums_per_cell_add_up_to_every_part(name):
    for split in nested(resolve(DATA, SCHEMES[name]), 2):
        per_cell = np.bincount(split.cells.codes, DATA["day"], split.cells.count)
        for part in ("fit", "test"):
            assert split.weights(part) @ per_cell == DATA["day"][split.rows(part)].sum()
            assert split.size(part) == len(split.rows(part))


@pytest.mark.parametrize(
    ("name", "column", "leaks"),
    [
        ("kfold", "user", True),
        ("groups", "item", True),
        ("groups", "user", False),
        ("repeats", "user", False),
        ("bootstrap", "user", False),
        ("cold start", "user", False),
        ("cold start", "item", False),
    ],
)
def test_groups_reach_every_inner_loop(name, column, leaks):
    assert {bool(shared(split, column)) for split in nested(resolve(DATA, SCHEMES[name]), 3)} == {leaks}


def test_four_groups_of_two_stay_whole_when_nested():
    frame = pl.DataFrame({"g": [0, 0, 1, 1, 2, 2, 3, 3]})
    for split in resolve(frame, pe.kfold(4, group="g")):
        tested = sorted(test for _, test in pairs(inner_plan(split)))
        assert tested == [rows for rows in ([0, 1], [2, 3], [4, 5], [6, 7]) if rows != split.rows("test").tolist()]


@pytest.mark.parametrize(("name", "leaks"), [("forward", False), ("backtest", False), ("kfold", True)])
def test_the_gap_and_known_at_reach_every_inner_loop(name, leaks):
    found = set()
    for split in nested(resolve(DATA, SCHEMES[name]), 3):
        start, train = DATA["day"][split.rows("test")].min() // 5 * 5, DATA[split.rows("fit")]
        found |= {train["day"].max() >= start - 3, train["known"].max() >= start}
    assert found == {leaks}


def test_inner_forward_splits_ignore_min_train():
    [split] = resolve(pl.DataFrame({"t": range(5)}), pe.forward_splits("t", min_train=4, gap=1))
    assert pairs([split]) == [([0, 1, 2], [4])]
    assert pairs(inner_plan(split)) == [([0], [2])]


def test_a_plan_for_fewer_rows_drops_the_splits_that_lose_a_side():
    plan = resolve(pl.DataFrame({"t": range(4)}), pe.forward_splits("t")).for_rows(np.array([1, 2, 3]))
    assert pairs(plan) == [([0], [1]), ([0, 1], [2])]
    assert pairs(inner_plan(plan[1])) == [([0], [1])]
    assert pairs(plan.selection("dev")) == [([0, 1], [2])]


def test_dev_selects_and_test_rows_take_no_part():
    plan = resolve(pl.DataFrame({"part": ["test", "train", None, "dev", "train"]}), "part")
    assert pairs(plan) == [([1, 3, 4], [0])]
    assert pairs(inner_plan(plan[0])) == pairs(plan.selection()) == pairs(plan.selection("dev")) == [([1, 4], [3])]


def test_the_next_fold_selects_in_the_light_scheme():
    plan = resolve(pl.DataFrame({"fold": range(4)}), "fold")
    assert [pairs(inner_plan(split).selection("dev")) for split in plan] == [
        [([2, 3], [1])],
        [([0, 3], [2])],
        [([0, 1], [3])],
        [([1, 2], [0])],
    ]
    assert plan.selection() is plan


def test_the_latest_period_selects_in_the_light_scheme():
    plan = resolve(pl.DataFrame({"t": range(4)}), pe.forward_splits("t"))
    assert pairs(plan.selection("dev")) == [([0, 1, 2], [3])]
    assert pairs(inner_plan(plan[2]).selection("dev")) == [([0, 1], [2])]


def test_the_next_block_selects_in_a_cold_start():
    plan = resolve(DATA, SCHEMES["cold start"])
    assert plan[7].label == "user fold 1 with item fold 3"
    assert inner_plan(plan[7]).selection("dev")[0].label == "user fold 2 with item fold 0"


@pytest.mark.parametrize("inner_folds", [None, pe.kfold(3), pe.bootstrap_splits(2)], ids=["own", "kfold", "bootstrap"])
def test_copies_of_a_drawn_row_stay_together(inner_folds):
    [split] = resolve(DATA, pe.bootstrap_splits(1))
    drawn = split.rows("fit")
    renumbered = resolve(DATA[drawn], inner_plan(split, inner_folds).for_rows(drawn))
    for inner, local in zip(inner_plan(split, inner_folds), renumbered, strict=True):
        assert not shared(inner, "row")
        assert inner.rows("test").tolist() == drawn[np.isin(drawn, inner.rows("test"))].tolist()
        for part in ("fit", "test"):
            assert sorted(drawn[local.rows(part)]) == inner.rows(part).tolist()
        for deeper in inner_plan(local, pe.kfold(2)):
            assert not set(drawn[deeper.rows("fit")]) & set(drawn[deeper.rows("test")])


def test_inner_folds_apply_to_the_training_rows():
    [split] = resolve(DATA.lazy(), pe.holdout({"train": 0.8, "test": 0.2}))
    rows, folds = split.rows("fit"), pe.kfold(3, group="user")
    wanted = [(rows[a].tolist(), rows[b].tolist()) for a, b in pe.indices(DATA[rows], folds)]
    assert pairs(inner_plan(split, folds)) == wanted
    assert len(inner_plan(inner_plan(split, folds)[0])) == 2
    assert inner_plan(split, folds) is inner_plan(split, folds)


@pytest.mark.parametrize(
    ("folds", "depth", "advice"),
    [
        (pe.kfold(2), 2, "holding out fold 0;.*Raise n_splits.*inner_folds="),
        (pe.kfold(3), 3, "fold 0, then fold 1;.*Raise n_splits"),
        (pe.holdout({"train": 0.5, "test": 0.5}), 2, '"dev".*inner_folds='),
        (THREE_WAY, 3, "the test rows, then the dev rows"),
        (pe.forward_splits("day"), 2, "Raise min_train"),
        (pe.cold_start_splits(pe.hash_fold("user", 2), pe.hash_fold("item", 5)), 2, "n_splits of both"),
    ],
)
def test_too_few_folds_says_what_to_change(folds, depth, advice):
    plan = resolve(DATA, folds)
    assert list(nested(plan, depth - 1))
    with pytest.raises(pe.InputError, match=f"too few folds.*{advice}"):
        list(nested(plan, depth))
