"""A formula of ranks, such as Spearman's correlation, beyond memory.

Its recipe, a `FromRanks`, names the columns to rank, the quantiles to take, and terms whose means give the value. Each
quantile takes one of the shared sorts. Then one sort for each ranked column gives the rows their places, and the last
of those sums the terms. Without ranked columns, a plain pass does.
"""

import polars as pl

from plframe_eval.engine.passes import added, later_sums
from plframe_eval.engine.ranking.placements import placed
from plframe_eval.engine.ranking.ranges import WEIGHT
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.order.ranks import FromRanks, quantile_score, ranked_by

TOTAL = "total weight"


class RankedMeans:
    """One measure of a `FromRanks`. Creating it plans what it needs of the first pass and of the shared sorts."""

    def __init__(self, survey: Survey, sorts: Sorts, recipe: FromRanks, rows: Rows, name: str) -> None:
        self.recipe = recipe
        self.rows = rows
        self.name = name
        self.inputs = inputs = recipe.inputs(rows)
        self.rankings = {place: Ranking(survey, ranked_by(rows, column)) for place, column in inputs.places.items()}
        self.constants = {TOTAL: rows.total.cast(pl.Float64), **inputs.constants}
        """The formula's constants and quantiles, and `TOTAL`, as formulas of `Findings.per_slice`."""
        for quantile, (column, level) in inputs.quantiles.items():
            self.constants[quantile] = sorts.want(ranked_by(rows, column), quantile_score(level))
        survey.want(*self.constants.values())
        columns = {column: pl.col(column) for column in [*inputs.columns, *self.constants]}
        # A placement is twice the weight above a row plus that tied with it.
        # A place is the share of the weight below it less that above.
        columns |= {place: (pl.col(TOTAL) - pl.col(place)) / pl.col(TOTAL) for place in inputs.places}
        self.formula, self._terms = recipe.apart(columns, name)
        self.value = pl.when(inputs.defined).then(recipe.settled(self.formula))
        """A formula of `Findings.per_slice`, once that has the `means`."""

    def means(self, findings: Findings) -> pl.DataFrame:
        """`slice` and the columns that `value` reads, from findings in which the shared sorts have run."""
        constants = findings.values(**self.constants)
        terms = self._terms

        def shares_of_terms(rows: pl.DataFrame) -> pl.DataFrame:
            share = (pl.col(WEIGHT) if WEIGHT in rows.columns else pl.lit(1.0)) / pl.col(TOTAL)
            shares = {name: share * term for name, term in terms.items()}
            rows = rows.hstack(constants.select(pl.all().gather(rows[SLICE])))
            return rows.lazy().select(SLICE, **shares).collect(engine="in-memory")

        columns = dict(self.inputs.columns)
        if self.rankings:
            parts = placed(
                findings, self.rankings, lambda rows: shares_of_terms(rows).group_by(SLICE).sum(), carried=columns
            )
            return findings.aligned(added(SLICE, parts))
        if self.rows.weight is not None:
            columns[WEIGHT] = self.rows.weight
        counted = pl.lit(True) if self.rows.counted is None else self.rows.counted
        sums = later_sums(findings, SLICE, lambda rows: shares_of_terms(rows.filter(counted).select(SLICE, **columns)))
        return findings.aligned(sums)
