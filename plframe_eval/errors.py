"""The library's errors and warnings, and the wording that their messages share.

Polars makes the error of a lazy query anew from its class and its text, and drops its attributes. So the class says
what an error concerns, and the text is worded for its reader from the start: see `keyword` and `naming_flags`.
"""

import difflib
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Self

# For the whole process, like the filters of warnings: Polars' threads would not see a context variable.
_flags: Mapping[str, str] = {}


class InputError(ValueError):
    """The data or an argument breaks a rule. The message says what, where, and what to do.

    A lazy query raises it from `collect`, as the same class.
    """

    def __init__(self, message: str) -> None:
        # Polars raises our error anew with its plan appended, pages of our own working expressions.
        super().__init__(re.split(r"\n\n(?:This error occurred|Resolved plan until failure)", message)[0])

    def restated(self, caller: str, where: str = "", *, instead_of: str | None = None) -> Self:
        """An error of the same class that starts with `caller`, once, and then `where`.

        `instead_of` is an inner function that the user did not call, and whose name is dropped.
        """
        return type(self)(": ".join(filter(None, [caller, where, without_caller(self, instead_of or caller)])))


class MemoryLimitError(InputError):
    """The work does not fit in the memory limit, and would run under a higher one."""


class InputWarning(UserWarning):
    """Something in a call deserves a look, such as an option that has no effect. The result is right all the same."""


def without_caller(problem: Exception | str, *callers: str) -> str:
    """The message of an error or a warning, less its opening `caller: ` if that is one of `callers`."""
    caller, _, rest = str(problem).partition(": ")
    return rest if caller in callers else str(problem)


@contextmanager
def naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Word messages for the command line, where `flags` gives the flag that stands for each argument."""
    global _flags
    before, _flags = _flags, flags
    try:
        yield
    finally:
        _flags = before


def parameter(name: str) -> str:
    """An argument as the subject of a sentence: `ci`, or on the command line `--ci`."""
    return _flags.get(name, name)


def keyword(name: str, value: object = ...) -> str:
    """An argument as it is passed: `ci=` or `ci=0.95`, or on the command line `--ci` or `--ci 0.95`."""
    shown = "" if value is ... else show(value)
    return f"{_flags[name]} {shown}".rstrip() if name in _flags else f"{name}={shown}"


def worded(python: str, *, command: str) -> str:
    """Of two wordings, the one for the reader: a caller in Python, or a user of the command line."""
    return command if _flags else python


def warn(caller: str, message: str) -> None:
    """Issue an `InputWarning` that points at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(f"{caller}: {message}", InputWarning, stacklevel=level)


def warn_unused(caller: str, when: str, **given: bool) -> None:
    """Warn of each option that was `given` and has no effect `when`, such as "without ci=".

    It is not refused, because the result is right without it.
    """
    for option in filter(given.get, given):
        warn(caller, f"{keyword(option)} has no effect {when}. Leave it out.")


def show(value: object) -> str:
    """A name or value as a user would type it."""
    return f'"{value}"' if isinstance(value, str) else str(value)


def listing(values: Iterable[object], *, last: str = "and", most: int = 8) -> str:
    """`"a", "b" and "c"`, cut short after `most` values."""
    shown = [show(value) for value in values]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and more"
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_case = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_case, n=1):
        return f"Did you mean {show(by_case[nearest[0]])}?"
    return f"Choose from {listing(by_case.values(), last='or', most=12)}." if by_case else "There is none."


def require_choice(caller: str, argument: str, value: object, choices: Iterable[object]) -> None:
    """Refuse an option that is not one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{caller}: {argument} must be {listing(choices, last='or')}; got {show(value)}.")


def require_count(caller: str, argument: str, value: object, *, least: int) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(
            f"{caller}: {parameter(argument)} must be a whole number of at least {least}; got {show(value)}."
        )


def require_level(caller: str, ci: object) -> float:
    """The level of an interval, unless it is not between 0 and 1."""
    if not isinstance(ci, Real) or not 0 < float(ci) < 1:
        raise InputError(f"{caller}: {parameter('ci')} must be a level between 0 and 1, such as 0.95; got {show(ci)}.")
    return float(ci)
