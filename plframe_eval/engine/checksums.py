"""Checking that every pass over a query that may not be steady sees the same rows."""

import polars as pl

from plframe_eval.errors import InputError


def checksum(rows: pl.DataFrame) -> int:
    """A number that follows the rows' values and not their order. That of several batches is the sum of theirs."""
    # A Categorical's codes differ from process to process; its text does not.
    hashes = rows.cast({pl.Categorical: pl.String}).hash_rows()
    return int(hashes.cast(pl.Int128).sum())


def unsteady(caller: str) -> InputError:
    return InputError(
        f"{caller}: the query gave different rows when it was read again, as it must be when they don't fit in memory "
        "or are on a cluster. Seed whatever is random in it, or write its result with sink_parquet and scan that."
    )
