"""From the paths, folders and globs on the command line to one lazy query of the columns that the user named.

Parquet and Arrow IPC files are scanned where they are. CSV, JSON lines and workbooks are parsed once into a temporary
Parquet file of text, and their columns then get types from all of their values. A `Wanted` lists the columns, by their
use. Standard input arrives here as the `PipedPath` of a copy.
"""

import glob
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import IO, NoReturn

import polars as pl
import pyarrow.parquet

from plframe_eval.cli.reading.headers import Wanted, matches, quoted
from plframe_eval.cli.reading.json_lines import json_headers, read_json_lines
from plframe_eval.cli.reading.row_filter import RowFilter
from plframe_eval.cli.reading.temporary_copies import PipedPath, temporary_copy
from plframe_eval.cli.reading.text_files import TextOptions, opened, read_columns, reading_text
from plframe_eval.cli.reading.text_values import typed
from plframe_eval.cli.reading.typed_files import scan_typed
from plframe_eval.cli.reading.workbooks import read_workbook, sheet_headers
from plframe_eval.errors import InputError, listing, show, warn, warn_unused
from plframe_eval.inputs.frames import streamed

_FORMATS = {
    "Parquet": (".parquet", ".pq", ".parq", ".parquet.gzip"),
    "Arrow IPC": (".arrow", ".ipc", ".feather"),
    "text": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"),
    "JSON lines": (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz"),
    "Excel": (".xlsx", ".xlsm"),
}
# Notes and summaries are often kept beside the rows in these formats. Each has a function for a file's column names.
_SIDE_FORMATS = {"JSON lines": json_headers, "Excel": sheet_headers}
# The formats that have no types of their own, each with its reader and the options that this heeds.
_TEXT_READERS = {
    "text": (read_columns, ("separator", "decimal_comma", "skip_rows", "encoding", "empty_rows")),
    "JSON lines": (read_json_lines, ("encoding",)),
    "Excel": (read_workbook, ("decimal_comma", "skip_rows", "empty_rows", "sheet")),
}
# How the formats begin. A workbook is a zip archive, and JSON may follow a byte order mark or be in UTF-16.
_SIGNATURES = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow IPC": rb"ARROW1\x00",
    "Excel": rb"PK\x03\x04",
    "JSON lines": rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\x00]*(?:\[[\s\x00]*)?\{",
}
_SIGNATURE_BYTES = 256
_SUFFIXES = listing(chain(*_FORMATS.values()), last="or", most=sys.maxsize)
# Tables whose log says which of their files count. By what marks the folder: its kind, and how to get at its rows.
_LOGGED_TABLES = {
    "_delta_log": ("a Delta table", "pl.scan_delta(...).sink_parquet(...)"),
    "metadata/*[0-9]*.metadata.json*": ("an Iceberg table", "pl.scan_iceberg(...).sink_parquet(...)"),
    ".hoodie": ("a Hudi table", "Spark"),
    "snapshot/LATEST": ("a Paimon table", "Spark or Flink"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
}
# As Hive and Trino name their output, such as 000000_0, and as compression renames a file, such as rows.csv.zst.
_LIKE_DATA = re.compile(r"[^.]*\d[^.]*|.*\.(parquet|pq|arrow|csv|tsv)\.(?!crc$|md5$|sha\d+$|json$)\w+", re.IGNORECASE)
# Spark and others keep their own notes and unfinished output under such names. `_day=1` is a column.
# Excel marks an open workbook with a file such as ~$book.xlsx.
_HIDDEN = re.compile(r"\.|~\$|_[^=]*$")


@contextmanager
def scan_files(
    arguments: Sequence[str | Path], wanted: Wanted, options: TextOptions, row_filter: RowFilter, spill_dir: str | None
) -> Iterator[pl.LazyFrame]:
    """The wanted columns of all files, under the names that the user typed. The query is valid in the `with` block."""
    first, *others = paths = find_files(arguments, wanted.measured)
    kind = _format_of(first)
    for other in others:
        if _format_of(other) != kind:
            raise InputError(
                f"{quoted(first)} and {quoted(other)} are of different formats. "
                f'Pass files of one format, as with the glob "{first.parent / "*"}{first.suffix}".'
            )
    where = "the files" if others else quoted(first)
    read, heeded = _TEXT_READERS.get(kind, (None, ()))
    unused = {name: value != getattr(TextOptions, name) for name, value in vars(options).items() if name not in heeded}
    warn_unused(f"on {kind} files", **unused)
    with_compared = replace(wanted, compared=row_filter.columns)

    def require_rows(rows: pl.LazyFrame, problem: str) -> None:
        if wanted.needs_rows and streamed(rows.head(1)).is_empty():
            raise InputError(problem)

    none_met = f"no row of {where} meets --where. Text must match exactly, in letter case too."
    if read is None:
        rows = row_filter.applied(scan_typed(paths, kind, with_compared, where))
        if row_filter.conditions:
            require_rows(rows, none_met)
        yield rows
        return
    decimal_comma = options.decimal_comma and "decimal_comma" in heeded
    batches = (batch for path in paths for batch in read(path, with_compared, options))
    with _copied(batches, with_compared.names, spill_dir) as text:
        require_rows(text, f"there are no rows {'in' if kind == 'JSON lines' else 'below the header of'} {where}.")
        rows = row_filter.applied_to_text(text, where, decimal_comma)
        if row_filter.conditions:
            require_rows(rows, none_met)
        yield typed(rows, wanted, where, decimal_comma)


def find_files(arguments: Sequence[str | Path], columns: Sequence[str] = ()) -> list[Path]:
    """The files that the paths, folders and globs lead to. One that is named twice is read once.

    Beside a folder's other formats, JSON and Excel files are taken for notes unless they have all these `columns`.
    """
    paths = list({path.resolve(): path for argument in arguments for path in _files_of(argument, columns)}.values())
    # A user who names one file means that file, wherever it lies.
    if len(arguments) > 1 or paths != [Path(arguments[0])]:
        _require_plain_folders(paths)
    return paths


def holds_text(arguments: Sequence[str | Path]) -> bool:
    """Whether the files are read as text, whose types come from its values."""
    return _format_of(find_files(arguments)[0]) in _TEXT_READERS


def _format_of(path: Path) -> str:
    """The format that the file's suffix stands for, or "" if it is unknown. Standard input tells by its first bytes."""
    if isinstance(path, PipedPath):
        with reading_text(path, "utf-8"), opened(path) as file:
            start = file.read(_SIGNATURE_BYTES)
        return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start)), "text")
    return next((kind for kind, suffixes in _FORMATS.items() if path.name.lower().endswith(suffixes)), "")


