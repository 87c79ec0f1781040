"""The rows that one fit learns from or predicts, and how they split further.

A `Table` holds all the rows of a call. A `Plan` is a list of `Split`s of them. A cell is the rows that have the same
role in every split, such as one fold, and `Cells.codes` gives each row's cell. So a fit's rows are just a count for
each cell, and no row is copied until a model asks for its training frame.

A model is handed its rows and nothing else. It can narrow them with `part` and `refolded`, but never widen them, which
is why no nested fit sees a test row. Where too few folds remain to split them, the answer is a `Shortage`.

Inside a pipeline, some of the table's columns were learnt from these very rows. A model that fits another on an inner
split therefore takes both sides from `sides`, which has those columns learnt again from the split's training rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import name_of
from plframe_eval.models.data.separation import Separation, require_kept, separations
from plframe_eval.models.data.table import Positions, Table, pick, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import Ints, Mask, is_among, look_up
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.forward import Forward, ForwardSplits
from plframe_eval.splits.plans.plan import Cells, Part, Plan, Shortage, Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.resolve import inner_plan, resolve, with_whole_lists
from plframe_eval.splits.plans.schemes import Folds

T = TypeVar("T")
# How often each row counts. They are Booleans unless a bootstrap drew some row twice.
RowCounts: TypeAlias = NDArray[np.int64 | np.bool_]

# Up to this many rows, making a column from NumPy takes longer than filtering one.
_FEW_ROWS = 2**12

NO_WEIGHT = "no training row has a weight above 0."


class Preparation(ABC):
    """How a pipeline made a table's columns, so that it can make them again from fewer of the rows."""

    @property
    @abstractmethod
    def from_target(self) -> frozenset[str] | None:
        """The columns whose values were learnt from the target. None if they may be any."""

    @abstractmethod
    def planned(self, training: "FitRows") -> "FitRows | Shortage":
        """Those of a split's training rows that `redone` would give values, for counting. It computes no column."""

    @abstractmethod
    def redone(self, training: "FitRows") -> "FitRows":
        """A split's training rows, on a table that was learnt from them alone. It has the split's test rows too."""


