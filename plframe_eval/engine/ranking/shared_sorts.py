"""Formulas of the scores' order, with one sort for all that rank the same rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.totals import Recorder, Totals, columns_read, identity
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.order.positives import Positives

_STEP = ("score", "tp", "fp", "tp_above", "fp_above")


class Sorts:
    """The sorts that a call needs, each with the formulas that are wanted of it."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._sorts: dict[bytes, _Sort] = {}

    def want(self, rows: Rows, formula: Callable[[Positives], pl.Expr]) -> pl.Expr:
        """The column of `Findings.per_slice` that will hold the formula's value after `run`."""
        return self._sort(rows).want(formula)

    def want_steps(self, rows: Rows, kept: pl.Expr) -> pl.Expr:
        """The column that will hold a list of those steps with positives that are `kept`, highest score first.

        `kept` reads the columns of `Ranking.read`. A ranking has one such list. If the lists of all slices leave too
        little room to work with them, the column has the type Null.
        """
        return self._sort(rows).want_steps(kept)

    def run(self, found: Findings, *, with_steps: bool = True) -> Findings:
        values = [column for sort in self._sorts.values() for column in sort.values(found, with_steps)]
        return replace(found, per_slice=found.per_slice.hstack(values))

    def _sort(self, rows: Rows) -> "_Sort":
        key = identity(rows.truth, rows.prediction, rows.weight, rows.counted)
        if key not in self._sorts:
            self._survey.offer(ranking := Ranking(self._survey, rows))
            self._sorts[key] = _Sort(ranking, f"sort {len(self._sorts)}")
        return self._sorts[key]


class _Sort:
    def __init__(self, ranking: Ranking, name: str) -> None:
        self._ranking, self._name = ranking, name
        self._recorder = Recorder()
        self._positives = positives_of_steps(self._recorder, weighted=ranking.rows.weight is not None)
        self._formulas: dict[str, pl.Expr] = {}
        self._kept: pl.Expr | None = None

    def want(self, formula: Callable[[Positives], pl.Expr]) -> pl.Expr:
        name = f"{self._name} value {len(self._formulas)}"
        self._formulas[name] = formula(self._positives)
        return pl.col(name)

    def want_steps(self, kept: pl.Expr) -> pl.Expr:
        self._kept = kept
        return pl.col(f"{self._name} steps")

    def values(self, found: Findings, with_steps: bool) -> list[pl.Series]:
        wanted = self._kept if with_steps else None
        keys = {SLICE: pl.col(SLICE)} if len(found.slices) > 1 else {}
        totals = self._recorder.totals(self._formulas.values(), keys)
        sums, steps, room = [], [], found.workers.budget.working / 16
        scored = wanted is not None or "score" in columns_read(totals.partial)
        classes, step = self._ranking.totals(found), partial(_read, totals, wanted)
        for part, kept in self._ranking.read(found, step, positives_only=True, with_scores=scored, totals=classes):
            sums.append(part)
            room -= size_of(kept)
            steps += [kept] if room > 0 else []
        merged = totals.merge(sums)
        if len(found.slices) != 1:
            merged = found.aligned(merged if keys else merged.with_row_index(SLICE))
        values = classes.hstack(merged.get_columns()).select(**self._formulas).get_columns()
        if wanted is None:
            return values
        if room <= 0:
            return [*values, pl.repeat(None, len(found.slices), eager=True).alias(f"{self._name} steps")]
        lists = pl.concat(steps).group_by(SLICE).agg(pl.struct(_STEP).alias(f"{self._name} steps"))
        return [*values, *found.aligned(lists).drop(SLICE)]


def _read(totals: Totals, kept: pl.Expr | None, steps: pl.LazyFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    if kept is None:
        return totals.of(steps), pl.DataFrame()
    return totals.of(steps), steps.filter(kept).select(SLICE, pl.col(_STEP).cast(pl.Float64)).collect()


def positives_of_steps(recorder: Recorder, *, weighted: bool) -> Positives:
    """`Positives` over the columns of `Ranking.read`."""
    weight = pl.col("tp") - pl.col("tp_above")
    columns = {name: pl.col(name) for name in (*_STEP, "positives", "negatives")}
    # Counts of pairs pass 2^64 at a few billion rows.
    weight = weight if weighted else weight.cast(pl.Int128)
    return Positives(**columns, weight=weight, reduce=recorder, weighted=weighted)