def _files_of(argument: str | Path, columns: Sequence[str]) -> list[Path]:
    """The files that one path, folder or glob leads to. There must be some."""
    if isinstance(argument, Path):
        return [argument]
    exists = Path(argument).exists()
    if not exists and not glob.has_magic(argument):
        raise InputError(f"there is no file or folder {show(argument)}.")
    paths = []
    for path in [Path(argument)] if exists else _matches(argument):
        if path.is_dir():
            inside = sorted(_files_in(path))
            if len(set(map(_format_of, inside))) > 1:
                inside = [file for file in inside if not _is_note(file, columns)] or inside
            paths += inside
        elif _format_of(path):
            paths.append(path)
        elif not _HIDDEN.match(path.name):
            _refuse_unknown_format(path)
    if not paths:
        raise InputError(f"{show(argument)} leads to no file that ends in {_SUFFIXES}.")
    return paths


def _is_note(path: Path, columns: Sequence[str]) -> bool:
    """Whether the file is in a format of notes and summaries, and does not have the columns."""
    if (headers_of := _SIDE_FORMATS.get(_format_of(path))) is None:
        return False
    try:
        return not (columns and any(all(matches(name, header) for name in columns) for header in headers_of(path)))
    except InputError as error:
        warn(f"left out {quoted(path)} without knowing whether it holds rows: {error}")
        return True


def _matches(pattern: str) -> Iterator[Path]:
    """What the glob matches, but for hidden names that only a wildcard leads to."""
    asked = list(filter(_HIDDEN.match, Path(pattern).parts))
    for path in map(Path, sorted(glob.glob(pattern, recursive=True))):
        if all(any(fnmatch(part, name) for name in asked) for part in filter(_HIDDEN.match, path.parts)):
            yield path


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files of a known format, to any depth and through links. A file that may be data is never passed over.

    `above` has the real paths of the folders that the search is inside, so that a link back to one is not followed.
    """
    above += (folder.resolve(),)
    for path in folder.iterdir():
        if _HIDDEN.match(path.name):
            continue
        if path.is_dir():
            if path.resolve() not in above:
                yield from _files_in(path, above)
        elif _format_of(path):
            yield path
        elif _LIKE_DATA.fullmatch(path.name) and path.stat().st_size:
            _require_plain_folders([path])
            _refuse_unknown_format(path)


def _require_plain_folders(paths: Sequence[Path]) -> None:
    """Refuse files that lie beside rows which were removed, or never committed."""
    for folder in sorted({folder for path in paths for folder in path.resolve().parents}):
        for marker, (table, writer) in _LOGGED_TABLES.items():
            if any(folder.glob(marker)):
                raise InputError(
                    f"{quoted(folder)} is {table}, whose files also hold rows that it has removed or not committed. "
                    f"Write its rows to plain Parquet with {writer}, and pass that."
                )
    unfinished = [path for path in paths if "_temporary" in path.parts]
    if unfinished and unfinished != paths:
        raise InputError(f"{quoted(unfinished[0])} is a job's unfinished output. Pass the folder, not a list of it.")


def _refuse_unknown_format(path: Path) -> NoReturn:
    """Refuse a file that may hold rows, but whose suffix names no format."""
    raise InputError(f"cannot tell the format of {quoted(path)}. Save it as {_SUFFIXES}, or move it away.")


@contextmanager
def _copied(batches: Iterable[pl.DataFrame], names: Sequence[str], folder: str | None) -> Iterator[pl.LazyFrame]:
    """A scan of a temporary Parquet file that holds the batches, whose columns are text and have these names."""
    schema = pyarrow.schema(dict.fromkeys(names, pyarrow.large_string()))

    def write(file: IO[bytes]) -> None:
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for batch in batches:
                writer.write_table(batch.to_arrow().cast(schema))

    with temporary_copy(write, folder) as path:
        yield pl.scan_parquet(path, glob=False)
