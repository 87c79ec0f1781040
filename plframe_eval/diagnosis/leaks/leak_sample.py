"""The bounded samples in which leaks are sought, with their columns, outcomes and splits as arrays.

A random sample of a large frame would part the very rows that leak into each other. So there are three kinds:

- *Runs* of consecutive rows, spread over the frame, with every column. They keep neighbours in the rows' order.
- *Whole groups* of one column, chosen by a hash of its values, wherever their rows lie.
- A *slab*, the rows within a narrow range of one feature. A row's copies are in the same slab.

The last two pass over all the rows, so they read few columns and are drawn few times.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from plframe_eval.inputs.columns import as_expr, unused_name
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text
from plframe_eval.splits.codes import Floats, Ints, Mask, look_up
from plframe_eval.splits.plans.plan import Part, Plan, take_rows
from plframe_eval.splits.seeded.fingerprints import is_key_type

# A sample has at most this many rows and values, but however wide the frame, no fewer rows than the least.
_MOST_ROWS = 2**16
_MOST_VALUES = 2**22
_LEAST_ROWS = 2**11
# A frame of up to this many values is read through, for many short runs. Of a larger one a few long runs are read,
# since each costs a file's whole row group.
_MOST_SCANNED_VALUES = 2**27
_MANY_RUNS = 256
_FEW_RUNS = 8
# Whole numbers with no more values than this may be the names of classes.
_MOST_INTEGER_CLASSES = 20
# Each class costs a pass over every feature, so only the commonest are told apart.
_MOST_CLASSES = 12
_MOST_SIDES = 5
# A column with more values than this is no ordinary category, such as an hour, a week or a state.
MANY_LEVELS = 60
_ID_NAME = re.compile(r"(?i:(.*[_ .])?(id|user|customer|patient|subject|participant))|.*[a-z]I[dD]")


class Sides(NamedTuple):
    """For each sampled row, whether one split trains on it and whether it tests it."""

    train: Mask
    test: Mask


@dataclass(frozen=True, eq=False)
class Variable:
    """A sampled column. `codes` has each row's place among the sorted distinct values, or -1 for null and NaN."""

    name: str
    values: pl.Series
    codes: Ints

    @cached_property
    def counts(self) -> Ints:
        """The number of rows with each value."""
        return np.bincount(self.codes[self.codes >= 0])

    @property
    def n_levels(self) -> int:
        return len(self.counts)

    @property
    def is_number(self) -> bool:
        return self.values.dtype.is_numeric()

    @property
    def has_fractions(self) -> bool:
        return self.values.dtype.is_float() and bool(np.any(self.numbers % 1 > 0))

    @property
    def could_be_id(self) -> bool:
        """Whether it holds integers or text."""
        return self.values.dtype.is_integer() or self.values.dtype in (pl.String, pl.Binary)

    @property
    def is_named_like_id(self) -> bool:
        return bool(_ID_NAME.fullmatch(self.name))

    @cached_property
    def numbers(self) -> Floats:
        """The values of a column of numbers or times. Those that are missing or infinite are NaN."""
        numbers = (self.values if self.is_number else self.values.to_physical()).cast(pl.Float64).to_numpy()
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @property
    def quantiles(self) -> Floats:
        """Each row's mid-rank, from 0 to 1, or -1 if it has no value."""
        mid_ranks = (self.counts.cumsum() - self.counts / 2) / max(self.counts.sum(), 1)
        return np.append(mid_ranks, -1)[self.codes]

    def determines(self, other: Variable) -> bool:
        """Whether rows that share a value of this column share one of the other."""
        is_known = self.codes >= 0
        value_of_level = np.zeros(self.n_levels, np.int64)
        value_of_level[self.codes[is_known]] = other.codes[is_known]
        return bool(np.all(value_of_level[self.codes[is_known]] == other.codes[is_known]))


