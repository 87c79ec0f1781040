"""The report on a frame of scores: its arguments, and which sections it has.

A `Lineup` is the call's models and slices, with their rows. A `Choice` is the task that the columns pose, with its kind
of predictions and its metrics. The `Analysis` holds the results that several sections share.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from plframe_eval.engine.request import Folder, Models
from plframe_eval.errors import InputError, counted, keyword, public, show, warn
from plframe_eval.evaluation.options import uncut_notes
from plframe_eval.evaluation.problem import Choice, TaskName, choose, positive_of
from plframe_eval.inputs.columns import Column, Columns, expanded, name_of
from plframe_eval.inputs.frames import Frame, as_lazy, streamed
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.spans import Span
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.plot.parts.wording import percent, slice_names
from plframe_eval.plot.tables.class_counts import positive_share
from plframe_eval.plot.tables.lineup import Lineup
from plframe_eval.plot.tables.time_periods import by_period
from plframe_eval.reporting.analysis import Analysis
from plframe_eval.reporting.breakdowns import Breakdown, PeriodBreakdown, SliceBreakdown
from plframe_eval.reporting.chosen_sections import ChosenSections
from plframe_eval.reporting.page import Report, Section, report_of
from plframe_eval.reporting.sections.calibration_section import calibration_section
from plframe_eval.reporting.sections.class_section import class_section, decision_section
from plframe_eval.reporting.sections.comparison_section import comparison_section, verdict_section
from plframe_eval.reporting.sections.curve_section import curve_section, cutoff_section, lift_section
from plframe_eval.reporting.sections.error_section import count_section, error_section
from plframe_eval.reporting.sections.leaderboard_section import leaderboard_section
from plframe_eval.reporting.sections.metric_section import metric_section
from plframe_eval.reporting.sections.slice_section import slice_section, weak_section
from plframe_eval.reporting.sections.time_section import time_for_intervals, time_section
from plframe_eval.reporting.sentences import by_model, joined
from plframe_eval.runtime.display import progress_bar

SECTIONS = (
    "leaderboard",
    "metrics",
    "comparison",
    "time",
    "weak_slices",
    "slices",
    "cutoffs",
    "classes",
    "curves",
    "lift",
    "decisions",
    "errors",
    "counts",
)
"""The names that `sections=` takes, in the order of the page."""


@public
def report(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    by: Columns | None = None,
    time: Column | None = None,
    every: Span | None = None,
    over: Columns | None = None,
    query: Columns | None = None,
    title: str | None = None,
    sections: str | Sequence[str] | None = None,
    task: TaskName | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    threshold: float | None = None,
    ci: float | None = 0.95,
    cluster: Columns | None = None,
    seed: int = 0,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> Report:
    """An HTML page on models' predictions: a plain verdict, warnings, metrics, a comparison, and where they fail.

    Every value comes from all rows. The frame is read once, into memory or `spill_dir`; a client's workers read it for
    each table. The page states the day on which it was made, the library's version and the rows that it saw.

    Parameters
    ----------
    frame, y_true, y_score
        As for `evaluate`. Binary predictions may be probabilities, raw scores or labels. Each later model is tested
        against the first. With more than two, the page leads with their `leaderboard`.
    by
        Columns to slice by. With one score column, a column called "model" names the models instead. The models of such
        long predictions are not tested against each other.
    time, every
        A column of dates, times or numbers, and the length of its periods, as for `plot.over_time`. They add the first
        metric and the drift of the predictions, period by period. The intervals and tests then allow for rows that are
        near in time moving together. That takes five distinct days or other times; with fewer, they describe those
        times alone, as each period's own band does.

        Drift is measured from the first half of the periods if ten or more are whole. Otherwise it is measured from the
        first period, with a limit of at least 0.25. A period that a model's rows cover only in part is left out of its
        trend and its drift.
    over
        Columns in which to search for the best model's weak slices, as for `weak_slices`. The search goes by the first
        metric, or by log loss if the predictions are probabilities and you name no `metrics`.
    query
        The columns that say which ranked list a row is in, which makes the task ranking.
    title
        The page's heading.
    sections
        The sections to compute and show, in the page's own order; by default all that apply. They are "leaderboard"
        (of three models or more), "metrics", "comparison" (of two or more), "time" (with `time`), "weak_slices" (with
        `over`), "slices" (with `by`), "cutoffs" (with `query`), "classes" (of three or more), "curves" (of scores),
        "lift" (of binary scores), "decisions" (confusions and thresholds), "errors" (of numbers) and "counts". Every
        page opens with the same verdict on the models, within any slices and periods too, and the same warnings about
        their values, so `[]` gives just those. It also says which searches, such as for drift, were not made.
    task
        "binary", "multiclass" or "regression". Needed only where the columns could be either classes or quantities.
    metrics
        By default, the usual ones for the task. The first that has a better direction ranks the models and the slices.
        Quantiles and ranges need this argument, and get no chart of errors.
    threshold
        The score from which a row is called positive. If all scores are from 0 to 1, the default is 0.5. But if under a
        fifth of the rows are positive and you name no `metrics`, the default is the share of positives, since few
        probabilities would reach 0.5. The metrics at that threshold are then precision, recall and the share of rows
        flagged. Other scores get no label metrics by default. A threshold cuts the scores of your own metric only if it
        has `takes="label"`.
    ci
        The level of the intervals and tests, or None for neither.
    cluster, seed, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    Report
        It shows itself in a notebook. `save` writes it to one HTML file, and `tables` has its numbers.

    See Also
    --------
    cv_report : The page on a cross-validation.
    evaluate, compare, weak_slices : The tables behind its main sections.

    Notes
    -----
    With more than 12 models, the metrics and the comparison list them all, and the charts and slices show the best 12.

    The columns used are copied to memory if there is no `memory_limit` and they take under about an eighth of what is
    free. Otherwise they go to a temporary file in `spill_dir`.

    The cost of a bootstrap, which your own metrics need, grows with the number of scores: rows times models times
    classes. Intervals get 1,000 resamples up to 300,000 scores, and at least 200 up to 1.5 million. For the comparison
    those limits are 1 million and 5 million. Beyond them, or beyond the memory limit, the page's notes say what was
    left out. `evaluate` and `compare` have no such limits.

    Under a limit on address space (`ulimit -v`) of less than some tens of gigabytes, the charts' scripts cannot be
    prepared. The page then has a note in place of its charts.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0, 0] * 50, "s": [0.4, 0.3, 0.2, 0.45] * 50})
    >>> pe.report(scored, "y", "s").warnings[0]
    '“s” is no more accurate than always guessing “0”, which is right 75.0% of the time. That is at ...'
    """
    chosen = ChosenSections(sections, SECTIONS)
    asked = [] if metrics is None else resolve_metrics(metrics)
    of_lists = [metric.name for metric in asked if metric.per_query]
    if every is not None and time is None:
        raise InputError(f"{keyword('every')} is the length of the periods of {keyword('time')}. Pass both.")
    if query is None and of_lists:
        raise InputError(f"{show(of_lists[0])} scores ranked lists. Pass {keyword('query')} to name them.")
    if query is not None and asked and not of_lists:
        raise InputError(f'{keyword("query")} is for top-k metrics, such as "ndcg@10", and none was named.')
    for note in uncut_notes(asked if threshold is not None else []):
        warn(note)
    if over is not None:
        # A selector must not pick the truth or the weights. The request refuses a list that is left empty.
        over = expanded(as_lazy(frame), over, [name for name in (y_true, sample_weight) if isinstance(name, str)])
    options = {"sample_weight": sample_weight, "pos_label": pos_label, "missing": missing, "client": client}
    options |= {"memory_limit": memory_limit, "spill_dir": spill_dir, "ci": ci, "cluster": cluster, "seed": seed}
    lineup = Lineup.of(frame, y_true, y_score, by, options, asked, copied=True, time=time, query=query, over=over)
    if task != "multiclass" and query is None and not any("average" in metric.options for metric in asked):
        lineup = _as_binary(lineup)
    request = lineup.request
    choice = choose(
        request.query,
        request.truth,
        request.models,
        task=task,
        metrics=request.metrics or None,
        threshold=threshold,
        pos_label=pos_label,
        has_query=query is not None,
    )

    with progress_bar("measuring", total=None, unit="sections") as bar:
        if time is not None:
            periods, every = by_period(lineup, every)
            usable_time = time_for_intervals(periods)
            lineup = lineup.with_units(time=usable_time)
            periods = periods.with_units(time=usable_time)
        analysis = Analysis(lineup.unsliced(), choice, is_usual=not asked)
        slices = period_breakdown = None
        if lineup.by and lineup.slices.height:
            slices = SliceBreakdown(analysis, lineup.among(analysis.drawn.models))
        if time is not None and periods.slices.height:
            period_breakdown = PeriodBreakdown(analysis, periods.among(analysis.drawn.models), every)
        made = []
        for section in _sections(analysis, slices, period_breakdown, chosen):
            made.append(section)
            bar.update()
    made += [chosen.closing(), Section(notes=[*_left_out(choice, is_usual=not asked), *analysis.notes])]
    facts = [*_rows_seen(analysis), counted(len(analysis.models), "model")]
    facts.append(_what_is_predicted(analysis))
    if sample_weight is not None:
        facts.append(f"weighted by {name_of(sample_weight)}")
    usual_title = f"Predictions of {lineup.target}" if request.has_truth else "Results"
    return report_of(usual_title if title is None else title, facts, made)


def _sections(
    analysis: Analysis, slices: SliceBreakdown | None, periods: PeriodBreakdown | None, chosen: ChosenSections
) -> Iterator[Section]:
    """The sections that the task and the arguments call for, in the order of the page."""
    choice = analysis.choice
    breakdowns: list[Breakdown] = [breakdown for breakdown in (slices, periods) if breakdown]
    has_classes = choice.task in ("binary", "multiclass")
    has_scores = choice.predictions != "label"
    is_of_counts = choice.least_prediction is not None

    yield verdict_section(analysis, breakdowns)
    if analysis.leaderboard is not None and analysis.ci:
        yield chosen.make(
            "leaderboard", leaderboard_section, analysis.leaderboard, analysis.metric, analysis.ci, analysis.palette
        )
    yield chosen.show("metrics", metric_section(analysis, periods))
    if choice.predictions == "probability" and analysis.classes.height:
        yield calibration_section(analysis.drawn, analysis.best_first, positive_share(analysis.classes))
    elif is_of_counts and not any("quantile" in metric.options for metric in choice.metrics):
        yield calibration_section(analysis.drawn, analysis.best_first, None)
    if analysis.ci and len(analysis.models) > 1:
        yield chosen.make("comparison", comparison_section, analysis, breakdowns)
    if periods:
        yield chosen.make("time", time_section, analysis, periods)
    if analysis.whole.carried("over") and analysis.best_first:
        yield chosen.make("weak_slices", weak_section, analysis)
    if slices:
        yield chosen.make("slices", slice_section, analysis, slices)
    if choice.task == "ranking" and analysis.metric.per_query and "k" in analysis.metric.options:
        yield chosen.make("cutoffs", cutoff_section, analysis)
    has_label_lists = choice.task == "multilabel" and (not has_scores or analysis.threshold is not None)
    if (choice.task == "multiclass" or has_label_lists) and analysis.best_first:
        yield chosen.make("classes", class_section, analysis)
    if has_classes and has_scores:
        yield chosen.make("curves", curve_section, analysis)
    if choice.task == "binary" and has_scores and analysis.best_first:
        yield chosen.make("lift", lift_section, analysis)
    if has_classes:
        yield chosen.make("decisions", decision_section, analysis)
    if choice.predictions == "number":
        yield chosen.make("errors", error_section, analysis)
    if is_of_counts:
        yield chosen.make("counts", count_section, analysis)


def _as_binary(lineup: Lineup) -> Lineup:
    """With one score in place of those for two classes: the positive's probability, or the lead of its raw score."""
    request = lineup.request
    models = dict(request.models)
    for model, scores in request.models.items():
        if (pair := positive_of(scores, lineup.pos_label)) is not None:
            positive, negative = pair
            choice = choose(request.query, request.truth, {model: scores}, pos_label=lineup.pos_label)
            score = positive if choice.predictions == "probability" else positive.cast(pl.Float64) - negative
            models[model] = score.alias(model)
    return lineup.changed(models=models)


