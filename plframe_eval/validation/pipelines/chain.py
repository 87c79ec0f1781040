"""Fitting a pipeline's steps in turn, and making the table on which its model is fitted.

`FitRows` are the rows of one fit: some of the rows of a `Table`, whose `mask` says which take part. The steps' columns
are added to that table, so the rows keep their numbers and their folds. The new rows also carry their `Preparation`, by
which a model inside fits the steps again on each of its inner splits.

A `Stage` is a step and what is known of it beforehand. If it is *cross-fitted*, each training row gets its value from a
fit on other folds: a `FoldShare` is a split, and those of its test rows that get their values from it.
"""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing
from plframe_eval.inputs.columns import name_of, require_columns
from plframe_eval.models.data.fit_rows import FitRows, Preparation
from plframe_eval.models.data.table import Table, pick, side_by_side
from plframe_eval.models.learner import blamed
from plframe_eval.splits.codes import Mask, look_up
from plframe_eval.splits.plans.plan import Shortage, enough
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.pipelines.cross_fitting import FoldShare, shares_of
from plframe_eval.validation.pipelines.lag import Lag
from plframe_eval.validation.pipelines.stages import Stage, require_unprotected
from plframe_eval.validation.pipelines.step import FittedStep, Step
from plframe_eval.validation.pipelines.summed_folds import can_sum, summed
from plframe_eval.validation.pipelines.target_mean import KeyGroups, TargetMean

# A step's columns for the table's rows where the mask is true. A step's only piece may have the other rows too.
_Piece: TypeAlias = tuple[Mask, pl.DataFrame]

# How many bytes of the steps' columns a table keeps for other candidates and models. The latest are kept in any case.
_MOST_KEPT = 2**27
# One lock serves all tables, because a table travels to other processes and a lock cannot.
_LOCK = threading.Lock()


