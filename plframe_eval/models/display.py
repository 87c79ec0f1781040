"""Tables in reprs."""

import polars as pl


def in_full(table: pl.DataFrame, most_rows: int = -1) -> str:
    """The table as text with every column and name, whatever Polars' display settings are."""
    with pl.Config(
        tbl_cols=-1, tbl_rows=most_rows, tbl_width_chars=-1, fmt_str_lengths=1000, tbl_hide_column_names=False
    ):
        return str(table)
