"""Reading a CSV or TSV file as people save it: finding its header and separator, and refusing what is ambiguous.

Arrow's reader parses the rows, and sees to encodings, gzip and line ends. Polars' own cannot take its place: it fills
a row that was cut off with nulls, refuses a quote inside a value, and reads only UTF-8.

A `Wanted` lists the columns that the user named. A file has each at a `Place`: a position in its header, or else a
value in the name of one of its folders, as in `year=2013`.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.csv

from plframe_eval.cli.reading.headers import Place, Wanted, folder_columns, matches, quoted
from plframe_eval.cli.reading.text_values import tidied
from plframe_eval.errors import InputError, counted, show

_SEPARATORS = ",;\t|"
LINES_SEARCHED = 100
# Arrow parses this much at a time, and no row may be longer.
BATCH_BYTES = 2**23
# How much of a line a message quotes.
SHOWN = 80
_GZIP = b"\x1f\x8b"
_TOTAL = r"(?i)^((grand )?totals?|sum|summe|gesamt):?$"


@dataclass(frozen=True)
class TextOptions:
    """The flags that say how to read text files and workbooks."""

    separator: str | None = None
    decimal_comma: bool = False
    skip_rows: int = 0
    encoding: str = "utf-8"
    empty_rows: str | None = None
    """What becomes of rows of only empty fields: "skip" or "keep"."""
    sheet: tuple[str, ...] = ()
    """The sheets to read of a workbook."""


class _Line(NamedTuple):
    """A line near the top of a file, split at one of the separators that it may have. Its number counts from 1."""

    number: int
    separator: str
    fields: list[str]


def read_columns(
    path: Path, wanted: Wanted, options: TextOptions, content: bytes | None = None
) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as tidy text, without the rows that are no data.

    Any `content`, such as a workbook's sheet as CSV, is read in place of the file's.
    """
    csv.field_size_limit(2**31 - 1)  # As high as every platform allows.
    with reading_text(path, options.encoding):
        yield from _TextFile(path, wanted, options, content).batches()


def opened(path: Path) -> pa.NativeFile:
    """The file's bytes, unpacked if they are gzip's."""
    file = pa.OSFile(str(path))
    is_packed = file.read_at(len(_GZIP), 0) == _GZIP
    # On macOS, all who open a temporary copy share one position in it.
    file.seek(0)
    return pa.input_stream(file, compression="gzip" if is_packed else None)


def text_columns(places: Mapping[str, Place]) -> list[pl.Expr]:
    """The columns at these places of a frame of text, tidied and under their names."""
    columns = []
    for name, place in places.items():
        text = pl.nth(place) if isinstance(place, int) else pl.repeat(place, pl.len(), dtype=pl.String)
        columns.append(tidied(text).alias(name))
    return columns


