import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import plframe_eval as pe
from plframe_eval.inputs.queries.steadiness import is_in_memory, is_steady, steadied, steadied_lazily

x, s = pl.col("x"), pl.col("s")
NAMES = ['5" pipe', "a JOIN b", "wt.avg (kg)", "x.shuffle()", 'col("', ")", "*", "", "maintain_order: true"]


def coin(values):
    return pl.Series(np.random.default_rng().random(len(values)) < 0.5)


STEADY = {
    "filters": lambda q: q.filter(x > 0.5, x.is_between(0, 9) | ~s.is_in(["a"]), s.str.contains("a")).drop_nulls(),
    "numbers": lambda q: q.select((-x).abs().log().exp().sqrt().round(1).clip(0, 1).fill_nan(0).fill_null(0) ** 2 // 3),
    "choices": lambda q: q.select(pl.when(x > 1).then(x).otherwise(0).cast(pl.Int8), s.replace("a", "b")),
    "text": lambda q: q.select(pl.concat_str(s, s).str.to_date().dt.year(), b=s.cast(pl.Enum(["a", "b"]))),
    "columns": lambda q: q.rename({"s": "t"}).with_columns(cs.numeric() * 2, z=pl.sum_horizontal(x, x)).drop("t"),
    "structs": lambda q: q.select(a=pl.struct(x, s), b=pl.concat_list(x, x).list.get(0)).unnest("a"),
    "windows": lambda q: q.select(a=x - x.mean().over(s), b=x.shift().cum_sum(), c=pl.int_range(pl.len())),
    "positions": lambda q: pl.concat([q, q]).with_row_index().head(3).filter(pl.Series([True] * 3)).gather([0, 0]),
    "kept order": lambda q: q.sort(x, descending=True, maintain_order=True).unique(maintain_order=True),
    "kept groups": lambda q: q.group_by(s, maintain_order=True).agg(x.sum(), pl.len()),
    "our folds": lambda q: q.with_columns(a=pe.hash_fold("s", 2), b=pe.kfold(2, group="s"), c=pe.kfold(2)),
    "plain SQL": lambda q: q.sql("select x, timestamp '2024-01-01 10:00:00' as t from self where x > 0"),
    "a dropped callback": lambda q: q.with_columns(z=x.map_batches(coin, pl.Boolean)).select(x),
}
UNORDERED = {
    "join": lambda q: q.join(q, on="x", how="left"),
    "group_by": lambda q: q.group_by(s).agg(x.max()),
    "unique": lambda q: q.unique(),
    "sort": lambda q: q.sort(s),
    "union": lambda q: pl.union([q, q]),
}
UNSTEADY = {
    "random rank": lambda q: q.filter(s.rank("random").over(s) <= 1),
    "SQL's random": lambda q: q.sql("select * from self where random() < 0.5"),
    "SQL's random column": lambda q: q.sql("select *, random() as r from self"),
    "SQL's now": lambda q: q.sql("select *, now() as t from self"),
    "shuffle": lambda q: q.with_columns(x.shuffle()),
    "sample": lambda q: q.select(x.sample(1)),
    "in a list": lambda q: q.select(pl.concat_list(x, x).list.eval(pl.element().shuffle())),
    "of a list": lambda q: q.select(pl.concat_list(x, x).list.sample(1)),
    "in a struct": lambda q: q.select(pl.struct(x).struct.with_fields(pl.field("x").shuffle())),
    "in a window's order": lambda q: q.select(x.cum_sum().over(s, order_by=x.shuffle())),
    "in a group": lambda q: q.group_by(s, maintain_order=True).agg(x.shuffle().first()),
    "in a sort key": lambda q: q.sort(x.shuffle(), maintain_order=True),
    "in our folds": lambda q: q.select(pe.hash_fold(x.shuffle(), 2)),
    "after our folds": lambda q: q.filter(pe.kfold(2).map_batches(coin, pl.Boolean)),
    "the last of many": lambda q: q.with_columns(*((x + n).alias(str(n)) for n in range(99)), z=x.shuffle()),
    "callback": lambda q: q.filter(x.map_batches(coin, pl.Boolean)),
    "callback by value": lambda q: q.select(x.map_elements(np.random.default_rng().normal, pl.Float64)),
    "frame callback": lambda q: q.map_batches(lambda rows: rows),
    "group callback": lambda q: q.group_by("s", maintain_order=True).map_groups(lambda g: g, q.collect_schema()),
    "source": lambda q: pl.defer(q.collect, schema=q.collect_schema()),
    "distinct values": lambda q: q.select(x.unique()),
    "any row of a key": lambda q: q.unique("s"),
    "top_k": lambda q: q.top_k(1, by=s),
    "head of a join": lambda q: q.join(q, on="x").head(1),
    "head of groups": lambda q: q.group_by(s).len().head(1),
    "numbered join": lambda q: q.join(q, on="x").with_row_index(),
    "folds of a join": lambda q: q.join(q, on="x").with_columns(pe.kfold(2)),
    "first of a join": lambda q: q.join(q, on="x").group_by(s).agg(x.first()),
    "list of a join": lambda q: q.join(q, on="x").group_by(s).agg(x),
}


@pytest.fixture(scope="module", params=["parquet", "csv", "ipc", "ndjson"])
def scan(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "rows.v2 (copy)"
    getattr(pl.DataFrame({"x": [1.0, 2.0], "s": ["a", "b"]}), f"write_{request.param}")(path)
    return getattr(pl, f"scan_{request.param}")(path)


def test_only_what_is_known_is_steady(scan):
    def verdicts(queries):
        return {name: (is_steady(make(scan)), is_steady(make(scan), ordered=False)) for name, make in queries.items()}

    assert verdicts(STEADY) == dict.fromkeys(STEADY, (True, True))
    assert verdicts(UNORDERED) == dict.fromkeys(UNORDERED, (False, True))
    assert verdicts(UNSTEADY) == dict.fromkeys(UNSTEADY, (False, False))


@pytest.mark.parametrize("name", NAMES)
def test_a_name_neither_hides_chance_nor_suggests_it(name):
    query, column = pl.LazyFrame({name: [1, 2], "x": [3, 4]}), cs.by_name(name).as_expr()
    assert is_steady(query.filter(column > 0).with_columns(column + 1))
    assert not is_steady(query.with_columns(column + 1, x.shuffle(), z=column))
    assert not is_steady(query.with_columns(column.shuffle(), z=column))
    assert not is_steady(query.sort(column))


@pytest.mark.parametrize("steady", [steadied, steadied_lazily])
def test_a_steadied_query_repeats_its_rows(steady):
    query = steady(pl.LazyFrame({"x": range(200)}).filter(x.map_batches(coin, pl.Boolean)))
    assert query.collect().equals(query.collect())


@pytest.mark.parametrize("name", ["random rank", "callback", "shuffle", "SQL's random"])
def test_splits_of_a_random_query_do_not_overlap(name):
    rows = pl.LazyFrame({"x": range(600), "s": np.arange(600) // 3})
    query = UNSTEADY[name](rows)
    for train, test in pe.train_test(query, pe.kfold(3)):
        assert not set(train.collect()["x"]) & set(test.collect()["x"])
    folds = pe.kfold(3, group=x // 7)
    assert pe.expand(query, folds).group_by("split", x // 7).agg(pl.col("role").n_unique()).collect()["role"].max() == 1
    assert pe.audit_split(query, folds, group=x // 7)["ok"].all()
    with pytest.raises(pe.InputError, match="Collect it first"):
        pe.indices(query, folds)


def test_a_callback_that_repeats_itself_has_row_numbers():
    query = pl.LazyFrame({"x": range(4)}).with_columns(f=x.map_batches(lambda values: values % 2))
    assert [test.tolist() for _, test in pe.indices(query, "f")] == [[0, 2], [1, 3]]


def test_candidates_of_a_random_query_come_from_one_run():
    train = pl.LazyFrame({"x": [-1], "s": [0]})
    test = pl.LazyFrame({"x": range(200), "s": [1] * 200, "rating": 5}).filter(x.map_batches(coin, pl.Boolean))
    assert pe.candidates(train, test, user="x", item="s").filter(s == 1).collect()["rating"].null_count() == 0


def test_only_picked_columns_of_a_frame_are_in_memory(tmp_path):
    rows = pl.DataFrame({"x": [1.0], "s": ["a"]})
    rows.write_parquet(tmp_path / "rows.parquet")
    assert is_in_memory(rows.lazy())
    assert is_in_memory(rows.lazy().select(a=x, b=s).drop("a"))
    computed = [rows.lazy().select(x + 1), rows.lazy().filter(x > 0).select(x), rows.lazy().join(rows.lazy(), on="x")]
    assert not any(map(is_in_memory, [*computed, pl.scan_parquet(tmp_path / "rows.parquet").select(x)]))
