"""A formula of ranks in a fixed number of passes: a sort for each quantile and ranked column, then its means."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from plframe_eval.engine.later_sums import added, later_sums
from plframe_eval.engine.ranking.placements import placed
from plframe_eval.engine.ranking.ranges import WEIGHT
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.sorting.runs import Array, Run
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.order.ranks import FromRanks, quantile_score, ranked_by

TOTAL = "total weight"


class RankedMeans:
    """One measure of a `FromRanks`. Creating it plans what it needs of the survey and of the shared sorts."""

    def __init__(self, survey: Survey, sorts: Sorts, recipe: FromRanks, rows: Rows, name: str) -> None:
        self.recipe, self.rows, self.name = recipe, rows, name
        self.inputs = inputs = recipe.inputs(rows)
        self.rankings = {place: Ranking(survey, ranked_by(rows, column)) for place, column in inputs.places.items()}
        self.constants = {TOTAL: rows.total.cast(pl.Float64), **inputs.constants} | {
            constant: sorts.want(ranked_by(rows, column), partial(quantile_score, level))
            for constant, (column, level) in inputs.quantiles.items()
        }
        """The formula's constants and quantiles, and `TOTAL`, as formulas of `Findings.per_slice`."""
        survey.want(*self.constants.values())
        at = {one: pl.col(one) for one in [*inputs.columns, *self.constants]}
        at |= {place: (pl.col(TOTAL) - pl.col(place)) / pl.col(TOTAL) for place in inputs.places}
        self.formula, self._terms = recipe.apart(at, name)
        self.value = pl.when(inputs.defined).then(recipe.settled(self.formula))
        """A formula of `Findings.per_slice`, once that has the `means`."""

    def means(self, found: Findings) -> list[pl.Series]:
        """The columns that `value` reads, from findings in which the sorts have run."""
        rows, columns = self.rows, self.inputs.columns
        terms = partial(_shares_of_terms, found.select(**self.constants).drop(SLICE), self._terms)
        if self.rankings:
            parts = placed(
                found, self.rankings, _among_positives, columns, lambda part: terms(part).group_by(SLICE).sum()
            )
            sums = added(SLICE, parts)
        else:
            columns = {**columns, **({} if rows.weight is None else {WEIGHT: rows.weight})}
            counted = pl.lit(True) if rows.counted is None else rows.counted
            sums = later_sums(found, SLICE, lambda batch: terms(batch.filter(counted).select(SLICE, **columns)))
        return found.aligned(sums).drop(SLICE).get_columns()


def _among_positives(rows: Run, positives: Array, negatives: Array) -> Array:
    return positives


def _shares_of_terms(constants: pl.DataFrame, terms: Mapping[str, pl.Expr], rows: pl.DataFrame) -> pl.DataFrame:
    """`slice`, and what each row adds to the mean of each term."""
    share = (pl.col(WEIGHT) if WEIGHT in rows.columns else pl.lit(1.0)) / pl.col(TOTAL)
    rows = rows.hstack(constants.select(pl.all().gather(rows[SLICE])))
    return rows.lazy().select(SLICE, **{name: share * term for name, term in terms.items()}).collect(engine="in-memory")
