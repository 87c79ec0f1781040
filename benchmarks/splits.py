"""Fold ids beside scikit-learn's splitters, and the memory of a streamed `hash_fold`."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

import plframe_eval as pe
from benchmarks.harness import MIB, best_time, heading, in_fresh_process, report, report_memory

FOLDS = 5


def make_rows(rows, groups):
    """Groups of very different sizes, each with its own rate of positives."""
    random = np.random.default_rng(0)
    popularity = random.lognormal(0, 1, groups)
    group = np.concatenate([np.arange(groups), random.choice(groups, rows - groups, p=popularity / popularity.sum())])
    random.shuffle(group)
    return pl.DataFrame({"group": group, "y": (random.random(rows) < random.beta(1, 9, groups)[group]).astype(int)})


def spread(frame, fold, by):
    """The most by which two folds differ in rows, within any value of `by`."""
    counts = frame.with_columns(fold=fold).group_by("fold", key=by).len()
    return counts.group_by("key").agg(pl.col("len").max() - pl.col("len").min())["len"].max()


def race(work, frame, splitter, *, stratify=None, group=None, at_least=None):
    y, groups = frame["y"].to_numpy(), None if group is None else frame[group].to_numpy()
    ours, ids = best_time(lambda: frame.select(pe.kfold(FOLDS, stratify=stratify, group=group)).to_series())
    theirs, tests = best_time(lambda: [test for _, test in splitter.split(y, y, groups)], repeats=3)

    their_ids = np.empty(frame.height, np.int32)
    for fold, test in enumerate(tests):
        their_ids[test] = fold
    by = pl.lit(0) if stratify is None else pl.col(stratify)
    assert spread(frame, ids, by) <= max(spread(frame, pl.Series(their_ids), by), 1), "our folds are less even"
    if group is not None:
        assert frame.select(group, ids).n_unique() == frame[group].n_unique(), "a group is in two folds"
    report(work, ours, type(splitter).__name__, theirs, at_least=at_least)


def streamed(folder, rows):
    source, target = Path(folder) / f"{rows}.parquet", Path(folder) / "folds.parquet"
    return lambda: pl.scan_parquet(source).with_columns(pe.hash_fold("user", FOLDS)).sink_parquet(target)


def stream(folder, rows):
    users = pl.DataFrame({"user": np.random.default_rng(0).integers(0, 10**7, 10**6)}).lazy()
    pl.concat([users] * (rows // 10**6)).sink_parquet(Path(folder) / f"{rows}.parquet")
    measured = in_fresh_process(streamed, folder, rows)
    counts = pl.scan_parquet(Path(folder) / "folds.parquet").group_by("fold").len().collect()["len"]
    assert counts.sum() == rows
    assert counts.max() < 1.01 * rows / FOLDS
    return measured


def main():
    heading("Splits", "scikit-learn")
    large, shuffled = make_rows(10_000_000, 200_000), {"shuffle": True, "random_state": 0}
    race("5 folds, 10M rows", large, KFold(FOLDS, **shuffled))
    race("Stratified, 10M rows", large, StratifiedKFold(FOLDS, **shuffled), stratify="y", at_least=2)
    race("200,000 groups, 10M rows", large, GroupKFold(FOLDS), group="group", at_least=2)
    race("200,000 groups, 1M rows", make_rows(1_000_000, 200_000), GroupKFold(FOLDS), group="group", at_least=2)
    both = {"stratify": "y", "group": "group", "at_least": 10}
    race("Stratified, 20,000 groups, 1M rows", make_rows(1_000_000, 20_000), StratifiedGroupKFold(FOLDS), **both)

    with tempfile.TemporaryDirectory() as folder:
        small, big = stream(folder, 10_000_000), stream(folder, 100_000_000)
    report_memory(
        f"`hash_fold`, Parquet to Parquet, 100M rows in {big['seconds']:.3g} s",
        big["peak"],
        f"10M rows, {small['peak'] / MIB:,.0f} MiB",
        limit=1.25 * small["peak"],
    )


if __name__ == "__main__":
    main()
