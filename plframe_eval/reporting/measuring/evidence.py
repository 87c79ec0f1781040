"""All that a report on scores shows, gathered before any of it is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.diagnosis.class_counts import class_sizes, confusion_counts, positive_share
from plframe_eval.diagnosis.problem import Choice
from plframe_eval.diagnosis.residual_grid import ResidualGrid, count_bins, residual_grid
from plframe_eval.diagnosis.scored import PANEL, Scored
from plframe_eval.diagnosis.time_periods import by_period, time_for_intervals
from plframe_eval.diagnosis.weakness.given_slices import weakest_given
from plframe_eval.diagnosis.weakness.halves import Halves
from plframe_eval.diagnosis.weakness.weak_slices import require_searchable, search
from plframe_eval.evaluation import class_report, lift_table
from plframe_eval.inputs.columns import name_of
from plframe_eval.metrics import Metric, metric
from plframe_eval.plot.residual_chart import bins_for
from plframe_eval.reporting.measuring.breakdowns import (
    FEW_ROWS,
    Breakdown,
    Trend,
    levels,
    lowest_slice,
    period_breakdown,
    score_drift,
    slice_breakdown,
    trend,
)
from plframe_eval.reporting.measuring.calibration import expected_and_observed
from plframe_eval.reporting.measuring.curve_tables import CurveTables, curve_tables
from plframe_eval.reporting.measuring.measurer import Measurer
from plframe_eval.reporting.sentences import ranked, ranking_metric
from plframe_eval.runtime.progress import progress_bar
from plframe_eval.splits.times import Span

MOST_DRAWN = 12
"""How many models a page's charts show: as many as have a colour of their own."""
MOST_CURVED_CLASSES = 6
_RARE = 0.2
_SEARCH_LEVEL = 0.95
"""The level of a search that was asked for without intervals."""
_CUTOFFS = (1, 2, 3, 5, 10, 20, 50)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The tables of a report. Those that do not apply to its task or were not asked for are None."""

    choice: Choice
    target: str
    ci: float | None
    is_long: bool
    """Whether the models came as rows, so that they cannot be tested against each other."""
    sizes: dict[str, int]
    """How many rows each model has, missing values included."""
    classes: pl.DataFrame | None
    """A result of `class_sizes`."""
    values: pl.DataFrame
    models: Sequence[str]
    """As given, or the best first if they are more than are drawn."""
    leader: str
    """The best model, which the sections on one model are about."""
    notes: Sequence[str]
    """What was left out or cut short for its cost."""
    searched: Metric
    """The metric by which slices are called weak."""
    tests: pl.DataFrame | None = None
    lead_tests: pl.DataFrame | None = None
    """Each other model against the best, where `tests` lacks some of those."""
    calibration: pl.DataFrame | None = None
    """A result of `expected_and_observed`."""
    curves: dict[str, CurveTables] = field(default_factory=dict)
    """By class, or under "" for binary scores."""
    lift: pl.DataFrame | None = None
    confusion: tuple[pl.DataFrame, list[str]] | None = None
    per_class: pl.DataFrame | None = None
    class_recalls: pl.DataFrame | None = None
    """`class, value, lower, upper, n`, with intervals that hold for all classes at once."""
    residuals: ResidualGrid | None = None
    counts: pl.DataFrame | None = None
    cutoffs: pl.DataFrame | None = None
    slices: Breakdown | None = None
    weakest: dict[str, Any] | None = None
    """A result of `weakest_given`."""
    lowest: dict[str, Any] | None = None
    """A result of `lowest_slice`."""
    periods: Breakdown | None = None
    trend: Trend | None = None
    every: Span | None = None
    allows_for_time: bool = False
    levels: pl.DataFrame | None = None
    drift: pl.DataFrame | None = None
    weak: tuple[list[str], pl.DataFrame] | None = None
    """The columns of the search, and its result."""

    @property
    def first(self) -> Metric:
        """The metric that ranks the models."""
        return ranking_metric(self.choice.metrics)

    @property
    def drawn(self) -> Sequence[str]:
        return self.models[:MOST_DRAWN]


def gather(sliced: Scored, choice: Choice, every: Span | None, *, is_usual: bool) -> Evidence:
    """Compute every table. With `is_usual`, the user named no metrics, and they are adapted to the rows."""
    whole = sliced.unsliced()
    with progress_bar("measuring", total=None, unit="tables") as bar:
        periods, every = by_period(whole, every) if "time" in whole.carried else (None, None)
        if periods is not None and periods.slices.height and (time := time_for_intervals(periods)) is not None:
            timed = {"time": time}
            sliced, whole, periods = (replace(scored, timed=timed) for scored in (sliced, whole, periods))
        sizes, classes = whole.sizes(), None
        if choice.task in ("binary", "multiclass"):
            classes = class_sizes(whole, is_binary=choice.task == "binary")
        choice = _suited(choice, classes) if is_usual else choice
        measurer, first = Measurer(choice), ranking_metric(choice.metrics)
        values = measurer.values(whole, choice.metrics, sum(sizes.values())).drop(PANEL)
        best = ranked(values, first)["model"].to_list()
        models = whole.models if len(whole.models) <= MOST_DRAWN else best
        about = (
            choice,
            name_of(whole.truth),
            whole.intervals.get("ci"),
            bool(whole.model_key),
            sizes,
            classes,
            values,
            models,
        )
        # Log loss sees any way in which probabilities are wrong, and ROC AUC only some.
        searched = metric("log_loss") if is_usual and choice.predictions == "probability" else first
        found = Evidence(*about, leader=best[0] if best else "", notes=measurer.notes, searched=searched, every=every)

        steps = _steps_for_task(whole.among(found.drawn), found)
        steps |= _steps_asked_for(sliced, periods, found, measurer)
        tables, bar.total = {}, len(steps) + 1
        for name, step in steps.items():
            bar.set_postfix_str(name, refresh=False)
            bar.update()
            tables[name] = step()
        found = replace(found, allows_for_time=bool(whole.timed), **tables)
        if found.slices is None or found.weakest or not found.ci or first.higher_is_better is None:
            return found
        return replace(found, lowest=lowest_slice(sliced.among([found.leader]), found.slices.values, first, measurer))


def chart_threshold(choice: Choice) -> float | None:
    """The charts' threshold: the one that was given, or else the one that all the label metrics use."""
    cuts = {one.options.get("threshold", choice.threshold) for one in choice.metrics if one.takes == "label"}
    is_shared = choice.assumes_threshold and choice.task == "binary" and len(cuts) == 1
    return cuts.pop() if is_shared else choice.threshold


