"""How the rows that a cross-validation tests depend on each other: by group, by time, and through the fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import Column, Columns, as_list
from plframe_eval.models.baseline import Baseline
from plframe_eval.models.data.selection import fold_arguments, makes_folds
from plframe_eval.models.data.separation import are_stored, separations
from plframe_eval.models.expression import Expression
from plframe_eval.models.learner import Learner
from plframe_eval.models.linear.linear_models import LinearModel
from plframe_eval.splits.arguments import key_columns
from plframe_eval.splits.codes import Codes, encode_rows
from plframe_eval.splits.plans.cold_start import ColdStartSplits
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Plan, Source
from plframe_eval.splits.plans.purged import Purged
from plframe_eval.splits.plans.resolve import only_read
from plframe_eval.splits.plans.schemes import Folds, columns_of, read_columns
from plframe_eval.splits.times import checked_times

Fitting: TypeAlias = Literal["none", "steady", "flexible"]
"""How far a model's fit follows the luck of its training rows: not at all, as few coefficients do, or further."""

# More units than this are dealt into as many buckets. A union of independent units is itself one.
_MOST_UNITS = 2**14


@dataclass(frozen=True, eq=False)
class Dependence:
    """What the splits tell of their rows."""

    units: pl.Series
    """For each input row, the number of its group or its own."""
    times: pl.Series | None
    """For splits in time, each input row's."""
    may_hide_groups: bool
    """Whether the folds may keep groups whole that they do not name, as a stored column may."""
    tested_rows_train: bool
    """Whether two tested rows can each help to predict the other, as they cannot in one holdout or a backtest."""
    has_groups: bool = False
    """Whether the units are more than single rows."""

    @classmethod
    def of(cls, frame: pl.LazyFrame, folds: Folds, plan: Plan, keep: Sequence[Column] = ()) -> Self:
        """What the folds keep apart, among the columns that they read and those to `keep`."""
        first, layout, rows = _first_repeat(folds), plan[0].layout, _bucketed(np.arange(plan.height))
        columns, source = columns_of(first), Source(frame, plan.height)
        if isinstance(layout, Forward | Purged):
            # The times that `time_fold` was given are finer than its periods.
            times = [*fold_arguments(first), first] if isinstance(first, pl.Expr) else columns
            return cls(rows, read_columns(source, times[0])[0] if times else None, False, isinstance(layout, Purged))

        # A stored column on its own can show nothing but the folds.
        has_clues = bool(columns) and (bool(keep) or not isinstance(first, str))
        apart = separations(only_read(frame, [*columns, *keep]), first, plan[0]) if has_clues else ()
        told = cls(rows, None, are_stored(first) or isinstance(first, ColdStartSplits), len(plan) > 1)
        for separation in apart:
            if separation.times is not None and not separation.groups.any():
                return replace(told, times=read_columns(source, *separation.names)[0])
        if not apart:
            return replace(told, may_hide_groups=told.may_hide_groups or not any(map(makes_folds, columns)))
        groups = min((separation.groups for separation in apart), key=lambda codes: int(codes.max()))
        # Where each fold is one group, the rows cannot be told from those of a stored column.
        if len(plan) > 1 and len(np.unique(groups)) <= plan[0].cells.count:
            return replace(told, may_hide_groups=True)
        return replace(
            told, units=_bucketed(groups), has_groups=True, may_hide_groups=isinstance(first, ColdStartSplits)
        )

    @property
    def together(self) -> pl.DataFrame | None:
        """For each input row, its `cluster` and its `time`, as far as it has them. None if groups may be hidden."""
        if self.may_hide_groups:
            return None
        columns = {"cluster": self.units if self.has_groups else None, "time": self.times}
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def as_told(self, source: Source, cluster: Columns | None, time: Column | None) -> Self:
        """With the call's own `cluster=` and `time=` in place of what the splits tell."""
        told = self
        if time is not None:
            told = replace(told, times=checked_times("time", *read_columns(source, time)))
        if cluster is not None:
            if not as_list(cluster):
                raise InputError("cluster= names no column. Pass one, or leave it out.")
            columns = read_columns(source, *as_list(cluster))
            keys = [key for column in columns for key in key_columns("cluster", column)]
            told = replace(told, units=_bucketed(encode_rows(keys)[0]), may_hide_groups=False, has_groups=True)
        return told


def fitting_of(learner: Learner[Any]) -> Fitting:
    if isinstance(learner, Expression):
        return "none"
    is_steady = isinstance(learner, LinearModel) or (isinstance(learner, Baseline) and not learner.by)
    return "steady" if is_steady else "flexible"


def _first_repeat(folds: Folds) -> Folds:
    return _first_repeat(folds[0]) if isinstance(folds, list | tuple) else folds


def _bucketed(units: Codes) -> pl.Series:
    count = int(units.max()) + 1
    if count > _MOST_UNITS:
        units = np.random.default_rng(0).integers(0, _MOST_UNITS, count, np.uint16)[units]
    return pl.Series(units)
