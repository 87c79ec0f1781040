"""Types for columns of text: Booleans, numbers, times or levels, decided from all of a column's values.

Polars' own inference would turn a whole column into text over one stray value, and take 007 for 7. Here the column's
use, which a `Wanted` tells, says what it may hold, and a value that does not fit is an error that names it.
"""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text

BOOLEANS = {"true": True, "false": False}
# These are missing only among numbers, times and Booleans: in a column of levels, "NA" may be Namibia.
_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n"]
_DECIMAL_COMMA = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
# Such as 12%, $1,200.50, (3.5), 01/02/2024 and 1 Mar 2024. As levels, nearly every one would count as new.
_AMOUNT = r"[-+\u2212(]?[$€£¥]?\s?-?\d+([,.'\s]\d{3})*([.,]\d+)?\s?[%$€£¥)]?"
_OTHER_DATE = r"(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]\p{L}{3,9}[- ]|\p{L}{3,9} \d\d?, )(\d\d){1,2}(\s.*)?"
# Only times that start with the year are read, since 01/02/2024 is ambiguous.
_LIKE_A_TIME = r"^\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:|$)"
_TIME_PARTS = (
    r"^(?<year>\d{4})[-/](?<month>\d\d?)(?:[-/](?<day>\d\d?)"
    r"(?:[T ](?<minute>\d\d?:\d\d)(?<second>:\d\d(?:\.\d+)?)? ?(?:Z|UTC|(?<offset>[-+]\d\d:?(?:\d\d)?))?)?)?$"
)
# What a time is taken to have for each part that it leaves out.
_PART_DEFAULTS = {"year": "", "month": "", "day": "1", "minute": "00:00", "second": ":00", "offset": "Z"}
# In a valid time, a sign, a Z or a UTC after the first colon can only be its offset.
_HAS_OFFSET = r":.*[-+ZU]"


def typed(text: pl.LazyFrame, wanted: Wanted, where: str, decimal_comma: bool = False) -> pl.LazyFrame:
    """The wanted columns of `text`, each as the type that its use and its values call for.

    `where` names the files in messages. Reading a column takes a few queries, which run now.
    """
    columns = {name: TextColumn(text, name, where, decimal_comma) for name in wanted.names}
    has_words = wanted.has_worded_results
    if wanted.target is not None:
        has_words = columns[wanted.target].numbers_or_booleans is None

    def converted(name: str, column: TextColumn) -> pl.Expr:
        """One column as the type that its use calls for."""
        if name in (wanted.target, *wanted.scores, *wanted.numbers):
            # Predictions can be words only if the target is.
            if has_words and name not in wanted.numbers and column.may_be_words():
                return column.text
            advice = " If these are classes, name all of them with numbers or all with words."
            return column.as_numbers(advice if name == wanted.target else "")
        if name in wanted.times and not column.reads_all(column.number(pl.Float64)):
            return column.as_times()
        if name in (*wanted.features, *wanted.times, *wanted.types):
            return column.as_feature(wanted.types.get(name))
        return column.as_key()

    return text.select(converted(name, column).alias(name) for name, column in columns.items())


def tidied(text: pl.Expr) -> pl.Expr:
    """One spelling for text that looks the same, which would otherwise make two slices or levels. Null if empty."""
    # Fixed-width exports pad text with NULs, and web pages join words with no-break spaces.
    trimmed = text.str.strip_chars().str.strip_chars_end("\0 ")
    return trimmed.str.replace_all("\u00a0", " ", literal=True).str.normalize().replace("", None)


