"""Rules that every fold expression keeps, and the ids that users may have stored."""

import hashlib
import os
import pickle
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

SIZES = {"train": 0.6, "dev": 0.15, "test": 0.25}


def table(rows):
    row = np.arange(rows)
    square = (row + 5000) ** 2 * 7919 % 1_000_003
    return pl.DataFrame({"row": row, "user": square % (1 + row % 7001), "y": square % 7 % 3}).with_columns(
        name=pl.format("user-{}@example.com", "user"), day=(pl.col("row") * 7 % 365).cast(pl.Date)
    )


def expressions(user="user", day="day"):
    return {
        "kfold": pe.kfold(5),
        "seeded": pe.kfold(3, seed=2**40),
        "stratified": pe.kfold(5, stratify="y"),
        "in order": pe.kfold(5, stratify="y", shuffle=False),
        "within": pe.kfold(5, within=[user, day]),
        "crossed": pe.kfold(5, within=user, stratify="y"),
        "grouped": pe.kfold(5, group=user),
        "both": pe.kfold(5, group="name", stratify="y"),
        "hashed": pe.hash_fold([user, "name", day], 5),
        "bins": pe.quantile_bins(user, 4),
        "holdout": pe.holdout(SIZES, stratify="y"),
        "holdout of groups": pe.holdout(SIZES, stratify="y", group=user),
        "bootstrap": pe.bootstrap_weight(),
        "bootstrap of groups": pe.bootstrap_weight(group=[user, "y"], stratify="y"),
        "cutoff": pe.time_holdout(day, date(1970, 6, 1), gap="1w"),
        "months": pe.time_fold(day, every="1mo"),
        "periods": pe.time_fold(day, n_splits=4),
        "last": pe.leave_last(day, by=user),
    }


def digests(frame, engine):
    folds = frame.lazy().select(**expressions()).collect(engine=engine)
    words = {column.name: column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy() for column in folds}
    return {name: hashlib.sha256(values.astype("<i4").tobytes()).hexdigest()[:12] for name, values in words.items()}


# Users store these ids. If one changes, the code is wrong, not the value.
PINNED_SMALL = {
    "kfold": "a4122b26dbff",
    "seeded": "d655942c54da",
    "stratified": "89aac4a4e5b6",
    "in order": "92f37a76ed52",
    "within": "4fe4a829ce88",
    "crossed": "33a98a259b40",
    "grouped": "28e3115f98c1",
    "both": "4ce01b018857",
    "hashed": "eaef81a1daf6",
    "bins": "a0f8181795f7",
    "holdout": "1532c59d7d6f",
    "holdout of groups": "5a9598157fd4",
    "bootstrap": "a22c0a60b7e5",
    "bootstrap of groups": "7e5d15e05cdd",
    "cutoff": "bb6831c43b16",
    "months": "2d024570e435",
    "periods": "5e1b9674af7f",
    "last": "c0ff88b6f655",
}
PINNED_LARGE = {
    "kfold": "fc78862ce4b4",
    "seeded": "10db672106fb",
    "stratified": "a9321af5208e",
    "in order": "13ef6276b1ac",
    "within": "419443dc6625",
    "crossed": "798ef8b0883b",
    "grouped": "08ce1711ba3c",
    "both": "3bfc848950ca",
    "hashed": "a08c88f1c397",
    "bins": "7ef6adf4409a",
    "holdout": "4bc4f5927d17",
    "holdout of groups": "aff64f35fb1b",
    "bootstrap": "5eebbd1587e4",
    "bootstrap of groups": "2adcb675b259",
    "cutoff": "de45e2eda7a1",
    "months": "ebd6574390cd",
    "periods": "349593923667",
    "last": "f31121b67049",
}
SMALL, LARGE = table(100), table(150_000)
each_expression = pytest.mark.parametrize("name", expressions())


def test_ids_are_pinned(engine):
    assert digests(SMALL, engine) == PINNED_SMALL


def test_ids_of_many_rows_in_many_chunks_are_pinned():
    assert digests(pl.concat(LARGE.iter_slices(7_919), rechunk=False), "in-memory") == PINNED_LARGE


