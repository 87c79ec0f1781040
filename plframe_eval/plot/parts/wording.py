"""Names and numbers as people read them in charts and reports."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, time

import polars as pl
import polars.selectors as cs

from plframe_eval.metrics.declaration import title_of


def in_sentence(metric: str) -> str:
    """A metric's title without the capital that only starts it, such as "log loss" or "ROC AUC"."""
    return title_of(metric, in_sentence=True)


def number(value: float | None, *, within: float | None = None) -> str:
    """A number with three decimals or four digits, and more where that would hide a difference of `within`."""
    if value is None or math.isnan(value):
        return "undefined"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    exponent = math.floor(math.log10(abs(value))) if value else -1
    if not -6 <= exponent < 12:
        return f"{value:.3g}"
    decimals = max(3 - exponent, 0) if exponent >= 0 else max(1 - exponent, 3)
    if 0.9995 <= value < 1:
        # Nearly perfect must not pass for perfect.
        decimals = min(_decimals_to_show(1 - value), 9)
    if within and math.isfinite(within):
        decimals = min(max(decimals, _decimals_to_show(within)), decimals + 3)
    return f"{value:,.{decimals}f}"


def estimate(value: float | None, lower: float | None, upper: float | None) -> tuple[str, str]:
    """A value and its interval, which may be empty, with enough digits to tell the bounds apart."""
    if value is None or lower is None or upper is None:
        return number(value), ""
    within = (upper - lower) / 2
    return number(value, within=within), f"{number(lower, within=within)} to {number(upper, within=within)}"


def value_texts(rows: pl.DataFrame) -> pl.Series:
    """Each row's `value` as text, with any interval from `lower` to `upper` after it in brackets."""
    estimates = (estimate(row["value"], row.get("lower"), row.get("upper")) for row in rows.to_dicts())
    return pl.Series([f"{value} ({interval})" if interval else value for value, interval in estimates], dtype=pl.String)


def percent(share: float) -> str:
    """A share as a percentage, which is never 0% or 100% unless it is exactly that."""
    distance_to_end = min(share, 1 - share)
    decimals = min(max(_decimals_to_show(100 * distance_to_end), 1), 8) if distance_to_end > 0 else 1
    return f"{share:.{decimals}%}"


def level(ci: float) -> str:
    """An interval's level as a percentage."""
    return f"{100 * ci:g}%"


def threshold_names(thresholds: Sequence[float]) -> list[str]:
    """One curve's thresholds as text, since JSON has no infinity, with as many digits as tell them apart."""
    for digits in (6, 9, 12, 17):
        names = [number(cut) if math.isinf(cut) else f"{cut:.{digits}g}" for cut in thresholds]
        if len(set(names)) == len(set(thresholds)):
            break
    return names


def value_name(value: object) -> str:
    """A slice's key or a parameter's value as text. Text that could pass for a null or for nothing is quoted."""
    if value is None:
        return "null"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, str) and (value in ("null", "") or value != value.strip()):
        return f'"{value}"'
    return str(value).lower() if isinstance(value, bool) else str(value)


def slice_names(keys: pl.DataFrame) -> list[str]:
    """A name for each row of a table of keys, such as "north, 2024"."""
    # Python would print a Float32 0.1 as 0.10000000149011612.
    printed = keys.with_columns(cs.by_dtype(pl.Float32).cast(pl.String).cast(pl.Float64))
    return [", ".join(map(value_name, row)) for row in printed.iter_rows()]


def natural_order(name: str) -> list[tuple[int, int, str]]:
    """A sort key that puts "model 2" before "model 10"."""
    parts = re.findall(r"(^-?\d{1,18}|\d{1,18})|(\D+)", name)
    return [(0, int(digits), digits) if digits else (1, 0, rest) for digits, rest in parts]


def inert(text: str, most: int = 200) -> str:
    """Users' text, made safe for a chart's specification and cut in the middle to `most` characters.

    Altair writes the specification into a script element unescaped, so an invisible joiner breaks up whatever could end
    that element. Control characters are not valid in SVG.
    """
    if len(text) > most:
        text = f"{text[: most - most // 2 - 1]}…{text[-(most // 2) :]}"
    text = re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", " ", text)
    # Vega looks names up in plain objects, where those of JavaScript's own members are always found.
    text = re.sub(r"^(__\w+__|constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf)$", "\\1\u2060", text)
    return re.sub("<(?=[/!])", "<\u2060", text)


def labels(names: Iterable[str], most: int) -> list[str]:
    """The names as `inert` text of about `most` characters, numbered where cutting made two alike."""
    taken: dict[str, None] = {}
    for name in names:
        label = short = inert(name, most)
        copy = 1
        while label in taken:
            copy += 1
            label = f"{short} ({copy})"
        taken[label] = None
    return list(taken)


def labels_by_name(names: Sequence[str], most: int = 32) -> dict[str, str]:
    """Each of these distinct names with its label, as from `labels`."""
    return dict(zip(names, labels(names, most), strict=True))


def _decimals_to_show(size: float) -> int:
    """How many decimals it takes to reach the first digit of a number of this size."""
    return -math.floor(math.log10(abs(size)))
