import polars as pl
import pytest

import plframe_eval as pe
from tests.metrics.forms import GROUPED


@pytest.mark.parametrize(
    "expr", [pe.roc_auc("y", "s"), pe.f1("y", "s", threshold=0.5), pe.log_loss("y", "s"), pe.roc_curve("y", "s")]
)
def test_filters_and_column_selection_reach_the_parquet_scan(tmp_path, expr):
    GROUPED.write_parquet(tmp_path / "scored.parquet")
    query = pl.scan_parquet(tmp_path / "scored.parquet").group_by("g").agg(expr).filter(pl.col("g") == 11)
    scan = query.explain().partition("Parquet SCAN")[2]
    assert f"PROJECT 3/{GROUPED.width} COLUMNS" in scan
    assert 'col("g")' in scan.partition("SELECTION:")[2]
    assert query.collect().equals(GROUPED.filter(g=11).group_by("g").agg(expr))


def test_python_sees_one_value_per_group_and_never_the_rows(monkeypatch, engine):
    seen, map_batches = [], pl.Expr.map_batches

    def spy(expr, function, *args, **options):
        return map_batches(expr, lambda batch: seen.append(len(batch)) or function(batch), *args, **options)

    monkeypatch.setattr(pl.Expr, "map_batches", spy)
    for expr in (pe.roc_auc("y", "s"), pe.mae("y", "s"), pe.pr_curve("y", "s"), pe.ndcg("y", "s")):
        seen.clear()
        assert GROUPED.lazy().group_by("g").agg(expr).collect(engine=engine).height == sum(seen)
