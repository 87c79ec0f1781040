import pickle

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

RNG = np.random.default_rng(0)
ROWS = pl.DataFrame({"flag": RNG.random(3000) < 0.5, "kind": "a", "id": np.arange(3000), "x": RNG.normal(size=3000)})
SIZES = {"train": 0.8, "test": 0.2}
POSITIONAL = {
    "holdout": lambda: pe.holdout(SIZES),
    "kfold": lambda: pe.kfold(5, stratify="flag"),
    "bootstrap_weight": pe.bootstrap_weight,
}


def reordering(frame=ROWS):
    """A query whose every run gives another order, as a join's may."""
    rng = np.random.default_rng(0)
    return frame.lazy().map_batches(lambda rows: rows[rng.permutation(rows.height)], streamable=False)


@pytest.mark.parametrize("name", POSITIONAL)
@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_second_run_in_another_order_is_refused(name, is_numbered, engine):
    query = reordering().with_row_index() if is_numbered else reordering()
    query = query.with_columns(part=POSITIONAL[name]())
    query.collect_schema()
    query.collect(engine=engine)
    with pytest.raises(pe.InputError, match=f"{name}: .* another order"):
        query.select("part").collect(engine=engine)


@pytest.mark.parametrize(
    "columns",
    [
        [*(pl.lit(at).alias(f"constant {at}") for at in range(9)), "id"],
        [pl.col("id").cast(pl.get_index_type()), "flag"],
        [pl.int_range(pl.len()).alias("number"), "id"],
        ["x", pl.int_range(1, pl.len() + 1).alias("number")],
        [
            *((pl.col("id") % at == 0).alias(f"flag {at}") for at in range(2, 7)),
            "id",
            *(pl.lit(True).alias(x) for x in "abcd"),
        ],
    ],
)
def test_another_order_shows_whatever_the_other_columns_hold(columns, engine):
    query = reordering().select(columns).with_columns(pe.holdout(SIZES))
    query.collect(engine=engine)
    with pytest.raises(pe.InputError, match="another order"):
        query.collect(engine=engine)


def test_ids_that_count_up_on_one_run_only_are_no_row_numbers():
    runs = iter([ROWS.select("kind", "id"), ROWS.select("kind", "id").reverse()])
    query = ROWS.lazy().select("kind", "id").map_batches(lambda _: next(runs)).with_columns(pe.holdout(SIZES))
    query.collect()
    with pytest.raises(pe.InputError, match="another order"):
        query.collect()


@pytest.mark.parametrize(
    "step", [lambda q: q.unique(), lambda q: q.join(q, on="id"), lambda q: q.group_by("id").agg(pl.sum("x"))]
)
def test_sides_that_are_collected_apart_never_overlap(step, engine):
    query = step(ROWS.lazy()).with_columns(pe.holdout(SIZES))
    train = query.filter(fold="train").collect(engine=engine)
    try:
        test = query.filter(fold="test").collect(engine=engine)
    except pe.InputError:
        return
    assert not set(train["id"]) & set(test["id"])


def test_the_advice_works():
    for query in [
        reordering().sort("id").with_columns(pe.holdout(SIZES)),
        reordering().with_columns(pe.holdout(SIZES, group="id")),
    ]:
        assert query.collect().sort("id").equals(query.collect().sort("id"))


def test_one_expression_serves_eager_frames_and_the_library_in_any_order():
    folds, backwards = pe.kfold(3), ROWS.reverse()
    expected = ROWS.lazy().select(folds).collect()
    assert backwards.select(folds).equals(expected)
    assert backwards.lazy().select(pickle.loads(pickle.dumps(folds))).collect().equals(expected)
    assert len(pe.train_test(backwards.lazy(), folds)) == 3
    pe.cross_validate(reordering(), pe.Baseline(), target="x", folds=folds, metrics="mae")


def test_a_scan_other_rows_and_windows_are_not_refused(tmp_path, engine):
    ROWS.write_parquet(tmp_path / "rows.parquet", row_group_size=500)
    scan, folds = pl.scan_parquet(tmp_path / "rows.parquet"), pe.kfold(3)
    for query in [scan, scan, scan.head(100), scan.select("flag"), scan.select(pl.col("flag").reverse())]:
        assert query.select(folds).collect(engine=engine).equals(query.collect().select(folds))
    panel = pl.LazyFrame({"day": np.concatenate([RNG.permutation(30) for _ in range(5)]), "shop": np.arange(150) // 30})
    assert panel.select(folds.over("shop")).collect(engine=engine).height == 150


def test_a_query_without_a_column_to_compare_is_split(engine):
    assert pl.DataFrame(height=4).lazy().select(pe.kfold(2)).collect(engine=engine).height == 4
    assert ROWS.lazy().select("flag").group_by("flag").agg(pe.kfold(2)).collect(engine=engine).height == 2
