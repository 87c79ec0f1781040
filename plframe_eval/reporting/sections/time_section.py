"""How the models and their predictions change from period to period.

A `Lineup` is some models with their rows, here sliced into periods. In its tables, `panel` is the period's number. The
`PeriodBreakdown` has the ranking metric in each period, and the `Analysis` has the best model, its `leader`.

A period is *whole* for a model if its scored rows fill it. Two days of a week are not like a week, so a change is only
looked for among whole periods.
"""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import NormalDist
from typing import Any

import polars as pl

from plframe_eval.diagnosis import drift
from plframe_eval.diagnosis.drifting.alarms import FEWEST_PERIODS
from plframe_eval.errors import counted
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import score_columns
from plframe_eval.inputs.columns import as_list, name_of, unused_name
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.readers import Numbers, Probabilities
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.diagnosis_charts import CONVENTIONAL_LEVELS, OVER_LIMIT_TITLE
from plframe_eval.plot.parts.lines import line_chart
from plframe_eval.plot.parts.palette import INK, Palette
from plframe_eval.plot.parts.panels import Chart
from plframe_eval.plot.parts.wording import in_sentence, level, number
from plframe_eval.plot.tables.lineup import PANEL, Exprs, Lineup
from plframe_eval.reporting.analysis import FEW_ROWS, Analysis
from plframe_eval.reporting.breakdowns import PeriodBreakdown, are_known
from plframe_eval.reporting.page import Section, SectionPart, figures
from plframe_eval.reporting.sentences import joined, quoted
from plframe_eval.uncertainty.confidence import NO_METHOD
from plframe_eval.uncertainty.variance.time_dependence import LASTING

_MOST_TABLED_PERIODS = 13
# The share of a whole period that may be lacking at either end: more than February lacks, less than a day of a week.
_SLACK = 0.15
# A whole period has at least this share of the usual number of rows.
_LEAST_SIZE = 0.25
_DRIFT_FIELDS = pl.Schema(
    {
        PANEL: pl.get_index_type(),
        "model": str,
        "psi": float,
        "ks": float,
        "n": int,
        "limit": float,
        "alarm": bool,
        "in_reference": bool,
    }
)


def time_section(analysis: Analysis, periods: PeriodBreakdown) -> Section:
    """The ranking metric, the mean prediction against the truth, and the drift of the predictions, in time order."""
    choice = analysis.choice
    lineup = periods.lineup
    models = analysis.drawn.models
    noun = periods.noun
    starts = lineup.key_table.to_series()

    def chart(rows: pl.DataFrame, title: str, y_title: str, **looks: Any) -> Chart:
        looks = {"models": models, "palette": analysis.palette, "size": (320, 190), **looks}
        return line_chart(rows.with_columns(at=starts[rows[PANEL]]), title, starts.name, {"": y_title}, **looks)

    title = title_of(analysis.metric.name)
    tables = {"periods": lineup.with_keys(periods.values)}
    parts: list[SectionPart] = [
        figures(chart(periods.values.drop("metric"), f"{title} by {noun}", title, size=(780, 230)))
    ]
    pair = []
    warnings: list[str] = []
    if not lineup.request.by_class and choice.predictions in ("probability", "number"):
        is_binary = choice.task == "binary"
        means = lineup.totals(Probabilities if is_binary else Numbers, _means).sort(PANEL, maintain_order=True)
        tables["levels"] = lineup.with_keys(means)
        actual = unused_name("actual", models)
        truth = means.filter(model=analysis.leader).select(PANEL, model=pl.lit(actual), value="actual")
        rows = pl.concat([truth, means.select(PANEL, "model", value="predicted")])
        # The truth is drawn like one more model, in black.
        palette = Palette({**analysis.palette.places, actual: 0}, {actual: INK})
        y_title = "Share positive" if is_binary else f"Mean {lineup.target}"
        pair.append(
            chart(rows, "Predicted against actual", y_title, models=[actual, *models], palette=palette, noun="Mean")
        )
    if not lineup.request.by_class and choice.predictions != "label" and len(starts) > 1:
        shifts = _score_drift(lineup)
        tables["score_drift"] = lineup.with_keys(shifts)
        n_early = shifts.filter(model=analysis.leader)["in_reference"].sum()
        early = f"{n_early} whole {noun}s" if n_early > 1 else f"whole {noun}"
        notes = [f"From the first {early}. Above the dashed line is an alarm"]
        multiples = shifts.with_columns(value=pl.col("psi") / pl.col("limit"))
        pair.append(chart(multiples, "Drift of the predictions", OVER_LIMIT_TITLE, notes=notes, rules=[1]))
        warnings += _about_shift(shifts, analysis.leader, periods.names)
    if pair:
        parts.append(figures(*pair, in_pairs=True))

    best = periods.best
    whole = _whole_periods(best, _is_scored(best) & are_known(best, [best.request.truth]))
    if len(starts) <= _MOST_TABLED_PERIODS:
        marked = [name if panel in whole else f"{name} (incomplete)" for panel, name in enumerate(periods.names)]
        parts += periods.page_tables(noun.capitalize(), marked)
    lead = f"{counted(len(starts), noun)} of {quoted(starts.name)}, each drawn at its start."
    if analysis.ci:
        lead += f" Bands are {level(analysis.ci)} intervals for each {noun} on its own."
    if incomplete := [name for panel, name in enumerate(periods.names) if panel not in whole]:
        lead += f" Incomplete for {quoted(analysis.leader)}, and so left out of its trend: {joined(incomplete, 4)}."
    summary = []
    if len(whole) > 1 and (trend := _trend(analysis, periods, whole)):
        summary.append(f"Over time, the {in_sentence(analysis.metric.name)} of {quoted(analysis.leader)} {trend}.")
    return Section("Over time", lead, parts, summary, warnings, tables=tables)


