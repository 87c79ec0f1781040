"""From the paths, folders and globs on the command line to one query."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import polars as pl

from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.text_copy import copied
from plframe_eval.cli.reading.text_files import TextOptions, read_columns
from plframe_eval.cli.reading.text_values import typed
from plframe_eval.cli.reading.typed_files import scan_typed
from plframe_eval.errors import InputError, listing, show, warn_unused

_KINDS = {
    **dict.fromkeys([".parquet", ".pq", ".parq", ".parquet.gzip"], "Parquet"),
    **dict.fromkeys([".arrow", ".ipc", ".feather"], "Arrow IPC"),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"], "text"),
}
_SUFFIXES = listing(_KINDS, last="or", most=len(_KINDS))
# By what marks its folder: a table whose log says which of its files count, and how to get its rows as one file.
_LOGGED_TABLES = {
    "_delta_log": ("a Delta table", "pl.scan_delta(...).sink_parquet(...)"),
    "metadata/*[0-9]*.metadata.json*": ("an Iceberg table", "pl.scan_iceberg(...).sink_parquet(...)"),
    ".hoodie": ("a Hudi table", "Spark"),
    "snapshot/LATEST": ("a Paimon table", "Spark or Flink"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
}
# As Hive and Trino name their output, such as 000000_0, and as compression renames a file, such as rows.csv.zst.
_LIKE_DATA = re.compile(r"[^.]*\d[^.]*|.*\.(parquet|pq|arrow|csv|tsv)\.(?!crc$|md5$|sha\d+$|json$)\w+", re.IGNORECASE)


def find_files(arguments: Sequence[str]) -> list[Path]:
    """The files that the paths, folders and globs lead to. One that is named twice is read once."""
    paths = list({path.resolve(): path for argument in arguments for path in _expand(argument)}.values())
    if len(arguments) > 1 or paths != [Path(arguments[0])]:
        _require_plain_folders(paths)
    return paths


def holds_text(arguments: Sequence[str]) -> bool:
    """Whether the files are CSV or TSV, and so have no types of their own."""
    return _kind(find_files(arguments)[0]) == "text"


@contextmanager
def scan_files(
    arguments: Sequence[str], wanted: Wanted, options: TextOptions, spill_dir: str | None
) -> Iterator[pl.LazyFrame]:
    """The wanted columns of all files, under the names that the user typed."""
    paths = find_files(arguments)
    kind = str(_kind(paths[0]))
    if other := next((path for path in paths if _kind(path) != kind), None):
        raise InputError(f"{listing(map(str, [paths[0], other]))} are of different formats. Pass files of one format.")
    names = {str(position): name for position, name in enumerate(wanted.names)}
    if kind != "text":
        changed = {name: value != getattr(TextOptions, name) for name, value in vars(options).items()}
        warn_unused(f"on {kind} files", **changed)
        yield scan_typed(paths, kind, wanted).rename(names)
        return
    batches = (batch for path in paths for batch in read_columns(path, wanted, options))
    with copied(batches, len(names), spill_dir) as text:
        where = show(str(paths[0])) if len(paths) == 1 else "the files"
        if text.head(1).collect().is_empty():
            raise InputError(f"there are no rows below the header of {where}.")
        yield typed(text, wanted, where, options.decimal_comma).rename(names)


def _expand(argument: str) -> list[Path]:
    if not Path(argument).exists() and not glob.has_magic(argument):
        raise InputError(f"there is no file or folder {show(argument)}.")
    paths = []
    for path in [Path(argument)] if Path(argument).exists() else _matches(argument):
        if path.is_dir():
            paths += _files_in(path)
        elif _kind(path):
            paths.append(path)
        elif not _is_hidden(path.name):
            raise _unknown_format(path)
    if not paths:
        raise InputError(f"{show(argument)} leads to no file that ends in {_SUFFIXES}.")
    return paths


def _matches(pattern: str) -> list[Path]:
    """What the glob matches, but for hidden names that only a wildcard leads to."""
    asked = [part for part in Path(pattern).parts if _is_hidden(part)]
    return [
        path
        for path in map(Path, sorted(glob.glob(pattern, recursive=True)))
        if all(any(fnmatch(part, name) for name in asked) for part in path.parts if _is_hidden(part))
    ]


def _files_in(folder: Path) -> list[Path]:
    """The files of a known format, to any depth. A file that may be data is never passed over."""

    def fail(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name for name in folders if not _is_hidden(name) and os.path.realpath(Path(parent, name)) not in seen
        ]
        for path in (Path(parent, name) for name in names if not _is_hidden(name)):
            if _kind(path):
                files.append(path)
            elif _LIKE_DATA.fullmatch(path.name) and path.stat().st_size:
                _require_plain_folders([path])
                raise _unknown_format(path)
    return sorted(files)


def _is_hidden(name: str) -> bool:
    """Spark and others keep their own notes and unfinished output under such names. `_day=1` is a column."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _require_plain_folders(paths: Sequence[Path]) -> None:
    """Refuse files that lie beside rows which were removed, or never committed."""
    for folder in sorted({folder for path in paths for folder in path.resolve().parents}):
        for marker, (table, writer) in _LOGGED_TABLES.items():
            if any(folder.glob(marker)):
                raise InputError(
                    f"{show(str(folder))} is {table}, whose files also hold rows that it has removed or not committed. "
                    f"Write its rows to plain Parquet with {writer}, and pass that."
                )
    unfinished = [path for path in paths if "_temporary" in path.parts]
    if 0 < len(unfinished) < len(paths):
        raise InputError(f"{show(str(unfinished[0]))} is a job's unfinished output. Pass the folder, not a list of it.")


def _unknown_format(path: Path) -> InputError:
    return InputError(f"cannot tell the format of {show(str(path))}. Save it as {_SUFFIXES}, or move it away.")


def _kind(path: Path) -> str | None:
    return next((kind for suffix, kind in _KINDS.items() if path.name.lower().endswith(suffix)), None)
