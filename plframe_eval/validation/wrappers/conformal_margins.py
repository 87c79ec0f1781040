"""Conformal margins from out-of-fold errors: one for each group, class or step of a backtest's horizon.

`FitRows` are the rows of one fit, and `tests` the test rows of their inner splits. A `FittedStep` makes columns for any
rows, and a `Lookup` is one that finds them in a table by key. Times are compared on *the scale*, as exact numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import as_expr
from plframe_eval.models.baseline import common_key_type
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import side_by_side
from plframe_eval.models.data.task import Floats
from plframe_eval.splits.codes import Codes, Ints, encode_rows
from plframe_eval.splits.horizons import bounds_after, bounds_from
from plframe_eval.splits.plans.forward import Forward, ForwardSplits
from plframe_eval.splits.times import count_up_to
from plframe_eval.validation.pipelines.lookup import Lookup
from plframe_eval.validation.pipelines.step import FittedStep

HORIZON = "horizon"
# The columns of a table of margins, after its keys.
N_ROWS, MARGIN = "n", "margin"

# A product may round upwards past a whole number, as 100 * 0.55 does, so it is taken this much lower.
_ROUNDING = 1e-12


def margins_by(keys: Sequence[pl.Series], errors: Floats, weights: Floats, positions: Ints, level: float) -> Lookup:
    """The margin for each combination of the keys, in their order. Any other has no rows and an infinite margin.

    Each error has its row's keys, its weight, and its row's position in the table.
    """
    has_weight = weights > 0
    if not has_weight.any():
        raise InputError("none of the rows to measure errors on has a weight above 0. Use other folds.")
    if not has_weight.all():
        keys = [key.filter(has_weight) for key in keys]
        errors = errors[has_weight]
        weights = weights[has_weight]
        positions = positions[has_weight]
    groups, n_groups = encode_rows(keys) if keys else (np.zeros(len(errors), np.uint8), 1)
    row_counts = _effective_counts(weights, positions, groups)
    n_rows = np.bincount(groups, row_counts)

    by_error = np.argsort(errors)
    order = by_error[np.argsort(groups[by_error], kind="stable")] if keys else by_error
    below = np.cumsum(row_counts[order])
    ends = np.cumsum(np.bincount(groups, minlength=n_groups))
    before = np.append(0, below[ends[:-1] - 1])
    # The least error at or below which lies a share `level` of the group's rows, counting one more beyond them all.
    places = np.searchsorted(below, before + (n_rows + 1) * level * (1 - _ROUNDING))
    margins = np.where(places < ends, errors[order[np.minimum(places, ends - 1)]], math.inf)

    group_keys = [key.gather(order[ends - 1]) for key in keys]
    table = side_by_side([*group_keys, pl.Series(N_ROWS, n_rows), pl.Series(MARGIN, margins)])
    if keys:
        table = table.sort([as_expr(key.name) for key in keys], nulls_last=True)
    return Lookup(tuple(key.name for key in keys), table, defaults=(0, math.inf))


def fewest_rows(level: float) -> int:
    """How many errors it takes for a finite margin."""
    return math.ceil(level / (1 - level) * (1 - _ROUNDING))


def _effective_counts(weights: Floats, positions: Ints, groups: Codes) -> Floats:
    """How many rows each error counts as. In each group they sum to Kish's effective number of rows."""
    weights = weights / weights.max()
    shared = weights
    # Repeats and bootstraps test a row again, which brings no more to go on, so its errors in a group share its weight.
    if np.bincount(positions).max() > 1:
        pairs, _ = encode_rows([pl.Series(positions), pl.Series(groups)])
        shared = weights / np.bincount(pairs)[pairs]
    # A new row of the group is expected to weigh this much.
    units = np.bincount(groups, weights * shared) / np.bincount(groups, shared)
    return np.asarray(shared / units[groups])


@dataclass(frozen=True, eq=False)
class Horizons(FittedStep):
    """Makes `horizon`: the step after a fit's origin in which a row's time lies, counted from 1."""

    # The column of times, without rows.
    time: pl.DataFrame
    # On the scale, where each step starts and where the last one ends.
    bounds: tuple[float, ...]

    @classmethod
    def of(cls, rows: FitRows) -> Self:
        """The steps that follow these rows, whose inner splits are those of a backtest."""
        backtest, time = backtest_of(rows)
        assert rows.plan is not None
        assert backtest.horizon is not None
        times = pl.concat(rows.batches([time])).to_series()
        split = rows.split
        if split is not None and isinstance(split.layout, Forward) and split.layout is rows.plan[0].layout:
            bounds = bounds_from(split.layout.starts, split.tested, backtest.horizon)
        else:
            bounds = bounds_after(times, backtest.horizon, backtest.periods)
        return cls(side_by_side([times.clear()]), tuple(bounds))

    def _columns(self) -> Sequence[str]:
        return self.time.columns

    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        known = self.time.to_series()
        times = frame[known.name]
        times = times.cast(common_key_type(known.name, known.dtype, times.dtype))
        bounds = pl.Series(self.bounds, dtype=pl.Float64 if isinstance(self.bounds[0], float) else pl.Int128)
        # A row from before the origin is no harder to predict than one in the first step.
        steps = pl.Series(HORIZON, count_up_to(bounds, times).clip(1), pl.Int32)
        return steps.set(times.is_null().alias(HORIZON), None).to_frame()


def backtest_of(rows: FitRows) -> tuple[ForwardSplits, str]:
    """The backtest that splits these rows further, and its column of times. Other folds are refused."""
    folds = rows.backtest if rows.refolded_by is None else rows.refolded_by
    if not isinstance(folds, ForwardSplits) or folds.horizon is None:
        raise InputError(
            'by="horizon" needs a column of that name, or folds that look several steps ahead, such as '
            'pe.forward_splits("day", horizon=7).'
        )
    if not isinstance(folds.time, str):
        raise InputError('by="horizon" reads the time of new rows. Make it a column, and give forward_splits its name.')
    return folds, folds.time


def tested_horizons(rows: FitRows, tests: Sequence[FitRows]) -> pl.Series:
    """`horizon` for the rows of each of the tests in turn, from that test's own origin."""
    backtest, time = backtest_of(rows)
    assert backtest.horizon is not None
    steps = []
    for test in tests:
        assert test.split is not None
        assert isinstance(test.split.layout, Forward)
        bounds = bounds_from(test.split.layout.starts, test.split.tested, backtest.horizon)
        steps.append(count_up_to(bounds, pl.concat(test.batches([time])).to_series()))
    return pl.Series(HORIZON, np.concatenate(steps), pl.Int32)
