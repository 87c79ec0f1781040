"""Reading a CSV or TSV file: its header, its separator and its rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from plframe_eval.cli.reading.headers import Wanted, matches
from plframe_eval.errors import InputError, counted, show

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    decimal_comma: bool = False
    skip_rows: int = 0
    encoding: str = "utf-8"


def read_columns(path: Path, wanted: Wanted, options: TextOptions) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as trimmed text, named by position. Rows of only empty cells are left out."""
    name = show(str(path))
    csv.field_size_limit(2**31 - 1)
    try:
        with io.TextIOWrapper(_opened(path), options.encoding) as file:
            lines = [line.removeprefix("\ufeff") for line in islice(file, options.skip_rows + _LINES_SEARCHED)]
        yield from _batches(path, wanted, options.encoding, *_header(name, lines, wanted, options))
    except LookupError:
        raise InputError(f"there is no encoding {show(options.encoding)}. Pass one such as cp1252.") from None
    except (UnicodeError, pa.ArrowInvalid) as error:
        raise InputError(
            f"cannot read {name} as {options.encoding} text ({error}). "
            "If it has another encoding, pass that, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (csv.Error, OSError) as error:
        raise InputError(f"cannot read {name}: {error}") from None


def _opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _header(name: str, lines: list[str], wanted: Wanted, options: TextOptions) -> tuple[int, str, list[str]]:
    """The header's line number from 1, its separator and its names: the reading that has most of the wanted columns."""
    separators = _SEPARATORS if options.separator is None else options.separator.replace("\\t", "\t")
    if options.separator is not None and (len(separators) != 1 or not separators.isascii()):
        raise InputError(f"--separator must be one ASCII character; got {show(options.separator)}.")
    if options.skip_rows < 0:
        raise InputError(f"--skip-rows cannot be negative; got {options.skip_rows}.")
    readings = [
        (number, separator, next(csv.reader(lines[number - 1 :], delimiter=separator)))
        for number, line in enumerate(lines, start=1)
        if number > options.skip_rows and line.strip(f'{separators}" \t\n')
        for separator in separators + (" " if '" "' in line and options.separator is None else "")  # R's default.
    ]
    if not readings:
        raise InputError(f"{name} is empty.")

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, cells = reading
        return sum(bool(matches(column, cells)) for column in wanted.names), -number, len(cells)

    line, separator, header = max(readings, key=fit)
    above = [list(filter(None, cells)) for number, used, cells in readings if number < line and used == separator]
    wide = [cells for cells in above if len(cells) >= sum(map(bool, header))]
    if len(wide) > 1 or any(re.fullmatch(r"[-+.,\d ]+", cell) for cells in wide for cell in cells):
        raise InputError(
            f"the header of {name} seems to be on line {line}, below lines that could be rows of data. "
            f"Pass --skip-rows {line - 1} to leave those out."
        )
    if len(header) == 1 and len(wanted.names) > 1:
        raise InputError(
            f"the header of {name} is a single column, {show(header[0][:80])}. "
            "Pass the --separator between its columns, or --skip-rows if it is a title."
        )
    return line, separator, ["", *header] if _has_row_names(name, lines[line - 1 :], separator) else header


def _has_row_names(name: str, lines: list[str], separator: str) -> bool:
    """Whether each row starts with a distinct name that has no cell in the header, as from R's `write.table`.

    A stray separator or a decimal comma adds a cell too, and all columns would shift. So only R's quotes are believed.
    """
    header, *rows = filter(any, csv.reader(lines, delimiter=separator))
    if not rows or any(len(row) != len(header) + 1 for row in rows) or len({row[0] for row in rows}) < len(rows):
        return False
    is_last_filled = any(row[-1] for row in rows)
    if is_last_filled and separator != "," and all(line.startswith('"') for line in lines if line.strip()):
        return True
    stray = "inside a value" if is_last_filled else "at the end of each row"
    raise InputError(
        f"each row of {name} has {len(header) + 1} fields where the header has {len(header)}. If the first are "
        "row names, as from R's write.table, save it with row.names = FALSE or add a name for them to the header. "
        f"Otherwise, look for a stray {show(separator)} {stray}."
    )


def _batches(
    path: Path, wanted: Wanted, encoding: str, line: int, separator: str, header: list[str]
) -> Iterator[pl.DataFrame]:
    positions, names = wanted.positions(path, header), [str(at) for at in range(len(header))]
    line += "".join(header).count("\n")
    uneven, spans_lines = [], False

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f'{separator}" \t\x1a'):
            return "skip"
        uneven.append(row)
        return "error"

    cells = pl.all().str.strip_chars()
    # Fixed-width exports pad text with NULs, which would make two slices that look the same.
    values = [pl.nth(position).str.strip_chars_end("\0 ").replace("", None) for position in positions]
    columns = [value.str.normalize().alias(str(at)) for at, value in enumerate(values)]
    try:
        reader = pyarrow.csv.open_csv(
            _opened(path),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**23, skip_rows=line, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_uneven_row),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        with reader:
            for batch in reader:
                rows = pl.DataFrame(batch).select(cells).filter(pl.any_horizontal(pl.all() != ""))
                spans_lines |= any(column.str.contains_any(["\n", "\r"]).any() for column in rows)
                yield rows.select(columns)
    except pa.ArrowInvalid:
        if not uneven:
            raise
        row = uneven[0]
        cause = "The file may be cut off, or end in a note."
        if row.actual_columns > row.expected_columns:
            cause = f"Text that holds {show(separator)} must be in quotes, and so must decimal commas."
        raise InputError(
            f"a row of {show(str(path))} has {counted(row.actual_columns, 'field')} where the header has "
            f"{row.expected_columns}: {show(row.text[:80])}. {cause}"
        ) from None
    if spans_lines:
        _require_closed_quotes(path, encoding, line, separator)


def _require_closed_quotes(path: Path, encoding: str, header_lines: int, separator: str) -> None:
    """Refuse a stray quote, which Arrow lets swallow the rows after it."""
    with io.TextIOWrapper(_opened(path), encoding) as file:
        reader, lines_read = csv.reader(islice(file, header_lines, None), delimiter=separator, strict=True), 0
        try:
            for _ in reader:
                lines_read = reader.line_num
        except csv.Error:
            raise InputError(
                f"a quote on line {header_lines + lines_read + 1} of {show(str(path))} is not closed at the end of its "
                "cell. Remove it, or put the cell in quotes and double those inside."
            ) from None