def _left_out(choice: Choice, *, is_usual: bool) -> Iterator[str]:
    """What the page would have had for other predictions. Metrics count only if they are the usual metrics."""
    if is_usual and choice.least_prediction is not None and choice.least_prediction <= 0:
        yield "Left out: the Poisson deviance, which needs every prediction to be above 0."
    if choice.obstacle:
        metrics = ["log loss", "Brier score"] if choice.task == "binary" else ["log loss"]
        charts = "the calibration chart"
        if choice.predictions == "label":
            metrics.insert(0, "ROC AUC")
            charts = "the curves"
        yield f"Left out: {joined([*metrics, charts]) if is_usual else charts}, since {choice.obstacle}."


def _rows_seen(analysis: Analysis) -> Iterator[str]:
    """How many rows there were, how many of them were scored, and any times that they span, for under the title."""
    n_rows = max(analysis.sizes.values(), default=0)
    n_scored = max(by_model(analysis.values, "n").values(), default=0)
    has_dropped = n_scored < n_rows and analysis.choice.task != "ranking"
    yield counted(n_rows, "row") + (f", {n_scored:,} of them scored" if has_dropped else "")
    for time in analysis.whole.carried("time"):
        extremes = streamed(analysis.whole.request.query.select(first=time.min(), last=time.max()))
        if extremes["first"].count():
            first, last = slice_names(extremes["first"].append(extremes["last"]).to_frame())
            yield f"{name_of(time)} from {first} to {last}"


def _what_is_predicted(analysis: Analysis) -> str:
    """The truth in a few words, for the line under the title."""
    target = analysis.whole.target
    match analysis.choice.task:
        case "ranking":
            return counted(max(analysis.values["n_queries"].drop_nulls(), default=0), "ranked list")
        case "results":
            return "no truth"
        case "regression":
            return f"regression on {target}"
        case "multilabel":
            return f"{target} has several labels a row"
        case "multiclass":
            return f"{target} has {analysis.classes['label'].n_unique():,} classes"
    positives = analysis.classes.filter("positive").sort("rows", descending=True)
    if positives.is_empty():
        return f"no positive row in {target}"
    return f"{percent(positives['share'][0])} positive ({target} = {positives['label'][0]})"
