"""The table of metrics, with what a reader must know of its thresholds, its rows and its intervals.

The `Analysis` has the metrics' `values`, and the `Choice`: the task, its kind of predictions and its metrics.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval.errors import counted, show
from plframe_eval.evaluation.problem import Choice
from plframe_eval.inputs.columns import name_of
from plframe_eval.metrics.declaration import LIMITS, Metric, accepted_options
from plframe_eval.plot.parts.panels import distinct
from plframe_eval.plot.parts.wording import in_sentence, level, percent
from plframe_eval.reporting.analysis import FEW_ROWS, MOST_DRAWN, Analysis
from plframe_eval.reporting.breakdowns import PeriodBreakdown
from plframe_eval.reporting.page import Section
from plframe_eval.reporting.page_tables import metric_tables
from plframe_eval.reporting.sections.cautions import about_raw_class_scores, cautions
from plframe_eval.reporting.sentences import all_quoted, by_model, joined, quoted, why_no_bounds
from plframe_eval.uncertainty.confidence import TITLES

# A metric's own options that make its value differ from the same figure in a chart.
_OPTIONS_THAT_CHARTS_LACK = ("pos_label", "inclusive", "max_fpr", "n_bins", "strategy", "top")
_LEAST_TYPICAL_SHARE = 0.9


def metric_section(analysis: Analysis, periods: PeriodBreakdown | None) -> Section:
    """Every model's value of every metric, and the warnings and notes that those call for."""
    choice = analysis.choice
    values = analysis.values
    lead = [f"Under the values are their {level(analysis.ci)} intervals."] if analysis.ci else []
    lead += _about_options(choice)
    lead += about_drawn(analysis.models, analysis.metric, "charts and slices")
    has_raw_class_scores = choice.task == "multiclass" and choice.predictions == "score"
    if has_raw_class_scores:
        lead += about_raw_class_scores(choice.metrics)
    warnings = list(_about_rows(analysis))
    warnings += cautions(
        values,
        choice.metrics,
        analysis.classes,
        analysis.whole.target,
        choice.threshold,
        has_raw_class_scores=has_raw_class_scores,
    )
    notes = [*_about_dropped(analysis), *_about_undefined(values), *_about_methods(analysis, periods)]
    parts = metric_tables(values, analysis.models, choice.metrics, analysis.palette)
    return Section("Metrics", " ".join(lead), parts, warnings=warnings, notes=notes, tables={"metrics": values})


def about_drawn(models: Sequence[str], metric: Metric, what: str = "charts") -> Iterator[str]:
    """A sentence on the models that are drawn, if they are not all."""
    if len(models) > MOST_DRAWN:
        yield f"The {what} show the {MOST_DRAWN} best of {len(models):,} models by {in_sentence(metric.name)}."


def _about_options(choice: Choice) -> Iterator[str]:
    """Sentences on each threshold in use, and on whatever else decides what the values mean."""
    deciding = [
        metric
        for metric in choice.metrics
        if metric.takes in ("label", None) or "threshold" in accepted_options(metric)
    ]
    titles_by_cut: dict[float | None, list[str]] = {}
    for metric in deciding:
        if "threshold" in metric.options or not metric.has_cut:
            cut = metric.options.get("threshold", choice.threshold_for(metric))
            titles_by_cut.setdefault(cut, []).append(in_sentence(metric.name))
    for cut, titles in titles_by_cut.items():
        which = joined(titles, 10)
        if cut not in (None, 0.5) and cut == choice.threshold and choice.assumes_threshold:
            yield (
                f"No threshold was given, and 0.5 does not suit so rare a class. For {which}, a row is flagged if its "
                f"probability is at least {cut}, the share of positives."
            )
        elif cut is not None:
            yield f"For {which}, the threshold is {cut:.10g}."
        elif choice.threshold is not None:
            yield f"For {which}, the scores are taken as they are."
    for metric in choice.metrics:
        options = metric.options
        if metric.has_limits:
            limits = [
                f"{in_sentence(other.name)} is {side.replace('_', ' ')} {limit:g}"
                for side in LIMITS
                for other, limit in options.get(side, {}).items()
            ]
            yield f"For {in_sentence(metric.name)}, the value is the best at any threshold where {joined(limits)}."
        if settings := [f"{name}={show(options[name])}" for name in _OPTIONS_THAT_CHARTS_LACK if name in options]:
            yield f"For {in_sentence(metric.name)}, {joined(settings)} was set, which does not reach the charts."
    if choice.task == "binary" and choice.predictions == "score" and not deciding and choice.threshold is None:
        yield "The scores are not probabilities and no threshold was given, so only their order is judged."
    if choice.task == "ranking":
        yield "Each value is a mean over the lists that hold something relevant."
    if choice.average is not None:
        yield "Metrics of one class against the rest are averaged, with every class counting alike."


