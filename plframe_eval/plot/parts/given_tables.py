"""The results that users hand to a chart."""

from collections.abc import Sequence

import polars as pl

from plframe_eval.errors import InputError, listing
from plframe_eval.inputs.frames import Frame, as_lazy


def result_of(source: str, table: Frame, columns: Sequence[str]) -> pl.DataFrame:
    """The table in memory, unless it lacks one of the `columns` that a result of the function `source` has."""
    query = as_lazy(table)
    if not set(columns) <= set(found := query.collect_schema().names()):
        raise InputError(
            f"expected a result of {source}, with the columns {listing(columns)}; found {listing(found) or 'none'}."
        )
    return query.collect()
