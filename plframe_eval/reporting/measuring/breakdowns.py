"""A report's first metric in each slice or period, and within them all."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from plframe_eval.diagnosis.drifting.drift import drift
from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.diagnosis.scored import PANEL, Exprs, Scored
from plframe_eval.diagnosis.time_periods import whole_periods
from plframe_eval.diagnosis.weakness.contrasts import against_rest, has_keys
from plframe_eval.engine.request import Request
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.readers import Numbers, Probabilities, Reader
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.reporting.measuring.measurer import Measurer

FEW_ROWS = 30
MOST_SLICES = 20
_MOST_TESTED_SLICES = 200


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
    tests_in_each: pl.DataFrame | None
    """The comparison in each of the largest slices, by `panel`, adjusted for all of them."""

    @property
    def names(self) -> list[str]:
        return slice_names(self.keys)

    def tidy(self, table: pl.DataFrame) -> pl.DataFrame:
        """The table with the keys in place of `panel`. A key that has the name of a result is renamed."""
        results, keys = table.drop(PANEL), self.keys[table[PANEL]]
        keys.columns = [unused_name(name, results.columns) for name in keys.columns]
        return keys.hstack(results)


@dataclass(frozen=True, eq=False)
class Trend:
    """The best model's periods that can stand for their time."""

    whole: list[int]
    """The panels of the periods that its scored rows fill."""
    ends: pl.DataFrame | None
    """`panel, value, lower, upper` of the first and the last of those, with intervals that allow for time."""
    thirds: pl.DataFrame | None = None
    """`value, lower, upper, periods` of the first and the last third of those, if that is more than one period."""


def slice_breakdown(sliced: Scored, metric: Metric, leader: str, measurer: Measurer, rows: int) -> Breakdown:
    """The breakdown that shows the slices in which `leader` does worst. Intervals are computed only for those."""
    if sliced.slices.height <= MOST_SLICES:
        values = measurer.values(sliced, [metric], rows, " in the slices")
        return _finished(sliced, values, _worst_first(values, metric, leader), metric, measurer, rows)
    every = measurer.table(sliced, [metric])
    # The extremes of many tiny slices are noise, and would crowd out those that matter.
    sizeable = every.drop_nulls("value").filter(pl.col("n") >= FEW_ROWS, pl.col("model") == leader)
    shown = _worst_first(sizeable if sizeable.height else every, metric, leader)[:MOST_SLICES]
    panels, is_shown = pl.Series(PANEL, shown, pl.get_index_type()), pl.col(PANEL).is_in(shown)
    bounded = measurer.values(sliced.only(panels), [metric], int(every.filter(is_shown)["n"].sum()), " in the slices")
    values = pl.concat([bounded.with_columns(panels.gather(bounded[PANEL])), every.filter(~is_shown)], how="diagonal")
    return _finished(sliced, values, shown, metric, measurer, rows)


def period_breakdown(periods: Scored, metric: Metric, measurer: Measurer, rows: int) -> Breakdown:
    """The breakdown that shows every period, in time order."""
    # A band is about its own period as it was, whatever luck that had. A single day could not allow for time anyway.
    values = measurer.values(replace(periods, timed={}), [metric], rows, " in the periods")
    return _finished(periods, values, list(range(periods.slices.height)), metric, measurer, rows)


