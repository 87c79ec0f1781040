import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.inputs.guard import guarded, with_dtypes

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
