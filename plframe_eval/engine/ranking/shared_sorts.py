"""Formulas of the scores' order, such as ROC AUC, with one sort for all that rank the same rows.

A `Ranking` sorts the rows and gives their *steps*, a range at a time: one row per distinct score, with the counts at
and above it. A formula sees those as `Positives`. Its aggregates are recorded, taken of each range and merged.
"""

from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from plframe_eval.engine.passes import selections
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Formulas, Survey
from plframe_eval.engine.totals import Totals, identity
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Recorder, columns_read
from plframe_eval.metrics.order.score_counts import OfEveryScore, OfPositives, Positives, selection_of

_STEP = ("score", "tp", "fp", "tp_above", "fp_above")
_SHARE_FOR_STEPS = 1 / 16
"""The part of the free memory that kept steps may take. Working with them takes the rest."""


@dataclass(eq=False)
class _Sort:
    """One ranking, with what is wanted of it."""

    ranking: Ranking
    name: str
    formulas: dict[str, pl.Expr]
    """By the name of its column, each formula as one of the recorded totals."""
    has_every_score: bool
    """Whether its formulas also read the steps that have no positive."""
    kept: pl.Expr | None = None
    """Which steps to keep, if any."""
    selections: dict[str, pl.Expr] = field(default_factory=dict)
    """Those of the formulas that are quantiles of unweighted rows, as aggregates that need no sort."""


class Sorts:
    """The sorts that a call needs, each with the formulas that are wanted of it."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._recorder = Recorder()
        self._sorts: dict[tuple[bytes, bool], _Sort] = {}

    def want(self, rows: Rows, formula: OfPositives) -> pl.Expr:
        """The column of `Findings.per_slice` that will hold the formula's value after `run`."""
        sort = self._sort_of(rows, has_every_score=isinstance(formula, OfEveryScore))
        name = f"{sort.name} value {len(sort.formulas)}"
        sort.formulas[name] = formula(positives_of_steps(self._recorder, weighted=rows.weight is not None))
        if (selection := selection_of(rows, formula)) is not None:
            sort.selections[name] = selection
        return pl.col(name)

    def want_steps(self, rows: Rows, kept: pl.Expr) -> pl.Expr:
        """The column that will hold a list of those steps with positives that are `kept`, highest score first.

        `kept` reads the columns of `Ranking.read`. A ranking has one such list. If the lists of all slices leave too
        little room to work with them, the column has the type Null.
        """
        sort = self._sort_of(rows)
        sort.kept = kept
        return pl.col(sort.name)

    def run(self, findings: Findings, *, with_steps: bool = True) -> Findings:
        """Sort, and return the findings with the wanted columns. Without `with_steps`, no steps are kept."""
        columns = (self._columns(findings, sort, sort.kept if with_steps else None) for sort in self._sorts.values())
        return findings.extended(chain.from_iterable(columns))

    def _sort_of(self, rows: Rows, *, has_every_score: bool = False) -> _Sort:
        key = identity(rows.truth, rows.prediction, rows.weight, rows.counted), has_every_score
        if key not in self._sorts:
            self._sorts[key] = _Sort(Ranking(self._survey, rows), f"sort {len(self._sorts)}", {}, has_every_score)
            self._survey.offer(self._sorts[key].ranking)
        return self._sorts[key]

    def _columns(self, findings: Findings, sort: _Sort, kept: pl.Expr | None) -> list[pl.Series]:
        """The values of one sort's formulas and the lists of its `kept` steps, with a row per slice."""
        needs_no_order = kept is None and len(sort.selections) == len(sort.formulas)
        if needs_no_order and (quantiles := selections(findings, sort.selections)) is not None:
            return quantiles.get_columns()
        keys = {SLICE: pl.col(SLICE)} if len(findings.slices) > 1 else {}
        totals = Totals.read_by(self._recorder, sort.formulas.values(), keys)

        def of_range(steps: pl.LazyFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
            if kept is None:
                return totals.of(steps), pl.DataFrame()
            return totals.of(steps), steps.filter(kept).select(SLICE, pl.col(_STEP).cast(pl.Float64)).collect()

        sums = []
        kept_steps = []
        room = _SHARE_FOR_STEPS * findings.workers.budget.working
        with_scores = kept is not None or "score" in columns_read(totals.partial)
        classes = sort.ranking.totals(findings)
        parts = sort.ranking.read(
            findings, of_range, positives_only=not sort.has_every_score, with_scores=with_scores, totals=classes
        )
        for range_sums, steps in parts:
            sums.append(range_sums)
            room -= size_of(steps)
            if room > 0:
                kept_steps.append(steps)
        merged = totals.merge(sums)
        if len(findings.slices) != 1:
            merged = findings.aligned(merged if keys else merged.with_row_index(SLICE))
        values = Formulas(sort.formulas).of(classes.hstack(merged)).get_columns()
        if kept is None:
            return values
        if room <= 0:
            return [*values, pl.repeat(None, len(findings.slices), eager=True).alias(sort.name)]
        return [
            *values,
            *findings.aligned(pl.concat(kept_steps).group_by(SLICE).agg(pl.struct(_STEP).alias(sort.name))),
        ]


def positives_of_steps(recorder: Recorder, *, weighted: bool) -> Positives:
    """`Positives` over the columns of `Ranking.read`, whose aggregates the recorder notes."""
    weight = pl.col("tp") - pl.col("tp_above")
    columns = {name: pl.col(name) for name in (*_STEP, "positives", "negatives")}
    # Counts of pairs pass 2^64 at a few billion rows.
    weight = weight if weighted else weight.cast(pl.Int128)
    return Positives(**columns, weight=weight, reduce=recorder, weighted=weighted)
