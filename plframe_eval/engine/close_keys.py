"""Keys that are whole numbers lying close together. Indexing by them is several times as fast as hashing."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array, Run, as_frame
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


def sums_by_place(key: pl.Series, span: range, sums: Callable[[slice, Array, Array], Run]) -> pl.DataFrame:
    """The distinct keys, with some sums of their rows.

    `sums` gets a stretch of the rows, their places in the span and the number at each place, and gives sums by place.
    """

    def of_stretch(at: slice) -> tuple[Array, Run]:
        places = whole_numbers(key[at]) - span.start if span.start else whole_numbers(key[at])
        sizes = np.bincount(places, minlength=len(span))
        return sizes, sums(at, places, sizes)

    # Stretches of one length, and an even number of them. They depend on the rows alone, and so do the last digits.
    count = len(key) // max(8 * len(span), 2**18) * 2 or 1
    stretches = starmap(slice, pairwise(len(key) * number // count for number in range(count + 1)))
    sizes, parts = zip(*on_threads(of_stretch, list(stretches), pl.thread_pool_size()), strict=True)
    present = np.flatnonzero(reduce(np.add, sizes))
    columns = {name: reduce(np.add, (part[name] for part in parts)).take(present) for name in parts[0]}
    return as_frame(columns).insert_column(0, keys_like(key, present + span.start))


def counts_by(key: pl.Series, span: range, masks: pl.DataFrame) -> pl.DataFrame:
    """The distinct keys, with the number of their rows in which each mask is true."""

    def counts(at: slice, places: Array, sizes: Array) -> Run:
        return {
            mask.name: sizes
            if mask.all(ignore_nulls=False)
            else np.bincount(places.take(mask.arg_true().to_numpy()), minlength=len(span))
            for mask in masks[at]
        }

    return sums_by_place(key, span, counts)
