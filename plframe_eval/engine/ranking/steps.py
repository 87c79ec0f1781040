"""The counts of positives and negatives at each score, beyond memory. Every sorted curve and metric rests on them.

A *step* is one distinct score of one slice. `tp` and `fp` count its slice's positives and negatives that score as high
or higher, and `tp_above` and `fp_above` those that score higher. With weights they are sums of weights. As expressions,
`metrics/order/score_counts.py` gives the same columns.

The rows are a `Run`: NumPy columns in the order of their key, which is `slice` if there are several, and then the
falling score. The key ends with `word`, whose last bit says whether the row is positive. They are one range of all the
keys, and its `Opening` has the counts of the rows that come before it.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import WEIGHT, Opening, is_positive
from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import Array, Run, as_frame, key_changes, upper_keys
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD


def steps_of(rows: Run, opening: Opening, *, positives_only: bool = False) -> Run:
    """The key columns, `tp`, `tp_above`, `fp` and `fp_above` of each score in the rows, highest first.

    With `positives_only`, scores that no positive has are left out. For the opening key's step, see `opening_step`.
    """
    positive = is_positive(rows[WORD])
    starts, stops, before, after = _ties(positive, key_changes(rows), positives_only=positives_only)
    steps = {name: rows[name].take(starts) for name in [*upper_keys(rows), WORD]}

    # For each step, the row at which its slice starts and the positives before that row.
    first_row: Array | int = 0
    earlier: Array | int = 0
    in_opening_slice = len(starts)
    if (slices := steps.get(SLICE)) is not None:
        first_steps = _firsts(slices)
        lengths = np.diff(first_steps, append=len(slices))
        first_row = rows[SLICE].searchsorted(slices[first_steps]).repeat(lengths)
        earlier = before[first_steps].repeat(lengths)
        in_opening_slice = int(np.count_nonzero(slices == opening.slice))

    if WEIGHT in rows:
        places = np.flatnonzero(positive)
        of_positives = _running_sum(rows[WEIGHT].take(places), None if slices is None else rows[SLICE].take(places))
        of_negatives = _running_sum(rows[WEIGHT] * ~positive, rows.get(SLICE))
        steps |= {"tp": of_positives.take(after), "tp_above": of_positives.take(before)}
        steps |= {"fp": of_negatives.take(stops), "fp_above": of_negatives.take(starts)}
        if slices is not None:
            # Before a slice's first row of a class, the running sum is still that of the slice before.
            steps["tp"][after == earlier] = steps["tp_above"][before == earlier] = 0
            steps["fp_above"][starts == first_row] = 0
    else:
        steps |= {"tp": after - earlier, "tp_above": before - earlier}
        steps |= {"fp": stops - first_row - steps["tp"], "fp_above": starts - first_row - steps["tp_above"]}
    for name, carried in zip(("tp", "fp"), opening.above + opening.tied, strict=True):
        steps[name][:in_opening_slice] += carried
        steps[f"{name}_above"][:in_opening_slice] += carried
    return steps


def placements_of(rows: Run, opening: Opening) -> list[Array]:
    """For each row, `tp + tp_above` of its step, and then `fp + fp_above`.

    Repeating the result of `steps_of` would give the same, and make DeLong's paired test take over half as long again.
    """
    positive = is_positive(rows[WORD])
    changes = key_changes(rows)
    bounds = None if changes.all() else np.flatnonzero(changes)
    slices = rows.get(SLICE)
    first_rows = [0] if slices is None else _firsts(slices)
    in_opening_slice = len(positive) if slices is None else slices.searchsorted(opening.slice, "right")
    placements = []
    for in_class, carried in zip((positive, ~positive), opening.above + opening.tied, strict=True):
        running = _running_sum(rows[WEIGHT] * in_class if WEIGHT in rows else in_class, slices)
        sums = running[1:].copy() if bounds is None else running.take(bounds[1:])
        # Nothing lies above a slice's first row.
        running[first_rows] = 0
        sums += running[:-1] if bounds is None else running.take(bounds[:-1])
        placements.append(sums if bounds is None else sums.repeat(np.diff(bounds)))
        placements[-1][:in_opening_slice] += 2 * carried
    return placements


def opening_step(opening: Opening) -> pl.DataFrame:
    """The step of the key at which a range opens; no row for the first range."""
    tp_above, fp_above = opening.above
    tp, fp = opening.above + opening.tied
    counts = {"tp": tp, "tp_above": tp_above, "fp": fp, "fp_above": fp_above}
    return as_frame(opening.key | {name: np.full(len(opening.key[WORD]), count) for name, count in counts.items()})


def merged(pieces: Sequence[Run]) -> Run:
    """Sorted pieces of several runs as one sorted run."""
    return pieces[0] if len(pieces) == 1 else sort_rows(pieces)


def _ties(positive: Array, changes: Array, *, positives_only: bool) -> list[Array]:
    """For each score: the row at which it starts, that at which it stops, and the positives before each of the two.

    `changes` is true where a new score starts, and at the end.
    """
    if positives_only and changes.all():
        # Without ties, each positive is a step, and no running sum is needed.
        starts = np.flatnonzero(positive)
        before = np.arange(len(starts))
        return [starts, starts + 1, before, before + 1]
    bounds = np.flatnonzero(changes)
    seen = _running_sum(positive, None).take(bounds)
    ties = [bounds[:-1], bounds[1:], seen[:-1], seen[1:]]
    if not positives_only:
        return ties
    kept = np.flatnonzero(seen[1:] > seen[:-1])
    return [column.take(kept) for column in ties]


def _firsts(slices: Array) -> Array:
    """The positions at which a slice starts."""
    return np.flatnonzero(np.diff(slices, prepend=slices[:1] + 1))


def _running_sum(weights: Array, slices: Array | None) -> Array:
    """0, and then the sum of the weights from each row's slice's start through that row."""
    running = np.concatenate([[0], weights])
    if slices is None or len(slices) == 0 or slices[0] == slices[-1]:
        return np.cumsum(running, out=running)
    # Each slice starts from zero: subtracting one running sum would lose a light slice that follows a heavy one.
    frame = pl.DataFrame({WEIGHT: running[1:], SLICE: pl.Series(slices).set_sorted()})
    running[1:] = frame.select(pl.col(WEIGHT).cum_sum().over(SLICE)).to_series().to_numpy()
    return running
