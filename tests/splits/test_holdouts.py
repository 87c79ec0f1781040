import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plframe_eval as pe


@pytest.mark.parametrize("sizes", [{"train": 50, "test": 30}, {"train": 0.625, "test": 0.375}])
@pytest.mark.parametrize("seed", range(3))
def test_forty_of_each_class_give_twenty_five_of_each(sizes, seed):
    frame = pl.DataFrame({"y": ["A"] * 40 + ["B"] * 40}).with_columns(pe.holdout(sizes, stratify="y", seed=seed))
    assert frame.filter(fold="train")["y"].value_counts().sort("y").rows() == [("A", 25), ("B", 25)]
    assert frame.schema["fold"] == pl.Enum(["train", "test"])


@given(st.lists(st.integers(1, 80), min_size=2, max_size=3), st.integers(1, 30), st.integers(0, 99))
def test_counts_are_exact_and_strata_are_in_proportion(counts, n_strata, seed):
    y = np.random.default_rng(seed).integers(0, n_strata, sum(counts))
    part = pe.holdout(dict(zip("abc", counts, strict=False)), stratify="y", seed=seed).to_physical()
    table = np.zeros((n_strata, len(counts)))
    np.add.at(table, (y, pl.DataFrame({"y": y}).select(part).to_series().to_numpy()), 1)
    assert table.sum(axis=0).tolist() == counts
    assert np.abs(table - np.outer(table.sum(axis=1), counts) / sum(counts)).max() < len(counts) - 1


@pytest.mark.parametrize(
    ("shares", "rows", "counts"),
    [
        ((0.6, 0.2, 0.2), 10, [6, 2, 2]),
        ((0.7, 0.2, 0.1), 10, [7, 2, 1]),
        ((1 / 3, 1 / 3, 1 / 3), 10, [4, 3, 3]),
        ((0.29, 0.71), 100, [29, 71]),
        ((0.7, 1 - 0.7), 5, [4, 1]),
        ((0.7, 0.3), 5, [4, 1]),
    ],
)
def test_shares_round_by_largest_remainder(shares, rows, counts):
    parts = pl.DataFrame({"x": range(rows)}).select(pe.holdout(dict(zip("abc", shares, strict=False))))
    assert np.bincount(parts["fold"].to_physical()).tolist() == counts


def test_groups_stay_whole_and_meet_the_shares_with_users_of_every_size():
    sizes = np.ceil(np.random.default_rng(0).lognormal(2, 1, 2000)).astype(int)
    frame = pl.DataFrame({"g": np.repeat(np.arange(2000), sizes)})
    frame = frame.with_columns(pe.holdout({"train": 0.7, "dev": 0.1, "test": 0.2}, group="g"))
    assert frame.n_unique() == 2000
    parts = frame.group_by("fold").agg(pl.len() / frame.height, pl.col("g").n_unique() / 2000).sort("fold")
    assert parts["len"].to_list() == pytest.approx([0.7, 0.1, 0.2], abs=1e-3)
    assert parts["g"].to_list() == pytest.approx([0.7, 0.1, 0.2], abs=0.03)


def test_a_small_share_still_gets_a_group():
    frame = pl.DataFrame({"g": [0, 1, 2] * 50})
    assert frame.select(pe.holdout({"a": 0.96, "b": 0.02, "c": 0.02}, group="g")).n_unique() == 3


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ({"train": 0.7, "test": 0.2}, {}, "add up to 0.9, not 1"),
        ({"train": 7, "test": 0.3}, {}, "add up to 7.3"),
        ({"train": 7, "test": 2}, {}, "9 rows, but there are 10"),
        ({"train": 0.99, "test": 0.01}, {}, 'leaves "test" empty'),
        ({"train": 1.5, "test": -0.5}, {}, "above 0"),
        ({"train": float("nan"), "test": 0.5}, {}, "above 0"),
        (0.2, {}, "at least two parts"),
        ({"train": 4, "dev": 3, "test": 3}, {"group": "g"}, "3 parts of 2 groups"),
    ],
)
def test_sizes_that_cannot_be_met(sizes, options, message):
    with pytest.raises(pe.InputError, match=message):
        pl.DataFrame({"g": [0, 1] * 5}).select(pe.holdout(sizes, **options))


def test_bootstrap_weights_are_counts_of_n_draws():
    weights = pl.DataFrame({"x": range(100_000)}).select(pe.bootstrap_weight()).to_series().to_numpy()
    assert weights.sum() == 100_000
    assert np.bincount(weights)[:4] / 100_000 == pytest.approx(np.exp(-1) / np.array([1, 1, 2, 6]), abs=0.005)


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(0, 99))
def test_the_bootstrap_keeps_strata_and_draws_whole_groups(groups, seed):
    frame = pl.DataFrame({"g": groups}).with_columns(y=pl.col("g") % 3)
    by_group = pe.bootstrap_weight(group="g", stratify="y", seed=seed)
    rows = frame.with_columns(w=pe.bootstrap_weight(stratify="y", seed=seed))
    whole = frame.with_columns(w=by_group).unique()
    assert whole.height == len(set(groups))
    assert whole.sort("g").equals(frame.reverse().with_columns(w=by_group).unique().sort("g"))
    for drawn in (rows, whole):
        assert drawn.select((pl.col("w").sum() == pl.len()).over("y").all()).item()


def test_a_group_in_two_strata_cannot_be_drawn_by_stratum():
    with pytest.raises(pe.InputError, match="1 group with several"):
        pl.DataFrame({"g": [0, 0, 1], "y": [0, 1, 1]}).select(pe.bootstrap_weight(group="g", stratify="y"))
