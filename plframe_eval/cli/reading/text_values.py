"""Types for columns of text, decided from all their values."""

import re
from dataclasses import dataclass

import polars as pl

from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.errors import InputError, show, warn
from plframe_eval.inputs.labels import Label

# Missing only among numbers and Booleans: in a column of text, "NA" may be Namibia.
_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
_BOOLEANS = {"true": True, "false": False}
_DECIMAL_COMMA = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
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
    """The columns, which are named by position, as Booleans, numbers or text."""
    columns = [pl.col(str(at)) for at in range(len(wanted.names))]
    survey = text.select(_survey(column, decimal_comma).alias(str(at)) for at, column in enumerate(columns)).collect()
    findings = [_Found(**found) for found in survey.row(0)]
    # Beside a target of words, a model that always predicts "None" has no missing values.
    has_words = wanted.target is not None and findings[0].not_number is not None and not findings[0].all_boolean
    converted = []
    for name, column, found in zip(wanted.names, columns, findings, strict=True):
        is_measured = name in (wanted.target, *wanted.scores, *wanted.weights)
        if name in wanted.features and not is_measured:
            converted.append(_feature(column, name, where, found, decimal_comma))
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
                advice = "Write plain numbers, and leave missing ones empty."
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


def _feature(column: pl.Expr, name: str, where: str, found: _Found, decimal_comma: bool) -> pl.Expr:
    """Numbers if all values are, and else text."""
    if found.not_number is None:
        return (
            _number(column, decimal_comma, _number_type(name, where, found))
            if found.any_number
            else column.cast(pl.Null)
        )
    if found.all_boolean:
        return _boolean(column)
    if re.search(_DECIMAL_COMMA, found.not_number):
        raise InputError(f"{show(name)} in {where} holds {show(found.not_number)}, which is no number. {_COMMA_ADVICE}")
    if found.any_number:
        warn(
            "metrics", f"{show(name)} in {where} holds {show(found.not_number)} beside numbers, so it is read as text."
        )
    return column


def _boolean(column: pl.Expr) -> pl.Expr:
    return column.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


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
