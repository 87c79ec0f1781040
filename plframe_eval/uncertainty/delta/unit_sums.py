"""The pass that sums the rows' influence by unit, and the units' powers by slice.

Up to `_MOST_UNITS` rows, each cluster is a unit. Beyond that, clusters are dealt into buckets by a hash of their keys.
A union of independent clusters is itself one, so this costs only degrees of freedom, and memory stays flat.
"""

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
from plframe_eval.uncertainty.delta.influence import Locator
from plframe_eval.uncertainty.delta.spread import OF_CLUSTERS, POWERS

UNIT = "unit"
_MOST_UNITS = 2**21
_MOST_TERMS = 2**24
_BUCKETS = (2**7, 2**14)


@dataclass(frozen=True, eq=False)
class UnitSums:
    """How to sum some terms, each null for the rows that don't count, on parts of the rows."""

    terms: Sequence[pl.Expr]
    locators: Mapping[str, Locator]
    unit: pl.Expr | None
    """A row's cluster or bucket; None where rows are the units."""
    sliced: bool
    bucketed: bool

    @classmethod
    def of(
        cls,
        found: Findings,
        terms: Sequence[pl.Expr],
        locators: Mapping[str, Locator],
        cluster: Sequence[str],
        seed: int,
    ) -> Self:
        unit, bucketed = None, found.overall(found.size) > _MOST_UNITS
        if cluster:
            # A Categorical's codes differ from process to process; its text does not.
            keys = [
                pl.col(key).cast(pl.String) if found.schema[key] == pl.Categorical else pl.col(key) for key in cluster
            ]
            unit = (keys[0] if len(keys) == 1 else pl.struct(keys)).hash(seed % 2**64)
            if bucketed:
                unit %= int(np.clip(_MOST_UNITS // (4 * len(found.slices)), *_BUCKETS))
        return cls(terms, locators, unit, len(found.slices) != 1, bucketed)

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
        if self.unit is None:
            return self._grouped(read)
        key, *others = rows.select(self.unit.meta.root_names())
        if self.sliced or others or not (span := span_of(key, len(key))):
            return self._grouped(read.with_columns(self.unit.alias(UNIT)))
        sums = sums_by_place(key, span, partial(_by_place, read.select(*terms).collect()))
        sums = sums.select_seq(self.unit.alias(UNIT), pl.exclude(key.name))
        # Several clusters may share a bucket.
        return sums.group_by(UNIT).sum() if self.bucketed else sums

    def merged(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        if len(parts) == 1:
            return parts[0]
        return pl.concat(parts).group_by(self._keys).sum() if self._keys else pl.concat(parts).sum()

    def collected(self, found: Findings, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The parts merged as they come, with `slice`."""
        held: list[pl.DataFrame] = []
        for part in parts:
            held.append(part)
            if sum(one.height for one in held) > 2 * held[0].height:
                held = [self.merged(held)]
                found.workers.budget.require(5 * size_of(held[0]), "for the sums of the clusters", ", or slice less")
        sums = self.merged(held)
        return sums if self.sliced else sums.hstack([pl.Series(SLICE, np.zeros(sums.height, np.uint32))])

    def powers(self, sums: pl.DataFrame, position: int, n_slices: int) -> dict[str, Array]:
        """By slice, what `Spread.of` needs to know of one term."""

        def column(name: str) -> Array:
            return sums[f"{position} {name}"].to_numpy()

        if self.unit is None:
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

    def _grouped(self, read: pl.LazyFrame) -> pl.DataFrame:
        sums: dict[str, pl.Expr] = {}
        for name in map(str, range(len(self.terms))):
            term, square = pl.col(name), pl.col(name) * pl.col(name)
            powers = {"units": term.count().cast(pl.Float64), "first": term.sum(), "second": square.sum()}
            powers |= {"fourth": (square * square).sum()} | (
                {"third": (square * term).sum()} if self.unit is None else {}
            )
            sums |= {f"{name} {power}": total for power, total in powers.items()}
        return (read.group_by(self._keys).agg(**sums) if self._keys else read.select(**sums)).collect()

    @property
    def _keys(self) -> list[str]:
        return [SLICE] * self.sliced + [UNIT] * (self.unit is not None)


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
    # A term for each of many classes is far larger than the rows that it is made from.
    at_once = max(_MOST_TERMS // max(len(sums.terms), 1), 1)
    parts = (batch.slice(start, at_once) for start in range(0, max(batch.height, 1), at_once))
    return sums.merged([sums.of_part(slices.numbered(part)) for part in parts])


def _as_run(sums: UnitSums, portions: Portions[pl.DataFrame]) -> Run:
    return as_run(sums.merged(portions.take()))
