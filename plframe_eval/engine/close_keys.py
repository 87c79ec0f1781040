"""Keys that are whole numbers lying close together. Indexing by them is several times as fast as hashing."""

from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array, as_frame
from plframe_eval.engine.sorting.strips import on_threads
from plframe_eval.inputs.frames import collected


def extremes(column: pl.Series) -> tuple[Any, Any]:
    """The least and the greatest physical value."""
    values = column.to_physical().alias("values").to_frame().lazy()
    return collected(values.select(least=pl.first().min(), most=pl.first().max()), len(column)).row(0)


def span_of(key: pl.Series, longest: int) -> range | None:
    """The key's least to greatest physical value, if it has no nulls and that range is no longer than `longest`."""
    if key.has_nulls() or not (key.dtype.is_integer() or key.dtype in (pl.Date, pl.Enum)):
        return None
    least, most = extremes(key)
    if not (isinstance(least, int) and isinstance(most, int)):
        return None
    return range(least, most + 1) if most - least < longest and max(-least, most) < 2**62 else None


def whole_numbers(key: pl.Series, null: int = 0) -> Array:
    """The physical values as Int64s, with `null` for a null or a value beyond those."""
    values = key if key.dtype == pl.Int64 else key.to_physical().cast(pl.Int64, strict=False)
    return (values.fill_null(null) if values.has_nulls() else values).to_numpy()


def keys_like(key: pl.Series, physical: Array) -> pl.Series:
    """The keys that have these physical values."""
    keys = key.dtype.categories.gather(physical) if isinstance(key.dtype, pl.Enum) else pl.Series(physical)
    return keys.cast(key.dtype).alias(key.name)


def counts_by(key: pl.Series, span: range, masks: pl.DataFrame) -> pl.DataFrame:
    """The distinct keys, with the number of their rows in which each mask is true."""

    def counts(at: slice) -> Array:
        places = whole_numbers(key[at]) - span.start
        sizes = np.bincount(places, minlength=len(span))
        picked = (None if mask.all(ignore_nulls=False) else mask.arg_true().to_numpy() for mask in masks[at])
        return np.stack(
            [sizes, *(sizes if one is None else np.bincount(places.take(one), minlength=len(span)) for one in picked)]
        )

    rows = max(4 * len(span), 2**17)
    stretches = [slice(start, start + rows) for start in range(0, len(key), rows)]
    sizes, *totals = np.sum(on_threads(counts, stretches, pl.thread_pool_size()), axis=0)
    present = np.flatnonzero(sizes)
    columns = {name: total.take(present) for name, total in zip(masks.columns, totals, strict=True)}
    return as_frame(columns).insert_column(0, keys_like(key, present + span.start))
