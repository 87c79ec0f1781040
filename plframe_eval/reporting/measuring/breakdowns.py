"""A report's first metric in each slice or period, and within them all."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from plframe_eval.diagnosis.drifting.drift import drift
from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.diagnosis.scored import PANEL, Exprs, Scored
from plframe_eval.engine.request import Request
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.readers import Numbers, Probabilities, Reader
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.reporting.measuring.measurer import Measurer

FEW_ROWS = 30
MOST_SLICES = 20


@dataclass(frozen=True, eq=False)
class Breakdown:
    """One metric of every model in some slices."""

    keys: pl.DataFrame
    """The slices' keys under the user's names. `panel` is a row's number here."""
    values: pl.DataFrame
    """`panel, model, metric, value, n` of every slice, and `lower, upper` of those that are shown."""
    shown: list[int]
    """The panels to show, in order."""
    within: pl.DataFrame | None
    """`model, metric, value`: the mean over the slices. None where that must be the value of all rows together."""
    tests: pl.DataFrame | None
    """The comparison of those means."""

    @property
    def names(self) -> list[str]:
        return slice_names(self.keys)

    def tidy(self, table: pl.DataFrame) -> pl.DataFrame:
        """The table with the keys in place of `panel`. A key that has the name of a result is renamed."""
        results, keys = table.drop(PANEL), self.keys[table[PANEL]]
        keys.columns = [unused_name(name, results.columns) for name in keys.columns]
        return keys.hstack(results)


def slice_breakdown(sliced: Scored, metric: Metric, leader: str, measurer: Measurer, rows: int) -> Breakdown:
    """The breakdown that shows the slices in which `leader` does worst. Intervals are computed only for those."""
    if sliced.slices.height <= MOST_SLICES:
        values = measurer.values(sliced, [metric], rows, " in the slices")
        return _finished(sliced, values, _worst_first(values, metric, leader), metric, measurer, rows)
    every = measurer.table(sliced, [metric])
    # The extremes of many tiny slices are noise, and would crowd out those that matter.
    sizeable = every.drop_nulls("value").filter(pl.col("n") >= FEW_ROWS, pl.col("model") == leader)
    shown = _worst_first(sizeable if sizeable.height else every, metric, leader)[:MOST_SLICES]
    panels, is_shown = pl.Series(PANEL, shown, pl.UInt32), pl.col(PANEL).is_in(shown)
    bounded = measurer.values(sliced.only(panels), [metric], int(every.filter(is_shown)["n"].sum()), " in the slices")
    values = pl.concat([bounded.with_columns(panels.gather(bounded[PANEL])), every.filter(~is_shown)], how="diagonal")
    return _finished(sliced, values, shown, metric, measurer, rows)


def period_breakdown(periods: Scored, metric: Metric, measurer: Measurer, rows: int) -> Breakdown:
    """The breakdown that shows every period, in time order."""
    values = measurer.values(periods, [metric], rows, " in the periods")
    return _finished(periods, values, list(range(periods.slices.height)), metric, measurer, rows)


def levels(periods: Scored, *, is_binary: bool) -> pl.DataFrame:
    """`panel, model, actual, predicted`: the means of the truth and of probabilities or numbers."""

    def reader(request: Request, scores: pl.Expr) -> Reader:
        columns = request.truth, scores, request.weight, request.missing
        return Probabilities(*columns, pos_label=periods.reading.get("pos_label")) if is_binary else Numbers(*columns)

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        return {}, {"actual": rows.mean(rows.truth.cast(pl.Float64)), "predicted": rows.mean(rows.prediction)}

    return periods.totals(reader, wanted).sort(PANEL, maintain_order=True)


def score_drift(periods: Scored) -> pl.DataFrame:
    """`panel, model, psi, ks, n`: how far each model's predictions in each period are from those in the first."""
    (key,), tables = periods.keys, []
    options: Any = {
        name: periods.reading.get(name) for name in ("sample_weight", "memory_limit", "spill_dir", "client")
    }
    for model in periods.models:
        own = periods.among([model])
        (score,) = own.scores.values()
        first = own.query.filter(pl.col(key) == pl.lit(periods.slices[key][0], periods.slices.schema[key]))
        table = drift(first, own.query, columns=score, by=key, **options).lazy().collect()
        placed = periods.slices.drop("n").join(table, on=key, maintain_order="left")
        tables.append(placed.select(PANEL, pl.lit(model).alias("model"), "psi", "ks", "n"))
    return pl.concat(tables).sort(PANEL, maintain_order=True)


def _worst_first(values: pl.DataFrame, metric: Metric, model: str) -> list[int]:
    """The panels, from the model's worst value to its undefined ones. Without a direction, they keep their order."""
    own = values.select(pl.col(PANEL).unique().sort()).join(
        values.filter(pl.col("model") == model), on=PANEL, how="left"
    )
    if metric.higher_is_better is None:
        return own[PANEL].sort().to_list()
    return own.sort("value", PANEL, descending=[not metric.higher_is_better, False], nulls_last=True)[PANEL].to_list()


def _finished(
    sliced: Scored, values: pl.DataFrame, shown: list[int], metric: Metric, measurer: Measurer, rows: int
) -> Breakdown:
    keys, whole, within, tests = sliced.slices.select(sliced.keys), sliced.unsliced(), None, None
    keys.columns = list(sliced.by)
    if keys.height > 1 and not metric.per_query and not recipe_of(metric).is_mean:
        # In a struct, a null key is a slice like any other, and not a missing value.
        strata = pl.struct(sliced.keys) if keys.null_count().sum_horizontal().item() else sliced.keys
        within = whole.evaluate([metric], within=strata, **measurer.options(metric)).drop(PANEL)
        if whole.intervals and len(whole.scores) > 1:
            tests = measurer.tests(whole, metric, rows, f" within {', '.join(sliced.by)}", within=strata)
    return Breakdown(keys, values.sort(PANEL, maintain_order=True), shown, within, tests)
