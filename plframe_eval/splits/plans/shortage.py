"""The answer when rows cannot be split any further. Some callers pass over such a split, and the others raise."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from plframe_eval.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Shortage:
    """Too few folds or rows remain for inner splits. `reason` is the message for the user, with its advice."""

    reason: str


def enough(answer: T | Shortage) -> T:
    """The answer, or the error for a shortage."""
    if isinstance(answer, Shortage):
        raise InputError(answer.reason)
    return answer


def combined(how: Callable[[list[int]], int], counts: Iterable[int | Shortage]) -> int | Shortage:
    """`how(counts)`, such as their sum, or else the first shortage. No count after that one is asked for."""
    known = []
    for count in counts:
        if isinstance(count, Shortage):
            return count
        known.append(count)
    return how(known)
