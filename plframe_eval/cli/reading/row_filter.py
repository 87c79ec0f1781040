"""`--where`: keeping the rows that meet conditions in Polars' SQL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from plframe_eval.cli.reading.text_values import TextColumn
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import as_expr, unused_name
from plframe_eval.inputs.frames import streamed

_QUOTED = r"'[^']*'|\"[^\"]*\""
_DATE = r"\b\d{4}[-/]\d\d?[-/]\d\d?\b"
_EXAMPLE = "Text and dates go in single quotes and numbers in none, as in \"city = 'Paris' AND age >= 18\"."


@dataclass(frozen=True)
class RowFilter:
    """The conditions that a row must all meet. As in SQL, it does not meet one that is null."""

    conditions: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """The columns that the conditions read. One that is no SQL expression is an error."""
        names: list[str] = []
        for condition in self.conditions:
            try:
                names += pl.sql_expr(condition).meta.root_names()
            except pl.exceptions.PolarsError as error:
                raise InputError(f"--where {show(condition)} is no SQL condition ({error}). {_EXAMPLE}") from None
            if date := re.search(_DATE, re.sub(_QUOTED, "", condition)):
                raise InputError(f"--where would take {date[0]} for arithmetic. Put it in single quotes: '{date[0]}'.")
        return list(dict.fromkeys(names))

    def applied(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The rows that meet the conditions, whose columns have their types."""
        schema = rows.collect_schema()
        # To Polars NaN is the greatest number, but here it is a missing one.
        if floats := [name for name in self.columns if schema[name].is_float()]:
            rows = rows.with_columns(as_expr(name).fill_nan(None) for name in floats)
        for condition in self.conditions:
            try:
                # Unlike a bare expression, a statement knows the columns' types, and so reads text as dates.
                kept = rows.sql(f"SELECT * FROM self WHERE {condition}")
                streamed(kept.head(1))
            except pl.exceptions.PolarsError as error:
                types = ", ".join(_described(rows, name) for name in RowFilter([condition]).columns)
                reason = str(error).splitlines()[0]
                raise InputError(f"cannot apply --where {show(condition)}: {reason}; {types}. {_EXAMPLE}") from None
            rows = kept
        return rows

    def applied_to_text(self, text: pl.LazyFrame, where: str, decimal_comma: bool) -> pl.LazyFrame:
        """As `applied`, to columns of text, which stay text: rows that are left out must not decide their types.

        `where` names the files in messages.
        """
        # Without rows, no column has a type to compare by.
        if not self.conditions or streamed(text.head(1)).is_empty():
            return text
        names = text.collect_schema().names()
        written = unused_name("written", names)
        typed = [TextColumn(text, name, where, decimal_comma).as_compared().alias(name) for name in self.columns]
        rows = text.select(pl.struct(map(as_expr, names)).alias(written), *typed)
        return self.applied(rows).select(written).unnest(written)


def _described(rows: pl.LazyFrame, name: str) -> str:
    """A column's type, for a message. For text, it adds the first value that keeps it from being numbers."""
    dtype = rows.collect_schema()[name]
    description = f"{show(name)} is {dtype}"
    if dtype != pl.String:
        return description
    column = TextColumn(rows, name, "")
    words = rows.filter(column.is_present & column.number(pl.Float64).is_null()).select(column.text)
    return "".join([description, *(f" and holds {show(word)}" for word in streamed(words.head(1)).to_series())])
