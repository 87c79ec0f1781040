"""The rows that one fit learns from or predicts, and how they split further."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import Column
from plframe_eval.models.data.separation import Separation, require_kept, separations
from plframe_eval.models.data.table import Positions, Table, pick
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import look_up
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.plan import Cells, Part, Plan, Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.resolve import inner_plan, resolve
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import Shortage

# How often each row counts; Booleans where none counts twice.
RowCounts: TypeAlias = NDArray[np.int64 | np.bool_]
# Up to this many values, gathering rows takes less time than planning a filter.
_MOST_GATHERED = 2**14


@dataclass(frozen=True)
class Call:
    """What all the fits under one public call share. `notes` become warnings when the call ends.

    `frame` has the input's own columns, and gives its rows in the order that the folds and the tables number them.
    """

    frame: pl.LazyFrame
    threshold: float | None
    query: tuple[str, ...]
    keep: Sequence[Column]
    notes: list[str] = field(default_factory=list)
    # While fits are being counted, those that later splits share, so that each counts once.
    counted: set[Hashable] | None = None
    resolved: list[tuple[Folds, Plan]] = field(default_factory=list)

    def plan(self, folds: Folds) -> Plan:
        """`folds` on all the rows, computed once."""
        if not any(known is folds for known, _ in self.resolved):
            self.resolved.append((folds, resolve(self.frame, folds)))
        return next(plan for known, plan in self.resolved if known is folds)


@dataclass(frozen=True, eq=False)
class FitRows:
    """Each row of `table` as often as `copies` says of its cell; without `cells`, all of them once.

    They are split further by `plan` if there is one, and else by what remains of the folds of `split`.
    `separations` are what the folds around these rows keep apart, but for `refolded_by`, the latest `inner_folds=`.
    """

    table: Table
    call: Call
    cells: Cells | None = None
    copies: NDArray[np.int64] = field(default_factory=lambda: np.ones(1, np.int64))
    split: Split | None = None
    plan: Plan | None = None
    separations: tuple[Separation, ...] = ()
    refolded_by: "Folds | None" = None

    @property
    def task(self) -> Task:
        return self.table.task

    def part(self, split: Split, part: Part) -> "FitRows":
        """The training ("fit") or test rows of one of their splits."""
        return replace(self, cells=split.cells, copies=split.weights(part), split=split, plan=None)

    def counting(self) -> "FitRows":
        """These rows, for a count of the fits to come."""
        return replace(self, call=replace(self.call, counted=set()))

    def split_by(self, plan: Plan) -> "FitRows":
        """All of the table's rows, in the cells of this plan."""
        return replace(self, cells=plan[0].cells, copies=np.ones(plan[0].cells.count, np.int64), plan=plan)

    def counts(self, positions: Positions = slice(None)) -> RowCounts | None:
        """How often each of the table's rows at `positions` is among these. None means once each."""
        if self.cells is None:
            return None
        return look_up(self._narrow_copies, self.cells.codes[positions])

    @cached_property
    def _narrow_copies(self) -> RowCounts:
        return self.copies if self.copies.max() > 1 else self.copies > 0

    def size(self) -> int:
        mask, cells = self.table.mask, self.cells
        if cells is None:
            return self.table.height if mask is None else int(mask.sum())
        if mask is None:
            return int(self.copies @ cells.sizes)
        sizes = self.table.cached(("sizes", cells), lambda: np.bincount(cells.codes[mask], minlength=cells.count))
        return int(self.copies @ sizes)

    def positions(self) -> NDArray[np.intp]:
        """Ascending row numbers, with repeats."""
        return listed(self._per_row())

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns of the rows at `positions`, in that order."""
        for positions, batch in self.table.batches(columns):
            counts = self.counts(positions)
            if counts is None or counts.any():
                yield batch if counts is None else repeated(batch, counts)

    def to_fit(self, columns: Sequence[str]) -> pl.DataFrame:
        """These columns, without the rows of weight zero."""
        counts = self._per_row()
        if (weights := self.task.weights(self.table.frame)) is not None:
            counts = counts * (weights > 0)
        if not counts.any():
            raise no_weight()
        return repeated(pick(self.table.frame, columns), counts)

    def refolded(self, inner_folds: "Folds | None", who: str) -> "FitRows | Shortage":
        """These rows with their `plan` settled, or why they cannot be split."""
        if inner_folds is None and self.plan is not None:
            return self
        if self.split is not None:
            plan = inner_plan(self.split, inner_folds)
        elif inner_folds is not None:
            plan = self.call.plan(inner_folds)
        else:
            plan = Shortage(f"{who} needs folds to choose on. Pass folds=, such as folds=pe.kfold(5).")
        if isinstance(plan, Shortage):
            return plan
        if inner_folds is None:
            return replace(self, plan=plan)
        apart, outer = self.separations, self.split if self.plan is None else self.plan[0]
        if self.refolded_by is not None and outer is not None:
            apart += separations(self.call.frame, self.refolded_by, outer)
        require_kept(apart, plan, who, self.call.notes)
        rows = self.split_by(plan) if self.split is None else replace(self, plan=plan)
        return replace(rows, separations=apart, refolded_by=inner_folds)

    def splits(self, *, only_dev: bool = False) -> list[Split] | Shortage:
        """The splits of `plan` that have rows on both sides, or why there is none."""
        assert self.plan is not None
        # Only named parts have dev rows to select on, and looking for them takes a pass over each split's cells.
        selects = only_dev or any(isinstance(split.layout, Named) for split in self.plan)
        splits = list(self.plan.selection("dev" if only_dev else "cv") if selects else self.plan)
        if usable := list(filter(self.can_use, splits)):
            return usable
        if isinstance(splits[0].layout, Drawn) and self.table.mask is None:
            if only_dev:
                return draws if isinstance(draws := self.splits(), Shortage) else draws[:1]
            return Shortage("no bootstrap draw leaves a row out to test. Draw more often, or use kfold.")
        return Shortage(
            "too few folds remain for inner splits; each level of nesting uses one up, and a Stack's upper layer or a "
            f"small size of a learning curve has rows in only some. {splits[0].layout.advice}, drop any such size, "
            "or pass inner_folds= to say how to split the training rows."
        )

    def can_use(self, split: Split) -> bool:
        """Whether the split has rows on both sides. Of all the rows, only a bootstrap's draw can leave one empty."""
        is_whole = self.table.mask is None and not isinstance(split.layout, Drawn)
        return is_whole or bool(self.part(split, "fit").size() and self.part(split, "test").size())

    def note_absent(self, present: Sequence[int]) -> None:
        """Warn of the classes other than those at these positions."""
        if classes := [label for at, label in enumerate(self.task.classes) if at not in present]:
            self.call.notes.append(
                f"the training rows of some split have no {show(self.task.target)} of class "
                f"{listing(classes, last='or')}, so it gets probability 0 there. Stratify the folds to avoid this."
            )

    def _per_row(self) -> RowCounts:
        counts, mask = self.counts(), self.table.mask
        counts = np.ones(self.table.height, np.bool_) if counts is None else counts
        return counts if mask is None else counts * mask


def repeated(frame: pl.DataFrame, counts: RowCounts) -> pl.DataFrame:
    """Each row as often as its count."""
    if frame.width == 0:
        return pl.DataFrame(height=int(counts.sum()))
    if counts.dtype == np.bool_ and counts.all():
        return frame
    if set(frame.dtypes) == {pl.Float64()} and not any(column.has_nulls() for column in frame):
        # Columns that lie back to back become an estimator's NumPy matrix without another copy.
        positions = listed(counts)
        matrix = np.empty((frame.width, len(positions)))
        for column, values in zip(frame, matrix, strict=True):
            column.to_numpy().take(positions, out=values, mode="clip")
        return pl.DataFrame(dict(zip(frame.columns, matrix, strict=True)))
    if counts.dtype == np.bool_ and frame.height * frame.width > _MOST_GATHERED:
        return frame.lazy().filter(pl.Series(counts)).collect(engine="in-memory")
    return frame[listed(counts)]


def listed(counts: RowCounts) -> NDArray[np.intp]:
    """Each position as often as its count."""
    return np.flatnonzero(counts) if counts.dtype == np.bool_ else np.arange(len(counts)).repeat(counts)


def no_weight() -> InputError:
    return InputError("no training row has a weight above 0.")
