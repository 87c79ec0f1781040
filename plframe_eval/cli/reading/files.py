"""From the paths, folders and globs on the command line to one query."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.text_copy import copied
from plframe_eval.cli.reading.text_files import TextOptions, read_columns
from plframe_eval.cli.reading.text_values import typed
from plframe_eval.cli.reading.typed_files import scan_typed
from plframe_eval.errors import InputError, listing, show, warn_unused

_KINDS = {
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".arrow", ".ipc", ".feather"], "Arrow IPC"),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"], "text"),
}
_SUFFIXES = listing(_KINDS, last="or", most=len(_KINDS))


def find_files(arguments: Sequence[str]) -> list[Path]:
    """The files that the paths, folders and globs lead to. One that is named twice is read once."""
    return list({path.resolve(): path for argument in arguments for path in _expand(argument)}.values())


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
        warn_unused("metrics", f"on {kind} files", **changed)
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
    for path in [Path(argument)] if Path(argument).exists() else map(Path, sorted(glob.glob(argument, recursive=True))):
        if path.is_dir():
            inside = [file for file in sorted(path.rglob("*")) if file.is_file() and _kind(file)]
            # Spark and others keep their own notes and unfinished output under such names.
            paths += [file for file in inside if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        elif _kind(path):
            paths.append(path)
        elif path.name[0] not in "._":
            raise InputError(f"cannot tell the format of {show(str(path))}. Save it as {_SUFFIXES}.")
    if not paths:
        raise InputError(f"{show(argument)} leads to no file that ends in {_SUFFIXES}.")
    return paths


def _kind(path: Path) -> str | None:
    return next((kind for suffix, kind in _KINDS.items() if path.name.lower().endswith(suffix)), None)
