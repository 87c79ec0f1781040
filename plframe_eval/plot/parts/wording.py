"""Names and numbers as people read them in charts and reports."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain, count

from plframe_eval.metrics.declaration import title_of


def in_sentence(metric: str) -> str:
    """A metric's title without the capital that only starts it."""
    return title_of(metric, in_sentence=True)


def number(value: float | None, *, within: float | None = None) -> str:
    """Three decimals or three digits, and more where that would hide a difference of `within`."""
    if value is None or math.isnan(value):
        return "undefined"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    size = math.floor(math.log10(abs(value))) if value else -1
    if not -6 <= size < 12:
        return f"{value:.3g}"
    decimals = max(3 - size, 0) if size >= 0 else 3 if size >= -2 else 1 - size
    if 0.9995 <= value < 1:
        # Nearly perfect must not pass for perfect.
        decimals = min(-math.floor(math.log10(1 - value)), 9)
    if within and math.isfinite(within):
        decimals = min(max(decimals, -math.floor(math.log10(abs(within)))), decimals + 3)
    return f"{value:,.{decimals}f}"


def estimate(value: float | None, lower: float | None, upper: float | None) -> tuple[str, str]:
    """A value and its interval, which may be empty, with enough digits to tell the bounds apart."""
    if value is None or lower is None or upper is None:
        return number(value), ""
    within = (upper - lower) / 2
    return number(value, within=within), f"{number(lower, within=within)} to {number(upper, within=within)}"


def percent(share: float) -> str:
    """A share as a percentage, which is never 0% or 100% unless it is exactly that."""
    nearest = min(share, 1 - share)
    return f"{share:.{1 if nearest <= 0 else min(max(1, -math.floor(math.log10(100 * nearest))), 8)}%}"


def level(ci: float) -> str:
    """An interval's level as a percentage."""
    return f"{100 * ci:g}%"


def inert(text: str, most: int = 200) -> str:
    """Users' text, fit for a chart's specification and cut in the middle to `most` characters.

    Altair writes the specification into a script element unescaped, so an invisible joiner breaks up whatever could end
    that element. Control characters are not valid in SVG.
    """
    if len(text) > most:
        text = f"{text[: most - most // 2 - 1]}…{text[-(most // 2) :]}"
    text = re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", " ", text)
    # Vega looks names up in plain objects, where those of JavaScript's own members are always found.
    text = re.sub(r"^(__\w+__|constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf)$", "\\1\u2060", text)
    return re.sub("<(?=[/!])", "<\u2060", text)


def with_interval(value: float | None, lower: float | None, upper: float | None) -> str:
    """A value, and any interval after it in brackets."""
    figure, interval = estimate(value, lower, upper)
    return f"{figure} ({interval})" if interval else figure


def labels(names: Iterable[str], most: int) -> list[str]:
    """The names as `inert` text of about `most` characters, numbered where cutting made two alike."""
    distinct: dict[str, None] = {}
    for label in (inert(name, most) for name in names):
        spellings = chain([label], (f"{label} ({copy})" for copy in count(2)))
        distinct[next(one for one in spellings if one not in distinct)] = None
    return list(distinct)


def threshold_names(thresholds: Sequence[float]) -> list[str]:
    """One curve's thresholds as text, since JSON has no infinity, with as many digits as tell them apart."""
    for digits in (6, 9, 12, 17):
        names = [number(one) if math.isinf(one) else f"{one:.{digits}g}" for one in thresholds]
        if len(set(names)) == len(set(thresholds)):
            break
    return names
