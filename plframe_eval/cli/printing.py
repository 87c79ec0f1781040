"""Printing a result as a table for people, as CSV or as JSON."""

import io
import os
import re
import sys

import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.labels import is_text

# How text starts that a spreadsheet would run as a formula.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def print_table(table: pl.DataFrame, form: str) -> None:
    """Print in the form that `--format` names. CSV and JSON are UTF-8, whatever the terminal takes."""
    write_out(FORMATS[form](table), encoding=None if form == "table" else "utf-8")


def write_out(text: str, encoding: str | None = None) -> None:
    """Print in `encoding`, by default the terminal's, spelling out the characters that it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # The reader has gone, as `head` does.
            raise InputError(f"cannot write to standard output: {error.strerror}.") from None


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal does not act on them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda character: repr(character[0])[1:-1], text)


def _as_table(table: pl.DataFrame) -> str:
    """The table as aligned text, with every row and column."""
    columns = []
    for column in table:
        entries = list(map(_entry, [column.name, *column.to_list()]))
        width = max(map(len, entries))
        align = str.rjust if column.dtype.is_numeric() else str.ljust
        columns.append([align(entry, width) for entry in entries])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _as_csv(table: pl.DataFrame) -> str:
    """The table as CSV. The header is written as a row of text, so that it is made as safe as the others."""
    header = _for_csv(pl.Series(table.columns)).to_frame().transpose()
    # Polars would read some names as patterns.
    rows = pl.DataFrame([_for_csv(column.alias(str(position))) for position, column in enumerate(table)])
    return header.write_csv(include_header=False) + rows.write_csv(include_header=False)


def _as_json(table: pl.DataFrame) -> str:
    """The table as a JSON list of rows."""
    columns = [_spelled(column) if column.dtype == pl.Binary else column for column in table]
    return pl.DataFrame(columns).write_json() + "\n"


FORMATS = {"table": _as_table, "csv": _as_csv, "json": _as_json}


def _for_csv(column: pl.Series) -> pl.Series:
    """The column in a type that CSV has. Text that a spreadsheet would run gets an apostrophe in front."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        column = _spelled(column)
    return column.cast(pl.String).str.replace(_FORMULA, "'${1}") if is_text(column.dtype) else column


def _spelled(column: pl.Series) -> pl.Series:
    """The column as text, for a type that the format lacks."""
    return pl.Series(column.name, [None if value is None else str(value) for value in column.to_list()], pl.String)


def _entry(value: object) -> str:
    """A value as the aligned table shows it. Floats get six digits, with an exponent if they are tiny or huge."""
    if isinstance(value, float):
        return f"{value:.6f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.5e}"
    return "null" if value is None else printable(str(value))