@contextmanager
def reading_text(path: Path, encoding: str) -> Iterator[None]:
    """Turn a failure to open or decode the file in a `with` block into an error that says what to pass."""
    try:
        yield
    except LookupError:
        raise InputError(f"there is no encoding {show(encoding)}. Pass one such as cp1252.") from None
    except (UnicodeError, pa.ArrowInvalid) as error:
        raise InputError(
            f"cannot read {quoted(path)} as {encoding} text ({error}). "
            "If it has another encoding, pass that, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (csv.Error, OSError) as error:
        raise InputError(f"cannot read {quoted(path)}: {error}") from None


class _TextFile:
    """One file. Making it reads the first lines and finds the header; `batches` reads the rest."""

    def __init__(self, path: Path, wanted: Wanted, options: TextOptions, content: bytes | None) -> None:
        self.path = path
        self.content = content
        self.name = quoted(path)
        self.encoding = options.encoding
        with io.TextIOWrapper(self._opened(), self.encoding, newline="") as file:
            top = "".join(islice(file, options.skip_rows + LINES_SEARCHED))
        lines = [line.removeprefix("\ufeff") for line in io.StringIO(top, newline=None)]
        number, self.separator, self.header = _header(path, lines, wanted, options)
        if _has_row_names(self.name, lines[number - 1 :], self.separator):
            self.header.insert(0, "")
        self.lines_above_rows = number + "".join(self.header).count("\n")
        # With one column, an empty line is how a missing value is written, unless every line's end was doubled.
        self.skips_empty_lines = len(self.header) > 1 or "\r\r\n" in top
        self.places = wanted.places(path, self.header)
        self.positions = [place for place in self.places.values() if isinstance(place, int)]

        # Rows of empty fields have nothing to score. To `drift` they are missing values if it watches every column,
        # and otherwise the user has to say. In a lone column of results they are missing values too.
        self.empty_rows = options.empty_rows
        if wanted.target is not None or (wanted.scores and self.skips_empty_lines):
            self.empty_rows = "skip"
        elif len(set(self.positions)) == len(self.header):
            self.empty_rows = self.empty_rows or "keep"

    def batches(self) -> Iterator[pl.DataFrame]:
        """The wanted columns. Faults that show only at the file's end are raised after the last batch."""
        columns = text_columns(self.places)
        has_line_breaks = False
        last_rows = pl.DataFrame()
        for batch in self._parsed():
            rows = self._without_headers(self._without_empty_rows(batch.select(pl.all().str.strip_chars())))
            has_line_breaks |= any(column.str.contains_any(["\n", "\r"]).any() for column in rows)
            if rows.height:
                last_rows = rows
            yield rows.select(columns)
        if min(last_rows.shape) > 1:
            self._require_no_totals(last_rows)
        if has_line_breaks:
            self._require_closed_quotes()

    def _opened(self) -> pa.NativeFile:
        return opened(self.path) if self.content is None else pa.BufferReader(self.content)

    def _parsed(self) -> Iterator[pl.DataFrame]:
        """All columns as text, named by position. A row with too few or too many fields is an error unless blank."""
        uneven_rows = []

        def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
            """Tells Arrow to skip a blank row of the wrong width, and to stop at any other."""
            if not row.text.strip(f'{self.separator}" \t\x1a'):
                return "skip"
            uneven_rows.append(row)
            return "error"

        types = {str(position): pa.string() for position in range(len(self.header))}
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=BATCH_BYTES,
            skip_rows=self.lines_above_rows,
            column_names=list(types),
            encoding=self.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=self.skips_empty_lines,
            invalid_row_handler=on_uneven_row,
        )
        converting = pyarrow.csv.ConvertOptions(column_types=types)
        try:
            with pyarrow.csv.open_csv(self._opened(), reading, parsing, converting) as reader:
                yield from map(pl.DataFrame, reader)
        except pa.ArrowInvalid:
            if not uneven_rows:
                raise
            row = uneven_rows[0]
            cause = "The file may be cut off, or end in a note."
            if row.actual_columns > row.expected_columns:
                cause = f"Text that holds {show(self.separator)} must be in quotes, and so must decimal commas."
            raise InputError(
                f"a row of {self.name} has {counted(row.actual_columns, 'field')} where the header has "
                f"{row.expected_columns}: {show(row.text[:SHOWN])}. {cause}"
            ) from None

    def _without_empty_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, less those of only empty fields unless they are to be kept."""
        if self.empty_rows == "keep":
            return rows
        filled = rows.filter(pl.any_horizontal(pl.all() != ""))
        if self.empty_rows is None and filled.height < rows.height:
            raise InputError(
                f"{self.name} has rows of only empty cells. Pass --empty-rows keep if they are rows whose values "
                "are all missing, or --empty-rows skip if they are a spreadsheet's spacing."
            )
        return filled

    def _without_headers(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows, less the further headers of files that were joined, as by `cat`."""
        # A header is a row with the names of all wanted columns. One name alone could be a value, so then all count.
        positions = self.positions
        if len(positions) < 2:
            positions = [position for position, name in enumerate(self.header) if name.strip()]
        patterns = {at: f'(?i)^\ufeff?"?{pl.escape_regex(self.header[at].strip())}"?$' for at in positions}
        headers = rows
        for pattern in patterns.values():
            headers = headers.filter(pl.any_horizontal(pl.all().str.contains(pattern)))
            if headers.is_empty():
                return rows
        if len(self.header) == 1:
            raise InputError(
                f"{self.name} holds its column's name {show(self.header[0])} as a value. If files were joined, pass "
                "them one by one. Otherwise rename the column."
            )
        is_same_header = pl.all_horizontal(pl.nth(at).str.contains(pattern) for at, pattern in patterns.items())
        if headers.remove(is_same_header).height:
            raise InputError(
                f"{self.name} has a second header with the columns in another order. "
                "Pass the files that were joined one by one."
            )
        return rows.remove(is_same_header)

    def _require_no_totals(self, last_rows: pl.DataFrame) -> None:
        """Refuse a last row that a word such as "Total" marks, unless other rows have that word too."""
        for column in last_rows:
            label = column[-1]
            if re.match(_TOTAL, label) and label not in column[:-1]:
                raise InputError(
                    f"the last row of {self.name} is marked {show(label)}, like a row of totals. "
                    "Remove it, or if it is data, move it up."
                )

    def _require_closed_quotes(self) -> None:
        """Refuse a stray quote, which Arrow lets swallow the rows after it."""
        with io.TextIOWrapper(self._opened(), self.encoding) as file:
            reader = csv.reader(islice(file, self.lines_above_rows, None), delimiter=self.separator, strict=True)
            lines_read = 0
            try:
                for _ in reader:
                    lines_read = reader.line_num
            except csv.Error:
                raise InputError(
                    f"a quote on line {self.lines_above_rows + lines_read + 1} of {self.name} is not closed at the "
                    "end of its cell. Remove it, or put the cell in quotes and double those inside."
                ) from None


