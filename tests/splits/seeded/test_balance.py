import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import StratifiedGroupKFold

import plframe_eval as pe


def uneven_groups(count, seed=0):
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(count), np.ceil(random.lognormal(1, 1.2, count)).astype(int))
    return pl.DataFrame({"g": group, "y": random.random(len(group)) < random.beta(1, 3, count)[group]})


def imbalance(folds, y):
    """The range of the fold sizes, and the mean spread of each class's share over the folds."""
    counts = np.zeros((folds.max() + 1, y.max() + 1))
    np.add.at(counts, (folds, y), 1)
    return np.ptp(counts.sum(axis=1)), np.std(counts / counts.sum(axis=0), axis=0).mean()


@given(st.integers(2, 8), st.sampled_from([0, 1, 5, 40, 1500]), st.sampled_from([None, "y"]), st.integers(0, 99))
def test_groups_stay_whole_no_fold_is_empty_and_row_order_does_not_matter(k, extra, stratify, seed):
    fold = pe.kfold(k, group="g", stratify=stratify, seed=seed)
    frame = uneven_groups(k + extra, seed).with_columns(fold)
    assert frame.n_unique(["g", "fold"]) == k + extra
    assert set(frame["fold"]) == set(range(k))
    shuffled = frame[np.random.default_rng(seed).permutation(frame.height)]
    assert shuffled.with_columns(fold).equals(shuffled)


def test_five_groups_fill_five_folds():
    frame = pl.DataFrame({"g": [0, 0, 0, 1, 2, 3, 3, 3, 4], "y": [0, 0, 0, 1, 1, 0, 0, 0, 2]})
    folds = frame.with_columns(pe.kfold(5, group="g", stratify="y")).unique(["g", "fold"])
    assert sorted(folds["fold"]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("target", "k"), [(pl.col("rating") >= 4, 10), (pl.col("rating") * 2 - 1, 5)])
def test_movielens_users_are_balanced_better_than_by_scikit_learn(published, target, k):
    ratings = published("movielens_ratings").with_columns(y=target.cast(pl.Int64))
    y, theirs = ratings["y"].to_numpy(), np.zeros(ratings.height, int)
    for fold, (_, test) in enumerate(StratifiedGroupKFold(k).split(y, y, ratings["userId"].to_numpy())):
        theirs[test] = fold
    for seed in range(3):
        ours = ratings.select(pe.kfold(k, group="userId", stratify="y", seed=seed))["fold"].to_numpy()
        assert np.all(np.less(imbalance(ours, y), imbalance(theirs, y)))


def test_many_groups_are_even_to_the_row():
    frame = uneven_groups(30_000).with_columns(pe.kfold(5, group="g", stratify="y"))
    for rows in (frame, frame.filter("y")):
        assert np.ptp(np.bincount(rows["fold"])) <= 1


def test_a_giant_group_gets_a_fold_to_itself():
    frame = pl.DataFrame({"g": [-1] * 9000 + list(range(4000))}).with_columns(pe.kfold(5, group="g"))
    assert sorted(np.bincount(frame["fold"])) == [1000] * 4 + [9000]


def test_a_rare_class_in_few_groups_reaches_every_fold():
    frame = uneven_groups(5000).with_columns(y=pl.col("g") < 5)
    assert frame.with_columns(pe.kfold(5, group="g", stratify="y")).filter("y")["fold"].n_unique() == 5


def test_within_spreads_each_users_groups():
    frame = pl.DataFrame({"visit": np.arange(1200) // 4, "user": np.arange(1200) // 12})
    assert frame.with_columns(pe.kfold(3, group="visit", within="user")).n_unique(["user", "fold"]) == 300


def test_seeds_give_different_folds_even_when_no_two_groups_are_the_same_size():
    frame = pl.DataFrame({"g": np.repeat(np.arange(100), np.arange(1, 101))})
    folds = [frame.select(pe.kfold(5, group="g", seed=seed))["fold"] for seed in range(20)]
    assert adjusted_rand_score(folds[0], folds[1]) < 0.15
    assert len({fold[-1] for fold in folds}) == 5