@dataclass(frozen=True)
class TextColumn:
    """The column `name` of `rows`, which holds text. Each `as_` method checks its values, and gives an expression.

    A method's `advice` is a sentence to add to its errors.
    """

    rows: pl.LazyFrame
    name: str
    where: str
    """The files, as messages name them."""
    decimal_comma: bool = False

    @property
    def text(self) -> pl.Expr:
        """The values as they are written."""
        return as_expr(self.name).cast(pl.String)

    @property
    def is_present(self) -> pl.Expr:
        """Whether a value is neither null nor a word for a missing one."""
        return ~self.text.str.to_lowercase().is_in(_MISSING)

    def as_key(self) -> pl.Expr:
        """Integers if each would print back as it is written, unlike 007, and else the text."""
        integers = self.text.cast(pl.Int64, strict=False)
        return self.text if self._has(integers.cast(pl.String).ne_missing(self.text)) else integers

    def as_compared(self) -> pl.Expr:
        """For a condition: numbers, Booleans or times if all values are, and else the text. Codes like 007 are text."""
        if not self._has(self.is_present) or self._has(self.text.str.contains(r"^0\d+$")):
            return self.text
        if self.numbers_or_booleans is not None:
            return self.numbers_or_booleans
        if not self._has(self._unread(self.number(pl.Float64)) & ~self.text.str.contains(_DECIMAL_COMMA)):
            return self.as_numbers("")
        advice = " As text, --where would compare them by their spelling."
        if self._has(self.text.str.contains(f"{_LIKE_A_TIME}|^{_OTHER_DATE}$")):
            return self.as_times(advice=advice)
        return self.text

    def as_numbers(self, advice: str) -> pl.Expr:
        """Numbers or Booleans. Any other value is an error."""
        values = self.numbers_or_booleans
        if values is None:
            values = self.number(pl.Float64)
            is_stray = self._unread(values)
            self._refuse(
                is_stray & self.text.str.contains(_DECIMAL_COMMA),
                ", which is no number. Pass --decimal-comma if the comma is a decimal mark; otherwise save it without.",
            )
            self._refuse(
                is_stray & self.text.str.contains(r"\.") & self.decimal_comma,
                f", which is no number. With --decimal-comma, save numbers without points.{advice}",
            )
            self._refuse(is_stray, f", which is no number. Write plain numbers, and leave missing ones empty.{advice}")
        return values

    def as_feature(self, dtype: pl.DataType | None) -> pl.Expr:
        """Values of the kind of `dtype`, or else of the kind that they all have. A stray value never changes it."""
        if dtype is not None and is_text(dtype):
            return self.text
        if not self._has(self.is_present):
            return self.text.cast(pl.Null, strict=False)
        if dtype in (pl.Date, pl.Datetime):
            return self.as_times(getattr(dtype, "time_zone", None))
        as_others = "Write it as in the other rows, or leave it empty."
        if dtype == pl.Boolean:
            flags = self._booleans(BOOLEANS | {"1": True, "0": False})
            return self._all_read(flags, f", which is not true or false. {as_others}")
        if dtype == pl.Time:
            clock = self.text.str.to_time("%H:%M:%S%.f", strict=False)
            return self._all_read(clock, f", which is no time like 14:30:00. {as_others}")
        advice = f" If these are levels, such as postcodes, pass --text {show(self.name)}."
        if not self.may_be_words() or (dtype is not None and dtype.is_numeric()):
            return self.as_numbers(advice)
        if self._has(self.text.str.contains(_LIKE_A_TIME)):
            return self.as_times(advice=advice)
        if not self._has(self.is_present & ~self.text.str.contains(f"^({_AMOUNT}|{_OTHER_DATE})$")):
            self._refuse(self.is_present, f". Write plain numbers, or dates as 2024-03-01.{advice}")
        return self.text

    def as_times(self, zone: str | None = None, advice: str = "") -> pl.Expr:
        """Dates, or Datetimes if any value has a time of day.

        Times with an offset become UTC. Those without are the clock times of `zone`, if one is given.
        """
        parts = self.text.str.extract_groups(_TIME_PARTS).struct.field
        in_full = pl.format("{}-{}-{} {}{}{}", *(parts(name).fill_null(lack) for name, lack in _PART_DEFAULTS.items()))
        times = self._all_read(
            in_full.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", strict=False),
            ", which is no date or time. Write it as 2024-03-01 or 2024-03-01T14:30:00, and leave missing ones empty."
            + advice,
        )
        has_offset = self.text.str.contains(_HAS_OFFSET)
        if with_offset := self._first(has_offset):
            self._refuse(
                self.is_present & ~has_offset, f" and {show(with_offset)}. Give every time an offset, or none.{advice}"
            )
            return times
        times = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        if zone is not None:
            return self._all_read(
                times,
                f", which the clocks skipped in {zone}, the other side's time zone. "
                "Give every time its offset, such as Z for UTC.",
            )
        return times if self._has(self.text.str.contains(":")) else times.dt.date()

    @cached_property
    def numbers_or_booleans(self) -> pl.Expr | None:
        """The values as the first of Int64, Int128, Float64 and Boolean that holds them all, or else None."""
        whole = self.number(pl.Int128)
        for integers in self.number(pl.Int64), whole:
            if self.reads_all(integers):
                return integers
        floats = self.number(pl.Float64)
        if self.reads_all(floats):
            self._refuse(
                whole != floats.cast(pl.Int128, strict=False),
                " beside numbers with a point or an exponent, and no type holds both exactly. Write all of them as "
                "whole numbers, or add .0 to accept rounding.",
            )
            return floats
        booleans = self._booleans(BOOLEANS)
        return booleans if self.reads_all(booleans) else None

    def may_be_words(self) -> bool:
        """Whether no value is a number, with either decimal mark, and they are not all Booleans."""
        # A model that always predicts the class "None" has words, and no missing values.
        if not self._has(self.is_present):
            return True
        is_number = self.number(pl.Float64).is_not_nan() | self.text.str.contains(_DECIMAL_COMMA)
        return not self._has(is_number) and self.numbers_or_booleans is None

    def number(self, dtype: type[pl.DataType]) -> pl.Expr:
        """Each value as a number of this type, or null if it is none."""
        text = self.text
        if self.decimal_comma:
            # A point beside decimal commas may separate thousands.
            text = pl.when(~text.str.contains(".", literal=True)).then(text.str.replace(",", ".", literal=True))
        return text.cast(dtype, strict=False)

    def reads_all(self, values: pl.Expr) -> bool:
        """Whether `values`, which are made from the text, are null only where that is missing."""
        return not self._has(self._unread(values))

    def _booleans(self, spellings: dict[str, bool]) -> pl.Expr:
        """Each value as the Boolean that it spells in any letter case, or null."""
        return self.text.str.to_lowercase().replace_strict(spellings, default=None, return_dtype=pl.Boolean)

    def _unread(self, values: pl.Expr) -> pl.Expr:
        """Whether text that is not missing gave a null in `values`."""
        return values.is_null() & self.is_present

    def _all_read(self, values: pl.Expr, complaint: str) -> pl.Expr:
        """`values`, unless some text that is not missing gave none."""
        self._refuse(self._unread(values), complaint)
        return values

    def _first(self, condition: pl.Expr) -> str | None:
        """The first value that meets the condition. The query reads no further."""
        return next(iter(streamed(self.rows.filter(condition).select(value=self.text).head(1))["value"]), None)

    def _has(self, condition: pl.Expr) -> bool:
        """Whether any value meets the condition."""
        return self._first(condition) is not None

    def _refuse(self, condition: pl.Expr, complaint: str) -> None:
        """If any value meets the condition, raise an error that names the first and goes on with `complaint`."""
        if (value := self._first(condition)) is not None:
            raise InputError(f"{show(self.name)} in {self.where} holds {show(value)}{complaint}")