@dataclass(frozen=True, eq=False)
class LeakSample:
    """Sampled rows in the frame's order. `columns` has every column but the target, features included."""

    population: Population
    rows: Ints
    target: Variable
    columns: list[Variable]

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def is_whole(self) -> bool:
        return self.height == self.population.n_used

    @cached_property
    def features(self) -> list[Variable]:
        names = set(self.population.features)
        return [column for column in self.columns if column.name in names]

    def without(self, names: Collection[str]) -> LeakSample:
        """The same rows without these columns."""
        return replace(self, columns=[column for column in self.columns if column.name not in names])

    @cached_property
    def has_classes(self) -> bool:
        """Whether the target may hold classes."""
        target = self.target
        if not target.is_number:
            return not target.values.dtype.is_temporal()
        return target.n_levels <= (2 if target.has_fractions else _MOST_INTEGER_CLASSES)

    @cached_property
    def classes(self) -> Ints:
        """The codes of the commonest classes. Of two, the rarer says it all."""
        commonest = np.argsort(-self.target.counts, kind="stable")
        return commonest[1:] if len(commonest) == 2 else commonest[:_MOST_CLASSES]

    @cached_property
    def outcome(self) -> Floats:
        """The target as a matrix with a row for each row: its classes' indicators, or its rank.

        The mean is 0 and the variances add up to 1. Ranks keep a few extreme values from deciding anything.
        """
        if self.has_classes:
            return standardised(self.target.codes[:, None] == self.classes)
        return standardised(self.target.quantiles[:, None])

    @cached_property
    def graded_outcome(self) -> Floats:
        """The `outcome`, but by rank for a few whole numbers if they are grades or counts. Their type cannot tell."""
        if self.has_classes and self.target.is_number and self.target.n_levels > 2:
            return standardised(self.target.quantiles[:, None])
        return self.outcome

    @cached_property
    def sides(self) -> list[Sides]:
        """The first repeat's splits, with consecutive ones merged so that few remain. No row is tested twice."""
        plan = self.population.plan
        cells = plan[0].cells
        splits = [split for split in plan if split.cells is cells]
        cell_of_row = cells.codes[self.rows]
        was_tested = np.zeros(cells.count, bool)
        merged = []
        for positions in np.array_split(np.arange(len(splits)), min(len(splits), _MOST_SIDES)):
            is_tested = np.zeros(cells.count, bool)
            for position in positions:
                is_tested |= splits[position].weights("test") > 0
            is_trained = (splits[positions[0]].weights("fit") > 0) & ~is_tested
            merged.append(Sides(is_trained[cell_of_row], (is_tested & ~was_tested)[cell_of_row]))
            was_tested |= is_tested
        return [sides for sides in merged if sides.train.any() and sides.test.any()]


