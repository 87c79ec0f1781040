"""Formulas of the scores' order, with one sort for all that rank the same rows."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.totals import Recorder, identity
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.positives import Positives


class Sorts:
    """The sorts that a call needs, each with the formulas that are wanted of it."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._sorts: dict[bytes, _Sort] = {}

    def want(self, rows: Rows, formula: Callable[[Positives], pl.Expr]) -> pl.Expr:
        """The column of `Findings.per_slice` that will hold the formula's value after `run`."""
        key = identity(rows.truth, rows.prediction, rows.weight, rows.counted)
        if key not in self._sorts:
            self._sorts[key] = _Sort(Ranking(self._survey, rows), f"sort {len(self._sorts)}")
        return self._sorts[key].want(formula)

    def run(self, found: Findings) -> Findings:
        values = [column for sort in self._sorts.values() for column in sort.values(found)]
        return replace(found, per_slice=found.per_slice.hstack(values))


class _Sort:
    def __init__(self, ranking: Ranking, name: str) -> None:
        self._ranking, self._name = ranking, name
        self._recorder = Recorder()
        self._positives = positives_of_steps(self._recorder, weighted=ranking.rows.weight is not None)
        self._formulas: dict[str, pl.Expr] = {}

    def want(self, formula: Callable[[Positives], pl.Expr]) -> pl.Expr:
        name = f"{self._name} value {len(self._formulas)}"
        self._formulas[name] = formula(self._positives)
        return pl.col(name)

    def values(self, found: Findings) -> pl.DataFrame:
        keys = {SLICE: pl.col(SLICE)} if len(found.slices) > 1 else {}
        totals = self._recorder.totals(self._formulas.values(), keys)
        merged = totals.merge(list(self._ranking.read(found, totals.of, positives_only=True)))
        merged = found.aligned(merged if keys else merged.with_row_index(SLICE)).drop(SLICE)
        return merged.hstack(self._ranking.totals(found)).select(**self._formulas)


def positives_of_steps(recorder: Recorder, *, weighted: bool) -> Positives:
    """`Positives` over the columns of `Ranking.read`."""
    weight = pl.col("tp") - pl.col("tp_above")
    columns = {name: pl.col(name) for name in ("score", "tp", "fp", "tp_above", "fp_above", "positives", "negatives")}
    # Counts of pairs pass 2^64 at a few billion rows.
    weight = weight if weighted else weight.cast(pl.Int128)
    return Positives(**columns, weight=weight, reduce=recorder, weighted=weighted)