@dataclass(frozen=True, eq=False)
class FitRows:
    """Each row of `table`, as often as `copies` says of its cell."""

    table: Table
    cells: Cells
    copies: Ints
    # The call's options for metrics, which a model that chooses by a metric uses unless it has its own.
    threshold: float | None
    query: tuple[str, ...]
    # A fit adds its warnings here, and the call issues them when it ends.
    notes: list[str] = field(default_factory=list)
    # While fits are being counted, those that later splits share, so that each counts once.
    counted: set[Hashable] | None = None
    # The split that these rows are a part of. None if they are all the call's rows.
    split: Split | None = None
    # How they split further, once `refolded` has settled that.
    plan: Plan | None = None
    # The groups and times that the folds around these rows keep apart, which inner folds must keep apart too.
    separations: tuple[Separation, ...] = ()
    # The latest `inner_folds=`. What it keeps apart joins `separations` only if the rows are refolded again.
    refolded_by: "Folds | None" = None
    # How a pipeline made the table, if one did.
    preparation: Preparation | None = None
    # The call's `folds=` if they are forward splits, which know each row's time and how far ahead it is tested.
    backtest: ForwardSplits | None = None
    # Whether a user's own model is to pass on its `lower` and `upper`, for a wrapper around it that corrects them.
    wants_range: bool = False

    @property
    def task(self) -> Task:
        return self.table.task

    @property
    def title(self) -> str | None:
        """The title for a progress bar, unless these rows are already inside a loop that has one."""
        return "fitting" if self.split is None else None

    @property
    def splits_recur(self) -> bool:
        """Whether other outer splits have the same inner splits as these rows. In time order, every later one does."""
        return self.split is not None and self.refolded_by is None and isinstance(self.split.layout, Forward)

    def part(self, split: Split, part: Part) -> "FitRows":
        """The training ("fit") or "test" rows of one of their splits. To fit or predict them, use `sides`."""
        return replace(self, cells=split.cells, copies=split.weights(part), split=split, plan=None)

    def sides(self, split: Split) -> "tuple[FitRows, FitRows]":
        """The training and the test rows of one of their splits, with no feature that was learnt from the test rows."""
        training = self.part(split, "fit")
        if self.preparation is not None:
            training = self.preparation.redone(training)
        return training, training.part(split, "test")

    def planned(self, split: Split) -> "FitRows | Shortage":
        """The training rows of `sides`, only to be counted. A pipeline's steps may need more folds than they have."""
        training = self.part(split, "fit")
        return training if self.preparation is None else self.preparation.planned(training)

    def changed(self, change: Callable[[Table], Table]) -> "FitRows":
        """These rows on a changed table. Any table that `sides` makes in its place is changed in the same way."""
        preparation = None if self.preparation is None else _Changed(self.preparation, change)
        return replace(self, table=change(self.table), preparation=preparation)

    def split_by(self, plan: Plan) -> "FitRows":
        """All of the table's rows, to be split by this plan."""
        cells = plan[0].cells
        return replace(self, cells=cells, copies=np.ones(cells.count, np.int64), plan=plan)

    def counting(self, *, shares: bool = True) -> "FitRows":
        """These rows, for a new count of the fits to come. A fit that splits share counts once if it `shares`."""
        return replace(self, counted=set() if shares else None)

    def counts(self, positions: Positions = slice(None)) -> RowCounts:
        """How often each of the table's rows at `positions` is among these. The table's mask is not applied."""
        codes = self.cells.codes[positions]
        copies = self._compact_copies
        return is_among(codes, cast("Mask", copies)) if copies.dtype == bool else look_up(copies, codes)

    def masked_counts(self) -> RowCounts:
        """How often each of the table's rows is among these, which is never if it takes no part."""
        return self.counts() if self.table.mask is None else self.counts() * self.table.mask

    def size(self) -> int:
        """The number of rows, with repeats."""
        cells = self.cells
        if (mask := self.table.mask) is None:
            return int(self.copies @ cells.sizes)
        sizes = self.table.cached(("sizes", cells), lambda: np.bincount(cells.codes[mask], minlength=cells.count))
        return int(self.copies @ sizes)

    def positions(self) -> Ints:
        """Their row numbers in the table, ascending and with repeats."""
        return listed(self.masked_counts())

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns of the rows, in the order of `positions`."""
        for positions, batch in self.table.batches(columns):
            if (counts := self.counts(positions)).any():
                yield _repeated(batch, counts)

    def to_fit(self, columns: Sequence[str]) -> pl.DataFrame:
        """These columns of the rows as one frame, without the rows of weight zero."""
        counts = self.masked_counts()
        if (weights := self.task.weights(self.table.frame)) is not None:
            counts = counts * (weights > 0)
        if not counts.any():
            raise InputError(NO_WEIGHT)
        return _repeated(pick(self.table.frame, columns), counts)

    def refolded(self, inner_folds: "Folds | None", who: str) -> "FitRows | Shortage":
        """These rows with their `plan` settled: by `inner_folds`, or else by the folds that remain.

        Inner folds that mix what the outer ones keep apart are refused. `who` names the model in messages.
        """
        if inner_folds is None and self.plan is not None:
            return self
        asked = inner_folds
        if asked is not None:
            inner_folds = with_whole_lists(asked, list(map(self._as_passed, self.query)))
        if self.split is not None:
            plan = inner_plan(self.split, inner_folds)
        elif inner_folds is not None:
            # Holding the folds keeps their id from being reused.
            key = "plan", id(asked)
            _, plan = self.table.cached(key, lambda: (asked, self._resolved(inner_folds)))
        else:
            plan = Shortage(f"{who} needs folds to choose on. Pass folds=, such as folds=pe.kfold(5).")
        if isinstance(plan, Shortage):
            return plan
        if inner_folds is None:
            return replace(self, plan=plan)
        kept_apart = self.separations
        outer = self.split if self.plan is None else self.plan[0]
        if self.refolded_by is not None and outer is not None:
            kept_apart += separations(self.table.input, self.refolded_by, outer)
        require_kept(kept_apart, plan, who, self.notes, self.split)
        rows = self.split_by(plan) if self.split is None else self
        return replace(rows, plan=plan, separations=kept_apart, refolded_by=inner_folds)

    def splits(self, *, only_dev: bool = False) -> list[Split] | Shortage:
        """The splits of `plan` that have rows on both sides. With `only_dev`, just the one that `inner="dev"` uses."""
        assert self.plan is not None
        # Only named parts have dev rows to select on, and looking for them takes a pass over each split's cells.
        selects = only_dev or any(isinstance(split.layout, Named) for split in self.plan)
        plan = self.plan.selection("dev" if only_dev else "cv") if selects else self.plan
        if usable := list(filter(self.can_use, plan)):
            return usable
        if isinstance(plan[0].layout, Drawn) and self.table.mask is None:
            if only_dev:
                # Any other bootstrap draw that leaves a row out will do as well.
                return draws if isinstance(draws := self.splits(), Shortage) else draws[:1]
            return Shortage("no bootstrap draw leaves a row out to test. Draw more often, or use kfold.")
        return Shortage(
            "too few folds remain for inner splits; each level of nesting uses one up, and a Stack's upper layer or a "
            f"small size of a learning curve has rows in only some. {plan[0].layout.advice}, drop any such size, "
            "or pass inner_folds= to say how to split the training rows."
        )

    def can_use(self, split: Split) -> bool:
        """Whether the split has rows on both sides. Only a mask or a bootstrap's draw can leave a side empty."""
        is_whole = self.table.mask is None and not isinstance(split.layout, Drawn)
        return is_whole or bool(self.part(split, "fit").size() and self.part(split, "test").size())

    def once(self, what: str, owner: object, split: Split, compute: Callable[[Split], T]) -> T:
        """`compute(split)`, remembered under `what` and `owner` for any later split with the same rows."""
        # Holding the owner keeps its id from being reused. Threads may compute the same result twice, but never wait.
        _, known = self.table.cached((what, id(owner)), lambda: (owner, dict[Hashable, T]()))
        key = split.cells, split.roles.tobytes()
        if key not in known:
            known[key] = compute(split)
        return known[key]

    def note_absent(self, present: Sequence[int]) -> None:
        """Warn of the classes that these training rows lack. `present` has the positions of those that they hold."""
        if absent := [label for at, label in enumerate(self.task.classes) if at not in present]:
            self.notes.append(
                f"the training rows of some split have no {show(self.task.target)} of class "
                f"{listing(absent, last='or')}, so it gets probability 0 there. Stratify the folds to avoid this."
            )

    def _resolved(self, folds: Folds) -> Plan:
        """The splits that `folds` makes of all the table's rows."""
        target = self._as_passed(self.task.target)
        return resolve(self.table.input, folds, target=target, has_classes=bool(self.task.classes))

    def _as_passed(self, name: str) -> str | pl.Expr:
        """A column of the table as the input has it: the expression that it is computed by, or else its name."""
        return next((column for column in self.table.derived if name_of(column) == name), name)

    @cached_property
    def _compact_copies(self) -> RowCounts:
        return self.copies if self.copies.max() > 1 else self.copies > 0