def test_repeats_and_draws_are_pinned():
    tests = [test.tolist() for _, test in pe.indices(SMALL[:8], [pe.repeated_splits(2, 2), pe.bootstrap_splits(2)])]
    assert tests == [[0, 1, 2, 5], [3, 4, 6, 7], [1, 2, 6, 7], [0, 3, 4, 5], [2, 3, 4, 7], [5, 6, 7]]


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 5])
def test_streamed_ids_are_the_same_on_any_thread_count(threads, tmp_path):
    LARGE.write_parquet(tmp_path / "rows.parquet", row_group_size=10_000)
    script = "import sys, runpy, polars; print(runpy.run_path(sys.argv[1])['digests'](polars.scan_parquet(sys.argv[2]), 'streaming'))"  # noqa: E501
    printed = subprocess.check_output(
        [sys.executable, "-c", script, __file__, tmp_path / "rows.parquet"],
        env={**os.environ, "POLARS_MAX_THREADS": str(threads)},
        text=True,
    )
    assert printed.strip() == str(PINNED_LARGE)


@each_expression
def test_later_steps_do_not_change_ids(name, engine):
    fold, odd = expressions()[name].alias("f"), pl.col("row") % 2 == 1
    whole, query = SMALL.with_columns(fold), SMALL.lazy().with_columns(fold)
    for step in (lambda rows: rows.filter(odd), lambda rows: rows.head(9), lambda rows: rows.tail(9).select("f")):
        assert step(query).collect(engine=engine).equals(step(whole))
    chosen = SMALL.lazy().filter(fold == whole["f"][1]).filter(odd).collect(engine=engine)
    assert chosen.equals(whole.filter(odd, f=whole["f"][1]).drop("f"))


@each_expression
def test_an_earlier_filter_and_over_split_only_their_own_rows(name, engine):
    fold, odd = expressions()[name], pl.col("row") % 2 == 1
    alone = SMALL.filter(odd).select(fold)
    assert SMALL.lazy().filter(odd).select(fold).collect(engine=engine).equals(alone)
    assert SMALL.lazy().select(fold.over(odd)).collect(engine=engine)[1::2].equals(alone)


@pytest.mark.parametrize("names", [("*", "^x$"), ("^x$", "*"), ("", "fold"), ("len", "literal")])
def test_names_are_literal(names):
    renamed = SMALL.rename(dict(zip(("user", "day"), names, strict=True))).lazy()
    assert renamed.select(**expressions(*names)).collect().equals(SMALL.select(**expressions()))


def test_expressions_pickle():
    assert SMALL.select(**pickle.loads(pickle.dumps(expressions()))).equals(SMALL.select(**expressions()))


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize(
    "fold",
    [
        pe.kfold(2, stratify="k"),
        pe.kfold(2, group=["row", "k"]),
        pe.kfold(2, within="k"),
        pe.hash_fold("k", 2),
        pe.hash_fold(pl.struct("row", "k"), 2),
        pe.quantile_bins("k", 2),
        pe.holdout({"a": 0.5, "b": 0.5}, group="k"),
        pe.bootstrap_weight(group="k"),
        pe.time_holdout("k", 2),
        pe.leave_last("row", by="k"),
    ],
)
def test_null_and_nan_are_errors_that_name_the_column(fold, missing, engine):
    with pytest.raises(pe.InputError, match='"k" has 1 null or NaN value'):
        pl.LazyFrame({"k": [1.0, 2.0, missing, 1.0], "row": range(4)}).with_columns(fold).collect(engine=engine)


@each_expression
def test_no_rows_give_no_ids_or_a_clear_error(name, engine):
    query = SMALL.lazy().filter(pl.col("row") < 0).select(expressions()[name])
    if name in ("hashed", "bins", "bootstrap", "bootstrap of groups", "months"):
        assert query.collect(engine=engine).equals(SMALL.select(expressions()[name]).clear())
    else:
        with pytest.raises(pe.InputError):
            query.collect(engine=engine)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (pl.all(), "several columns"),
        (pl.lit(1), "one value per row"),
        (pl.col("name").str.split("@"), "cannot be a key"),
    ],
)
def test_what_is_not_one_key_per_row_is_refused(key, message):
    with pytest.raises(pe.InputError, match=message):
        SMALL.select(pe.kfold(2, group=key))
