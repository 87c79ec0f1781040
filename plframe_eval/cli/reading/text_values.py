"""Types for columns of text, decided from all their values."""

import re
from dataclasses import dataclass

import polars as pl

from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.text_times import LIKE_A_TIME, as_times
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import Label, is_text

# Missing only among numbers and Booleans: in a column of text, "NA" may be Namibia.
_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n"]
_BOOLEANS = {"true": True, "false": False}
_FLAGS = _BOOLEANS | {"1": True, "0": False}
_DECIMAL_COMMA = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
# Such as 12%, $1,200.50, (3.5), 01/02/2024 and 1 Mar 2024. As levels, nearly every one would count as new.
_AMOUNT = r"[-+\u2212(]?[$€£¥]?\s?-?\d+([,.'\s]\d{3})*([.,]\d+)?\s?[%$€£¥)]?"
_OTHER_DATE = r"(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]\p{L}{3,9}[- ]|\p{L}{3,9} \d\d?, )(\d\d){1,2}(\s.*)?"
_LIKE_A_QUANTITY = f"^({_AMOUNT}|{_OTHER_DATE})$"
_NUMBER_ADVICE = "Write plain numbers, and leave missing ones empty."
_COMMA_ADVICE = "Pass --decimal-comma if the comma is a decimal mark; otherwise save it without."


@dataclass(frozen=True)
class _Found:
    any_number: bool
    all_whole: bool
    all_narrow: bool
    """Whether every value fits an Int64."""
    rounded: str | None
    """A whole number that a Float64 would change."""
    all_boolean: bool
    all_plain_integers: bool
    """Whether every value would print back as it is written, unlike "007"."""
    not_number: str | None


def typed(text: pl.LazyFrame, wanted: Wanted, where: str, decimal_comma: bool) -> pl.LazyFrame:
    """The columns, which are named by position, as Booleans, numbers, times or text."""
    columns = [pl.col(str(at)) for at in range(len(wanted.names))]
    survey = streamed(text.select(_survey(column, decimal_comma).alias(str(at)) for at, column in enumerate(columns)))
    findings = [_Found(**found) for found in survey.row(0)]
    # Beside a target of words, a model that always predicts "None" has no missing values.
    has_words = wanted.target is not None and findings[0].not_number is not None and not findings[0].all_boolean
    converted = []
    for name, column, found in zip(wanted.names, columns, findings, strict=True):
        is_measured = name in (wanted.target, *wanted.scores, *wanted.weights)
        if name in wanted.times and not is_measured and found.not_number is not None:
            converted.append(as_times(text, _present(column), f"{show(name)} in {where}"))
        elif name in (*wanted.features, *wanted.times) and not is_measured:
            converted.append(_feature(text, column, name, where, found, decimal_comma, wanted.types.get(name)))
        elif not is_measured:
            converted.append(column.cast(pl.Int64) if found.all_plain_integers else column)
        elif has_words and name not in wanted.weights and found.not_number is None and not found.any_number:
            converted.append(column)
        elif found.not_number is None:
            converted.append(_number(column, decimal_comma, _number_type(name, where, found)))
        elif found.all_boolean:
            converted.append(_boolean(column))
        else:
            # Text is labels, and predictions can be labels only if the target is.
            is_comma = re.search(_DECIMAL_COMMA, found.not_number)
            if found.any_number or is_comma or findings[0].not_number is None or name in wanted.weights:
                advice = _NUMBER_ADVICE
                if is_comma:
                    advice = _COMMA_ADVICE
                elif decimal_comma and "." in found.not_number:
                    advice = "With --decimal-comma, save numbers without points."
                elif name == wanted.target:
                    advice += " If these are classes, name all of them with numbers or all with words."
                raise InputError(
                    f"{show(name)} in {where} holds {show(found.not_number)}, which is no number. {advice}"
                )
            converted.append(column)
    return text.select(converted)