@dataclass(frozen=True, eq=False)
class _Changed(Preparation):
    """A preparation, and then a change to its table that learns nothing."""

    before: Preparation
    change: Callable[[Table], Table]

    @property
    def from_target(self) -> frozenset[str] | None:
        return self.before.from_target

    def planned(self, training: FitRows) -> FitRows | Shortage:
        return self.before.planned(training)

    def redone(self, training: FitRows) -> FitRows:
        return self.before.redone(training).changed(self.change)


def listed(counts: RowCounts) -> Ints:
    """Each position as often as its count."""
    return np.flatnonzero(counts) if counts.dtype == bool else np.arange(len(counts)).repeat(counts)


def _repeated(frame: pl.DataFrame, counts: RowCounts) -> pl.DataFrame:
    """Each row of the frame as often as its count."""
    is_mask = counts.dtype == bool
    if frame.width == 0:
        return pl.DataFrame(height=int(counts.sum()))
    if is_mask and counts.all():
        return frame
    columns = frame.get_columns()
    if is_mask and (frame.height <= _FEW_ROWS or frame.width == 1):
        # A frame's own filter is a query, and wakes the threads.
        mask = pl.Series(counts)
        return side_by_side(column.filter(mask) for column in columns)
    if all(column.dtype == pl.Float64 and not column.has_nulls() for column in columns):
        # Columns that lie back to back become an estimator's NumPy matrix without another copy.
        positions = listed(counts)
        matrix = np.empty((frame.width, len(positions)))
        for column, values in zip(columns, matrix, strict=True):
            column.to_numpy().take(positions, out=values, mode="clip")
        return side_by_side(map(pl.Series, frame.columns, matrix))
    return frame.filter(counts) if is_mask else frame[listed(counts)]