def _about_rows(analysis: Analysis) -> Iterator[str]:
    """Warnings of too few rows, of models scored on different rows, and of many rows dropped."""
    used = by_model(analysis.values, "n").values()
    most = max(used, default=0)
    if most == 0:
        yield "There are no rows to judge."
        return
    # Small classes have a warning of their own.
    if most < FEW_ROWS and analysis.classes.is_empty():
        yield f"There is little to go on in {counted(most, 'row')}. Other rows could give very different numbers."
    if analysis.choice.task == "ranking":
        return
    if min(used) < most:
        yield (
            f"The models were scored on different rows, from {min(used):,} to {most:,} of them, so their "
            "values are not like for like."
        )
    elif (kept := most / max(analysis.sizes.values())) < _LEAST_TYPICAL_SHARE:
        yield f"{percent(1 - kept)} of the rows were dropped for missing values. The rest may not be typical."


def _about_dropped(analysis: Analysis) -> Iterator[str]:
    """Notes on how many rows each model lost to missing values."""
    if analysis.choice.task == "ranking":
        yield "A relevant item that a model did not score counts as missed."
        return
    used = by_model(analysis.values, "n")
    models_by_count: dict[int, list[str]] = {}
    for model, size in analysis.sizes.items():
        models_by_count.setdefault(size - used[model], []).append(model)
    if not any(models_by_count):
        yield "No row was dropped."
    for count, models in models_by_count.items():
        if count:
            which = f" for {all_quoted(models)}" if len(models_by_count) > 1 else ""
            yield f"Dropped for a missing value{which}: {counted(count, 'row')}."


def _about_undefined(values: pl.DataFrame) -> Iterator[str]:
    """Notes on the values that are undefined, that lack an interval, or whose interval lacks some resamples."""
    has_value = pl.col("value").is_not_null()
    is_bounded = pl.col("lower").is_not_null()
    unbounded = values.filter(has_value, ~is_bounded).drop_nulls("method")
    cases = {"Undefined on these rows, as with one class only or no row called positive": values.filter(~has_value)}
    for method in distinct(unbounded["method"]):
        cases[f"No interval ({why_no_bounds([method])})"] = unbounded.filter(method=method)
    cases["Undefined in some resamples, which the interval leaves out"] = values.filter(
        is_bounded, pl.col("n_undefined") > 0
    )
    n_models = values["model"].n_unique()
    for case, rows in cases.items():
        if affected := [
            in_sentence(metric) + (f" of {all_quoted(models)}" if len(models) < n_models else "")
            for metric, models in rows.group_by("metric", maintain_order=True).agg("model").iter_rows()
        ]:
            yield f"{case}: {'; '.join(affected)}."


def _about_methods(analysis: Analysis, periods: PeriodBreakdown | None) -> Iterator[str]:
    """A note on the method behind each metric's intervals, and on what those take to be independent."""
    bounded = analysis.values.drop_nulls("lower")
    uses = [
        f"{TITLES[method]} for {joined(map(in_sentence, distinct(rows['metric'])), 10)}"
        for (method,), rows in bounded.group_by("method", maintain_order=True)
    ]
    dependence = analysis.whole.dependence
    allowances = []
    if dependence["cluster"]:
        allowances.append(f"The rows of each {all_quoted(map(name_of, dependence['cluster']))} count as one unit.")
    if periods:
        time = quoted(periods.lineup.by[0])
        allowances.append(
            f"There are too few values of {time} to allow for time, so they are about these periods alone."
            if dependence["time"] is None
            else f"Rows that are near in {time} may move together."
        )
    assumed = " ".join(allowances) or f"They assume independent {'lists' if 'n_queries' in bounded else 'rows'}."
    if uses:
        yield f"Intervals come from {'; '.join(uses)}. {assumed}"
