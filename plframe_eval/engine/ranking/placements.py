"""Giving each sorted row its placements, and carrying those into a sort by another score.

A placement is the count of one class's rows that score higher, a tie counting half. It is kept doubled, so that
without weights it is a whole number.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import Opening
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.ranking.steps import merged, placements_of
from plframe_eval.engine.sorting.integer_sorts import sort_portion
from plframe_eval.engine.sorting.runs import Array, Run, as_frame, concatenate
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.interface import MergeTask, Runs

T = TypeVar("T")
Placement: TypeAlias = Callable[[Run, Array, Array], Array]
"""Picks each row's placement, given the rows and their placements among the positives and among the negatives."""
_NEXT = "next "


def placed(
    found: Findings,
    rankings: Mapping[str, Ranking],
    placement: Placement,
    carried: Mapping[str, pl.Expr],
    step: Callable[[pl.DataFrame], T],
) -> Iterator[T]:
    """`step` applied to parts of the rows, which have been sorted by each of the rankings in turn.

    The rankings count the same rows. A part has `slice`, a `word` with the row's label, `weight` if the rows have one,
    the `carried` columns, and the placement in each ranking under its name.
    """
    columns = dict(carried)
    for later, ranking in enumerate(list(rankings.values())[1:], 1):
        key = ranking.encoding(found).encode(ranking.rows.prediction, ranking.rows.truth)
        columns |= {_NEXT * later + name: column for name, column in key.items()}

    def from_sorted(runs: Runs, name: str, *rest: str) -> Iterator[T]:
        if not rest:
            yield from runs.merge(list(_tasks(found, rankings[name], runs, partial(_last, name, placement, step))))
            return
        tasks = _tasks(found, rankings[name], runs, partial(_rekeyed, name, placement))
        with runs.remake(list(tasks), partial(sort_portion, found.overall(found.size), exact=False)) as resorted:
            yield from from_sorted(resorted, *rest)

    with next(iter(rankings.values())).sort(found, columns, exact=False) as runs:
        yield from from_sorted(runs, *rankings)


def _tasks(
    found: Findings, ranking: Ranking, runs: Runs, step: Callable[[Run, Array, Array], T]
) -> Iterator[MergeTask[T]]:
    """Tasks that between them give `step` every row with its two placements."""
    block = found.workers.budget.block_rows
    for one, _ in ranking.ranges(found, runs, ranking.totals(found)):
        yield MergeTask(one.starts, one.stops, partial(_place_range, one.opening, step))
        # The rows at the opening key all have the placements of that key, so they can be cut anywhere.
        lengths = one.starts - one.tie_starts
        earlier = np.cumsum(lengths) - lengths
        for first in range(0, lengths.sum(), block):
            starts, stops = (one.tie_starts + np.clip(row - earlier, 0, lengths) for row in (first, first + block))
            yield MergeTask(starts, stops, partial(_place_tie, one.opening, step))


def _place_range(opening: Opening, step: Callable[[Run, Array, Array], T], pieces: Sequence[Run]) -> T:
    rows = merged(pieces)
    return step(rows, *placements_of(rows, opening))


def _place_tie(opening: Opening, step: Callable[[Run, Array, Array], T], pieces: Sequence[Run]) -> T:
    rows = concatenate(pieces)
    return step(rows, *(np.full(len(rows[WORD]), one) for one in 2 * opening.above + opening.tied))


def _rekeyed(name: str, placement: Placement, rows: Run, *among: Array) -> Run:
    names = list(rows)
    travelling = names[names.index(WORD) + 1 :]
    # A run's key is its columns up to `word`.
    first = [one for one in names if one == SLICE or one.startswith(_NEXT)]
    kept = {one.removeprefix(_NEXT): rows[one] for one in [*first, *travelling]}
    return kept | {name: placement(rows, *among)}


def _last(name: str, placement: Placement, step: Callable[[pl.DataFrame], T], rows: Run, *among: Array) -> T:
    return step(as_frame({SLICE: np.zeros(len(rows[WORD]), np.uint32), **rows, name: placement(rows, *among)}))
