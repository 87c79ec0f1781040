import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from sklearn.model_selection import KFold

import plframe_eval as pe


def ids(frame, expr):
    return frame.select(expr).to_series().to_numpy()


def unevenness(folds, k, *keys):
    """The most by which two folds' sizes differ for any one key."""
    packed = sum(np.asarray(key) << 20 * at for at, key in enumerate([0 * folds, *keys]))
    key = np.unique(packed, return_inverse=True)[1]
    counts = np.zeros((key.max() + 1, k), int)
    np.add.at(counts, (key, folds), 1)
    return np.ptp(counts, axis=1).max()


def looks_uniform(cells, count):
    return chisquare(np.bincount(cells, minlength=count)).pvalue > 1e-4


@st.composite
def tables(draw):
    k, random = draw(st.integers(2, 7)), np.random.default_rng(draw(st.integers(0, 10**6)))
    n = draw(st.integers(k, 400))
    return pl.DataFrame({name: random.integers(0, draw(st.integers(1, 40)), n) for name in "ab"}), k


@given(tables(), st.sampled_from([[], ["a"], ["a", "b"]]), st.sampled_from(["stratify", "within"]), st.booleans())
@settings(max_examples=40)
def test_sizes_differ_by_at_most_one_overall_and_in_every_stratum(table, columns, argument, shuffle):
    frame, k = table
    folds = ids(frame, pe.kfold(k, shuffle=shuffle, **{argument: columns}))
    assert unevenness(folds, k) <= 1
    assert unevenness(folds, k, *frame.select(columns)) <= 1


@given(tables(), st.booleans())
@settings(max_examples=60)
def test_within_and_stratify_both_hold_at_once(table, shuffle):
    frame, k = table
    folds = ids(frame, pe.kfold(k, within="a", stratify="b", shuffle=shuffle))
    for columns in ([], ["a"], ["b"], ["a", "b"]):
        assert unevenness(folds, k, *frame.select(columns)) <= 1


def test_very_many_strata_are_even_too():
    strata = np.random.default_rng(0).integers(0, 50_000, 200_000)
    folds = ids(pl.DataFrame({"s": strata}), pe.kfold(3, stratify="s"))
    assert unevenness(folds, 3) == unevenness(folds, 3, strata) == 1


def test_without_shuffling_folds_are_scikit_learns_runs():
    frame = pl.DataFrame({"x": range(23)})
    with pytest.warns(UserWarning, match="seed= has no effect with shuffle=False"):
        ours = pe.indices(frame, pe.kfold(5, shuffle=False, seed=9))
    assert [test.tolist() for _, test in ours] == [test.tolist() for _, test in KFold(5).split(range(23))]
    alternating = ids(pl.DataFrame({"y": [0, 1] * 4}), pe.kfold(2, stratify="y", shuffle=False))
    assert alternating.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]


