"""Errors of forecasts: their direction, their size beside the target's, and their size beside a naive forecast's.

A metric's function returns a recipe, which `declare` turns into the expression that users get: a reader that checks
the columns, and a formula of their `Rows`, whose aggregates apply the weights. `error` is the truth less the
prediction. The reader `Errors` refuses a value that is infinite or NaN, so a formula gives NaN where it overflows.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Unpack

import polars as pl

from plframe_eval.errors import InputError, counted, public, require_choice, require_count, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of
from plframe_eval.inputs.guard import Check, all_pass, with_dtypes
from plframe_eval.inputs.history import history_of, looked_back, require_every
from plframe_eval.inputs.readers import Errors
from plframe_eval.inputs.reducer import InMemory
from plframe_eval.inputs.spans import Span, require_fitting_span
from plframe_eval.inputs.values import Limits, Missing, Values, as_column
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.regression import error, mean_size
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromSums, Recipe

# The squares of a series' steps must sum within a Float64.
_LARGEST = 1e145
_SERIES = Limits(f"finite numbers of size {_LARGEST} at most", "Correct or rescale them.", -_LARGEST, _LARGEST)
_SCALES = Limits("finite scales that are not negative", "pe.naive_error gives them.", low=0)
# More rows than a series can hold. A longer season would overflow Polars' literals.
_LONGEST_SEASON = 2**32


@declare(takes="number", higher_is_better=None, bounds=(None, None), best=0)
def bias(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of the prediction less the truth: above 0 where forecasts run high.

    Its best value is 0. Errors cancel in it, so it says nothing of their size.

    Returns
    -------
    pl.Expr
        One Float64 for each group. Neither end is the best.

    See Also
    --------
    mae : The size of the errors.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [0, 6]}).select(pe.bias("y", "p")).item()
    1.5
    """
    reader = Errors(y_true, y_pred, **options)
    return FromSums(reader, lambda rows: rows.mean(rows.prediction - rows.truth), is_mean=True)


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="WAPE")
def wape(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """Weighted absolute percentage error: the sum of |error| over the sum of |target|.

    It is a share, so 0.1 means 10%. It is null if every target is zero.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    mape : The mean of each row's own share.
    mase : Compares with a naive forecast.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 0, 10], "p": [5, 5, 12]}).select(pe.wape("y", "p")).item()
    1.2
    """

    def formula(rows: Rows) -> pl.Expr:
        # An infinite divisor would give 0, where NaN is refused as an overflow.
        return ratio(rows.sum(error(rows).abs()), rows.sum(rows.truth.abs()).replace(math.inf, math.nan))

    return FromSums(Errors(y_true, y_pred, **options), formula)


@declare(takes="number", higher_is_better=False, bounds=(0, 2), title="sMAPE")
def smape(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """Symmetric mean absolute percentage error: the mean of 2 |error| / (|target| + |prediction|).

    A zero that was forecast as zero counts as no error.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 2. Lower is better.

    See Also
    --------
    mape : Divides by the target alone.

    Examples
    --------
    >>> pl.DataFrame({"y": [10, 0], "p": [30, 0]}).select(pe.smape("y", "p")).item()
    0.5
    """

    def formula(rows: Rows) -> pl.Expr:
        size = (rows.truth.abs() + rows.prediction.abs()).replace(math.inf, math.nan)
        return (2 * rows.mean(pl.when(size != 0).then(error(rows).abs() / size).otherwise(0.0))).clip(0, 2)

    return FromSums(Errors(y_true, y_pred, **options), formula, is_mean=True)


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MASE")
def mase(y_true: Column, y_pred: Column, *, scale: Column | float, **options: Unpack[WeightOptions]) -> Recipe:
    """Mean absolute scaled error: the mean of |error| / scale.

    Below 1, the forecasts are better than the seasonal naive forecast was on the training rows. It is null if any scale
    is zero. Over several series it pools the rows. For each series' own value, slice by the series.

    Parameters
    ----------
    scale
        The `naive_error` of the row's series on its training rows, as a column or one number. Where models are fitted,
        pass `pe.Learn(pe.naive_error(...), by=series)` to `pe.metric`, and each split takes the scale from its own
        training rows. A series with no scale, such as a new shop, is an error unless `missing="drop"`. If the earliest
        splits are shorter than a season, leave them out with `last=` of `forward_splits`.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    naive_error : Gives the scale.
    rmsse : With squared errors.

    Examples
    --------
    >>> pl.DataFrame({"y": [3], "p": [4], "naive": [2]}).select(pe.mase("y", "p", scale="naive")).item()
    0.5
    """
    return FromSums(_scaled(y_true, y_pred, scale, options), lambda rows: _mean_scaled(rows, error(rows).abs()))


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="RMSSE")
def rmsse(y_true: Column, y_pred: Column, *, scale: Column | float, **options: Unpack[WeightOptions]) -> Recipe:
    """Root mean squared scaled error: the root of the mean of error² / scale. It is null if any scale is zero.

    Parameters
    ----------
    scale
        As for `mase`, but from `naive_error` with `squared=True`.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    naive_error : Gives the scale.
    mase : With absolute errors.

    Examples
    --------
    >>> pl.DataFrame({"y": [3], "p": [4], "naive": [4]}).select(pe.rmsse("y", "p", scale="naive")).item()
    0.5
    """
    reader = _scaled(y_true, y_pred, scale, options)
    return FromSums(reader, lambda rows: _mean_scaled(rows, error(rows) ** 2).sqrt())


@public
def naive_error(
    y: Column,
    *,
    order_by: Columns,
    season: int = 1,
    every: Span | None = None,
    squared: bool = False,
    missing: Missing = "raise",
) -> pl.Expr:
    """The mean absolute error of forecasting each value by the one a season before: the scale of `mase`.

    Take it from the training rows of one series, so with several series use it in `group_by`, `over` or `Learn`. It is
    0 for a constant series, and null for a series in which no two rows are a season apart.

    Parameters
    ----------
    y
        The series' values.
    order_by
        Its times: dates or numbers, in one column or several. A time that occurs twice is an error.
    season
        How many rows back the forecast looks, such as 7 for daily rows with a weekly pattern. It counts rows, so
        where some are missing, use `every`.
    every
        How far back it looks by the clock, in place of `season`: a span such as "7d", or a number, as for `Lag`. A row
        with none exactly that long before it is left out.
    squared
        With True, the mean squared error: the scale of `rmsse`.
    missing
        A null or NaN is an error. "drop" leaves out the rows without a time, and the pairs that lack a value.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0.

    See Also
    --------
    mase, rmsse : The metrics that it scales.

    Examples
    --------
    >>> pl.DataFrame({"day": [3, 1, 2], "y": [5, 1, 3]}).select(pe.naive_error("y", order_by="day")).item()
    2.0
    >>> gappy = pl.DataFrame({"day": [1, 2, 5, 6], "y": [1, 3, 50, 54]})
    >>> gappy.select(pe.naive_error("y", order_by="day", every=1)).item()
    3.0
    """
    require_count("season", season, least=1)
    require_choice("squared", squared, [False, True])
    require_choice("missing", missing, ["raise", "drop"])
    if not as_list(order_by):
        raise InputError("order_by names no column. Pass the series' times.")
    columns = [y, *as_list(order_by)]
    if every is not None:
        require_every(every)
        if season != 1:
            raise InputError("season= counts rows, and every= goes by the clock. Pass only one of them.")
        if len(columns) > 2:
            raise InputError("every= needs the times in one column. Combine those of order_by, as with pl.datetime.")
    # A partial of a named function pickles without its code, so a result that holds it loads in another Python.
    build = partial(_naive_error, columns, season, every, squared, missing)
    return with_dtypes(build, *map(as_expr, columns)).alias("naive_error")


def _naive_error(
    columns: list[Column], season: int, every: Span | None, squared: bool, missing: Missing, *dtypes: pl.DataType
) -> pl.Expr:
    """`naive_error` of these columns, the values and then the times, once their types are known."""
    checks: list[Check] = []
    series, *times = (
        Values(name_of(column), as_expr(column), dtype, InMemory(), checks)
        for column, dtype in zip(columns, dtypes, strict=True)
    )
    dated = ~pl.any_horizontal(time.is_missing for time in times)
    order = [_ordering(time).filter(dated) for time in times]
    if missing == "raise":
        for values in (series, *times):
            values.check_complete()
    in_order = series.within(_SERIES).fill_nan(None).filter(dated).sort_by(order)
    _check_distinct(order, times[0])
    if every is None:
        errors = in_order.implode().list.eval(pl.element().diff(min(int(season), _LONGEST_SEASON)))
    else:
        require_fitting_span("every", every, pl.Series(show(times[0].name), dtype=times[0].dtype))
        if times[0].dtype.is_float():
            times[0].check_finite()
        rows = pl.struct(time=order[0].sort(), value=in_order).implode()
        errors = rows.map_batches(partial(_errors_by_clock, every), pl.List(pl.Float64), is_elementwise=True)
    error = pl.element()
    return pl.when(all_pass(checks)).then(errors.list.agg((error**2 if squared else error.abs()).mean()))


def _errors_by_clock(every: Span, lists: pl.Series) -> pl.Series:
    """For each list of a series' times and values, the errors of the rows that have another one span before them."""
    numbered = lists.alias("rows").to_frame().with_row_index("series")
    rows = numbered.explode("rows", empty_as_null=False).unnest("rows").drop_nulls()
    if rows.schema["time"].is_float():
        # The check of infinite times may not have run yet.
        rows = rows.filter(pl.col("time").is_finite())
    earlier = looked_back(history_of(rows, ["value"], every), rows, every)
    errors = rows.select("series", error=pl.col("value") - earlier["value"]).filter(earlier["spans"] == 1)
    by_series = errors.group_by("series").agg("error")
    return numbered.select("series").join(by_series, on="series", how="left", maintain_order="left")["error"]


def _scaled(y_true: Column, y_pred: Column, scale: Column | float, options: WeightOptions) -> Errors:
    """The reader of errors with each row's scale, which formulas find in `rows.extras`."""
    return Errors(y_true, y_pred, **options, extras={"scale": as_column("scale", scale, least=0)}, extra_limits=_SCALES)


def _mean_scaled(rows: Rows, loss: pl.Expr) -> pl.Expr:
    """The mean of loss / scale; null if any scale is 0."""
    scale = rows.extras["scale"]
    return pl.when(rows.min(scale) > 0).then(mean_size(rows, pl.when(scale > 0).then(loss / scale)))


def _ordering(time: Values) -> pl.Expr:
    """A column of times, unless its type has no order to go by."""
    if not (time.dtype.is_temporal() or time.dtype.is_numeric() or time.dtype == pl.Enum):
        raise InputError(
            f"{show(time.name)} must hold dates or numbers, to put the rows in order; found {time.dtype}. "
            "Convert it, as with .str.to_date()."
        )
    return time.expr


def _check_distinct(order: list[pl.Expr], first: Values) -> None:
    """Check that no two rows have the same times. The message names the `first` of their columns."""

    def message(count: int) -> str:
        return (
            f"{show(first.name)} repeats a time in {counted(count, 'row')}, so these rows are not one series. "
            "Group by the series, as in pe.naive_error(...).over(series), or with by= in pe.Learn."
        )

    times = pl.struct(time.alias(str(at)) for at, time in enumerate(order))
    repeats = times.len() - times.n_unique()
    first.check(repeats > 0, message, count=repeats)