def _feature(
    text: pl.LazyFrame,
    column: pl.Expr,
    name: str,
    where: str,
    found: _Found,
    decimal_comma: bool,
    dtype: pl.DataType | None,
) -> pl.Expr:
    """The kind of `dtype`, or without one the kind that all the values have. One stray cell never changes it."""
    subject = f"{show(name)} in {where}"
    if dtype is not None and is_text(dtype):
        return column
    if found.not_number is None and not found.any_number:
        return column.cast(pl.Null)
    if dtype in (pl.Date, pl.Datetime):
        return as_times(text, _present(column), subject, getattr(dtype, "time_zone", None))
    if dtype == pl.Boolean:
        flag = column.str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean)
        return _all_read(text, column, flag, subject, "not true or false")
    if dtype == pl.Time:
        return _all_read(
            text, column, column.str.to_time("%H:%M:%S%.f", strict=False), subject, "no time like 14:30:00"
        )
    if found.not_number is None:
        return _number(column, decimal_comma, _number_type(name, where, found))
    if found.all_boolean:
        return _boolean(column)
    if re.search(_DECIMAL_COMMA, found.not_number):
        raise InputError(f"{subject} holds {show(found.not_number)}, which is no number. {_COMMA_ADVICE}")
    as_levels = f"If these are levels, such as postcodes, pass --text {show(name)}."
    if found.any_number or (dtype is not None and dtype.is_numeric()):
        raise InputError(f"{subject} holds {show(found.not_number)}, which is no number. {_NUMBER_ADVICE} {as_levels}")
    present = _present(column)
    any_time, all_quantities = present.str.contains(LIKE_A_TIME).any(), present.str.contains(_LIKE_A_QUANTITY).all()
    looks = streamed(text.select(any_time=any_time, all_quantities=all_quantities))
    try:
        if looks["any_time"].item():
            return as_times(text, present, subject)
    except InputError as error:
        raise InputError(f"{error} {as_levels}") from None
    if looks["all_quantities"].item():
        raise InputError(
            f"{subject} holds {show(found.not_number)}. Write plain numbers, or dates as 2024-03-01. {as_levels}"
        )
    return column


def _all_read(text: pl.LazyFrame, column: pl.Expr, values: pl.Expr, subject: str, fault: str) -> pl.Expr:
    """The `values` that were made of the column, unless one of its cells gave none."""
    unread = streamed(text.select(pl.when(values.is_null()).then(_present(column)).min())).item()
    if unread is not None:
        raise InputError(
            f"{subject} holds {show(unread)}, which is {fault}. Write it as in the other rows, or leave it empty."
        )
    return values


def _present(column: pl.Expr) -> pl.Expr:
    """Null in place of the words for a missing value."""
    return pl.when(~column.str.to_lowercase().is_in(_MISSING)).then(column)


def _boolean(column: pl.Expr) -> pl.Expr:
    return column.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def tidied(text: pl.Expr) -> pl.Expr:
    """One spelling for text that looks the same, which would otherwise make two slices or levels. Null if empty."""
    # Fixed-width exports pad text with NULs, and web pages join words with no-break spaces.
    trimmed = text.str.strip_chars().str.strip_chars_end("\0 ")
    return trimmed.str.replace_all("\u00a0", " ", literal=True).str.normalize().replace("", None)


def value_of(text: str) -> Label:
    """The Boolean or number that `text` spells, or else the text itself."""
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    whole, fraction = (pl.Series([text]).cast(number, strict=False).item() for number in (pl.Int128, pl.Float64))
    return next(label for label in (whole, fraction, text) if label is not None)


def _number_type(name: str, where: str, found: _Found) -> pl.DataType:
    if found.all_whole:
        return pl.Int64() if found.all_narrow else pl.Int128()
    if found.rounded is not None:
        raise InputError(
            f"{show(name)} in {where} holds {found.rounded} beside numbers with a point or an exponent, and no type "
            "holds both exactly. Write all of them as whole numbers, or add .0 to accept rounding."
        )
    return pl.Float64()


def _survey(column: pl.Expr, decimal_comma: bool) -> pl.Expr:
    lower = column.str.to_lowercase()
    present = column.is_not_null() & ~lower.is_in(_MISSING)
    whole, number = (_number(column, decimal_comma, dtype) for dtype in (pl.Int128(), pl.Float64()))
    is_number = number.is_not_null()
    return pl.struct(
        any_number=(present & is_number).any(),
        all_whole=(~present | whole.is_not_null()).all(),
        all_narrow=whole.cast(pl.Int64, strict=False).eq_missing(whole).all(),
        rounded=pl.when(whole != number.cast(pl.Int128, strict=False)).then(column).min(),
        all_boolean=(~present | lower.is_in(list(_BOOLEANS))).all(),
        all_plain_integers=column.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(column).all(),
        not_number=pl.when(present & ~is_number).then(column).min(),
    )


def _number(column: pl.Expr, decimal_comma: bool, dtype: pl.DataType) -> pl.Expr:
    if decimal_comma:
        # A point beside decimal commas may separate thousands.
        column = pl.when(~column.str.contains(".", literal=True)).then(column.str.replace(",", ".", literal=True))
    return column.cast(dtype, strict=False)
