"""The library's errors and warnings, and the wording that their messages share.

Code raises a bare message, such as "k must be at least 1". The boundary that the error passes on its way out says
where it happened, which gives "evaluate: ndcg: k must be at least 1":

- `public` marks a function that users call. Only the outermost one is named, since the user wrote that one.
- `concerning` adds a subject, such as a metric, a model or a split.
- `in_this_call` carries both into a callback that runs later or on another thread, as in a lazy query.

A planned check or callback thus keeps the name of the call that planned it. Whatever caches one for other calls must
have `opening()` in its key. A generator must not yield inside `concerning`, or its reader's errors get the subject too.

Polars makes the error of a lazy query anew from its class and its text, and drops its attributes. So the class says
what an error concerns, and the text is worded for its reader from the start: see `keyword` and `naming_flags`.
"""

import difflib
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# What messages open with, such as "evaluate: ndcg". It is empty outside the library's calls.
_opening = ContextVar("opening", default="")
# For the whole process, like the filters of warnings: Polars' threads would not see a context variable.
_flags: Mapping[str, str] = {}


class InputError(ValueError):
    """The data or an argument breaks a rule. The message says what, where, and what to do.

    A lazy query raises it from `collect`, as the same class.
    """

    def __init__(self, message: str) -> None:
        # Polars raises our error anew with its plan appended, pages of our own working expressions.
        super().__init__(re.split(r"\n\n(?:This error occurred|Resolved plan until failure)", message)[0])


class MemoryLimitError(InputError):
    """The work does not fit in the memory limit, and would run under a higher one."""


class InputWarning(UserWarning):
    """Something in a call deserves a look, such as an option that has no effect. The result is right all the same."""


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Open the function's errors and warnings with its name, unless another of our calls is using it."""
    is_chart = function.__module__.startswith(f"{__package__}.plot.")
    name = f"plot.{function.__name__}" if is_chart else function.__name__

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with opening_with(opening() or name):
            return function(*args, **kwargs)

    return call


def concerning(subject: str) -> AbstractContextManager[None]:
    """Name `subject` in the errors and warnings of a `with` block, after whatever they open with already."""
    is_named = f": {opening()}".endswith(f": {subject}")
    return opening_with(opening() if is_named else opened(subject))


def in_this_call(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, with errors and warnings that open as they would now, whenever and wherever it runs."""
    return functools.partial(_resumed, opening(), function)


def opening() -> str:
    """What messages open with at present, such as "evaluate: ndcg"."""
    return _opening.get()


def opened(message: str) -> str:
    """The message after the present opening."""
    return f"{opening()}: {message}" if opening() else message


def bare(problem: Exception | str) -> str:
    """The message of an error without whatever it has of the present opening, to quote it in another message."""
    message = str(problem)
    for subject in opening().split(": "):
        message = message.removeprefix(f"{subject}: ")
    return message


def _resumed(words: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    with opening_with(words):
        return function(*args, **kwargs)


@contextmanager
def opening_with(words: str) -> Iterator[None]:
    """Open the errors and warnings of a `with` block with exactly these words."""
    token = _opening.set(words)
    try:
        yield
    except InputError as error:
        # A boundary further in may have put some of these words there already.
        error.args = (opened(bare(error)),)
        raise
    finally:
        _opening.reset(token)


@contextmanager
def naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Word messages for the command line, where `flags` gives the flag that stands for each argument."""
    global _flags
    before = _flags
    _flags = flags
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


def warn(message: str) -> None:
    """Issue an `InputWarning` that points at the user's own line."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame = frame.f_back
        level += 1
    warnings.warn(opened(message), InputWarning, stacklevel=level)


def warn_unused(when: str, **is_given: bool) -> None:
    """Warn of each option that was given and has no effect `when`, such as "without ci=".

    It is not refused, because the result is right without it.
    """
    for option in filter(is_given.get, is_given):
        warn(f"{keyword(option)} has no effect {when}. Leave it out.")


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


def require_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    """Refuse an option that is not one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{argument} must be {listing(choices, last='or')}; got {show(value)}.")


def require_count(argument: str, value: object, *, least: int) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{parameter(argument)} must be a whole number of at least {least}; got {show(value)}.")


def require_level(ci: object) -> float:
    """The level of an interval, unless it is not between 0 and 1."""
    if not isinstance(ci, Real) or not 0 < float(ci) < 1:
        raise InputError(f"{parameter('ci')} must be a level between 0 and 1, such as 0.95; got {show(ci)}.")
    return float(ci)
