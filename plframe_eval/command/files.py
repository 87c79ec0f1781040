"""From the paths, folders and globs on the command line to one query."""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from plframe_eval.command.headers import Wanted
from plframe_eval.command.text_files import TextOptions, copy_columns
from plframe_eval.command.text_values import typed
from plframe_eval.errors import InputError, listing, show

_KINDS = {
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".arrow", ".ipc", ".feather"], "Arrow IPC"),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"], "text"),
}


def find_files(arguments: Sequence[str]) -> list[list[Path]]:
    """The files of each argument. One that is named twice is read once."""
    sources, seen = [], set()
    for argument in arguments:
        paths = {path.resolve(): path for path in _expand(argument)}
        sources.append([path for real, path in paths.items() if real not in seen])
        seen |= set(paths)
    return [paths for paths in sources if paths]


@contextmanager
def scan_files(
    sources: Sequence[Sequence[Path]], wanted: Wanted, options: TextOptions, spill_dir: str | None
) -> Iterator[pl.LazyFrame]:
    """The wanted columns of all files, under the names that the user typed."""
    paths = [path for source in sources for path in source]
    if other := next((path for path in paths if _kind(path) != _kind(paths[0])), None):
        raise InputError(f"{listing(map(str, [paths[0], other]))} are of different formats. Pass files of one format.")
    names = {str(position): name for position, name in enumerate(wanted.names)}
    if _kind(paths[0]) != "text":
        yield _stacked([_scan(source, wanted) for source in sources], sources, wanted).rename(names)
        return
    # Text is parsed once, and the passes that follow read the copy.
    with tempfile.TemporaryDirectory(dir=spill_dir) as folder:
        copies = [Path(folder, f"{number}.parquet") for number in range(len(paths))]
        for path, copy in zip(paths, copies, strict=True):
            copy_columns(path, copy, wanted, options)
        where = show(str(paths[0])) if len(paths) == 1 else "the files"
        text = pl.scan_parquet(copies, glob=False)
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
            raise InputError(f"cannot tell the format of {show(str(path))}. Save it as {_suffixes()}.")
    if not paths:
        raise InputError(f"{show(argument)} leads to no file that ends in {_suffixes()}.")
    return paths


def _suffixes() -> str:
    return listing(_KINDS, last="or", most=len(_KINDS))


def _kind(path: Path) -> str | None:
    return next((kind for suffix, kind in _KINDS.items() if path.name.lower().endswith(suffix)), None)


def _scan(paths: Sequence[Path], wanted: Wanted) -> pl.LazyFrame:
    """Folders such as `year=2013` give columns."""
    kind = _kind(paths[0])
    scan = pl.scan_parquet if kind == "Parquet" else pl.scan_ipc
    # File by file first, because Polars' errors don't say which one is at fault.
    for path in paths:
        try:
            scan(path, glob=False).collect_schema()
        except (pl.exceptions.PolarsError, OSError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{show(str(path))} is cut off, damaged or not {kind} ({reason}).") from None
    rows = scan(list(paths), glob=False, hive_partitioning=True)
    positions = wanted.positions(paths[0], rows.collect_schema().names())
    return rows.select(pl.nth(position).alias(str(at)) for at, position in enumerate(positions))


def _stacked(scans: Sequence[pl.LazyFrame], sources: Sequence[Sequence[Path]], wanted: Wanted) -> pl.LazyFrame:
    """Numbers of different widths are widened. Other differences would change the values' meaning."""
    for scan, source in zip(scans[1:], sources[1:], strict=True):
        dtypes = scans[0].collect_schema().dtypes(), scan.collect_schema().dtypes()
        for name, first, other in zip(wanted.names, *dtypes, strict=True):
            if first != other and not (first.is_numeric() and other.is_numeric()) and pl.Null not in (first, other):
                raise InputError(
                    f"{show(name)} holds {first} in {show(str(sources[0][0]))} and {other} in {show(str(source[0]))}. "
                    "Save them with one type."
                )
    return pl.concat(scans, how="vertical_relaxed")
