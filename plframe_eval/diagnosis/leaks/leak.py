"""A finding of the search for leaks, and how often chance may give one."""

from math import log
from typing import NamedTuple

# The most often that chance may pass one kind of test, over all the columns that are tried. There are eight kinds.
_FALSE_FINDINGS = 0.001


class Leak(NamedTuple):
    """A row of the result of `find_leaks`."""

    kind: str
    columns: list[str]
    evidence: str
    """What was measured."""
    detail: str
    """What it means, and what to do."""


def level(n_tried: float) -> float:
    """The p-value that each of so many tests must reach, by Bonferroni's rule."""
    return _FALSE_FINDINGS / max(n_tried, 1)


def surprise_needed(n_tried: float) -> float:
    """That p-value as the exponent of a Chernoff or Bernstein bound."""
    return -log(level(n_tried))
