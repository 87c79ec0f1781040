"""Giving each row its placement in several rankings, by sorting the rows by each score in turn.

A row's *placement* is the count of one class's rows that score higher, a tie counting half. It is kept doubled, so that
without weights it is a whole number. DeLong's test and Spearman's correlation are sums over rows' placements.

Rows are sorted as a `Run` of NumPy columns. Those up to `word` are the key, and the rest travel with it. So the keys of
the later sorts travel through the earlier ones, under a prefix, and the earlier placements travel through the later.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import Opening, is_positive
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.ranking.steps import merged, placements_of
from plframe_eval.engine.sorting.integer_sorts import sort_batches
from plframe_eval.engine.sorting.runs import Run, as_frame, concatenate
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.interface import MergeTask, Runs

T = TypeVar("T")
_NEXT = "next "


def placed(
    findings: Findings,
    rankings: Mapping[str, Ranking],
    step: Callable[[pl.DataFrame], T],
    *,
    carried: Mapping[str, pl.Expr] = {},
    among_other_class: bool = False,
) -> Iterator[T]:
    """`step` applied to parts of the rows, which have been sorted by each of the rankings in turn.

    The rankings count the same rows. A part has `slice`, a `word` whose last bit is the row's label, `weight` if the
    rows have one, the `carried` columns, and under each ranking's name its placement: among the row's own class,
    unless `among_other_class`.
    """
    columns = dict(carried)
    first, *later = rankings.values()
    for turn, ranking in enumerate(later, 1):
        key = ranking.encoding(findings).encode(ranking.rows.prediction, ranking.rows.truth)
        columns |= {_NEXT * turn + name: column for name, column in key.items()}

    def finish(rows: Run) -> T:
        return step(as_frame({SLICE: np.zeros(len(rows[WORD]), np.uint32), **rows}))

    *earlier_names, last_name = rankings
    tasks = partial(_tasks, findings, rankings, among_other_class=among_other_class)
    with ExitStack() as stack:
        runs = stack.enter_context(first.sort(findings, columns, exact=False))
        for name in earlier_names:
            sort = partial(sort_batches, findings.height, exact=False)
            runs = stack.enter_context(runs.remake(tasks(name, runs, _rekeyed), sort))
        yield from runs.merge(tasks(last_name, runs, finish))


def _tasks(
    findings: Findings,
    rankings: Mapping[str, Ranking],
    name: str,
    runs: Runs,
    step: Callable[[Run], T],
    *,
    among_other_class: bool,
) -> list[MergeTask[T]]:
    """Tasks that between them give `step` every row of one ranking's sorted runs, with its placement under `name`."""

    def place(opening: Opening, pieces: Sequence[Run], *, are_tied: bool) -> T:
        rows = concatenate(pieces) if are_tied else merged(pieces)
        placements = 2 * opening.above + opening.tied if are_tied else placements_of(rows, opening)
        return step(rows | {name: np.where(is_positive(rows[WORD]) != among_other_class, *placements)})

    tasks = []
    at_once = findings.workers.budget.block_rows
    for key_range in rankings[name].ranges(findings, runs, rankings[name].totals(findings)):
        tasks.append(MergeTask(key_range.starts, key_range.stops, partial(place, key_range.opening, are_tied=False)))
        # The rows at the opening key all have the placements of that key, so they can be cut anywhere.
        lengths = key_range.starts - key_range.tie_starts
        in_earlier_runs = np.cumsum(lengths) - lengths
        for first in range(0, lengths.sum(), at_once):
            starts, stops = (
                key_range.tie_starts + np.clip(row - in_earlier_runs, 0, lengths) for row in (first, first + at_once)
            )
            tasks.append(MergeTask(starts, stops, partial(place, key_range.opening, are_tied=True)))
    return tasks


def _rekeyed(rows: Run) -> Run:
    """The rows with the next ranking's key in place of their present one."""
    names = list(rows)
    next_key = [name for name in names if name == SLICE or name.startswith(_NEXT)]
    travelling = names[names.index(WORD) + 1 :]
    return {name.removeprefix(_NEXT): rows[name] for name in [*next_key, *travelling]}
