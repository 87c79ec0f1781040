"""The layout of a CSV or TSV file: its header, its separator and its rows."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from plframe_eval.cli.headers import Wanted, matches
from plframe_eval.errors import InputError, counted, show

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    decimal_comma: bool = False
    skip_rows: int = 0
    encoding: str = "utf-8"

    @property
    def changed(self) -> dict[str, bool]:
        """For each option, whether it differs from its default."""
        return {one.name: getattr(self, one.name) != one.default for one in fields(self)}


def read_columns(path: Path, wanted: Wanted, options: TextOptions) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as trimmed text, named by position. Rows of only empty cells are left out."""
    name = show(str(path))
    csv.field_size_limit(2**31 - 1)
    try:
        with io.TextIOWrapper(_opened(path), options.encoding) as file:
            lines = [line.removeprefix("\ufeff") for line in islice(file, options.skip_rows + _LINES_SEARCHED)]
        if any("\0" in line for line in lines):
            raise UnicodeError
        line, separator, header = _header(name, lines, wanted, options)
        _require_no_row_names(name, lines[line - 1 :], separator)
        yield from _batches(path, wanted, options, line, separator, header)
    except LookupError:
        raise InputError(f"there is no encoding {show(options.encoding)}. Pass one such as cp1252.") from None
    except (UnicodeError, pa.ArrowInvalid, csv.Error, OSError) as error:
        if not isinstance(error, UnicodeError) and "UTF8" not in str(error):
            raise InputError(f"cannot read {name}: {error}") from None
        raise InputError(
            f"{name} is not {options.encoding} text. Pass its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None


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
        for separator in separators
    ]
    if not readings:
        raise InputError(f"{name} is empty.")

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, cells = reading
        return sum(bool(matches(column, cells)) for column in wanted.names), -number, len(cells)

    best = max(readings, key=fit)
    if best[0] > readings[0][0]:
        raise InputError(
            f"the header of {name} seems to be on line {best[0]}, below a title or notes. "
            f"Pass --skip-rows {best[0] - 1} to leave those out."
        )
    if len(best[2]) == 1 and len(wanted.names) > 1:
        _require_no_row_names(name, lines[best[0] - 1 :], " ")  # R's own default.
        raise InputError(
            f"the header of {name} is a single column, {show(best[2][0][:80])}. "
            "Pass the --separator between its columns, or --skip-rows if it is a title."
        )
    return best


def _require_no_row_names(name: str, lines: list[str], separator: str) -> None:
    """R's `write.table` starts each row with a distinct name and gives those no cell in the header.

    That is never assumed, since an unquoted separator adds a cell too, and all columns would shift.
    """
    header, *rows = filter(any, csv.reader(lines, delimiter=separator))
    if rows and all(len(row) == len(header) + 1 for row in rows) and len({row[0] for row in rows}) == len(rows):
        stray = "inside a value" if any(row[-1] for row in rows) else "at the end of each row"
        raise InputError(
            f"each row of {name} has {len(header) + 1} fields where the header has {len(header)}. If the first are "
            "row names, as from R's write.table, save it with row.names = FALSE or add a name for them to the header. "
            f"Otherwise, look for a stray {show(separator)} {stray}."
        )


def _batches(
    path: Path, wanted: Wanted, options: TextOptions, line: int, separator: str, header: list[str]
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
    columns = [
        pl.nth(position).replace("", None).str.normalize().alias(str(at)) for at, position in enumerate(positions)
    ]
    try:
        reader = pyarrow.csv.open_csv(
            _opened(path),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**23, skip_rows=line, column_names=names, encoding=options.encoding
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
        _require_closed_quotes(path, options.encoding, line, separator)


def _require_closed_quotes(path: Path, encoding: str, header_lines: int, separator: str) -> None:
    """Arrow lets a stray quote swallow the rows after it."""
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
