import polars as pl
import pytest

from plframe_eval.inputs.columns import name_of


@pytest.mark.parametrize("column", ["", pl.col(""), pl.col("day").alias("")])
def test_an_empty_name_is_a_name(column):
    assert name_of(column) == ""


def test_an_expression_without_one_name_is_shown_as_it_prints():
    assert name_of(pl.all()) == str(pl.all())
