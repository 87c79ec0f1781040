"""Printing a result as a table for people, as CSV or as JSON."""

import io
import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable

import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.labels import is_text

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NO_CSV = (pl.Binary, pl.Duration)


def as_table(table: pl.DataFrame) -> str:
    """The table as aligned text, with every row and column."""
    columns = []
    for column in table:
        cells = [printable(column.name), *map(_cell, column.to_list())]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def as_csv(table: pl.DataFrame) -> str:
    """The table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    # Polars would read some names as patterns.
    rows = table.rename({name: str(position) for position, name in enumerate(table.columns)})
    rows = rows.with_columns(_spelled(column) for column in rows if column.dtype.is_nested() or column.dtype in _NO_CSV)
    rows = rows.with_columns(_defused(column) for column in rows if is_text(column.dtype))
    header = _defused(pl.Series(table.columns)).to_frame().transpose()
    return header.write_csv(include_header=False) + rows.write_csv(include_header=False)


def as_json(table: pl.DataFrame) -> str:
    columns = [_spelled(column) if column.dtype == pl.Binary else column for column in table]
    return pl.DataFrame(columns).write_json() + "\n"


_FORMATS: dict[str, Callable[[pl.DataFrame], str]] = {"table": as_table, "csv": as_csv, "json": as_json}


def add_format_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--format", choices=_FORMATS, default="table", help="(default: table)")


def print_table(table: pl.DataFrame, form: str) -> None:
    """Print in the form that `--format` names. CSV and JSON are UTF-8, whatever the terminal takes."""
    write_out(_FORMATS[form](table), encoding=None if form == "table" else "utf-8")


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
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _defused(text: pl.Series) -> pl.Series:
    return text.cast(pl.String).str.replace(_FORMULA, "'${1}")


def _spelled(column: pl.Series) -> pl.Series:
    """The column as text, for a type that the format lacks."""
    return pl.Series(column.name, [None if value is None else str(value) for value in column.to_list()], pl.String)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.5e}"
    return "null" if value is None else printable(str(value))
