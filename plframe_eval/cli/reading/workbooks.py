"""Reading Excel workbooks. A sheet's cells become CSV text, so that the rules for files as people save them apply.

Those find the header below a title, pass over empty rows, refuse a row of totals, and read numbers that are stored as
text. A `Wanted` lists the columns that the user named.
"""

import importlib.util
import io
import logging
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import polars as pl

from plframe_eval.cli.reading.headers import Wanted, matches, quoted
from plframe_eval.cli.reading.text_files import LINES_SEARCHED, TextOptions, opened, read_columns
from plframe_eval.cli.reading.text_values import BOOLEANS
from plframe_eval.errors import InputError, concerning, listing, show, suggestion

_MIDNIGHT = r"^(\d{4}-\d\d-\d\d) 00:00:00$"
# A range of merged cells, such as B2:C5: its first column, first row and last row.
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


def read_workbook(path: Path, wanted: Wanted, options: TextOptions) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as tidy text, from the sheets that are named, or else the one that has them."""
    workbook = _loaded(path)
    sheets = _cells(path, workbook, "string", sheet_id=0)
    as_csv = replace(options, separator=",", encoding="utf-8")
    for name in _chosen(path, sheets, wanted, options):
        text = _exact_text(path, workbook, name, sheets[name], options.decimal_comma)
        text = _with_merged_cells_filled(text, path, workbook, name)
        content = text.write_csv(include_header=False).encode() if text.width else b""
        with concerning(f"sheet {show(name)}"):
            batches = list(read_columns(path, wanted, as_csv, content))
        yield from batches


def sheet_headers(path: Path) -> list[list[str]]:
    """The rows of all the workbook's sheets that could be a header."""
    sheets = _cells(path, _loaded(path), "string", sheet_id=0)
    return [header for cells in sheets.values() for header in _top_rows(cells, 0)]


def _loaded(path: Path) -> bytes:
    """The workbook's bytes, if its reader is installed."""
    if importlib.util.find_spec("fastexcel") is None:
        raise InputError(f'reading {quoted(path)} needs fastexcel. Run pip install "plframe-eval[xlsx]".')
    # The reader would print a line for each sheet that holds only a chart.
    logging.getLogger("calamine").setLevel(logging.ERROR)
    with opened(path) as file:
        return bytes(file.read())


def _top_rows(cells: pl.DataFrame, skip_rows: int) -> list[list[str]]:
    """The filled cells of each row that could be the sheet's header."""
    return [list(filter(None, row)) for row in cells.slice(max(skip_rows, 0), LINES_SEARCHED).iter_rows()]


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
        headers = _top_rows(cells, options.skip_rows)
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


def _with_merged_cells_filled(cells: pl.DataFrame, path: Path, workbook: bytes, sheet: str) -> pl.DataFrame:
    """The cells, with a merged one in every row that it spans, as Excel shows it. The file has it only in the first."""
    from fastexcel import read_excel

    rows_below: dict[int, list[int]] = {}
    for letters, first, last in _MERGED.findall(_sheet_xml(path, workbook, sheet)):
        # Columns are numbered in base 26 with A as 1, and rows from 1.
        column = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
        rows_below.setdefault(column, []).extend(range(int(first), min(int(last), cells.height)))
    if not any(rows_below.values()):
        return cells
    row = pl.int_range(pl.len())
    is_in_use = pl.any_horizontal(pl.all().is_not_null())
    filled = []
    # The reader leaves out the empty columns on the left.
    for column in read_excel(workbook).load_sheet(sheet, header_row=None, dtypes="string").selected_columns:
        if below := rows_below.get(column.absolute_index):
            values = pl.nth(column.index)
            top_row = pl.when(~row.is_in(below)).then(row).forward_fill()
            filled.append(pl.when(is_in_use).then(values.gather(top_row)))
    return cells.with_columns(filled)


def _sheet_xml(path: Path, workbook: bytes, sheet: str) -> bytes:
    """The part of the workbook's archive that holds the sheet. The reader does not tell which cells are merged."""
    try:
        with ZipFile(io.BytesIO(workbook)) as archive:
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            (entry,) = (entry for entry in sheets if entry.get("name") == sheet)
            (link,) = (value for key, value in entry.items() if key.endswith("}id"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            parts = {entry.get("Id"): entry.attrib["Target"] for entry in links}
            return archive.read(posixpath.join("/xl", parts[link]).removeprefix("/"))
    except (BadZipFile, KeyError):
        raise InputError(f"{quoted(path)} is a spreadsheet of another format. Save it again as .xlsx.") from None
