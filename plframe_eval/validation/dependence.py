"""How the rows that a cross-validation tests depend on each other: by group, by time, and through the fits.

Intervals need to know which rows vary independently. The folds show that: rows that they keep together are taken to be
one *unit*, and folds in time make the rows' times count. `Folds` is what the call passed as `folds=`, and a `Plan` the
splits made of it. A *separation* is a set of columns whose groups, or whose times, the folds keep apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias, cast

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Column, Columns, as_list, name_of
from plframe_eval.models.baseline import Baseline
from plframe_eval.models.data.selection import fold_arguments, makes_folds
from plframe_eval.models.data.separation import Separation, are_stored, separations
from plframe_eval.models.expression import Expression
from plframe_eval.models.learner import Learner
from plframe_eval.models.linear.linear_models import LinearModel
from plframe_eval.splits.arguments import key_columns
from plframe_eval.splits.codes import Codes, encode_rows
from plframe_eval.splits.plans.cold_start import ColdStartSplits
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.index_pairs import ListedForward
from plframe_eval.splits.plans.plan import Plan, Source
from plframe_eval.splits.plans.purged import Purged
from plframe_eval.splits.plans.resolve import only_read
from plframe_eval.splits.plans.schemes import Folds, columns_of, read_columns, repeats_of
from plframe_eval.splits.times import checked_times

Fitting: TypeAlias = Literal["none", "steady", "flexible"]
"""How far a model's fit follows the noise in its training rows: not at all, as few coefficients do, or further."""

# More units than this are merged at random into as many, so that the result stays small. A union of independent units
# is itself one, and so many give a standard error that is good to 0.6%.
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
        # Repeats are of one kind, so the first speaks for all.
        folds = cast("Folds", repeats_of(folds)[0])
        rows = pl.Series(_merged_ids(plan.height))
        columns = columns_of(folds)
        source = Source(frame, plan.height)
        if isinstance(layout := plan[0].layout, ListedForward):
            return cls(rows, pl.Series(layout.times(plan[0])), may_hide_groups=False, tested_rows_train=False)
        if isinstance(plan[0].layout, Forward | Purged):
            # The times that `time_fold` was given are finer than its periods.
            times = [*fold_arguments(folds), folds] if isinstance(folds, pl.Expr) else columns
            time = read_columns(source, times[0])[0] if times else None
            return cls(rows, time, may_hide_groups=False, tested_rows_train=isinstance(plan[0].layout, Purged))

        # A stored column on its own can show nothing but the folds.
        has_clues = columns and (keep or not isinstance(folds, str))
        apart = separations(only_read(frame, [*columns, *keep]), folds, plan[0]) if has_clues else ()
        # Cold-start splits keep two kinds of group apart, and only one can be the units.
        is_cold_start = isinstance(folds, ColdStartSplits)
        of_rows = cls(rows, None, may_hide_groups=are_stored(folds) or is_cold_start, tested_rows_train=len(plan) > 1)
        for separation in apart:
            if separation.times is not None and not separation.groups.any():
                return replace(of_rows, times=read_columns(source, *separation.names)[0])
        if not apart:
            return of_rows if any(map(makes_folds, columns)) else replace(of_rows, may_hide_groups=True)
        # The coarsest groups are the units.
        groups = min((separation.groups for separation in apart), key=np.max)
        # Where each fold is one group, the rows cannot be told from those of a stored column.
        if len(plan) > 1 and len(np.unique(groups)) <= plan[0].cells.count:
            return replace(of_rows, may_hide_groups=True)
        return replace(of_rows, units=_merged(groups), has_groups=True, may_hide_groups=is_cold_start)

    @property
    def together(self) -> pl.DataFrame | None:
        """For each input row, its `cluster` and its `time`, as far as it has them. None if groups may be hidden."""
        if self.may_hide_groups:
            return None
        columns = {"cluster": self.units if self.has_groups else None, "time": self.times}
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def is_like(self, other: Self) -> bool:
        """Whether the other has the same units and the same times."""
        if self.times is None or other.times is None:
            return self.times is other.times and self.units.equals(other.units)
        return self.times.equals(other.times) and self.units.equals(other.units)

    def as_told(self, source: Source, plan: Plan, cluster: Columns | None, time: Column | None) -> Self:
        """With the call's own `cluster=` and `time=` in place of what the splits tell."""
        dependence = self
        if time is not None:
            times = checked_times("time", *read_columns(source, time))
            _require_time_order(plan, times, time)
            dependence = replace(dependence, times=times)
        if cluster is not None:
            if not as_list(cluster):
                raise InputError("cluster= names no column. Pass one, or leave it out.")
            columns = read_columns(source, *as_list(cluster))
            keys = [key for column in columns for key in key_columns("cluster", column)]
            dependence = replace(
                dependence, units=_merged(encode_rows(keys)[0]), may_hide_groups=False, has_groups=True
            )
        return dependence


def fitting_of(learner: Learner[Any]) -> Fitting:
    """How far this model follows the noise in its training rows. Any that is not known to be steady is flexible."""
    if isinstance(learner, Expression):
        return "none"
    is_steady = isinstance(learner, LinearModel) or (isinstance(learner, Baseline) and not learner.by)
    return "steady" if is_steady else "flexible"


def _require_time_order(plan: Plan, times: pl.Series, time: Column) -> None:
    """Refuse splits that take the rows' order for their time, as `TimeSeriesSplit` does, if `times` disagree."""
    if isinstance(layout := plan[0].layout, ListedForward) and layout.is_in_row_order:
        order = Separation((), np.zeros(plan.height, np.int64), times.rank("dense").cast(pl.Int64).to_numpy())
        if not all(map(order.holds_in, plan)):
            raise InputError(
                f"these folds take the rows to be in time order, but by {show(name_of(time))} they train on later rows "
                "than they test. Sort the frame by it, or pass folds=pe.forward_splits(...)."
            )


def _merged(units: Codes) -> pl.Series:
    """The rows' units, which are numbered from 0; merged at random if there are more than `_MOST_UNITS`."""
    return pl.Series(_merged_ids(int(units.max()) + 1)[units])


def _merged_ids(count: int) -> Codes:
    """For each of so many units, its number once they are merged. A result keeps them, so their type is narrow."""
    if count > _MOST_UNITS:
        return np.random.default_rng(0).integers(0, _MOST_UNITS, count, np.uint16)
    return np.arange(count, dtype=np.uint16)