class Link(NamedTuple):
    """A fitted step, and the names of the columns that it makes."""

    step: FittedStep
    made: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Chain(Preparation):
    """Some stages, and the table that they start from with its own preparation, if another pipeline made it."""

    stages: Sequence[Stage]
    inner_folds: "Folds | None"
    # The columns that no step may replace.
    protected: frozenset[str]
    table: Table
    earlier: Preparation | None

    @property
    def from_target(self) -> frozenset[str] | None:
        return self.stages[-1].from_target

    def planned(self, training: FitRows) -> FitRows | Shortage:
        start = replace(training, table=self.table, preparation=self.earlier)
        if isinstance(before := start if self.earlier is None else self.earlier.planned(start), Shortage):
            return before
        if isinstance(rows := self._on(before).to_count(before), Shortage):
            return rows
        rows = _within(rows, training.table.mask)
        return rows if rows.size() else _no_rows_left(self.stages[-1])

    def redone(self, training: FitRows) -> FitRows:
        start = replace(training, table=self.table, preparation=self.earlier)
        if self.earlier is not None:
            start = self.earlier.redone(start)
        _, rows = self._on(start).fitted(start, with_test_rows=True)
        return _within(rows, training.table.mask)

    def to_count(self, start: FitRows) -> FitRows | Shortage:
        """Those of the rows that `fitted` would give values, without computing any. They are on its `table`."""
        rows = start
        for at, stage in enumerate(self.stages):
            if stage.needs_folds:
                if isinstance(plan := self._shares(stage, rows if stage.follows_target else start), Shortage):
                    return plan
                rows = _within(rows, _covered(plan[1]))
            rows = replace(rows, preparation=self._up_to(at))
        return rows

    def fitted(self, start: FitRows, *, with_test_rows: bool = False) -> tuple[list[Link], FitRows]:
        """The steps fitted on these rows of its `table`, and the rows on a table that has the steps' columns.

        Only they take part in that table, and `with_test_rows` those that their split tests.
        """
        steps = tuple((id(stage.step._given), stage.is_learnt_from) for stage in self.stages)
        rows = start.split, start.plan, start.cells, start.copies.tobytes(), with_test_rows
        key = steps, rows, id(self.inner_folds), self.protected
        recent = self.table.cached("steps", _RecentFits)
        # Threads may fit the same steps twice, but never wait for each other.
        if (fit := recent.get(key)) is None:
            fit = self._fit(start, with_test_rows)
            recent.add(key, fit)
        return fit.links, replace(start, table=fit.table, preparation=self)

    def _fit(self, start: FitRows, with_test_rows: bool) -> "_ChainFit":
        """Fit each step, and add its columns for the next."""
        assert start.split is not None or not with_test_rows
        is_training = start.counts() > 0
        is_test = start.split.mask("test") if start.split and with_test_rows else np.zeros_like(is_training)
        start = _within(start, is_training | is_test)
        rows = start
        links = []
        for at, stage in enumerate(self.stages):
            # Rows without a value from an earlier step can still teach a step that does not read it.
            usable = rows if stage.follows_target else replace(rows, table=replace(rows.table, mask=start.table.mask))
            with blamed(stage.label):
                step, pieces = self._values(stage, usable, is_training, is_test)
                made = _in_table_order(pieces, rows.table.height)
                require_unprotected(made.columns, self.protected)
            links.append(Link(step, tuple(made.columns)))
            task = stage.step._next_task(rows.task, made.columns)
            task = replace(task, categories=tuple(name for name in task.categories if _is_kept(name, made, rows)))
            table = replace(rows.table, source=rows.table.frame.with_columns(made.get_columns()), task=task)
            if stage.needs_folds:
                table = table.restricted(_union([has_value for has_value, _ in pieces]))
            rows = replace(rows, table=table, preparation=self._up_to(at))
        n_bytes = pick(rows.table.frame, (name for link in links for name in link.made)).estimated_size()
        return _ChainFit(links, rows.table, n_bytes + rows.table.height, (self.stages, self.inner_folds))

    def _values(self, stage: Stage, rows: FitRows, is_training: Mask, is_test: Mask) -> tuple[FittedStep, list[_Piece]]:
        """The step fitted on all of the training rows, and its values for those and for any test rows."""
        schema = rows.table.frame.schema
        require_columns(schema, [*stage.step._columns(), *stage.step._training_columns()])
        stage.step._check(schema, rows.task)
        if (quick := self._from_sums(stage, rows, is_test)) is not None:
            return quick
        step = _fitted_on(stage.step, rows)
        if not stage.is_cross_fitted:
            return step, [_piece(step, rows.table, is_training | is_test)]

        pieces = []
        # New rows get their values from the fit on all the training rows.
        is_new = is_test
        if stage.is_learnt_from:
            plan = self._shares(stage, rows)
            if stage.needs_folds or self.inner_folds is not None or not isinstance(plan, Shortage):
                settled, shares = enough(plan)
                pieces = self._cross_fitted(stage, settled, shares)
            if not stage.needs_folds:
                is_new = (is_test | is_training) & ~_union([np.zeros_like(is_test), *(mask for mask, _ in pieces)])
        if is_new.any():
            pieces.append(_piece(step, rows.table, is_new))
        # One row shows which columns the step makes for new rows. Its values go nowhere.
        shape = step._transform(rows.table.frame[int(rows.positions()[0])]).clear()
        for _, values in pieces:
            if values.columns != shape.columns:
                differing = sorted(set(values.columns).symmetric_difference(shape.columns))
                raise InputError(
                    f"it reads the target, so it is fitted without each fold in turn, but only some of those fits make "
                    f"{listing(differing)}. Make a step of just the part that reads the target, or use pe.TargetMean."
                )
        return step, [(np.zeros_like(is_training), shape), *pieces]

    def _from_sums(self, stage: Stage, rows: FitRows, is_test: Mask) -> tuple[FittedStep, list[_Piece]] | None:
        """The same as `_values` in less time, for a target mean whose sums by fold and key are few enough."""
        step = stage.step
        if not isinstance(step, TargetMean) or not stage.needs_folds or stage.follows_target:
            return None
        # On its own table, the sizes of the folds are known already.
        _, shares = enough(self._shares(stage, replace(rows, table=self.table)))
        grouped = partial(KeyGroups.of, pick(rows.table.frame, step._columns()))
        groups = self.table.cached(("groups", step._columns()), grouped) if stage.is_independent else grouped()
        if not can_sum(groups, shares):
            return None
        fitted, columns = summed(step, groups, rows, shares)
        return fitted, [(_covered(shares) | is_test, columns)]

    def _cross_fitted(self, stage: Stage, rows: FitRows, shares: Sequence[FoldShare]) -> list[_Piece]:
        """The values of all the shares' rows. A lag can mostly give them without a fit for each share."""
        if isinstance(stage.step, Lag) and not stage.follows_target:
            is_wanted = _taking_part(rows.table, _covered(shares))
            if (lags := stage.step._out_of_fold(rows, shares, is_wanted)) is not None:
                return [(is_wanted, lags)]
        return [self._out_of_fold(stage, rows, share) for share in shares]

    def _out_of_fold(self, stage: Stage, rows: FitRows, share: FoldShare) -> _Piece:
        """The values of a share's rows, from a fit that has seen none of their targets, in any column."""
        split = share.split
        is_wanted = look_up(share.cells, split.cells.codes)
        training = rows.sides(split)[0] if stage.follows_target else rows.part(split, "fit")
        # In time order, later outer splits have this split too. Holding the step keeps its id from being reused.
        known: dict[Hashable, pl.DataFrame] = {}
        if stage.is_independent and not stage.follows_target and rows.splits_recur:
            _, known = self.table.cached(("values", id(stage.step)), lambda: (stage.step, known))
        key = split.cells, split.roles.tobytes(), share.cells.tobytes()
        if key not in known:
            with blamed(f"without {split.label}"):
                _, known[key] = _piece(_fitted_on(stage.step, training), training.table, is_wanted)
        return _taking_part(training.table, is_wanted), known[key]

    def _shares(self, stage: Stage, rows: FitRows) -> tuple[FitRows, list[FoldShare]] | Shortage:
        """The rows with their inner folds settled, and the shares on which a cross-fitted stage can be fitted."""
        plan = shares_of(rows, self.inner_folds, refits=stage.follows_target)
        return _needing_folds(stage, plan) if isinstance(plan, Shortage) else plan

    def _on(self, rows: FitRows) -> "Chain":
        """The same stages, starting from the table of these rows."""
        return replace(self, table=rows.table, earlier=rows.preparation)

    def _up_to(self, at: int) -> "Chain":
        """The stages as far as the one at this position."""
        return replace(self, stages=self.stages[: at + 1])


