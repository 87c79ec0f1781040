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

from plframe_eval.cli.reading.headers import Wanted, folder_columns, matches
from plframe_eval.cli.reading.text_values import tidied
from plframe_eval.errors import InputError, counted, show

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100
_TOTAL = r"(?i)^((grand )?totals?|sum|summe|gesamt):?$"


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    decimal_comma: bool = False
    skip_rows: int = 0
    encoding: str = "utf-8"
    empty_rows: str | None = None


def read_columns(path: Path, wanted: Wanted, options: TextOptions) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as trimmed text, named by position."""
    name = show(str(path))
    csv.field_size_limit(2**31 - 1)
    try:
        with io.TextIOWrapper(_opened(path), options.encoding, newline="") as file:
            start = "".join(islice(file, options.skip_rows + _LINES_SEARCHED))
        lines = [line.removeprefix("\ufeff") for line in io.StringIO(start, newline=None)]
        line, separator, header = _header(path, lines, wanted, options)
        # With one column, an empty line is how a missing value is written, unless every line's end was doubled.
        keeps_lines = len(header) == 1 and "\r\r\n" not in start
        yield from _batches(path, wanted, options, line, separator, header, keeps_lines=keeps_lines)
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


def _header(path: Path, lines: list[str], wanted: Wanted, options: TextOptions) -> tuple[int, str, list[str]]:
    """The header's line number from 1, its separator and its names: the reading that has most of the wanted columns."""
    name = show(str(path))
    # Of equally good separators the first is taken, and a header of one column has none.
    usual = _SEPARATORS[::-1] if options.decimal_comma else _SEPARATORS
    separators = usual if options.separator is None else options.separator.replace("\\t", "\t")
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
    if len(header) == 1 and len(set(wanted.names) - set(folder_columns(path, header))) > 1:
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
    path: Path, wanted: Wanted, options: TextOptions, line: int, separator: str, header: list[str], *, keeps_lines: bool
) -> Iterator[pl.DataFrame]:
    folders = folder_columns(path, [cell.strip() for cell in header])
    positions, names = wanted.positions(path, [*header, *folders]), [str(at) for at in range(len(header))]
    line += "".join(header).count("\n")
    encoding, empty_rows = options.encoding, options.empty_rows or _usual_for_empty_rows(wanted, header, positions)
    uneven, spans_lines, last_rows = [], False, pl.DataFrame()

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f'{separator}" \t\x1a'):
            return "skip"
        uneven.append(row)
        return "error"

    cells = pl.all().str.strip_chars()
    sources = [*map(pl.col, names), *(pl.repeat(value, pl.len(), dtype=pl.String) for value in folders.values())]
    columns = [tidied(sources[position]).alias(str(at)) for at, position in enumerate(positions)]
    try:
        reader = pyarrow.csv.open_csv(
            _opened(path),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**23, skip_rows=line, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=not keeps_lines,
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        with reader:
            for batch in reader:
                rows = _without_empty_rows(path, pl.DataFrame(batch).select(cells), empty_rows)
                rows = _without_headers(path, rows, header, positions)
                spans_lines |= any(column.str.contains_any(["\n", "\r"]).any() for column in rows)
                last_rows = last_rows if rows.is_empty() else rows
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
    _require_no_totals(path, last_rows)
    if spans_lines:
        _require_closed_quotes(path, encoding, line, separator)


def _usual_for_empty_rows(wanted: Wanted, header: list[str], positions: list[int]) -> str | None:
    """What becomes of rows of only empty cells: "skip", "keep", or None if that cannot be told."""
    if wanted.target is not None:
        return "skip"  # They have nothing to score.
    return "keep" if set(positions) >= set(range(len(header))) else None


def _without_empty_rows(path: Path, rows: pl.DataFrame, empty_rows: str | None) -> pl.DataFrame:
    if empty_rows == "keep":
        return rows
    filled = rows.filter(pl.any_horizontal(pl.all() != ""))
    if empty_rows is None and filled.height < rows.height:
        raise InputError(
            f"{show(str(path))} has rows of only empty cells. Pass --empty-rows keep if they are rows whose values "
            "are all missing, or --empty-rows skip if they are a spreadsheet's spacing."
        )
    return filled


def _without_headers(path: Path, rows: pl.DataFrame, header: list[str], positions: list[int]) -> pl.DataFrame:
    """The rows without the further headers of files that were joined, as by `cat`."""
    used = [at for at in positions if at < len(header)]
    # One name alone could be a value.
    used = used if len(used) > 1 else [at for at, name in enumerate(header) if name.strip()]
    spellings = {at: f'(?i)^\ufeff?"?{pl.escape_regex(header[at].strip())}"?$' for at in used}
    repeated = rows.with_row_index()
    for spelling in spellings.values():
        repeated = repeated.filter(pl.any_horizontal(pl.exclude("index").str.contains(spelling)))
        if repeated.is_empty():
            return rows
    if len(header) == 1:
        raise InputError(
            f"{show(str(path))} holds its column's name {show(header[0])} as a value. If files were joined, pass "
            "them one by one. Otherwise rename the column."
        )
    is_in_place = pl.all_horizontal(pl.col(str(at)).str.contains(spelling) for at, spelling in spellings.items())
    if not repeated.select(is_in_place.all()).item():
        raise InputError(
            f"{show(str(path))} has a second header with the columns in another order. "
            "Pass the files that were joined one by one."
        )
    return rows.filter(~pl.int_range(pl.len()).is_in(repeated["index"].implode()))


def _require_no_totals(path: Path, last_rows: pl.DataFrame) -> None:
    """Refuse a last row that a word such as "Total" marks, unless other rows have that word too."""
    if last_rows.width < 2 or last_rows.height < 2:
        return
    for column in last_rows:
        if re.match(_TOTAL, label := column[-1]) and (column == label).sum() == 1:
            raise InputError(
                f"the last row of {show(str(path))} is marked {show(label)}, like a row of totals. "
                "Remove it, or if it is data, move it up."
            )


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
