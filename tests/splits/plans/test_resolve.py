from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import inner_plan, resolve
from plframe_eval.splits.plans.schemes import columns_read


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


def test_a_day_is_never_on_both_sides():
    days = pl.Series([2, 1, 1, 2, 1, 2])
    wanted = [([1, 2, 4], [0, 3, 5])]
    assert pairs({"day": days}, pe.forward_splits("day", n_splits=1)) == wanted
    assert pairs({"day": days.cast(pl.Date)}, "day") == wanted


@given(
    st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 12)), min_size=12, max_size=60),
    st.integers(1, 9),
    st.integers(1, 3),
    st.none() | st.integers(1, 5),
    st.none() | st.integers(0, 8),
    st.booleans(),
)
@settings(max_examples=150)
def test_forward_splits_follow_the_definition(rows, every, min_train, window, gap, use_known):
    t, delay = np.array(rows).T
    known, start = t + delay * use_known, t // every * every
    starts, wanted = sorted(set(start)), []
    for place in range(min_train, len(starts)):
        recent = np.isin(start, starts[:place][-(window or place) :])
        train = recent & (t < starts[place] - (gap or 0)) & (known < starts[place])
        if train.any() or wanted:
            wanted.append((np.flatnonzero(train).tolist(), np.flatnonzero(start == starts[place]).tolist()))

    options = {"min_train": min_train, "window": window, "known_at": "known" if use_known else None}
    numbers = pl.DataFrame({"t": t, "known": known})
    for frame, folds in (
        (numbers, pe.forward_splits("t", every=every, gap=gap, **options)),
        (numbers.cast(pl.Date), pe.forward_splits("t", every=f"{every}d", gap=gap and f"{gap}d", **options)),
    ):
        if wanted and all(train for train, _ in wanted):
            assert pairs(frame, folds) == wanted
        else:
            with pytest.raises(pe.InputError, match=r"no training rows|none is left to test"):
                pairs(frame, folds)


def test_n_splits_counts_the_splits_after_min_train():
    found = pairs({"t": range(10)}, pe.forward_splits("t", n_splits=2, min_train=3))
    assert found == [(list(range(6)), [6, 7]), (list(range(8)), [8, 9])]


def test_float_steps_survive_rounding():
    found = pairs({"t": [0.2, 0.29, 0.3, 0.35]}, pe.forward_splits("t", every=0.1))
    assert found == [([0, 1], [2, 3])]


def test_an_enum_is_ordered_by_its_categories():
    seasons = pl.Series(["autumn", "spring", "summer"], dtype=pl.Enum(["spring", "summer", "autumn"]))
    assert pairs({"t": seasons}, pe.forward_splits("t")) == [([1], [2]), ([1, 2], [0])]


def test_an_outcome_dated_on_the_first_test_day_is_not_known_yet():
    times = pl.Series([datetime(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 5, 12)])
    known = [date(2024, 1, 4), date(2024, 1, 5), date(9999, 1, 1)]
    for t in (times, times.dt.cast_time_unit("ns").dt.replace_time_zone("Asia/Tokyo")):
        assert pairs({"t": t, "known": known}, pe.forward_splits("t", known_at="known")) == [([0], [2])]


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


def test_a_fold_expression_is_computed_once():
    calls = []
    fold = pl.col("x").map_batches(lambda x: calls.append(len(x)) or x % 4, pl.Int64)
    for split in resolve("test", pl.LazyFrame({"x": range(20)}), fold):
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
    plan = resolve("test", frame, folds)
    assert pairs(frame, plan) == pairs(frame, folds)
    with pytest.raises(pe.InputError, match="for 50 rows, not 10"):
        pairs(frame[:10], plan)


def test_columns_read():
    assert columns_read([pe.kfold(2, group=["a", "b"]), pe.forward_splits("t", known_at="a")]) == ["a", "b", "t"]
    assert columns_read(pl.nth(0)) is None


@pytest.mark.parametrize(
    ("values", "folds", "message"),
    [
        ([0, 1], "F", 'no column "F". Did you mean "f"'),
        ([0, 1], pe.kfold(2, group="g"), 'no column "g"'),
        ([0, 1], 5, "such as pe.kfold.*got int"),
        ([0, 1], None, "folds= is needed"),
        ([0, 1], [], "an empty list"),
        ([0, 1], [(np.array([0]), np.array([1]))], "got ndarray"),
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


def test_a_draw_of_few_groups_has_an_inner_fold_for_each():
    frame = pl.DataFrame({"g": np.arange(40) % 4})
    plan = resolve("test", frame, pe.bootstrap_splits(10, group="g"))
    assert [len(inner_plan(split)) for split in plan] == [frame["g"][split.rows("fit")].n_unique() for split in plan]