def trend(best: Scored, metric: Metric, measurer: Measurer) -> Trend:
    """The trend of the one model of these periods."""
    whole = whole_periods(best, best.is_scored & best.is_known(best.truth))
    if len(whole) < 2:
        return Trend(whole, None)
    panels = pl.Series(PANEL, [whole[0], whole[-1]], pl.get_index_type())
    ends = best.only(panels)
    values = measurer.values(ends, [metric], int(ends.slices["n"].sum()), " in the first and last period")
    values = values.with_columns(panels.gather(values[PANEL])).sort(PANEL)
    if (count := len(whole) // 3) < 2 or not best.intervals:
        return Trend(whole, values)
    return Trend(whole, values, _thirds(best, whole[:count], whole[-count:], metric, measurer))


def _thirds(best: Scored, early: list[int], late: list[int], metric: Metric, measurer: Measurer) -> pl.DataFrame:
    """The metric in two runs of periods. One period may be too small to show a steady change or allow for time."""
    (key,) = best.keys

    def spans(panels: list[int]) -> pl.Expr:
        first, last = (pl.lit(best.slices[key][at], best.slices.schema[key]) for at in (panels[0], panels[-1]))
        return pl.col(key).is_between(first, last)

    runs = best.sliced_by("third", pl.when(spans(early)).then(0).when(spans(late)).then(1))
    runs = runs.only(runs.slices.drop_nulls(runs.keys).sort(runs.keys)[PANEL])
    values = measurer.values(runs, [metric], int(runs.slices["n"].sum()), " in the first and last third of the periods")
    return values.sort(PANEL).with_columns(periods=len(early))


def lowest_slice(best: Scored, values: pl.DataFrame, metric: Metric, measurer: Measurer) -> dict[str, Any] | None:
    """`panel` and `against_rest` of the slice that is most surely the one model's worst, if it is clearly worse.

    `values` are a breakdown's. The test allows by Bonferroni's method for all the slices among which it was picked.
    """
    sizeable = values.filter(pl.col("model") == best.models[0], pl.col("n") >= FEW_ROWS).drop_nulls("value")
    hopeful_bound = -pl.col("upper") if metric.higher_is_better else pl.col("lower")
    bounded = sizeable.drop_nulls("lower").sort(hopeful_bound, descending=True, maintain_order=True)
    if bounded.is_empty():
        return None
    panel = bounded[PANEL][0]
    inside = has_keys(best.slices.select(best.keys)[panel])

    def test(ci: float, **intervals: Any) -> dict[str, Any] | None:
        level = 1 - (1 - ci) / sizeable.height
        options = best.options_for([metric], **measurer.options(metric), ci=level, **intervals)
        return against_rest(best.query, best.truth, best.scores, inside, metrics=metric, **options)

    gap = measurer.afforded(test, best, metric, int(best.slices["n"].sum()), "the test of the worst slice")
    if gap is None or gap["lower"] is None:
        return None
    is_worse = gap["upper"] < 0 if metric.higher_is_better else gap["lower"] > 0
    return gap | {PANEL: panel} if is_worse else None


def levels(periods: Scored, *, is_binary: bool) -> pl.DataFrame:
    """`panel, model, actual, predicted`: the means of the truth and of probabilities or numbers."""

    def reader(request: Request, scores: pl.Expr) -> Reader:
        columns = request.truth, scores, request.weight, request.missing
        return Probabilities(*columns, pos_label=periods.reading.get("pos_label")) if is_binary else Numbers(*columns)

    def wanted(rows: Rows, _: Request) -> tuple[Exprs, Exprs]:
        return {}, {"actual": rows.mean(rows.truth.cast(pl.Float64)), "predicted": rows.mean(rows.prediction)}

    return periods.totals(reader, wanted).sort(PANEL, maintain_order=True)


def score_drift(periods: Scored) -> pl.DataFrame:
    """`panel, model, psi, ks, n`: how far each model's predictions in each whole period are from those in its first."""
    (key,) = periods.keys
    tables = [
        pl.DataFrame(
            schema={PANEL: pl.get_index_type(), "model": pl.String, "psi": pl.Float64, "ks": pl.Float64, "n": pl.Int64}
        )
    ]
    options: Any = {
        name: periods.reading.get(name) for name in ("sample_weight", "memory_limit", "spill_dir", "client")
    }
    for model in periods.models:
        alone = periods.among([model])
        if not (whole := whole_periods(alone, alone.is_scored)):
            continue
        (score,) = alone.scores.values()
        rows, starts = alone.query.filter(alone.is_scored), periods.slices[whole]
        first = rows.filter(pl.col(key) == pl.lit(starts[key][0], starts.schema[key]))
        table = drift(first, rows, columns=score, by=key, **options).lazy().collect()
        placed = starts.drop("n").join(table, on=key, maintain_order="left")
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
    keys, whole = sliced.slices.select(sliced.keys), sliced.unsliced()
    within = tests = tests_in_each = None
    can_test = keys.height > 1 and whole.intervals and len(whole.scores) > 1
    if keys.height > 1 and not metric.per_query and not recipe_of(metric).is_mean:
        # In a struct, a null or NaN key is a slice like any other, and not a missing value.
        is_complete = keys.select(pl.all_horizontal(map(sliced.is_known, sliced.keys)).all()).item()
        strata = sliced.keys if is_complete else pl.struct(sliced.keys)
        within = whole.evaluate([metric], within=strata, **measurer.options(metric)).drop(PANEL)
        if can_test:
            tests = measurer.tests(whole, metric, rows, f" within {', '.join(sliced.by)}", within=strata)
    if can_test and metric.higher_is_better is not None:
        largest = sliced.slices.sort("n", descending=True, maintain_order=True)[PANEL].head(_MOST_TESTED_SLICES).sort()
        tested = sliced if len(largest) == keys.height else sliced.only(largest)
        if (table := measurer.tests(tested, metric, rows, f" in each {', '.join(sliced.by)}")) is not None:
            tests_in_each = table.with_columns(largest.gather(table[PANEL]))
    keys.columns = list(sliced.by)
    tests = None if tests is None else tests.drop(PANEL)
    return Breakdown(keys, values.sort(PANEL, maintain_order=True), shown, within, tests, tests_in_each)
