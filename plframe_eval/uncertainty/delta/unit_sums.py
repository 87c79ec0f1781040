"""The pass that sums the rows' influence by unit and period, and the units' powers by slice."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.close_keys import span_of, sums_by_place
from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.portions import Portions
from plframe_eval.engine.sorting.runs import Array, Run, as_frame_of_copies, as_run, size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.uncertainty.delta.influence import Locator
from plframe_eval.uncertainty.spreads.spread import OF_CLUSTERS, POWERS
from plframe_eval.uncertainty.spreads.time_dependence import ROWS
from plframe_eval.uncertainty.spreads.units import UNIT, UnitKeys

# A term's value, its square, and the copies that grouping them makes.
_BYTES_PER_TERM = 256


@dataclass(frozen=True, eq=False)
class UnitSums:
    """How to sum some terms, each null for the rows that don't count, on parts of the rows."""

    terms: Sequence[pl.Expr]
    locators: Mapping[str, Locator]
    keys: UnitKeys
    sliced: bool
    rows_at_once: int
    """A term for each of many classes or points is far larger than the rows that it is made from."""

    @classmethod
    def of(cls, found: Findings, terms: Sequence[pl.Expr], locators: Mapping[str, Locator], keys: UnitKeys) -> Self:
        rows_at_once = max(found.workers.budget.working // (_BYTES_PER_TERM * max(len(terms), 1)), 1)
        return cls(terms, locators, keys, len(found.slices) != 1, rows_at_once)

    @property
    def is_clustered(self) -> bool:
        return self.keys.unit is not None

    def of_rows(self, found: Findings) -> pl.DataFrame:
        """The merged sums of all the rows."""
        step = partial(_of_batch, self, found.slices)
        with found.workers.runs(found.schema.names(), step, partial(_as_run, self)) as runs:
            return self.collected(found, runs.ask(as_frame_of_copies))

    def of_part(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The sums of some rows with their `slice`."""
        rows = rows.with_columns(**{name: locate(rows) for name, locate in self.locators.items()})
        terms = {str(at): term for at, term in enumerate(self.terms)}
        read = rows.lazy().with_columns(**terms)
        if self.keys.unit is None or self.keys.period is not None or self.sliced:
            return self._grouped(read.with_columns(**self.keys.columns))
        # Whole numbers can be indexed, which is quicker than to hash them. Those of buckets always lie close together.
        keys = rows.select(self.keys.unit.alias(UNIT) if self.keys.is_bucketed else self.keys.unit.meta.root_names())
        key = keys.to_series()
        if keys.width > 1 or not (span := span_of(key, len(key))):
            return self._grouped(read.with_columns(**self.keys.columns))
        sums = sums_by_place(key, span, partial(_by_place, read.select(*terms).collect()))
        return sums if self.keys.is_bucketed else sums.select_seq(self.keys.unit.alias(UNIT), pl.exclude(key.name))

    def merged(self, parts: Iterable[pl.DataFrame], budget: Budget | None = None) -> pl.DataFrame:
        """The parts added up as they come, so that few are held at once. The sums must fit in any `budget`."""
        held: list[pl.DataFrame] = []
        for part in parts:
            held.append(part)
            if sum(one.height for one in held) > 2 * held[0].height:
                held = [self._added(held)]
                if budget is not None:
                    budget.require(5 * size_of(held[0]), "for the sums of the clusters", ", or slice less")
        return self._added(held)

    def collected(self, found: Findings, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The parts merged, with `slice`."""
        sums = self.merged(parts, found.workers.budget)
        return sums if self.sliced else sums.with_columns(pl.lit(0, pl.get_index_type()).alias(SLICE))

    def powers(self, sums: pl.DataFrame, position: int, n_slices: int) -> dict[str, Array]:
        """By slice, what `Spread.of_sums` needs to know of one term."""
        if self.is_clustered and self.keys.period is not None:
            sums = sums.group_by(SLICE, UNIT).agg(pl.col(f"^{position} .*$").sum())

        def column(name: str) -> Array:
            return sums[f"{position} {name}"].to_numpy()

        if not self.is_clustered:
            terms = {name: column(name) for name in POWERS}
        else:
            first, apart = column("first"), column("second")
            square = first * first
            terms = dict(
                zip(POWERS, [column("units") > 0, first, square, square * first, square * square], strict=True)
            )
            terms |= dict(zip(OF_CLUSTERS, [apart, apart * apart, column("fourth")], strict=True))
        if not self.sliced:
            return {name: term.sum(dtype=np.float64, keepdims=True) for name, term in terms.items()}
        slices = sums[SLICE].cast(pl.Int64).to_numpy()
        return {name: np.bincount(slices, term, n_slices) for name, term in terms.items()}

    def totals(self, sums: pl.DataFrame, position: int, name: str) -> pl.LazyFrame:
        """`slice`, the keys, and under `name` the sum of one term, wherever it counts some `rows`."""
        counted = sums.lazy().with_columns(pl.col(f"{position} units").alias(ROWS)).filter(pl.col(ROWS) > 0)
        return counted.select(SLICE, *self.keys.columns, ROWS, pl.col(f"{position} first").alias(name))

    def _added(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        if len(parts) == 1:
            return parts[0]
        return pl.concat(parts).group_by(self._keys).sum() if self._keys else pl.concat(parts).sum()

    def _grouped(self, read: pl.LazyFrame) -> pl.DataFrame:
        sums: dict[str, pl.Expr] = {}
        for name in map(str, range(len(self.terms))):
            term, square = pl.col(name), pl.col(name) * pl.col(name)
            powers = {"units": term.count().cast(pl.Float64), "first": term.sum(), "second": square.sum()}
            powers["fourth"] = (square * square).sum()
            if not self.is_clustered:
                powers["third"] = (square * term).sum()
            sums |= {f"{name} {power}": total for power, total in powers.items()}
        return (read.group_by(self._keys).agg(**sums) if self._keys else read.select(**sums)).collect()

    @property
    def _keys(self) -> list[str]:
        return [SLICE] * self.sliced + list(self.keys.columns)


def _by_place(terms: pl.DataFrame, at: slice, places: Array, sizes: Array) -> Run:
    sums: Run = {}
    for column in terms[at]:
        units = np.bincount(places, column.is_not_null().to_numpy(), len(sizes)) if column.has_nulls() else sizes
        term = (column.fill_null(0.0) if column.has_nulls() else column).to_numpy()
        square = term * term
        powers = {"first": np.bincount(places, term, len(sizes)), "second": np.bincount(places, square, len(sizes))}
        # Only the whole slice's sum of these is used, so any one cluster may hold them.
        powers["fourth"] = np.bincount(places[:1], [np.einsum("i,i", square, square)], len(sizes))
        sums |= {f"{column.name} {name}": total for name, total in ({"units": units.astype(float)} | powers).items()}
    return sums


def _of_batch(sums: UnitSums, slices: Slices, batch: pl.DataFrame) -> pl.DataFrame:
    at_once = sums.rows_at_once
    parts = (batch.slice(start, at_once) for start in range(0, max(batch.height, 1), at_once))
    return sums.merged(sums.of_part(slices.numbered(part)) for part in parts)


def _as_run(sums: UnitSums, portions: Portions[pl.DataFrame]) -> Run:
    return as_run(sums.merged(portions.take()))
