"""The pass over the rows that turns their influence into standard errors.

An `Influence` holds a metric's values, by label (for a metric per class) and then by slice, and an expression for how
far each row moves them. Summed over a *unit*, which is a row, a ranked list or a cluster, that is the unit's
*deviation*. The powers of the deviations give a `Variability`: a standard error, degrees of freedom and a skewness.
`UnitKeys` say which cluster and period a row is in, and the `Findings` hold the workers that make the pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import mul, sub
from typing import NamedTuple

import numpy as np
import polars as pl

from plframe_eval.engine.close_keys import span_of, sums_by_place
from plframe_eval.engine.passes import added, later_sums
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array, Run
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL
from plframe_eval.uncertainty.delta.influence import Influence, Locators, located, of_slice
from plframe_eval.uncertainty.variance.units import DEVIATION, PERIOD, ROWS, UNIT, UnitKeys
from plframe_eval.uncertainty.variance.variability import Variability, finite_or_zero, indices

# A term's value, its square, and the copies that grouping them makes.
_BYTES_PER_TERM = 256
# Fewer clusters than this are grouped as quickly by hashing, whose table then stays in the cache.
_LEAST_INDEXED = 2**11


class Measured(NamedTuple):
    """What the pass found for one target."""

    variability: Variability
    deviations: pl.LazyFrame | None
    """With clusters or times: `slice, label, deviation, rows`, and `unit` or `period` or both."""
    total: Array
    """For each value, the sum of the deviations."""
    plain_error: Array
    """The root of the sum of their squares: the standard error without any allowance for few units."""
    error_of_rows: Array
    """The same if each row were a unit."""

    @classmethod
    def of(cls, powers: Sequence[Array] | Array, scale: Array | float, size: Array, unit: str) -> "Measured":
        """Without deviations, from the arguments of `Variability.of_power_sums`."""
        _, total, squares, _, _, *of_clusters = powers
        row_squares = of_clusters[0] if of_clusters else squares
        variability = Variability.of_power_sums(powers, scale, size, unit)
        return cls(variability, None, total * scale, np.sqrt(squares) * scale, np.sqrt(row_squares) * scale)


@dataclass(frozen=True, eq=False)
class Target:
    """What is measured: an influence, less a second with the same labels if there is one, on the `counted` rows."""

    influences: Sequence[Influence]
    counted: pl.Expr | None

    @cached_property
    def size(self) -> Array:
        """The magnitude of each value."""
        size: Array = np.abs([influence.value for influence in self.influences]).max(axis=0)
        return size

    @cached_property
    def scale(self) -> float:
        """The terms are divided by this, so that their fourth powers neither overflow nor vanish."""
        return float(finite_or_zero(self.size).max(initial=0)) or 1.0

    @cached_property
    def terms(self) -> list[pl.Expr]:
        """For each label, a row's influence over `scale`; null for a row that does not count."""
        by_label = zip(*(influence.of_rows for influence in self.influences), strict=True)
        terms = [reduce(sub, of_label) * (1 / self.scale) for of_label in by_label]
        return terms if self.counted is None else [pl.when(self.counted).then(term) for term in terms]


def measure_targets(
    request: Request,
    findings: Findings,
    targets: Sequence[Target],
    keys: UnitKeys,
    of_lists: "Callable[[UnitSums], pl.DataFrame] | None" = None,
) -> dict[Target, Measured]:
    """Each target's variability and deviations, from at most one pass over the rows.

    If the terms are those of ranked lists, `of_lists` makes that pass.
    """
    results = {}
    terms: list[pl.Expr] = []
    locators: Locators = {}
    first_terms = {}  # For each target that needs the pass, the position of its first term.
    for target in targets:
        groups = target.influences[0].groups
        if groups is not None and len(target.influences) == 1 and request.weight is None and not keys.columns:
            # Each row is a unit with its group's slope as its deviation, and a group's weight is its number of rows.
            powers = map(groups.total, accumulate([groups.slope / target.scale] * 4, mul, initial=groups.weight))
            results[target] = Measured.of(list(powers), target.scale, target.size, "rows")
            continue
        first_terms[target] = len(terms)
        terms += target.terms
        for influence in target.influences:
            locators |= influence.locators
    if first_terms:
        plan = UnitSums(findings, terms, locators, keys)
        sums = plan.of_rows(findings) if of_lists is None else of_lists(plan)
        unit = "rows" if of_lists is None else "lists"
        results |= {target: plan.measured(target, sums, first, unit) for target, first in first_terms.items()}
    return results