def time_for_intervals(periods: Lineup) -> pl.Expr | None:
    """The time as an interval's `time=` takes it, or None if there are too few times to show how they move together.

    A row without a time counts as in the first period, so that it is not lost.
    """
    if periods.slices.is_empty():
        return None
    request = periods.request
    (time,) = periods.carried("time")
    name = name_of(time)
    dtype = request.dtype(time)
    if request.missing == "drop":
        time = (
            pl.when(time.is_finite() if dtype.is_float() else time.is_not_null())
            .then(time)
            .otherwise(_start(periods, 0))
        )
    time = (time.to_physical() if dtype == pl.Enum else time).alias(name)
    # An interval gathers the times into periods of its own, so only it can say whether they are too few. Any
    # numbers that differ from time to time will do for asking.
    numbers = time.to_physical().hash() / 2**64
    trial = evaluate(request.query, pl.lit(0.0), numbers, metrics="bias", ci=0.95, time=time, **vars(request.resources))
    lower, method = trial.collect()["lower", "method"].row(0)
    return time if lower is not None or method == NO_METHOD + LASTING else None


def _trend(analysis: Analysis, periods: PeriodBreakdown, whole: list[int]) -> str | None:
    """The end of a sentence on the leader's `whole` periods: a clear change, a clear range, or that neither shows."""

    def measured(lineup: Lineup, where: str) -> pl.DataFrame:
        return analysis.measure(lineup, [analysis.metric], where, sum(lineup.slices["n"]))

    def from_to(rows: Sequence[dict[str, Any]]) -> str:
        start, end = (f"{number(row['value'])} ({periods.names[row[PANEL]]})" for row in rows)
        return f"from {start} to {end}"

    best = periods.best
    ends = measured(best.only([whole[0], whole[-1]]), " in the first and last period")
    if ends["value"].count() < 2:
        return None
    first_to_last = from_to(ends.to_dicts())
    if verb := _clear_change(ends):
        return f"{verb} {first_to_last}"
    # One period may be too small to show a steady change or to allow for time, so a third of them is tried next.
    if analysis.ci and (count := len(whole) // 3) > 1:
        start = pl.col(*best.keys)
        is_early = start.is_between(_start(best, whole[0]), _start(best, whole[count - 1]))
        is_late = start.is_between(_start(best, whole[-count]), _start(best, whole[-1]))
        third = pl.when(is_early).then(0).when(is_late).then(1)
        thirds = measured(best.sliced_by(third), " in the first and last third of the periods")
        if verb := _clear_change(thirds):
            early, late = map(number, thirds["value"])
            span = counted(count, periods.noun)
            return f"{verb} from {early} in the first {span} to {late} in the last {span}"
    bounded = periods.best_values.filter(pl.col(PANEL).is_in(whole)).drop_nulls(["value", "lower"])
    if analysis.ci is None or bounded.height < 2:
        return f"went {first_to_last}. Whether that is more than chance was not tested"
    if extremes := _clear_extremes(bounded.filter(pl.col("n") >= FEW_ROWS), analysis.ci):
        return f"varies by more than each {periods.noun}'s own rows explain, {from_to(extremes)}"
    return f"shows no clear change: it went {first_to_last}"


def _clear_change(ends: pl.DataFrame) -> str | None:
    """The verb for a change from the first of two rows to the second, if their intervals are apart."""
    if ends["lower"].count() < 2:
        return None
    first, last = ends.to_dicts()
    return "rose" if last["lower"] > first["upper"] else "fell" if last["upper"] < first["lower"] else None


def _clear_extremes(values: pl.DataFrame, ci: float) -> list[dict[str, Any]]:
    """The surely lowest and highest row in time order, if their intervals are apart when widened to hold for all."""
    if values.height < 2:
        return []
    tail = (1 - ci) / 2
    widening = NormalDist().inv_cdf(tail / values.height) / NormalDist().inv_cdf(tail)
    wide = values.with_columns((pl.col("lower", "upper") - pl.col("value")) * widening + pl.col("value"))
    low = wide.sort("upper").row(0, named=True)
    high = wide.sort("lower").row(-1, named=True)
    return sorted([low, high], key=itemgetter(PANEL)) if low["upper"] < high["lower"] else []


def _means(rows: Rows) -> tuple[Exprs, Exprs]:
    """No further keys, and the weighted means of the truth and of the predictions."""
    return {}, {"actual": rows.mean(rows.truth.cast(pl.Float64)), "predicted": rows.mean(rows.prediction)}


def _score_drift(periods: Lineup) -> pl.DataFrame:
    """The drift of each model's predictions in its whole periods, with the columns of `_DRIFT_FIELDS`.

    The reference is the first half of those, if they are enough to show how periods differ, and otherwise the first.
    Real periods differ by more than chance, which on many rows is next to nothing. So with only the first to go by, the
    limit is at least what counts as a large shift.
    """
    (key,) = periods.keys
    tables = [_DRIFT_FIELDS.to_frame()]
    for model in periods.models:
        alone = periods.among([model])
        request = alone.request
        if whole := _whole_periods(alone, _is_scored(alone)):
            has_history = len(whole) >= 2 * FEWEST_PERIODS
            n_early = len(whole) // 2 if has_history else 1
            starts = periods.slices[key].gather(whole)
            panel = pl.col(key).replace_strict(starts, whole, default=None, return_dtype=pl.Int64).alias(PANEL)
            rows = request.query.filter(_is_scored(alone), pl.col(key).is_in(starts.implode()))
            early = rows.filter(pl.col(key).is_in(starts[:n_early].implode()))
            (score,) = alone.scores.values()
            slicing: dict[str, Any] = {"time": panel, "every": 1} if has_history else {"by": panel}
            options = {"sample_weight": request.weight, **slicing, **vars(request.resources)}
            table = drift(early, rows, columns=score, **options).lazy().collect().filter(pl.col(PANEL).is_in(whole))
            if not has_history:
                limit = pl.col("limit").clip(CONVENTIONAL_LEVELS[-1])
                table = table.with_columns(limit, alarm=pl.col("psi") > limit)
            table = table.with_columns(model=pl.lit(model), in_reference=pl.col(PANEL) <= whole[n_early - 1])
            tables.append(table.select(_DRIFT_FIELDS.names()).cast(_DRIFT_FIELDS))
    return pl.concat(tables).sort(PANEL, maintain_order=True)


def _about_shift(shifts: pl.DataFrame, model: str, names: Sequence[str]) -> Iterator[str]:
    """A warning if the model's predictions in its last whole period raise an alarm."""
    rows = shifts.filter(model=model)
    later = rows.filter(~pl.col("in_reference")).to_dicts()
    if not later or not (last := later[-1])["alarm"]:
        return
    early = rows.filter("in_reference")[PANEL]
    start = names[early[0]] if len(early) == 1 else f"the first {len(early)} periods"
    cause = "for a large shift" if len(early) == 1 else "that those periods give"
    yield (
        f"The predictions of {quoted(model)} have shifted: from {start} to {names[last[PANEL]]}, their population "
        f"stability index is {number(last['psi'])}, above the limit of {number(last['limit'])} {cause}."
    )


def _whole_periods(periods: Lineup, counts: pl.Expr) -> list[int]:
    """The panels, in time order, of the periods that the rows for which `counts` is true fill.

    Those rows must not start later or end earlier than in most periods, nor be far fewer.
    """
    (key,) = periods.keys
    (time,) = periods.carried("time")
    dtype = periods.request.dtype(time)

    def as_number(column: pl.Expr) -> pl.Expr:
        return (column if dtype.is_numeric() else column.cast(dtype).to_physical()).cast(pl.Float64)

    since_start = as_number(time) - as_number(pl.col(key))
    by_period = periods.request.query.filter(counts).group_by(key)
    extents = by_period.agg(first=since_start.min(), last=since_start.max(), size=pl.len())
    first, last, size = map(pl.col, ["first", "last", "size"])
    slack = _SLACK * (last - first).max()
    whole = periods.slices.join(streamed(extents), on=key, maintain_order="left").filter(
        first <= first.quantile(0.5, "lower") + slack,
        last >= last.quantile(0.5, "higher") - slack,
        size >= _LEAST_SIZE * size.median(),
    )
    return whole[PANEL].to_list()


def _is_scored(lineup: Lineup) -> pl.Expr:
    """Whether a row has the one model's prediction, and a weight above 0 if there are weights."""
    request = lineup.request
    is_known = are_known(lineup, [*score_columns(*request.models.values()), *as_list(request.weight)])
    return is_known if request.weight is None else is_known & (request.weight.cast(pl.Float64) > 0)


def _start(periods: Lineup, panel: int) -> pl.Expr:
    """The start of a period, as a constant of the keys' own type."""
    starts = periods.key_table.to_series()
    return pl.lit(starts[panel], starts.dtype)
