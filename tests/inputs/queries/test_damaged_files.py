import polars as pl
import pytest

import plframe_eval as pe

DAMAGE = {
    "cut off": lambda data: data[: len(data) // 2],
    "overwritten": lambda data: data[:4] + bytes(2000) + data[2004:],
    "not Parquet": lambda data: b"y,p\n1,0.5\n" * 10,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("damaged", [0, 2])
@pytest.mark.parametrize("where", ["here", "dask"])
def test_a_damaged_file_is_named(request, scored, tmp_path, damage, damaged, where):
    for number in range(3):
        scored.write_parquet(tmp_path / f"{number}.parquet")
    path = tmp_path / f"{damaged}.parquet"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    client = request.getfixturevalue("client") if where == "dask" else None
    rows = pl.scan_parquet(tmp_path / "*.parquet" if damaged else tmp_path).filter(pl.col("user") > 1)
    with pytest.raises(pe.InputError, match=f'"{path}" is damaged'):
        pe.evaluate(rows, "y", "p", metrics="roc_auc", client=client).collect()


def test_other_errors_of_the_query_pass_through(scored, tmp_path):
    def fail(_):
        raise pl.exceptions.ComputeError("the user's own")

    scored.write_parquet(tmp_path / "rows.parquet")
    rows = pl.scan_parquet(tmp_path / "rows.parquet").with_columns(pl.col("p").map_batches(fail, pl.Float64))
    with pytest.raises(pl.exceptions.ComputeError, match="the user's own"):
        pe.evaluate(rows, "y", "p", metrics="mse").collect()


def test_a_damaged_arrow_file_is_named(scored, tmp_path):
    content = bytearray(scored.write_ipc(None, compression="zstd").getvalue())
    content[600:2000] = b"\xff" * 1400
    (tmp_path / "bad.arrow").write_bytes(content)
    with pytest.raises(pe.InputError, match=r'Arrow IPC file ".*bad\.arrow" is damaged'):
        pe.evaluate(pl.scan_ipc(tmp_path), "y", "p", metrics="roc_auc").collect()


def test_rows_in_memory_are_not_copied_in_search_of_files(scored, monkeypatch):
    monkeypatch.delattr(pl.LazyFrame, "serialize")
    with pytest.raises(pl.exceptions.ComputeError, match="regex"):
        pe.evaluate(scored, "y", pl.col("g").str.count_matches("("), metrics="roc_auc")