def _suited(choice: Choice, classes: pl.DataFrame | None) -> Choice:
    """The usual metrics of the task, adapted to rare positives and to counts."""
    metrics = list(choice.metrics)
    if choice.task == "regression":
        more = ["bias"] + ["wape"] * (choice.least_prediction is not None)
        more += ["poisson_deviance"] * ((choice.least_prediction or 0) > 0)
        return replace(choice, metrics=[*metrics, *map(metric, more)])
    if choice.task != "binary" or choice.predictions == "label" or classes is None:
        return choice
    metrics.insert(2, metric("ks"))
    share = positive_share(classes)
    if not (choice.assumes_threshold and choice.predictions == "probability" and 0 < share < _RARE):
        return replace(choice, metrics=metrics)
    # Few probabilities of a rare class reach 0.5, and accuracy rewards calling none of them positive.
    metrics = [one for one in metrics if one.takes != "label"] + [*map(metric, ["precision", "recall", "flag_rate"])]
    return replace(choice, metrics=metrics, threshold=float(f"{share:.2g}"))


def _steps_for_task(drawn: Scored, found: Evidence) -> dict[str, Callable[[], Any]]:
    """How to compute each field of the evidence that the task calls for."""
    choice, steps = found.choice, dict[str, Callable[[], Any]]()
    best, threshold = drawn.among([found.leader] if found.leader else []), chart_threshold(choice)
    if choice.task in ("binary", "multiclass"):
        if choice.predictions != "label":
            steps["curves"] = partial(_curves, drawn, found)
        if choice.task == "multiclass" or choice.predictions == "label" or threshold is not None:
            steps["confusion"] = partial(confusion_counts, drawn, threshold, True)
    if choice.task == "binary" and choice.predictions != "label" and found.leader:
        steps["lift"] = partial(_lift, best)
    has_labels = choice.task == "multilabel" and (choice.predictions == "label" or threshold is not None)
    if (choice.task == "multiclass" or has_labels) and found.leader:
        steps["per_class"] = partial(_per_class, best, threshold)
        if choice.task == "multiclass" and found.ci and found.classes is not None and found.classes.height:
            steps["class_recalls"] = partial(_class_recalls, best, found.classes["label"].n_unique())
    if choice.predictions == "probability" and found.classes is not None and found.classes.height:
        steps["calibration"] = partial(expected_and_observed, drawn, positive_share(found.classes))
    elif choice.least_prediction is not None and not any("quantile" in one.options for one in choice.metrics):
        steps["calibration"] = partial(expected_and_observed, drawn, None)
    if choice.predictions == "number":
        steps["residuals"] = partial(residual_grid, drawn, bins_for(len(drawn.models)))
    if choice.least_prediction is not None:
        steps["counts"] = partial(count_bins, drawn)
    if found.first.per_query and "k" in found.first.options:
        steps["cutoffs"] = partial(_at_cutoffs, drawn, found.first)
    return steps


