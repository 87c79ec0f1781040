"""`drift`: how far columns have moved from a reference, without labels.

`old` and `new` are the reference and the current frame as `Request`s, checked calls with their rows. Both are sliced by
`within=` first, then the current one by `by=`, and then by the period. One pass over each serves all the columns. Each
column is then measured on its own, and the limits are set for all of them together.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import polars as pl

from plframe_eval.diagnosis.drifting.compared_frames import FIELDS, ComparedFrames
from plframe_eval.diagnosis.drifting.watched_columns import (
    common_key_type,
    common_type,
    converted,
    watched,
    with_columns,
)
from plframe_eval.engine.request import Folder, Request, Resources
from plframe_eval.errors import (
    InputError,
    concerning,
    keyword,
    parameter,
    public,
    require_count,
    show,
    warn_unused,
)
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, expanded, name_of, require_free_names
from plframe_eval.inputs.frames import Frame, deferred, with_categories
from plframe_eval.inputs.labels import may_have_fraction
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.inputs.spans import Span, require_fitting_span, require_span
from plframe_eval.splits.arguments import named
from plframe_eval.splits.periods import period_start
from plframe_eval.splits.times import checked_times

_MOST_BINS = 1000
# Rarer false alarms are lost in the rounding of the limit's distribution, once they are split among many columns.
_FEWEST_FALSE_ALARMS = 1e-6


@public
def drift(
    reference: Frame,
    current: Frame,
    *,
    columns: Columns,
    by: Columns | None = None,
    within: Columns | None = None,
    time: Column | None = None,
    every: Span | None = None,
    false_alarms: float = 0.05,
    n_bins: int = 10,
    sample_weight: Column | None = None,
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """How far each column of `current` has moved from `reference`, and whether that is cause for an alarm.

    It needs no labels, and is lazy if either frame is. The result has `*by, *within, time, column, psi, ks,
    missing_share, reference_missing_share, n_empty_bins, n, limit, alarm`. `psi` is the population stability index
    (PSI). Numbers and times are binned at the reference's quantiles, and text and Booleans have a bin for each of its
    levels. Missing values are a bin, and so are all unseen levels. `n_empty_bins` counts the bins that are empty in
    just one frame, where the share is taken as 0.0001. `ks` is the exact Kolmogorov-Smirnov distance between the
    numbers that are not missing, and null for text. `n` counts the current rows.

    `alarm` is true where `psi` is above `limit`. It is also true where `psi` is null, because no current row has any
    weight or because the reference lacks that slice of `within`. Without `time`, the limit allows only for the chance
    in sampling independent rows. Real days differ by more than that, so a job that runs every day should pass `time`
    and `every`.

    A slice of `within` that has vanished gets rows with an `n` of 0, unless it is so rare that chance may have left it
    out. With `time` that is judged in each period, for the slices that nearly all of the reference's periods have. A
    period that has vanished between two others gets such rows too, unless the reference often skips periods, as it
    may weekends. The `by` columns of these rows are null.

    Numbers are compared as Float64s, after rounding to Float32 if either frame has that type, and times to the
    microsecond. Rounding, as when a column is saved as text, is not drift: a value held by at least 0.5% of the
    reference's rows is still recognised at four significant digits or more. The rounding must move it by under a
    thousandth of the distance to the next such value.

    Parameters
    ----------
    reference, current
        The rows as they were, such as the training rows, and the rows as they are now.
    columns
        Names, selectors or expressions, which both frames must have.
    by
        Columns of `current`, such as the batch. Each slice is compared with the whole reference. With any slices or
        periods, the reference's distinct numbers in one column must fit in memory.
    within
        Columns of both frames, such as the shop. Each slice is compared with the same slice of the reference.
    time, every
        A column of times and the length of a period, such as "1d". The limit then comes from how much the reference's
        own periods differ, and is never lower than without `time`. The reference needs 5 periods, and should have 40 or
        more. A slice of `within` with fewer than 5 gets the limit for independent rows. Leave outages out of the
        reference, since they raise the limit. Periods that resemble their neighbours count as fewer, which raises the
        limit. A season that the reference does not span is drift. The current rows are sliced by the start of their
        period. If they lack the column, they count as one period.
    false_alarms
        The chance of any alarm when nothing has moved. It covers all the columns and slices of `within` together, and
        applies to each slice of `by` and each period.
    n_bins
        How many bins of equal weight the reference's numbers get. A bin includes its upper edge, and a value that is
        at several quantiles has a bin of its own.
    sample_weight
        The rows' weights, in both frames.
    memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice and column, with the columns above.

    See Also
    --------
    plot.drift : A chart of this table.
    gaps : The change in a metric, once labels are known.

    Examples
    --------
    >>> then, now = pl.DataFrame({"plan": list("aabbc")}), pl.DataFrame({"plan": list("abab")})
    >>> pe.drift(then, now, columns="plan").select("column", pl.col("psi").round(3), "n_empty_bins").rows()
    [('plan', 1.564, 1)]
    >>> miles = pl.DataFrame({"distance": range(1000)})
    >>> [pe.drift(miles, now, columns="distance")["alarm"].item() for now in (miles[::7], miles * 1.609, miles[:0])]
    [False, True, True]
    """
    _check_options(n_bins, false_alarms, time, every)
    is_lazy = isinstance(reference, pl.LazyFrame) or isinstance(current, pl.LazyFrame)
    warn_unused("on eager frames, whose rows are already here", client=client is not None and not is_lazy)
    old_rows, old_categories = with_categories(reference)
    new_rows, new_categories = with_categories(current)
    if not (listed := expanded(old_rows, columns)):
        raise InputError("columns= names no column. Pass the features or scores to watch.")
    require_free_names("columns", list(map(name_of, listed)), [])
    with concerning("in the reference"):
        strata = expanded(old_rows, within)
    with concerning("in the current frame"):
        # A column that slices already need not be named in `by`, but may be.
        taken = [as_expr(column) for column in [*strata, *as_list(time)]]
        slicing = [column for column in expanded(new_rows, by) if not any(map(as_expr(column).meta.eq, taken))]
    has_periods = time is not None and set(columns_read([as_expr(time)])) <= set(new_rows.collect_schema())

    def checked(frame: Frame, rows: pl.LazyFrame, by: Sequence[Column], time: Column | None, title: str) -> Request:
        """One frame's request. `rows` is the frame as a query, and `title` says in errors which frame it is."""
        resources = Resources(memory_limit, spill_dir, client if isinstance(frame, pl.LazyFrame) else None)
        with concerning(title):
            keys = [*strata, *by, *as_list(time)]
            request = Request.of(
                rows, sample_weight=sample_weight, resources=resources, by=keys, carried={"columns": listed}
            )
            request.height = frame.height if isinstance(frame, pl.DataFrame) else None
            return request if time is None or every is None else _in_periods(request, every)

    old = checked(reference, old_rows, [], time, "in the reference")
    new = checked(current, new_rows, slicing, time if has_periods else None, "in the current frame")
    types = {}
    fractional = set()  # The columns whose numbers may have been rounded.
    for name, old_column, new_column in zip(watched(old), old.carried["columns"], new.carried["columns"], strict=True):
        dtypes = old.schema[old_column], new.schema[new_column]
        types[name] = common_type(name, *dtypes, is_category=name in old_categories + new_categories)
        if types[name].is_float() and any(map(may_have_fraction, dtypes)):
            fractional.add(name)
    # The strata come first in both requests, so they have the same working names.
    stratum_keys = list(new.by)[: len(strata)]
    casts = [pl.col(key).cast(common_key_type(new.by[key], old.schema[key], new.schema[key])) for key in stratum_keys]
    old = with_columns(old, casts)
    new = with_columns(new, casts)
    other_keys = list(new.by)[len(strata) :]
    shown_keys = [*other_keys[: len(slicing)], *stratum_keys, *other_keys[len(slicing) :]]
    require_free_names("by", list(new.by.values()), FIELDS)
    schema = {new.by[key]: new.schema[key] for key in shown_keys} | FIELDS

    def run() -> pl.DataFrame:
        before, after = (converted(request.steady(), types) for request in (old, new))
        frames = ComparedFrames(before, after, types, stratum_keys, every if has_periods else None)
        table = frames.table(frames.measure(n_bins, fractional), shown_keys, false_alarms)
        table.columns = list(schema)
        return table

    return deferred(run, schema) if is_lazy else run()


