"""Checking that every pass over a query sees the same rows.

Rows that do not fit in memory are read more than once. A query with something random in it would then give each pass
other rows, and a wrong result. Unless its plan shows that it cannot, each pass takes a checksum.
"""

import polars as pl
import polars.selectors as cs

from plframe_eval.errors import InputError


def checksum(rows: pl.DataFrame) -> int:
    """A number that depends on the rows' values, not on their order. The checksums of batches add up."""
    return int(rows.select(row_hashes(*rows.columns).cast(pl.Int128).sum()).item())


def row_hashes(*columns: str) -> pl.Expr:
    """A hash of each row's values in these columns, the same in every process."""
    # A Categorical's codes differ from process to process; its text does not.
    named = cs.by_name(columns)
    return pl.struct(named - cs.categorical(), (named & cs.categorical()).cast(pl.String)).hash()


def unsteady() -> InputError:
    """The error for a query whose rows changed between two passes."""
    return InputError(
        "the query gave different rows when it was read again, as it must be when they don't fit in memory "
        "or are on a cluster. Seed whatever is random in it, or write its result with sink_parquet and scan that."
    )