@dataclass(frozen=True, eq=False)
class Population:
    """All the rows, as the `plan` numbers them. Only those that are `is_used` are sampled."""

    query: pl.LazyFrame
    features: Sequence[str]
    target: str
    plan: Plan
    is_used: Mask

    @cached_property
    def n_used(self) -> int:
        return int(np.count_nonzero(self.is_used))

    @cached_property
    def is_tested(self) -> Mask:
        """For each row, whether any split tests it."""
        return rows_in(self.plan, "test")

    @cached_property
    def schema(self) -> pl.Schema:
        return self.query.collect_schema()

    def runs(self) -> LeakSample:
        """Runs of consecutive rows, with the features and each other column that could hold keys or times."""
        others = [name for name, dtype in self.schema.items() if is_key_type(dtype)]
        names = [name for name in dict.fromkeys([*self.features, *others]) if name != self.target]
        query = self.query.select(self._by_position(names))
        size = int(np.clip(_MOST_VALUES // (len(names) + 1), _LEAST_ROWS, _MOST_ROWS))
        is_scanned = self.plan.height * len(names) <= _MOST_SCANNED_VALUES
        rows = np.flatnonzero(self.is_used)
        runs = [rows]
        if len(rows) > size:
            n_runs = _MANY_RUNS if is_scanned else _FEW_RUNS
            length = size // n_runs
            starts = np.linspace(0, len(rows) - length, n_runs).astype(np.int64)
            runs = [rows[start : start + length] for start in starts]
        if is_scanned:
            frame = streamed(take_rows(query, np.concatenate(runs), self.plan.height))
        else:
            frame = pl.concat(streamed(_rows_of_run(query, run)) for run in runs)
        return self._sample(names, frame, np.concatenate(runs))

    def whole_groups(self, key: str, names: Sequence[str]) -> LeakSample:
        """The key and then those columns, for all the rows of some of its values."""
        return self._where(self.in_share(key, _MOST_ROWS / self.n_used), [key, *names])

    def slab(self, feature: Variable, names: Sequence[str]) -> LeakSample:
        """Those columns, for the rows that are nearest to the median of a sampled feature with many values."""
        numbers = np.unique(feature.numbers[np.isfinite(feature.numbers)])
        half_width = min(_MOST_ROWS / self.n_used, 1) / 4
        low, high = np.quantile(numbers, [0.5 - half_width, 0.5 + half_width], method="nearest")
        return self._where(as_expr(feature.name).cast(pl.Float64).is_between(low, high), names)

    def in_share(self, key: str, share: float) -> pl.Expr:
        """True for all the rows of about that share of the column's values."""
        highest = pl.lit(min(int(share * 2**64), 2**64 - 1), pl.UInt64)
        return (self.comparable(key).hash(0) <= highest) & as_expr(key).is_not_null()

    def _where(self, is_chosen: pl.Expr, names: Sequence[str]) -> LeakSample:
        number = unused_name("row", self.schema)
        chosen = self.query.with_row_index(number).filter(is_chosen)
        # A value that very many rows share would otherwise have no bound.
        frame = streamed(chosen.select(*self._by_position(names), row=as_expr(number)).head(4 * _MOST_ROWS))
        frame = frame.filter(self.is_used[frame["row"].to_numpy()])
        return self._sample(names, frame.drop("row"), frame["row"].cast(pl.Int64).to_numpy())

    def _by_position(self, names: Sequence[str]) -> list[pl.Expr]:
        """The target and then these columns, named by position, so that no name is taken for a pattern."""
        return [self.comparable(name).alias(str(at)) for at, name in enumerate([self.target, *names])]

    def comparable(self, name: str) -> pl.Expr:
        """The column in a type that sorts by value, with null for NaN. Of lists and the like only the nulls count."""
        dtype = self.schema[name]
        column = as_expr(name)
        if is_text(dtype):
            return column.cast(pl.String)
        if dtype.is_float() or dtype.is_decimal():
            return column.cast(pl.Float64).fill_nan(None)
        return column if is_key_type(dtype) else pl.when(column.is_not_null()).then(True)

    def _sample(self, names: Sequence[str], frame: pl.DataFrame, rows: Ints) -> LeakSample:
        codes = frame.select((pl.all().rank("dense").cast(pl.Int64) - 1).fill_null(-1))
        target, *columns = (
            Variable(name, values, column_codes.to_numpy())
            for name, values, column_codes in zip([self.target, *names], frame, codes, strict=True)
        )
        return LeakSample(self, rows, target, columns)


def rows_in(plan: Plan, *parts: Part) -> Mask:
    """For each row, whether it is in one of these parts of any split."""
    in_part = {cells: np.zeros(cells.count, bool) for cells in plan.cells}
    for split in plan:
        for part in parts:
            in_part[split.cells] |= split.weights(part) > 0
    return reduce(np.logical_or, (look_up(flags, cells.codes) for cells, flags in in_part.items()))


def standardised(matrix: Floats | Mask) -> Floats:
    """The matrix with columns of mean 0, scaled together so that their variances add up to 1."""
    centred: Floats = matrix - matrix.mean(axis=0)
    return centred / (float(np.sqrt(centred.var(axis=0).sum())) or 1)


def _rows_of_run(query: pl.LazyFrame, run: Ints) -> pl.LazyFrame:
    """The rows at these ascending positions. The slice lets a scan pass over the rest of its files."""
    span = int(run[-1] - run[0]) + 1
    return take_rows(query.slice(int(run[0]), span), run - run[0], span)
