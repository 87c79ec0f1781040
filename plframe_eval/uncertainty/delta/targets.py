"""What the pass measures: the spread of one influence, or of the difference between two."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from operator import sub

import numpy as np
import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.bootstrap.blocks import LABEL
from plframe_eval.uncertainty.delta.influence import Influence, RowCells, of_slice
from plframe_eval.uncertainty.delta.unit_sums import UnitSums
from plframe_eval.uncertainty.spreads.spread import OF_CLUSTERS, POWERS, Spread
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION
from plframe_eval.uncertainty.spreads.units import UnitKeys


@dataclass(frozen=True, eq=False)
class Measured:
    spread: Spread
    deviations: pl.LazyFrame | None
    """With clusters or times: `slice, label, deviation`, and `unit` or `period` or both."""


@dataclass(frozen=True, eq=False)
class Target:
    """An influence, less a second one if there is one, on the rows that are `counted`. Both have the same labels."""

    influences: Sequence[Influence]
    counted: pl.Expr | None

    @property
    def labels(self) -> Sequence[str | None]:
        return self.influences[0].labels

    @cached_property
    def values(self) -> Array:
        """By influence, label and slice."""
        return np.stack([one.value for one in self.influences])

    @cached_property
    def scale(self) -> float:
        """The terms are divided by this, so that their fourth powers stay in range."""
        return float(np.abs(np.nan_to_num(self.values, posinf=0, neginf=0)).max(initial=0)) or 1.0

    @property
    def terms(self) -> list[pl.Expr]:
        """For each label, a row's influence over `scale`; null for a row that does not count."""
        of_labels = zip(*(one.of_rows for one in self.influences), strict=True)
        terms = [reduce(sub, of_label) * (1 / self.scale) for of_label in of_labels]
        return terms if self.counted is None else [pl.when(self.counted).then(term) for term in terms]

    def measured(
        self, plan: UnitSums, sums: pl.DataFrame, first: int, rows: str, factor: Array | float = 1.0
    ) -> Measured:
        """From sums in which its terms start at position `first` and lack a `factor` by slice. Rows are `rows`."""
        n_slices, positions = self.values.shape[-1], range(first, first + len(self.labels))
        powers = [plan.powers(sums, position, n_slices) for position in positions]
        names = POWERS + OF_CLUSTERS if plan.is_clustered else POWERS
        stacked = {name: np.reshape([one[name] for one in powers], self.values.shape[1:]) for name in names}
        scale = np.broadcast_to(self.scale * factor, n_slices)
        spread = Spread.of_sums(
            stacked, scale, np.abs(self.values).max(axis=0), "clusters" if plan.is_clustered else rows
        )
        if not plan.keys.columns or not powers:
            return Measured(spread, None)
        deviations = (
            plan.totals(sums, position, DEVIATION).with_columns(
                pl.col(DEVIATION) * of_slice(scale), pl.lit(label, pl.String).alias(LABEL)
            )
            for position, label in zip(positions, self.labels, strict=True)
        )
        return Measured(spread, pl.concat(deviations))

    def of_cells(self, cells: RowCells) -> Measured:
        """For unweighted rows that are their own units, and whose influence the cells hold."""
        term, sums = np.broadcast_to(cells.weight, cells.slopes.shape), {}
        for name in POWERS:
            sums[name], term = cells.per_slice(term, self.values.shape[-1]), term * cells.slopes / self.scale
        return Measured(Spread.of_sums(sums, np.array(self.scale), np.abs(self.values[0]), "rows"), None)


def measured(request: Request, found: Findings, targets: Sequence[Target], keys: UnitKeys) -> list[Measured]:
    """Each target's spread, from at most one pass over the rows."""
    results = {}
    for target in targets if request.weight is None and not keys.columns else ():
        first, *others = target.influences
        if first.cells is not None and not others:
            results[target] = target.of_cells(first.cells)
    if rest := [target for target in targets if target not in results]:
        locators = {name: one for target in rest for own in target.influences for name, one in own.locators.items()}
        plan = UnitSums.of(found, [term for target in rest for term in target.terms], locators, keys)
        sums, firsts = plan.of_rows(found), accumulate((len(target.labels) for target in rest), initial=0)
        results |= {target: target.measured(plan, sums, at, "rows") for target, at in zip(rest, firsts, strict=False)}
    return [results[target] for target in targets]