class _ChainFit(NamedTuple):
    """A chain's fitted steps, and the table that they made."""

    links: list[Link]
    table: Table
    n_bytes: float
    # What its key holds the ids of, so that they are not reused.
    owners: object


@dataclass
class _RecentFits:
    """The fits that a table keeps, with the most recently used last."""

    fits: dict[Hashable, _ChainFit] = field(default_factory=dict)

    def get(self, key: Hashable) -> _ChainFit | None:
        with _LOCK:
            if key in self.fits:
                self.fits[key] = self.fits.pop(key)
            return self.fits.get(key)

    def add(self, key: Hashable, fit: _ChainFit) -> None:
        with _LOCK:
            self.fits[key] = fit
            while len(self.fits) > 1 and sum(kept.n_bytes for kept in self.fits.values()) > _MOST_KEPT:
                del self.fits[next(iter(self.fits))]


def _fitted_on(step: Step, rows: FitRows) -> FittedStep:
    """The step fitted on these rows. One that learns nothing is shown only their types."""
    task = rows.task
    features = task.features if step._uses_features else ()
    columns = [*features, *step._columns(), *step._training_columns(), *task.outcome]
    for column in rows.table.derived:
        if name_of(column) == rows.task.weight:
            task = step._weighted_by(column, task)
    return step._fit(rows.to_fit(columns) if step._learns else pick(rows.table.frame, columns).clear(), task)


def _piece(step: FittedStep, table: Table, is_wanted: Mask) -> _Piece:
    """The step's values for those of the wanted rows that take part in the table."""
    is_wanted = _taking_part(table, is_wanted)
    columns = pick(table.frame, step._columns() or [table.task.target])
    return is_wanted, step._transform(columns if is_wanted.all() else columns.filter(is_wanted))


def _taking_part(table: Table, is_wanted: Mask) -> Mask:
    return is_wanted if table.mask is None else is_wanted & table.mask


def _in_table_order(pieces: Sequence[_Piece], height: int) -> pl.DataFrame:
    """The pieces as whole columns of the table, which are null in the rows that no piece has."""
    first = pieces[0][1]
    if first.height == height or not first.width:
        return first
    # Each row is gathered from the pieces laid end to end. The first of those rows is all null.
    sources = np.zeros(height, np.int64)
    start = 1
    for has_value, values in pieces:
        sources[has_value] = np.arange(start, start + values.height)
        start += values.height
    stacked = pl.concat([first.clear(1), *(values for _, values in pieces)], how="vertical_relaxed", rechunk=True)
    return side_by_side(column.gather(sources) for column in stacked)


def _is_kept(name: str, made: pl.DataFrame, rows: FitRows) -> bool:
    """Whether a feature that was a category of numbers still is one, after a step has `made` these columns."""
    return name not in made or made.schema[name] == rows.table.frame.schema[name]


def _covered(shares: Sequence[FoldShare]) -> Mask:
    """For each of the table's rows, whether it is in one of the shares."""
    return look_up(_union([share.cells for share in shares]), shares[0].split.cells.codes)


def _union(masks: Sequence[Mask]) -> Mask:
    return np.asarray(np.logical_or.reduce(masks))


def _within(rows: FitRows, mask: Mask | None) -> FitRows:
    """The rows on a table in which only those where `mask` is true take part."""
    return rows if mask is None else replace(rows, table=rows.table.restricted(mask))


def _needing_folds(stage: Stage, shortage: Shortage) -> Shortage:
    need = f"{stage.label} depends on the target, so it learns each training row's value from other folds"
    return Shortage(f"{need}, but {shortage.reason}")


def _no_rows_left(stage: Stage) -> Shortage:
    return Shortage(
        f"no training row is left with a value from {stage.label}: in time order, each step or model that learns from "
        "another's values uses up a period. Raise min_train in forward_splits, or use shorter periods."
    )