def _check_options(n_bins: int, false_alarms: float, time: Column | None, every: Span | None) -> None:
    """Refuse options that are wrong whatever the frames hold."""
    require_count("n_bins", n_bins, least=2)
    if n_bins > _MOST_BINS:
        raise InputError(f"{parameter('n_bins')} can be at most {_MOST_BINS:,}; got {n_bins:,}.")
    if not isinstance(false_alarms, Real) or not _FEWEST_FALSE_ALARMS <= false_alarms <= 0.5:
        raise InputError(
            f"{parameter('false_alarms')} must be a share from {_FEWEST_FALSE_ALARMS:f} to 0.5, such as 0.05; "
            f"got {show(false_alarms)}."
        )
    require_span("every", every, zero=False)
    if (time is None) != (every is None):
        raise InputError(
            f"{keyword('time')} and {keyword('every')} go together: the column of times, and how long a period is, "
            f"as in {keyword('every', '1d')}. Pass both, or neither."
        )
    if len(as_list(time)) > 1:
        raise InputError(f"{keyword('time')} takes one column; got {len(as_list(time))}.")


def _in_periods(request: Request, every: Span) -> Request:
    """The request with its last key, which is a time, as the start of its period."""
    *_, key = request.by
    dtype = request.schema[key]
    require_fitting_span("every", every, checked_times("time", named(pl.Series(dtype=dtype), request.by[key])))
    time = pl.when(pl.col(key).is_finite()).then(key) if dtype.is_float() else pl.col(key)
    return with_columns(request, [period_start(time, dtype, every).alias(key)])
