import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.inputs.guard import finite, guarded, if_all_pass, with_dtypes

x = pl.col("x")
FRAME = pl.LazyFrame({"g": [1, 1, 2], "x": [1, 2, -3]})
TOTAL = guarded(x.sum(), x.min() < 0, lambda least: f"found {least}", least=x.min())


@pytest.mark.parametrize(
    "query", [FRAME.select(TOTAL), FRAME.group_by("g").agg(TOTAL), FRAME.with_columns(t=TOTAL.over("g"))]
)
def test_a_failed_check_raises_with_its_evidence(query, engine):
    with pytest.raises(pe.InputError, match=r"^found -3$"):
        query.collect(engine=engine)


def test_a_passed_check_gives_the_result(engine):
    assert FRAME.head(2).select(TOTAL).collect(engine=engine).item() == 3


def test_an_error_at_plan_time_keeps_its_class(engine):
    def build(dtype):
        raise pe.InputError(f"found {dtype}")

    with pytest.raises(pe.InputError, match=r"^found Int64$"):
        FRAME.select(with_dtypes(build, x)).collect(engine=engine)


def test_an_aggregate_is_computed_once_however_many_checks_and_results_use_it():
    calls = []
    total = x.map_batches(lambda rows: calls.append(len(rows)) or rows, pl.Int64).sum() / 2
    checks = [finite(total, "never"), finite(total, "nor this"), finite(x.max() / 1, "nor that")]
    assert FRAME.head(2).collect().select(if_all_pass(checks, total)).item() == 1.5
    assert calls == [2]
