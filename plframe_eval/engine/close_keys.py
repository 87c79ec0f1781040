"""Grouping by keys that are whole numbers lying close together, such as ids, dates and enums.

Such a key, less the least of them, is an index into an array, which is quicker than hashing once there are many
thousands of groups, and slower for few. `benchmarks/fast_paths.py` measures the gain. A key's *span* is the range of
its physical values, and a row's *place* is its key's position in the span.
"""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import WORTH_THREADS, Array, Run, as_frame, on_threads
from plframe_eval.inputs.frames import collected

_ROWS_PER_PLACE = 8
"""A batch has at least half this many rows for each place in the span, so that adding up the batches costs little."""
_GREATEST_KEY = 2**62
"""Below this, the difference of two keys fits in an Int64."""


def span_of(key: pl.Series, longest: int) -> range | None:
    """The key's least to greatest physical value, if it has no nulls and that range is no longer than `longest`."""
    if key.is_empty() or key.has_nulls() or not (key.dtype.is_integer() or key.dtype in (pl.Date, pl.Enum)):
        return None
    least, most = extremes(key)
    return range(least, most + 1) if most - least < longest and max(-least, most) < _GREATEST_KEY else None


def sums_by_place(key: pl.Series, span: range, sums: Callable[[slice, Array, Array], Run]) -> pl.DataFrame:
    """The distinct keys, with some sums of their rows.

    `sums` gets a batch of the rows, their places in the span and the number at each place. It gives named arrays with
    a sum for each place.
    """

    def of_batch(batch: slice) -> tuple[Array, Run]:
        places = whole_numbers(key[batch]) - span.start if span.start else whole_numbers(key[batch])
        sizes = np.bincount(places, minlength=len(span))
        return sizes, sums(batch, places, sizes)

    # The batches have one length, and their number is even. It depends on the rows alone, and so do the last digits.
    n_batches = len(key) // max(_ROWS_PER_PLACE * len(span), WORTH_THREADS) * 2 or 1
    batches = starmap(slice, pairwise(len(key) * number // n_batches for number in range(n_batches + 1)))
    sizes, parts = zip(*on_threads(of_batch, list(batches), pl.thread_pool_size()), strict=True)
    present = np.flatnonzero(reduce(np.add, sizes))
    columns = {name: reduce(np.add, (part[name] for part in parts)).take(present) for name in parts[0]}
    return as_frame(columns).insert_column(0, keys_like(key, present + span.start))


def counts_by(key: pl.Series, span: range, masks: pl.DataFrame) -> pl.DataFrame:
    """The distinct keys, with the number of their rows in which each mask is true."""

    def counts(batch: slice, places: Array, sizes: Array) -> Run:
        return {
            mask.name: sizes
            if mask.all(ignore_nulls=False)
            else np.bincount(places.take(mask.arg_true().to_numpy()), minlength=len(span))
            for mask in masks[batch]
        }

    return sums_by_place(key, span, counts)


def extremes(column: pl.Series) -> tuple[Any, Any]:
    """The least and the greatest physical value."""
    values = column.to_physical().to_frame("values").lazy()
    return collected(values.select(least=pl.first().min(), most=pl.first().max()), len(column)).row(0)


def whole_numbers(key: pl.Series, null: int = 0) -> Array:
    """The physical values as Int64s, with `null` for a null or a value beyond those."""
    values = key if key.dtype == pl.Int64 else key.to_physical().cast(pl.Int64, strict=False)
    return (values.fill_null(null) if values.has_nulls() else values).to_numpy()


def keys_like(key: pl.Series, physical: Array) -> pl.Series:
    """Keys of the same name and type that have these physical values."""
    keys = key.dtype.categories.gather(physical) if isinstance(key.dtype, pl.Enum) else pl.Series(physical)
    return keys.cast(key.dtype).alias(key.name)
