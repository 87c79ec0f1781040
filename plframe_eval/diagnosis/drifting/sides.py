"""The reference and the current frame, with each watched column in one type for both."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from plframe_eval.diagnosis.scored import one_draw
from plframe_eval.engine.request import Request, Resources
from plframe_eval.errors import InputError, concerning, show
from plframe_eval.inputs.categories import as_levels
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, Columns, as_expr, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.readers import AsGiven
from plframe_eval.inputs.selectors import expanded


@dataclass(frozen=True, eq=False)
class Side:
    """One frame as a query of working columns, with the expressions for the user's names."""

    given: Request
    query: pl.LazyFrame
    columns: Mapping[str, pl.Expr]
    by: Mapping[str, pl.Expr]
    resources: Resources
    fractional: frozenset[str] = frozenset()
    """The columns whose type can hold fractions."""

    @classmethod
    def of(
        cls,
        title: str,
        frame: Frame,
        query: pl.LazyFrame,
        columns: list[Column],
        weight: Column | None,
        by: Columns | None,
        resources: Resources,
    ) -> "Side":
        resources = resources if isinstance(frame, pl.LazyFrame) else replace(resources, client=None)
        # As slices, because a score would be taken apart if it were a struct.
        keys = [as_expr(one).alias(f"{at} watched") for at, one in enumerate(columns)]
        with concerning(f"in {title}"):
            listed = [*keys, *expanded(query, by)]
            given = Request.of(query, pl.lit(True), pl.lit(True), weight, "raise", resources, listed)
        working = [pl.col(name) for name in given.by]
        watched = {name_of(column): one for column, one in zip(columns, working, strict=False)}
        slicing = dict(list(zip(given.by.values(), working, strict=True))[len(columns) :])
        dtypes = {name: given.survey.dtype(column) for name, column in watched.items()}
        fractional = frozenset(name for name, dtype in dtypes.items() if dtype.is_float() or dtype.is_decimal())
        return cls(given, given.query, watched, slicing, resources, fractional)

    def steadied(self) -> "Side":
        """With the same rows on every pass."""
        query = one_draw(self.given, self.resources.spill_dir)
        resources = self.resources if query is self.given.query else replace(self.resources, client=None)
        return replace(self, query=query, resources=resources)

    def planned(self) -> tuple[Request, Rows]:
        """A new request whose `models` are the columns, and all of its rows."""
        by = [key.alias(name) for name, key in self.by.items()]
        weight = self.given.weight
        request = Request.of(self.query, pl.lit(True), self.columns, weight, "raise", self.resources, by)
        return request, request.survey.read(AsGiven(request.truth, request.truth, request.weight, "raise"))


def present(request: Request, rows: Rows, name: str) -> Rows:
    """The rows that have a value in this column, all as positives that it scores."""
    number = request.models[name]
    assert isinstance(number, pl.Expr)
    return replace(rows, prediction=number, complete=number.is_not_null())


def comparable(old: Side, new: Side, categories: set[str]) -> tuple[Side, Side, list[str]]:
    """Both sides with each column as Strings or as Float64s, NaN as null; and the names of the latter."""
    sides, numeric = [old, new], []
    columns: list[dict[str, pl.Expr]] = [{}, {}]
    for name in old.columns:
        dtypes = [side.given.survey.dtype(side.columns[name]) for side in sides]
        known = [dtype for dtype in dtypes if dtype != pl.Null] or [pl.String()]
        kinds = {_kind(dtype) for dtype in known}
        if None in kinds or (len(kinds) > 1 and name not in categories):
            raise InputError(
                f"{show(name)} holds {dtypes[0]} in the reference and {dtypes[1]} in the current frame. "
                "Give it one type in both: numbers, times, text or Booleans."
            )
        as_numbers = name not in categories and not kinds & {"text", "Booleans"}
        numeric += [name] * as_numbers
        for side, dtype, converted in zip(sides, dtypes, columns, strict=True):
            column = side.columns[name]
            if as_numbers:
                converted[name] = _number(column, dtype, known)
            else:
                converted[name] = next(iter(as_levels(side.given.survey.schema, [name_of(column)])), column)
                converted[name] = converted[name].cast(pl.String)
    return replace(old, columns=columns[0]), replace(new, columns=columns[1]), numeric


def _kind(dtype: pl.DataType) -> str | None:
    if dtype.is_temporal():
        return "times" if dtype in (pl.Date, pl.Datetime) else str(dtype.base_type())
    if dtype == pl.Boolean:
        return "Booleans"
    return "numbers" if dtype.is_numeric() else "text" if is_text(dtype) else None


def _number(column: pl.Expr, dtype: pl.DataType, both: list[pl.DataType]) -> pl.Expr:
    if dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
    elif dtype == pl.Duration:
        column = column.dt.total_microseconds()
    elif dtype == pl.Time:
        column = column.to_physical()
    # A Float32 0.1 is above a Float64 0.1, which would look like drift.
    elif narrow := [one for one in (pl.Float16, pl.Float32) if one in both]:
        column = column.cast(narrow[0])
    return column.cast(pl.Float64).fill_nan(None)