def _header(path: Path, lines: list[str], wanted: Wanted, options: TextOptions) -> _Line:
    """The first of the file's top `lines` to have most of the wanted columns, at the separator that splits it most."""
    # Of equally good separators the first is taken, and a header of one column has none.
    separators = _SEPARATORS[::-1] if options.decimal_comma else _SEPARATORS
    if options.separator is not None:
        separators = options.separator.replace("\\t", "\t")
        if len(separators) != 1 or not separators.isascii():
            raise InputError(f"--separator must be one ASCII character; got {show(options.separator)}.")
    if options.skip_rows < 0:
        raise InputError(f"--skip-rows cannot be negative; got {options.skip_rows}.")
    candidates = [
        _Line(number, separator, next(csv.reader(lines[number - 1 :], delimiter=separator)))
        for number, line in enumerate(lines, start=1)
        if number > options.skip_rows and line.strip(f'{separators}" \t\n')
        # R's default is quoted names with spaces between them.
        for separator in (f"{separators} " if '" "' in line and options.separator is None else separators)
    ]
    if not candidates:
        raise InputError(f"{quoted(path)} is empty.")

    def merit(line: _Line) -> tuple[int, int, int]:
        """What makes a line the header: the wanted columns in it, then being early, then its width."""
        return sum(bool(matches(name, line.fields)) for name in wanted.names), -line.number, len(line.fields)

    number, separator, names = header = max(candidates, key=merit)
    # A title may lie above the header. Lines as wide as the header may be data, if several or with a number in them.
    wide_lines = [
        line.fields
        for line in candidates
        if line.number < number and line.separator == separator and sum(map(bool, line.fields)) >= sum(map(bool, names))
    ]
    if len(wide_lines) > 1 or any(re.fullmatch(r"[-+.,\d ]+", field) for field in chain(*wide_lines)):
        raise InputError(
            f"the header of {quoted(path)} seems to be on line {number}, below lines that could be rows of data. "
            f"Pass --skip-rows {number - 1} to leave those out."
        )
    if len(names) == 1 and len(wanted.names - folder_columns(path).keys()) > 1:
        raise InputError(
            f"the header of {quoted(path)} is a single column, {show(names[0][:SHOWN])}. "
            "Pass the --separator between its columns, or --skip-rows if it is a title."
        )
    return header


def _has_row_names(name: str, lines: list[str], separator: str) -> bool:
    """Whether each row starts with a distinct name that has no field in the header, as from R's `write.table`.

    `lines` start at the header of the file `name`. A stray separator or a decimal comma adds a field too, and all
    columns would shift. So only R's quotes are believed.
    """
    header, *rows = filter(any, csv.reader(lines, delimiter=separator))
    width = len(header)
    if set(map(len, rows)) != {width + 1} or len({row[0] for row in rows}) < len(rows):
        return False
    is_last_filled = any(row[-1] for row in rows)
    if is_last_filled and separator != "," and all(line.startswith('"') for line in lines if line.strip()):
        return True
    stray = "inside a value" if is_last_filled else "at the end of each row"
    raise InputError(
        f"each row of {name} has {width + 1} fields where the header has {width}. If the first are "
        "row names, as from R's write.table, save it with row.names = FALSE or add a name for them to the header. "
        f"Otherwise, look for a stray {show(separator)} {stray}."
    )
