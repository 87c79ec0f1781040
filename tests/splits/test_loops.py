from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict, cross_val_score

import plframe_eval as pe

DATA = pl.DataFrame(
    {"row": range(60), "x": np.sin(np.arange(60)), "y": np.cos(np.arange(60) / 3), "t": np.arange(60) % 6}
)
SCHEMES = [
    pe.kfold(3),
    pe.holdout({"train": 0.5, "dev": 0.25, "test": 0.25}),
    pe.time_holdout("t", 4, gap=1),
    pe.forward_splits("t", gap=1, window=3),
    pe.forward_splits("t", horizon=2, last=3),
    pe.purged_splits("t", n_groups=3, n_test=1, embargo=1),
    pe.bootstrap_splits(2),
    pe.repeated_splits(2, 2),
]


@pytest.mark.parametrize("folds", SCHEMES)
def test_all_three_agree_lazily_and_eagerly(folds, engine):
    long = pe.expand(DATA, folds)
    assert long.schema == {**DATA.schema, "split": pl.Int32, "role": pl.Enum(["train", "dev", "test"])}
    assert long.equals(long.sort("split", "row"))
    for query in (DATA.lazy(), DATA.lazy().sort("row")):
        assert pe.expand(query, folds).collect(engine=engine).equals(long)
    every = zip(pe.indices(DATA, folds), pe.train_test(DATA, folds), pe.train_test(DATA.lazy(), folds), strict=True)
    for split, pairs in enumerate(every):
        for role, rows, eager, lazy in zip(("train", "test"), *pairs, strict=True):
            assert eager.equals(DATA[rows])
            assert eager.equals(lazy.collect(engine=engine))
            assert eager.equals(long.filter(split=split, role=role).drop("split", "role"))


def test_expand_keeps_dev_rows():
    assert pe.expand(pl.DataFrame({"f": ["dev", None, "test", "train"]}), "f")["role"].to_list() == [
        "dev",
        "test",
        "train",
    ]


def test_expand_is_lazy_and_later_steps_do_not_change_the_split(engine):
    query = pe.expand(DATA.lazy(), pe.kfold(61))
    with pytest.raises(pe.InputError, match="61 folds of 60 rows"):
        query.collect(engine=engine)
    eager, lazy = pe.expand(DATA, pe.kfold(3)), pe.expand(DATA.lazy(), pe.kfold(3))
    for step in (lambda rows: rows.filter(pl.col("t") > 2, role="test").select("y"), lambda rows: rows.slice(55, 10)):
        assert step(lazy).collect(engine=engine).equals(step(eager))


def test_expand_reads_only_the_columns_used():
    query = DATA.lazy().with_columns(costly=pl.col("x").map_batches(lambda x: 1 / 0, pl.Float64))
    assert pe.expand(query, "t").select("y", "role").collect().height == 360


@pytest.mark.parametrize("name", ["split", "role"])
def test_expand_refuses_a_taken_name(name):
    with pytest.raises(pe.InputError, match=f'adds a column "{name}"'):
        pe.expand(DATA.rename({"x": name}), "t")


@pytest.mark.parametrize("name", ["*", "^x$", "", "0"])
def test_names_are_literal(name):
    frame = pl.DataFrame({name: [date(2024, 1, day) for day in (2, 1, 3)], "row": range(3)})
    folds = pe.forward_splits(name, gap="1d", known_at=name)
    for query in (frame.lazy(), frame.lazy().sort("row")):
        assert pe.expand(query, folds).collect().columns == [name, "row", "split", "role"]
        assert pe.train_test(query, folds)[0][0].collect().rows() == [(date(2024, 1, 1), 1)]


def test_pandas_and_arrow_count_as_eager():
    for frame in (DATA.to_pandas(), DATA.to_arrow()):
        assert pe.expand(frame, "t").equals(pe.expand(DATA, "t"))
        assert pe.train_test(frame, "t")[-1][1].equals(DATA.filter(t=5))


def test_pairs_slice():
    assert [test["t"][0] for _, test in pe.train_test(DATA, "t")[4:]] == [4, 5]


def test_indices_work_as_cv_in_scikit_learn():
    x, y, ours, theirs = DATA.select("x"), DATA["y"], pe.indices(DATA, "t"), PredefinedSplit(DATA["t"])
    for score in (cross_val_score, cross_val_predict):
        assert score(Ridge(), x, y, cv=ours).tolist() == score(Ridge(), x, y, cv=theirs).tolist()
    searches = [GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=cv).fit(x, y) for cv in (ours, theirs)]
    assert searches[0].best_score_ == searches[1].best_score_


def test_row_numbers_of_a_lazy_join_are_refused():
    with pytest.raises(pe.InputError, match="Collect it first"):
        pe.indices(DATA.lazy().join(DATA.lazy(), on="row"), "t")


@pytest.mark.parametrize("folds", ["id", pe.forward_splits("id"), pe.kfold(20_000)])
def test_a_split_per_row_of_a_large_frame_is_refused(folds):
    frame = pl.DataFrame({"id": range(20_000)})
    with pytest.raises(pe.InputError, match=r"splits of 20,000 rows would make about .* limit is 100,000,000"):
        pe.expand(frame, folds)


def test_so_are_its_row_numbers_but_not_its_pairs():
    frame = pl.DataFrame({"id": range(20_000)})
    with pytest.raises(pe.InputError, match="about 400,000,000 rows"):
        pe.indices(frame, "id")
    assert pe.train_test(frame, "id")[7][1].item() == 7


def test_a_draw_that_leaves_nothing_out_has_no_test_rows():
    pairs = pe.train_test(DATA, pe.bootstrap_splits(20, group=pl.col("t") % 3))
    assert len(pairs) == 20
    assert {train["t"].n_unique() + test["t"].n_unique() for train, test in pairs} == {6}
    assert any(test.is_empty() for _, test in pairs)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: pe.train_test(rows, pe.kfold(2)),
        lambda rows: pe.train_test(rows.sort("x"), "t"),
        lambda rows: pe.indices(rows, "t"),
        lambda rows: pe.audit_split(rows, "t", target="y"),
    ],
)
@pytest.mark.parametrize("damaged", ["a", "b"])
def test_a_truncated_file_is_named(tmp_path, call, damaged):
    for name in "ab":
        DATA.write_parquet(tmp_path / f"{name}.parquet")
    path = tmp_path / f"{damaged}.parquet"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(pe.InputError, match=f'{damaged}.parquet" is damaged or cut off'):
        call(pl.scan_parquet(tmp_path / "*.parquet"))


def test_lazy_results_name_a_truncated_file_that_gives_their_schema(tmp_path):
    (tmp_path / "a.parquet").write_bytes(b"PAR1" * 20 + b"cut")
    rows = pl.scan_parquet(tmp_path / "a.parquet")
    for call in (lambda: pe.expand(rows, "t"), lambda: pe.candidates(DATA, rows, user="t", item="row")):
        with pytest.raises(pe.InputError, match=r'a\.parquet" is damaged or cut off'):
            call()
