"""The library's errors and warnings, and the wording that their messages share.

Code raises a bare message, such as "k must be at least 1". The boundary that the error passes on its way out says
where it happened, which gives "evaluate: ndcg: k must be at least 1":

- `public` marks a function that users call. Only the outermost one is named, since the user wrote that one. It also
  answers a keyword that the function lacks, such as scikit-learn's `cv=`, with the way that it is done here.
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
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, ParamSpec, Self, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# What messages open with, such as "evaluate: ndcg". It is empty outside the library's calls.
_opening = ContextVar("opening", default="")
# For the whole process, like the filters of warnings: Polars' threads would not see a context variable.
_flags: Mapping[str, str] = {}

_NAMES = 'with a name from pe.list_metrics(), such as "rmse" for "neg_root_mean_squared_error".'
_FOR_RANKERS = "For the lists of a ranker or a top-k metric, pass query=."
# Keywords of other libraries, or of our other functions; the parameters that a function must have for the advice to
# hold; and the advice, where there is more to say than to pass the first of those. The first row that fits is used.
_SLIPS = [
    ("metrics", "metric", ""),
    ("metric", "metrics", ""),
    ("scoring", "metric", f"Pass metric=, {_NAMES}"),
    ("scoring", "metrics", f"Pass metrics=, {_NAMES}"),
    ("cv folds n_splits", "inner_folds", "Pass folds= to fit or cross_validate; inner_folds= here would overrule it."),
    ("cv n_splits", "folds", "Pass folds=, such as folds=pe.kfold(5)."),
    ("groups group", "folds query", f'Pass folds=pe.kfold(5, group="user") to keep groups whole. {_FOR_RANKERS}'),
    ("groups", "group", "Pass group=, with the name of the groups' column."),
    ("groups group", "by cluster", "Pass by= for a result for each group, or cluster= if its rows belong together."),
    ("groups group group_by groupby", "by", ""),
    ("qid group_id", "query", ""),
    ("random_state", "seed", ""),
    ("random_state seed shuffle", "folds target", "The folds have the seed, as in folds=pe.kfold(5, seed=1)."),
    ("stratify", "folds target", 'The folds have the strata, as in folds=pe.kfold(5, stratify="y").'),
    ("test_size train_size", "sizes stratify", 'Pass sizes={"train": 0.8, "test": 0.2}.'),
    ("n_repeats", "n n_splits", ""),
    ("weight weights", "sample_weight", ""),
    ("X", "features", "Pass the frame, and the names of its columns as features= and target=."),
    ("y y_true", "target", ""),
    ("y target", "y_true", ""),
    ("y_pred", "y_score", ""),
    ("y_score", "y_pred", ""),
    ("estimator model", "models", ""),
    ("estimator", "model", ""),
    ("param_grid param_distributions", "space", ""),
    ("n_iter", "n_candidates", ""),
    ("return_estimator", "keep_models", ""),
    ("return_train_score", "train_scores", ""),
    ("confidence confidence_level", "ci", ""),
]


class InputError(ValueError):
    """The data or an argument breaks a rule. The message says what, where, and what to do.

    A lazy query raises it from `collect`, as the same class.
    """

    def __init__(self, message: str) -> None:
        # Polars raises our error anew with its plan appended, pages of our own working expressions.
        super().__init__(re.split(r"\n\n(?:This error occurred|Resolved plan until failure)", message)[0])


class MemoryLimitError(InputError):
    """The work does not fit in the memory limit, and would run under a higher one."""


class KeywordError(InputError, TypeError):
    """A function was passed a keyword that it does not take. It is a `TypeError` too, as Python's own would be."""


class InputWarning(UserWarning):
    """Something in a call deserves a look, such as an option that has no effect. The result is right all the same."""


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Open the function's errors and warnings with its name, unless another of our calls is using it."""
    is_chart = function.__module__.startswith(f"{__package__}.plot.")
    name = f"plot.{function.__name__}" if is_chart else function.__name__

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with opening_with(opening() or name):
            try:
                return function(*args, **kwargs)
            except TypeError:
                # Only a call that has failed is looked at, so no other pays for it.
                require_keywords(function, kwargs)
                raise

    return call


def require_keywords(function: Callable[..., Any], passed: Collection[str]) -> None:
    """Refuse a keyword that the function does not take, and say what to pass in its place."""
    accepted, required, takes_others = _keywords_of(function)
    for name in passed:
        if name in accepted:
            continue
        hint = suggestion(name, accepted)
        is_slip = not takes_others
        for slips, needs, advice in _SLIPS:
            needed = needs.split()
            if name in slips.split() and set(needed) <= set(accepted):
                hint = advice or f"Pass {needed[0]}= instead."
                # Where any keyword is passed on, this one may be right, unless it leaves a required one out.
                is_slip = is_slip or (needed[0] in required and needed[0] not in passed)
                break
        if is_slip:
            raise KeywordError(f"there is no argument {name}=. {hint}") from None


@functools.cache
def _keywords_of(function: Callable[..., Any]) -> tuple[list[str], list[str], bool]:
    """The keywords that a function names, those that must be passed by name, and whether it takes any other too."""
    accepted: list[str] = []
    required = []
    takes_others = False
    for name, declared in inspect.signature(function).parameters.items():
        if declared.kind is declared.VAR_KEYWORD:
            # A TypedDict lists the options, as in `**options: Unpack[RowOptions]`.
            unpacked = re.fullmatch(r"Unpack\[(\w+)\]", str(declared.annotation))
            options = inspect.unwrap(function).__globals__.get(unpacked[1]) if unpacked else None
            accepted += options.__annotations__ if options else []
            takes_others = options is None
        elif name != "self" and declared.kind in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
            accepted.append(name)
        if declared.kind is declared.KEYWORD_ONLY and declared.default is declared.empty:
            required.append(name)
    return accepted, required, takes_others


def checking_keywords(method: Callable[P, T]) -> Callable[P, T]:
    """Check a method's keywords as `public` does, where the method names itself in all other messages."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with concerning(f"{type(args[0]).__name__}.{method.__name__}"):
            require_keywords(method, kwargs)
        return method(*args, **kwargs)

    return call


class CheckedKeywords:
    """A base for dataclasses that users make, which checks their keywords as `public` does a function's."""

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        """The check is here, since a dataclass writes `__init__` itself."""
        if arguments:
            with concerning(cls.__name__):
                require_keywords(cls.__init__, arguments)
        return super().__new__(cls)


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
