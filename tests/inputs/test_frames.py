import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import as_lazy, deferred

ODD = pl.DataFrame({"*": [1, 2, 3], "^x$": ["a", "b", "c"], "column_0": [0.5, 1.5, 2.5]})


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_every_kind_of_frame_is_read(make):
    assert as_lazy(make({"a": [1, 2]})).collect().to_dict(as_series=False) == {"a": [1, 2]}


def test_other_objects_are_refused():
    with pytest.raises(pe.InputError, match="got list"):
        as_lazy([1])


@pytest.mark.parametrize(
    "then",
    [
        lambda query: query,
        lambda query: query.select(as_expr("column_0"), as_expr("*")),
        lambda query: query.filter(as_expr("*") > 1).select(as_expr("^x$")),
        lambda query: query.head(2).filter(as_expr("*") > 1),
        lambda query: query.filter(as_expr("*") > 1).head(1),
        lambda query: query.select(pl.len()),
    ],
)
def test_a_deferred_frame_chains_like_any_other(then, engine):
    assert_frame_equal(then(deferred(lambda: ODD, ODD.schema)).collect(engine=engine), then(ODD.lazy()).collect())


def test_a_deferred_error_keeps_its_class(engine):
    def fail():
        raise pe.InputError("late")

    query = deferred(fail, ODD.schema)
    with pytest.raises(pe.InputError, match="late"):
        query.collect(engine=engine)
