"""Parquet and Arrow IPC files as one query, though their columns may differ in order, width and number.

A `Wanted` lists the columns to read. A file has each at a `Place`: a position in its schema, or else a value in the
name of one of its folders, as in `year=2013`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from plframe_eval.cli.reading.headers import Place, Wanted, quoted
from plframe_eval.cli.reading.text_values import TextColumn, typed
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text


def scan_typed(paths: Sequence[Path], kind: str, wanted: Wanted, where: str) -> pl.LazyFrame:
    """The wanted columns of files of this format. `where` names the files in messages."""
    scan = partial(pl.scan_parquet if kind == "Parquet" else pl.scan_ipc, glob=False, hive_partitioning=False)

    def layout(path: Path) -> tuple[pl.Schema, dict[str, Place]]:
        """The file's schema, and where it has the wanted columns."""
        try:
            schema = scan(path).collect_schema()
        except (pl.exceptions.PolarsError, OSError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"{quoted(path)} is cut off, damaged or not {kind} ({reason}).") from None
        return schema, wanted.places(path, schema.names())

    # Consecutive files with one schema and the same values from their folders share a scan.
    groups = [(list(files), places) for (_, places), files in groupby(paths, layout)]
    folder_text = [[None if isinstance(place, int) else place for place in places.values()] for _, places in groups]
    folders = pl.LazyFrame(folder_text, dict.fromkeys(wanted.names, pl.String), orient="row")
    folder_values = typed(folders, wanted, "the folders' names").collect()

    scans = {}
    for (files, places), values in zip(groups, folder_values.iter_slices(1), strict=True):
        columns = (
            (pl.nth(place) if isinstance(place, int) else pl.lit(value.item(), value.dtype)).alias(value.name)
            for place, value in zip(places.values(), values, strict=True)
        )
        # A plain `select` would give one row if all the columns were constants.
        scans[quoted(files[0])] = scan(files).with_columns(columns).select(map(as_expr, places))
    for name in wanted.names:
        _give_one_type(scans, name)

    rows = pl.concat(scans.values())
    for name in wanted.times:
        if rows.collect_schema()[name] in (pl.String, pl.Categorical):
            rows = rows.with_columns(TextColumn(rows, name, where).as_times().alias(name))
    return rows


def _give_one_type(scans: dict[str, pl.LazyFrame], name: str) -> None:
    """Change the scans, by their first file, so that the column `name` has a type that holds all its values exactly."""
    dtypes = {file: scan.collect_schema()[name] for file, scan in scans.items()}
    common = _common_type(name, {dtype: file for file, dtype in dtypes.items()})
    column = as_expr(name)
    for file, dtype in dtypes.items():
        if dtype == common:
            continue
        if dtype.is_integer() or dtype.is_decimal():
            is_changed = column.cast(common, strict=False).cast(dtype, strict=False).ne_missing(column)
            for (value,) in streamed(scans[file].select(column).filter(is_changed).head(1)).rows():
                raise InputError(
                    f"{show(name)} in {file} holds {value}, which would change as {common}, the type that the other "
                    "files need. Save them with one type."
                )
        values = _widened(column, dtype) if dtype.is_float() else column.cast(common)
        scans[file] = scans[file].with_columns(values)


def _common_type(name: str, files: Mapping[pl.DataType, str]) -> pl.DataType:
    """The type for a column that has these types in these files. Only numbers mix, and kinds of text."""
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
