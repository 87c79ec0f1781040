"""From a range's sorted rows to its steps: one per distinct score, with the counts at and above it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import WEIGHT, Opening, is_positive
from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import Array, Run, as_frame, key_changes, upper_keys
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD


def merged(pieces: Sequence[Run]) -> Run:
    return pieces[0] if len(pieces) == 1 else sort_rows(pieces)


def steps_of(rows: Run, opening: Opening, *, positives_only: bool = False) -> pl.DataFrame:
    """The key columns, `tp`, `fp`, `tp_above` and `fp_above` of each score in the rows, highest first.

    The opening key's own step is not among them; see `opening_step`.
    """
    positive, changes = is_positive(rows[WORD]), key_changes(rows)
    if is_sparse := positives_only and changes.all():
        starts = np.flatnonzero(positive)
        stops = starts + 1
        before = np.arange(len(starts))
        after = before + 1
    else:
        bounds = np.flatnonzero(changes)
        seen = _running_sum(positive, None).take(bounds)
        starts, stops, before, after = bounds[:-1], bounds[1:], seen[:-1], seen[1:]
        if positives_only:
            kept = np.flatnonzero(after > before)
            starts, stops, before, after = starts.take(kept), stops.take(kept), before.take(kept), after.take(kept)

    keys = {name: rows[name].take(starts) for name in [*upper_keys(rows), WORD]}
    # For each step, the row at which its slice starts and the positives before that row.
    first: Array | int = 0
    base: Array | int = 0
    continued = len(starts)
    if (slices := keys.get(SLICE)) is not None:
        first_steps = np.flatnonzero(np.diff(slices, prepend=slices[:1] + 1))
        lengths = np.diff(first_steps, append=len(slices))
        first = np.repeat(rows[SLICE].searchsorted(slices[first_steps]), lengths)
        base = np.repeat(before[first_steps], lengths)
        continued = int(np.count_nonzero(slices == opening.slice))

    if WEIGHT in rows:
        places = starts if is_sparse else np.flatnonzero(positive)
        of_positives = _running_sum(rows[WEIGHT].take(places), rows[SLICE].take(places) if SLICE in rows else None)
        of_negatives = _running_sum(rows[WEIGHT], rows.get(SLICE), without=places)
        counts = {"tp": of_positives.take(after), "tp_above": of_positives.take(before)}
        counts |= {"fp": of_negatives.take(stops), "fp_above": of_negatives.take(starts)}
        if slices is not None:
            counts["tp"][after == base] = counts["tp_above"][before == base] = counts["fp_above"][starts == first] = 0
    else:
        tp, tp_above = after - base, before - base
        counts = {"tp": tp, "tp_above": tp_above, "fp": stops - first - tp, "fp_above": starts - first - tp_above}
    for name, carried in zip(("tp", "fp"), opening.above + opening.tied, strict=True):
        counts[name][:continued] += carried
        counts[f"{name}_above"][:continued] += carried
    return as_frame(keys | counts)


def placements_of(rows: Run, opening: Opening) -> list[Array]:
    """For each row, twice the positives that score higher plus those that tie with it; then the same of negatives."""
    positive, changes, slices = is_positive(rows[WORD]), key_changes(rows), rows.get(SLICE)
    bounds = None if changes.all() else np.flatnonzero(changes)
    firsts = [0] if slices is None else np.flatnonzero(np.diff(slices, prepend=slices[:1] + 1))
    continued = len(positive) if slices is None else slices.searchsorted(opening.slice, "right")
    placements = []
    for in_class, carried in zip((positive, ~positive), opening.above + opening.tied, strict=True):
        running = _running_sum(rows[WEIGHT] * in_class if WEIGHT in rows else in_class, slices)
        through = running[1:].copy() if bounds is None else running.take(bounds[1:])
        running[firsts] = 0
        through += running[:-1] if bounds is None else running.take(bounds[:-1])
        placements.append(through if bounds is None else through.repeat(np.diff(bounds)))
        placements[-1][:continued] += 2 * carried
    return placements


def opening_step(opening: Opening) -> pl.DataFrame:
    """The step of the key at which a range opens; no row for the first range."""
    (tp_above, fp_above), (tp, fp) = opening.above, opening.above + opening.tied
    counts = {"tp": tp, "tp_above": tp_above, "fp": fp, "fp_above": fp_above}
    return pl.DataFrame(opening.key | {name: np.full(len(opening.key[WORD]), value) for name, value in counts.items()})


def _running_sum(weights: Array, slices: Array | None, without: Array | None = None) -> Array:
    """0, and then the sum of the weights from each row's slice's start through that row, `without` some rows'."""
    running = np.concatenate([[0], weights])
    if without is not None:
        running[without + 1] = 0
    if slices is None or len(slices) == 0 or slices[0] == slices[-1]:
        return np.cumsum(running, out=running)
    # Each slice starts from zero: subtracting one running sum would lose a light slice that follows a heavy one.
    frame = pl.DataFrame({WEIGHT: running[1:], SLICE: pl.Series(slices).set_sorted()})
    running[1:] = frame.select(pl.col(WEIGHT).cum_sum().over(SLICE)).to_series().to_numpy()
    return running
