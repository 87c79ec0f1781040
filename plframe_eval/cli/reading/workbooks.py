"""Reading Excel workbooks. A sheet's cells become CSV text, so that the rules for files as people save them apply.

Those find the header below a title, pass over empty rows, refuse a row of totals, and read numbers that are stored as
text. A `Wanted` lists the columns that the user named.
"""

import importlib.util
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from plframe_eval.cli.reading.headers import Wanted, matches, quoted
from plframe_eval.cli.reading.text_files import LINES_SEARCHED, TextOptions, opened, read_columns
from plframe_eval.cli.reading.text_values import BOOLEANS
from plframe_eval.errors import InputError, concerning, listing, show, suggestion

_MIDNIGHT = r"^(\d{4}-\d\d-\d\d) 00:00:00$"


def read_workbook(path: Path, wanted: Wanted, options: TextOptions) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as tidy text, from the sheets that are named, or else the one that has them."""
    if importlib.util.find_spec("fastexcel") is None:
        raise InputError(f'reading {quoted(path)} needs fastexcel. Run pip install "plframe-eval[xlsx]".')
    # The reader would print a line for each sheet that holds only a chart.
    logging.getLogger("calamine").setLevel(logging.ERROR)
    with opened(path) as file:
        workbook = file.read()
    sheets = _cells(path, workbook, "string", sheet_id=0)
    as_csv = replace(options, separator=",", encoding="utf-8")
    for name in _chosen(path, sheets, wanted, options):
        text = _exact_text(path, workbook, name, sheets[name], options.decimal_comma)
        content = text.write_csv(include_header=False).encode() if text.width else b""
        with concerning(f"sheet {show(name)}"):
            batches = list(read_columns(path, wanted, as_csv, content))
        yield from batches


def _cells(path: Path, workbook: bytes, dtype: str, **sheets: Any) -> dict[str, pl.DataFrame]:
    """By sheet, all cells from the first row on, as one of fastexcel's types. One that it cannot hold is null."""
    from fastexcel import FastExcelError

    try:
        cells: dict[str, pl.DataFrame] = pl.read_excel(
            workbook,
            has_header=False,
            read_options={"dtypes": dtype, "skip_rows": 0},
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
            **sheets,
        )
    except FastExcelError as error:
        raise InputError(
            f"{quoted(path)} is cut off, has a password, or is no Excel workbook ({str(error).splitlines()[0]}). "
            "Save it again as .xlsx, or if it is text, rename it to .csv."
        ) from None
    return cells


def _chosen(path: Path, sheets: Mapping[str, pl.DataFrame], wanted: Wanted, options: TextOptions) -> list[str]:
    """The names of the sheets to read. Unless the user names them, only one may have the most wanted columns."""
    for name in options.sheet:
        if name not in sheets:
            raise InputError(f"{quoted(path)} has no sheet {show(name)}. {suggestion(name, sheets)}")
    if options.sheet:
        return list(dict.fromkeys(options.sheet))

    def n_wanted(cells: pl.DataFrame) -> int:
        """The most wanted columns that one of the sheet's top rows names."""
        top = cells.slice(max(options.skip_rows, 0), LINES_SEARCHED).iter_rows()
        headers = ([cell for cell in row if cell] for row in top)
        return max((sum(bool(matches(name, header)) for name in wanted.names) for header in headers), default=0)

    counts = {name: n_wanted(cells) for name, cells in sheets.items()}
    most = max(counts.values())
    best = [name for name in sheets if counts[name] == most]
    if most and len(best) > 1:
        raise InputError(
            f"the sheets {listing(best)} of {quoted(path)} could each hold the rows. Pass --sheet with the name of "
            "each one to read; for the reference of drift, pass --reference-sheet."
        )
    # Where no sheet has the columns, the message about them should list those of the largest.
    return [max(best, key=lambda name: sheets[name].height)]


def _exact_text(path: Path, workbook: bytes, sheet: str, rounded: pl.DataFrame, decimal_comma: bool) -> pl.DataFrame:
    """A sheet's cells as text. In `rounded`, the reader's own text, numbers have only nine decimals."""
    numbers = _cells(path, workbook, "float", sheet_name=[sheet])[sheet].cast(pl.Float64)
    # The reader makes a Boolean of a number, but not of text that spells one.
    flags = _cells(path, workbook, "boolean", sheet_name=[sheet])[sheet] if decimal_comma else None
    columns = []
    for cells, number in zip(rounded, numbers, strict=True):
        text = pl.when(cells.cast(pl.Float64, strict=False) != number).then(number.cast(pl.String)).otherwise(cells)
        if flags is not None:
            # The flag is for numbers that are stored as text. True ones must then be written alike.
            is_number = flags[cells.name].is_not_null() & ~cells.is_in(list(BOOLEANS))
            text = pl.when(is_number).then(text.str.replace(".", ",", literal=True)).otherwise(text)
        # Excel has no type for a date without a time.
        columns.append(text.str.replace(_MIDNIGHT, "${1}").alias(cells.name))
    return pl.select(columns)
