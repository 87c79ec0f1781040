"""From a range's sorted rows to its steps: one per distinct score, with the counts at and above it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import WEIGHT, Opening, is_positive, key_changes
from plframe_eval.engine.runs import Array, Run, sort_rows, upper_keys
from plframe_eval.engine.sort_keys import SLICE, WORD


def merged(pieces: Sequence[Run]) -> Run:
    return pieces[0] if len(pieces) == 1 else sort_rows(pieces)


def steps_of(rows: Run, opening: Opening, *, positives_only: bool = False) -> pl.DataFrame:
    """The key columns, `tp`, `fp`, `tp_above` and `fp_above` of each score in the rows, highest first.

    The opening key's own step is not among them; see `opening_step`.
    """
    positive, changes = is_positive(rows[WORD]), key_changes(rows)
    if positives_only and changes.all():
        starts = np.flatnonzero(positive)
        stops = starts + 1
        before = np.arange(len(starts))
        after = before + 1
    else:
        bounds = np.flatnonzero(changes)
        seen = np.concatenate([[0], np.cumsum(positive, dtype=np.int64)]).take(bounds)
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
        counts = {}
        for name, in_class in {"tp": positive, "fp": ~positive}.items():
            running = _running_sum(rows[WEIGHT] * in_class, rows.get(SLICE))
            counts[name] = running.take(stops - 1)
            counts[f"{name}_above"] = np.where(starts == first, 0, running.take(starts - 1))
    else:
        tp, tp_above = after - base, before - base
        counts = {"tp": tp, "tp_above": tp_above, "fp": stops - first - tp, "fp_above": starts - first - tp_above}
    for name, carried in zip(("tp", "fp"), opening.above + opening.tied, strict=True):
        counts[name][:continued] += carried
        counts[f"{name}_above"][:continued] += carried
    return pl.DataFrame(keys | counts)


def opening_step(opening: Opening) -> pl.DataFrame:
    """The step of the key at which a range opens; no row for the first range."""
    (tp_above, fp_above), (tp, fp) = opening.above, opening.above + opening.tied
    counts = {"tp": tp, "tp_above": tp_above, "fp": fp, "fp_above": fp_above}
    return pl.DataFrame(opening.key | {name: np.full(len(opening.key[WORD]), value) for name, value in counts.items()})


def _running_sum(weights: Array, slices: Array | None) -> Array:
    if slices is None or len(slices) == 0 or slices[0] == slices[-1]:
        return np.cumsum(weights)
    # Each slice starts from zero: subtracting one running sum would lose a light slice that follows a heavy one.
    frame = pl.DataFrame({WEIGHT: weights, SLICE: pl.Series(slices).set_sorted()})
    return frame.select(pl.col(WEIGHT).cum_sum().over(SLICE)).to_series().to_numpy()