ROWS = pl.DataFrame({"row": range(30_000)})
ROW = pl.col("row")
PATTERNED = {
    "plain": pe.kfold(5),
    "two strata": pe.kfold(5, stratify=ROW % 2),
    "a stratum per row": pe.kfold(5, stratify=ROW),
    "a group per row": pe.kfold(5, group=ROW * 5),
    "counting keys": pe.hash_fold(ROW, 5),
    "multiples of 5": pe.hash_fold(ROW * 5, 5),
    "multiples of 2**48": pe.hash_fold(ROW * 2**48, 5),
    "fractions": pe.hash_fold(ROW / 8, 5),
    "days": pe.hash_fold(ROW.cast(pl.Date), 5),
    "long suffix": pe.hash_fold(pl.format("{}" + "@example.com" * 9, ROW), 5),
    "long prefix": pe.hash_fold(pl.format("x" * 61 + "{}", ROW), 5),
    "two equal keys": pe.hash_fold([ROW, ROW], 5),
    "a grid of keys": pe.hash_fold([ROW // 200, ROW % 200], 5),
}


@pytest.mark.parametrize("name", PATTERNED)
def test_neighbouring_rows_show_no_pattern(name):
    folds = ids(ROWS, PATTERNED[name])
    for lag in (1, 2, 5, 200):
        blocks = folds.reshape(-1, 2, lag)
        assert looks_uniform((blocks[:, 0] * 5 + blocks[:, 1]).ravel(), 25)


def test_the_pattern_check_catches_dealing_in_turn():
    folds = np.arange(30_000) % 5
    assert not looks_uniform(folds[::2] * 5 + folds[1::2], 25)


@pytest.mark.parametrize(("size", "orders"), [(2, 20), (5, 120)])
def test_equal_sized_strata_take_every_order_equally_often(size, orders):
    folds = ids(ROWS, pe.kfold(5, within=ROW // size)).reshape(-1, size)
    assert looks_uniform(np.unique(folds, axis=0, return_inverse=True)[1].ravel(), orders)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pe.kfold(5), pe.kfold(5, seed=1)),
        (pe.hash_fold(ROW, 5), pe.hash_fold(ROW, 5, seed=1)),
        (pe.hash_fold(ROW + 1, 5), pe.hash_fold(ROW, 5, seed=1)),
        (pe.kfold(5, group=ROW), pe.hash_fold(ROW, 5)),
        (pe.kfold(5), pe.holdout(dict.fromkeys("abcde", 0.2)).to_physical()),
    ],
)
def test_seeds_and_functions_are_independent(first, second):
    assert looks_uniform(ids(ROWS, first) * 5 + ids(ROWS, second), 25)


@given(st.lists(st.text(), min_size=1), st.lists(st.text()))
def test_a_key_keeps_its_fold_when_rows_are_added_and_reordered(keys, more):
    alone = ids(pl.DataFrame({"k": keys}), pe.hash_fold("k", 1000))
    among = ids(pl.DataFrame({"k": more + keys[::-1]}), pe.hash_fold("k", 1000))
    assert alone.tolist() == among[::-1][: len(keys)].tolist()


@given(st.lists(st.integers(-5, 30), min_size=1), st.integers(1, 8))
def test_quantile_bins_keep_order_and_ties(values, n):
    pairs = sorted(set(zip(values, ids(pl.DataFrame({"x": values}), pe.quantile_bins("x", n)), strict=True)))
    bins = [number for _, number in pairs]
    assert len(pairs) == len(set(values))
    assert bins == sorted(bins)
    assert 0 <= bins[0] <= bins[-1] < n


def test_quantile_bins_are_equal_in_size_and_part_a_common_value_from_a_rare_one():
    assert unevenness(ids(pl.DataFrame({"x": np.arange(103.0) ** 3}), pe.quantile_bins("x", 10)), 10) == 1
    assert ids(pl.DataFrame({"x": [0] + [1] * 9}), pe.quantile_bins("x", 4)).tolist() == [0] + [2] * 9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.kfold(1), "n_splits must be a whole number of at least 2"),
        (lambda: pe.kfold(2.5), "n_splits must be"),
        (lambda: pe.kfold(2, seed=None), "seed must be"),
        (lambda: pe.kfold(31), "31 folds of 30 rows"),
        (lambda: pe.kfold(3, group="text"), '3 folds of 2 groups in "text"'),
        (lambda: pe.kfold(2, stratify="x"), "30 different values.*quantile_bins"),
        (lambda: pe.hash_fold([], 2), "at least one column"),
        (lambda: pe.quantile_bins("text", 2), '"text" is String'),
    ],
)
def test_requests_that_cannot_be_met(make, message, engine):
    frame = pl.LazyFrame({"x": np.arange(30) / 7, "text": ["a", "b"] * 15})
    with pytest.raises(pe.InputError, match=message):
        frame.with_columns(make()).collect(engine=engine)


def test_groups_are_never_in_runs_and_a_warning_says_so():
    with pytest.warns(UserWarning, match="shuffle= has no effect with group="):
        pe.kfold(2, group="g", shuffle=False)
    with pytest.raises(pe.InputError, match="shuffle must be True or False"):
        pe.kfold(2, shuffle="no")
