import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.workers.query_parts import SplitQuery

p = pl.col("p")


@pytest.fixture
def folder(scored, tmp_path):
    scored.with_columns(third=pl.col("user") % 3).write_parquet(
        tmp_path / "hive", partition_by="third", row_group_size=64
    )
    scored.write_ipc(tmp_path / "rows.arrow")
    scored.write_csv(tmp_path / "rows.csv")
    return tmp_path


ROW_WISE = {
    "plain": lambda rows: rows,
    "filtered": lambda rows: rows.filter(p > 0.3, pl.col("third") != 1).drop_nulls().select("third", q=p * 2),
    "renamed": lambda rows: rows.with_columns(s=pl.struct(z=p)).unnest("s").rename({"z": "q"}).drop("y"),
    "numbered": lambda rows: rows.with_row_index().filter(pl.col("index") % 3 == 0),
    "exploded": lambda rows: rows.select(q=pl.concat_list(p, "tied")).explode("q"),
    "stacked": lambda rows: pl.concat([rows.select("y"), rows.select("p")], how="diagonal"),
    "without NaN": lambda rows: rows.with_columns(q=(p - 0.5).sqrt()).fill_nan(0).drop_nans(),
    "declared sorted": lambda rows: rows.set_sorted("third"),
    "matched": lambda rows: rows.match_to_schema({"p": pl.Float64}, extra_columns="ignore"),
    "SQL": lambda rows: rows.sql("select y, case when p > 0.5 then ln(p) else 0 end as q from self where third <> 1"),
    "among a Series": lambda rows: rows.filter(pl.col("user").is_in(pl.Series([1, 2, 3]).implode())),
    "hashed": lambda rows: rows.filter(pe.hash_fold("user", 3) == 0),
}


@pytest.mark.parametrize("name", ROW_WISE)
def test_the_parts_of_a_row_wise_query_make_up_its_result(folder, name):
    query = ROW_WISE[name](pl.scan_parquet(folder / "hive"))
    split = SplitQuery.of(query)
    parts = [
        split.part((scan, offset, 150))
        for scan, height in enumerate(split.heights())
        for offset in range(0, height, 150)
    ]
    assert len(parts) >= 4
    assert_frame_equal(pl.concat(pl.collect_all(parts)), query.collect())


def test_workers_number_filtered_and_stacked_rows_as_one_process_does(folder, client):
    rows = pl.scan_parquet(folder / "hive")
    query = pl.concat([rows.filter(p > 0.5), rows]).with_row_index("row", offset=3).filter(p < 0.7)
    here, there = (pe.evaluate(query, "p", "row", metrics="mse", by="third", client=one) for one in (None, client))
    assert_frame_equal(there.collect(), here.collect())


def test_workers_run_sql_over_several_tables(folder, client):
    tables = pl.SQLContext(a=pl.scan_parquet(folder / "hive"), b=pl.scan_ipc(folder / "rows.arrow"))
    query = tables.execute("select y, p from a where p > 0.2 union all select y, 1 - p as p from b")
    here, there = (pe.evaluate(query, "y", "p", metrics="roc_auc", client=one) for one in (None, client))
    assert_frame_equal(there.collect(), here.collect())


def test_a_part_reads_only_its_own_rows(folder):
    part = SplitQuery.of(pl.scan_parquet(folder / "hive").filter(p > 0.5).select("y")).part((0, 100, 50))
    assert "offset: 100, len: 50" in part.explain().split("SCAN")[1]


def test_relative_paths_do_not_depend_on_a_workers_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    split = SplitQuery.of(pl.scan_ipc("rows.arrow"))
    monkeypatch.chdir(folder / "hive")
    assert split.part((0, 590, 100)).collect().height == 10


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.filter(p > p.mean()),
        lambda rows: rows.with_columns(p.rank()),
        lambda rows: rows.with_columns(p.shift()),
        lambda rows: rows.with_columns(p.max().over("user")),
        lambda rows: rows.with_columns(p.map_batches(lambda scores: scores / scores.max(), pl.Float64)),
        lambda rows: rows.with_columns(fold=pe.kfold(3)),
        lambda rows: rows.filter(p > 0.5).with_row_index().filter(p < 0.9).with_row_index("again"),
        lambda rows: rows.select(q=pl.lit(1)),
        lambda rows: rows.head(100),
        lambda rows: rows.filter(pl.col("user").is_in(pl.col("third").implode())),
        lambda rows: rows.filter(p.rank().is_in(pl.Series([1.0]).implode())),
        lambda rows: rows.head(100).sql("select p from self"),
        lambda rows: rows.sql("select p from self limit 100"),
        lambda rows: rows.sql("select distinct y from self"),
        lambda rows: rows.sql("select p from self where p > (select avg(p) from self)"),
        lambda rows: rows.sql("select p - avg(p) over () from self"),
        lambda rows: rows.sql("select row_number() over () as row, p from self"),
        lambda rows: rows.sql("select p from self where random() < 0.5"),
        lambda rows: rows.sql("select 0.5 as p union all select p from self"),
        lambda rows: rows.unique("user"),
        lambda rows: rows.group_by("user").max(),
        lambda rows: rows.join(rows, on="user"),
        lambda rows: rows.collect().lazy(),
    ],
)
def test_a_query_that_looks_across_rows_is_refused(folder, change):
    with pytest.raises(pe.InputError, match="cannot be split among workers"):
        SplitQuery.of(change(pl.scan_parquet(folder / "hive")))


def test_scans_that_cannot_be_cut_are_refused(folder):
    for scan in pl.scan_csv(folder / "rows.csv"), pl.scan_parquet(folder / "hive", n_rows=5):
        with pytest.raises(pe.InputError, match="cannot be split among workers"):
            SplitQuery.of(scan)