def _steps_asked_for(
    sliced: Scored, periods: Scored | None, found: Evidence, measurer: Measurer
) -> dict[str, Callable[[], Any]]:
    """How to compute each field of the evidence that several models, `by=`, `time=` and `over=` call for."""
    whole, choice, rows = sliced.unsliced(), found.choice, sum(found.sizes.values())
    steps: dict[str, Callable[[], Any]] = {}
    has_direction = found.first.higher_is_better is not None
    if whole.intervals and len(whole.scores) > 1:
        steps["tests"] = partial(_tests, whole, found, measurer)
        if len(whole.scores) > 2 and found.leader != whole.models[0] and has_direction:
            steps["lead_tests"] = partial(_tests, whole, found, measurer, " for the best one", baseline=found.leader)
    if sliced.by and sliced.slices.height:
        steps["slices"] = partial(slice_breakdown, sliced.among(found.drawn), found.first, found.leader, measurer, rows)
        best = sliced.among([found.leader])
        if found.ci and has_direction and not measurer.needs_bootstrap(best, found.searched):
            options = measurer.options(found.searched)
            steps["weakest"] = partial(weakest_given, best, found.searched, options, found.ci, FEW_ROWS)
    if periods is not None and periods.slices.height:
        periods = periods.among(found.drawn)
        steps["periods"] = partial(period_breakdown, periods, found.first, measurer, rows)
        steps["trend"] = partial(trend, periods.among([found.leader]), found.first, measurer)
        if not periods.has_classes and choice.predictions in ("probability", "number"):
            steps["levels"] = partial(levels, periods, is_binary=choice.task == "binary")
        if not periods.has_classes and choice.predictions != "label" and periods.slices.height > 1:
            steps["drift"] = partial(score_drift, periods)
    if "over" in whole.carried and found.leader:
        steps["weak"] = partial(_weak_slices, whole.among([found.leader]), found, measurer)
    return steps


def _tests(whole: Scored, found: Evidence, measurer: Measurer, where: str = "", **options: Any) -> pl.DataFrame | None:
    tests = measurer.tests(whole, found.first, sum(found.sizes.values()), where, **options)
    return None if tests is None else tests.drop(PANEL)


def _class_recalls(best: Scored, n_classes: int) -> pl.DataFrame:
    intervals = {**best.timed_intervals, "ci": 1 - (1 - best.intervals["ci"]) / n_classes}
    recalls = best.evaluate([metric("recall")], average="per_class", **intervals)
    return recalls.with_columns(pl.col("metric").str.strip_prefix("recall[").str.strip_suffix("]").alias("class"))


def _curves(drawn: Scored, found: Evidence) -> dict[str, CurveTables]:
    n_rows, is_probability = max(found.sizes.values(), default=0), found.choice.predictions == "probability"
    if not drawn.has_classes:
        usual = [one.name for one in found.choice.metrics if one.is_usual]
        known = found.values.filter(pl.col("metric").is_in(usual))
        return {"": curve_tables(drawn, known, n_rows, is_probability=is_probability)}
    if max(map(len, drawn.scores.values())) > MOST_CURVED_CLASSES:
        return {}
    problems = replace(drawn, intervals={}).each_class()
    most = min(1200 // (len(problems) * len(drawn.models)), 200)
    tables = partial(curve_tables, known=found.values.clear(), n_rows=n_rows, is_probability=is_probability, most=most)
    return {name: tables(problem) for name, problem in problems.items()}


def _lift(best: Scored) -> pl.DataFrame:
    table = lift_table(best.query, best.truth, best.scores, **best.reading).collect()
    return table.with_columns(model=pl.lit(best.models[0]))


def _per_class(best: Scored, threshold: float | None) -> pl.DataFrame:
    options: Any = {name: value for name, value in best.reading.items() if name != "pos_label"}
    table = class_report(best.query, best.truth, *best.scores.values(), threshold=threshold, **options).collect()
    return table.select(pl.lit(best.models[0]).alias("model"), pl.all())


def _at_cutoffs(drawn: Scored, first: Metric) -> pl.DataFrame:
    """`k, model, value`, and any interval, of a top-k metric at several cutoffs."""
    cutoffs = sorted({*_CUTOFFS, first.options["k"]} - {None})
    metrics = [replace(first, name=str(k), options={**first.options, "k": k}) for k in cutoffs]
    table = drawn.evaluate(metrics, **drawn.timed_intervals)
    return table.select(pl.col("metric").cast(pl.Int64).alias("k"), pl.exclude(PANEL, "metric"))


def _weak_slices(best: Scored, found: Evidence, measurer: Measurer) -> tuple[list[str], pl.DataFrame]:
    over = {name_of(column): column for column in best.carried["over"]}
    for name, column in over.items():
        require_searchable(name, best.dtype_of(column))
    options = measurer.options(found.searched)
    halves = Halves.of_scored(best, list(over.values()), found.searched, options, found.ci or _SEARCH_LEVEL)
    return list(over), search(halves, list(over))
