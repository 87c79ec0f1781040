"""Parquet and Arrow IPC files as one query, though their columns may differ in order, width and number."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from plframe_eval.cli.reading.headers import Wanted, folder_columns
from plframe_eval.cli.reading.text_times import as_times
from plframe_eval.cli.reading.text_values import typed
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text

_SCANS: dict[str, Callable[..., pl.LazyFrame]] = {"Parquet": pl.scan_parquet, "Arrow IPC": pl.scan_ipc}


@dataclass(frozen=True)
class _Placement:
    """Where a file has the wanted columns. Files with equal placements can share a scan."""

    schema: pl.Schema
    positions: list[int]
    """A position past the schema's end stands for a folder."""
    folders: list[str | None]
    """For each wanted column, the value in a folder's name, as in `year=2013`."""
    path: Path = field(compare=False)


def scan_typed(paths: Sequence[Path], kind: str, wanted: Wanted) -> pl.LazyFrame:
    """The wanted columns, named by position."""
    groups = [list(group) for _, group in groupby(_placement(path, kind, wanted) for path in paths)]
    # Polars' own reading of folders would make one slice of `v=1.1` and `v=1.10`, and overwrite the files' columns.
    as_text = {str(at): pl.String for at in range(len(wanted.names))}
    folders = pl.LazyFrame([group[0].folders for group in groups], as_text, orient="row")
    values = typed(folders, wanted, "the folders' names", decimal_comma=False).collect()
    scans = [
        _SCANS[kind]([placement.path for placement in group], glob=False, hive_partitioning=False)
        .with_columns(_columns(group[0], row))
        .select(list(as_text))
        for group, row in zip(groups, values.iter_slices(1), strict=True)
    ]
    rows = _stacked(scans, [group[0].path for group in groups], wanted)
    return _with_times(rows, wanted, show(str(paths[0])) if len(paths) == 1 else "the files")


def _with_times(rows: pl.LazyFrame, wanted: Wanted, where: str) -> pl.LazyFrame:
    """The rows with the times that were stored as text read as those of a text file are."""
    for name in wanted.times:
        key = str(wanted.names.index(name))
        if rows.collect_schema()[key] in (pl.String, pl.Categorical):
            rows = rows.with_columns(as_times(rows, pl.col(key).cast(pl.String), f"{show(name)} in {where}"))
    return rows


def _placement(path: Path, kind: str, wanted: Wanted) -> _Placement:
    try:
        schema = _SCANS[kind](path, glob=False, hive_partitioning=False).collect_schema()
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{show(str(path))} is cut off, damaged or not {kind} ({reason}).") from None
    folders = folder_columns(path, schema)
    positions = wanted.positions(path, [*schema, *folders])
    values = [*[None] * len(schema), *folders.values()]
    return _Placement(schema, positions, [values[position] for position in positions], path)


def _columns(placement: _Placement, folders: pl.DataFrame) -> list[pl.Expr]:
    return [
        (pl.nth(position) if position < len(placement.schema) else pl.lit(value.item(), value.dtype)).alias(value.name)
        for position, value in zip(placement.positions, folders, strict=True)
    ]


def _stacked(scans: Sequence[pl.LazyFrame], paths: Sequence[Path], wanted: Wanted) -> pl.LazyFrame:
    """The scans as one query. Widths of numbers and kinds of text are unified; other differences are refused."""
    schemas, files = [scan.collect_schema() for scan in scans], [show(str(path)) for path in paths]
    casts: list[list[pl.Expr]] = [[] for _ in scans]
    for at, name in enumerate(wanted.names):
        column, dtypes = pl.col(str(at)), [schema[str(at)] for schema in schemas]
        common = _common_type(name, dict(zip(dtypes, files, strict=True)))
        for scan, dtype, file, listed in zip(scans, dtypes, files, casts, strict=True):
            if dtype != common:
                if dtype.is_integer() or dtype.is_decimal():
                    _require_exact(scan.select(column), common, f"{show(name)} in {file}")
                listed.append(_widened(column, dtype) if dtype.is_float() else column.cast(common))
    return pl.concat([scan.with_columns(listed) for scan, listed in zip(scans, casts, strict=True)])


def _common_type(name: str, files: Mapping[pl.DataType, str]) -> pl.DataType:
    first, *others = dtypes = [dtype for dtype in files if dtype != pl.Null] or [pl.Null()]
    for other in others:
        if not (first.is_numeric() and other.is_numeric()) and not (is_text(first) and is_text(other)):
            raise InputError(
                f"{show(name)} holds {first} in {files[first]} and {other} in {files[other]}. Save them with one type."
            )
    if not others:
        return first
    if is_text(first):
        return pl.String()
    if any(dtype.is_float() for dtype in dtypes):
        return pl.Float64()
    return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in dtypes], how="vertical_relaxed").dtypes[0]


def _require_exact(values: pl.LazyFrame, common: pl.DataType, where: str) -> None:
    (dtype,) = values.collect_schema().dtypes()
    is_changed = pl.first().cast(common, strict=False).cast(dtype, strict=False).ne_missing(pl.first())
    if not (changed := streamed(values.filter(is_changed).head(1))).is_empty():
        raise InputError(
            f"{where} holds {changed.item()}, which would change as {common}, the type that the other files need. "
            "Save them with one type."
        )


def _widened(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A narrow float as the shortest decimal that stands for it: 0.7 still reaches 0.7, and ties with another 0.7."""
    if dtype == pl.Float16:
        # Polars prints these as Float32s; NumPy finds their own shortest decimals, and there are few.
        shortest = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(str).astype(np.float64)
        decimal = pl.lit(pl.Series(shortest)).gather(column.reinterpret(dtype=pl.UInt16))
    else:
        decimal = column.cast(pl.String).cast(pl.Float64)
    exact = column.cast(pl.Float64)
    return pl.when(exact == exact.floor()).then(exact).otherwise(decimal)