class UnitSums:
    """How to sum the powers of some terms by slice, cluster and period. A term is null for a row that does not count.

    In a table of such sums, the column "3 2" holds the squares of the term at position 3, and "3 0" counts its rows.
    """

    def __init__(self, findings: Findings, terms: Sequence[pl.Expr], locators: Locators, keys: UnitKeys) -> None:
        """The `locators` compute the further columns that the terms read."""
        self._terms = {str(position): term for position, term in enumerate(terms)}
        self._locators = locators
        self._keys = keys
        self._n_slices = len(findings.slices)
        # The terms of many classes or points take far more memory than the rows that they are made from.
        self._rows_at_once = max(findings.workers.budget.working // (_BYTES_PER_TERM * len(terms)), 1)
        self.by = [SLICE] * (self._n_slices != 1) + list(keys.columns)
        """The columns by which the sums are grouped. A single slice needs none, which is quicker."""

    def of_rows(self, findings: Findings) -> pl.DataFrame:
        """The sums of all the rows, from a pass over them."""
        return later_sums(findings, self.by, self.of_batch, are_summed=True)

    def of_batch(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The sums of some rows with their `slice`."""
        starts = range(0, max(rows.height, 1), self._rows_at_once)
        return added(self.by, (self._of_chunk(rows.slice(start, self._rows_at_once)) for start in starts))

    def measured(
        self, target: Target, sums: pl.DataFrame, first: int, unit: str = "rows", factor: Array | float = 1.0
    ) -> Measured:
        """The result for a target whose terms start at position `first`, and lack a `factor` by slice.

        `unit` is what to call the units if they are not clusters.
        """
        labels = dict(enumerate(target.influences[0].labels, first))
        scale = np.broadcast_to(target.scale * factor, self._n_slices)
        powers = np.hstack([self.power_sums(sums, position) for position in labels])
        unit = "clusters" if UNIT in self.by else unit
        measured = Measured.of(powers, np.tile(scale, len(labels)), target.size, unit)
        if not self._keys.columns:
            return measured
        deviations = pl.concat(
            self.totals(sums, position).with_columns(pl.lit(label, pl.String).alias(LABEL))
            for position, label in labels.items()
        )
        return measured._replace(deviations=deviations.with_columns(pl.col(DEVIATION) * of_slice(scale)))

    def power_sums(self, sums: pl.DataFrame, position: int) -> Array:
        """For one term, by power and slice, the sums that `Variability.of_power_sums` takes."""
        names = [name for name in sums.columns if name.startswith(f"{position} ")]
        if UNIT in self.by and PERIOD in self.by:
            sums = sums.group_by(self.by[:-1]).agg(pl.sum(*names))
        terms = [sums[name].to_numpy() for name in names]
        if UNIT in self.by:
            n_rows, deviation, row_squares, row_quartics = terms
            terms = [n_rows > 0, *accumulate([deviation] * 4, mul), row_squares, row_squares**2, row_quartics]
        if self._n_slices == 1:
            return np.array([[term.sum()] for term in terms], float)
        return np.array([np.bincount(indices(sums[SLICE]), term, self._n_slices) for term in terms])

    def totals(self, sums: pl.DataFrame, position: int) -> pl.LazyFrame:
        """`slice`, any `unit` and `period`, and one term's number of `rows` and sum, as `deviation`, if it has rows."""
        slices = pl.col(SLICE) if SLICE in sums else pl.lit(0, pl.get_index_type()).alias(SLICE)
        columns = {ROWS: f"{position} 0", DEVIATION: f"{position} 1"}
        return sums.lazy().select(slices, *self._keys.columns, **columns).filter(pl.col(ROWS) > 0)

    def _of_chunk(self, rows: pl.DataFrame) -> pl.DataFrame:
        read = located(rows, self._locators).lazy().with_columns(**self._terms)
        if self.by == [UNIT]:
            # Clusters that are close whole numbers are indexed. With 50,000 of them, hashing takes a call 1.2 to 1.35
            # times as long. Merged clusters are numbered so too.
            unit = self._keys.columns[UNIT].alias(UNIT)
            key, *more_keys = rows.select(unit if self._keys.are_merged else unit.meta.root_names())
            if not more_keys and (span := span_of(key, len(key))) and len(span) >= _LEAST_INDEXED:
                sums = sums_by_place(key, span, partial(_powers_by_place, read.select(*self._terms).collect()))
                return sums if self._keys.are_merged else sums.select_seq(unit, pl.exclude(key.name))
        totals = []
        for name in self._terms:
            term = pl.col(name)
            square = term * term
            totals.append(term.count().cast(pl.Float64).alias(f"{name} 0"))
            powers = {1: term, 2: square, 3: square * term, 4: square * square}
            # The cubes of rows say nothing of their clusters.
            totals += [powers[n].sum().alias(f"{name} {n}") for n in powers if n != 3 or UNIT not in self.by]
        read = read.with_columns(**self._keys.columns)
        return (read.group_by(self.by).agg(totals) if self.by else read.select(totals)).collect()


def _powers_by_place(terms: pl.DataFrame, rows: slice, places: Array, sizes: Array) -> Run:
    """The sums of the terms' powers in some `rows`, by cluster. `places` numbers their clusters, which have `sizes`."""
    sums: Run = {}
    for column in terms[rows]:
        n_rows = np.bincount(places, column.is_not_null().to_numpy(), len(sizes)) if column.has_nulls() else sizes
        term = column.fill_null(0.0).to_numpy()
        square = term * term
        sums[f"{column.name} 0"] = n_rows.astype(float)
        sums[f"{column.name} 1"] = np.bincount(places, term, len(sizes))
        sums[f"{column.name} 2"] = np.bincount(places, square, len(sizes))
        # Only the whole slice's sum of the fourth powers is used, so any one cluster may hold it.
        sums[f"{column.name} 4"] = np.bincount(places[:1], [np.einsum("i,i", square, square)], len(sizes))
    return sums
