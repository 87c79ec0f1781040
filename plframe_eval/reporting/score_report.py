"""The report on a frame of scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from plframe_eval.diagnosis.problem import Choice, TaskName, choose, positive_of
from plframe_eval.diagnosis.scored import Scored
from plframe_eval.engine.request import Folder, Models
from plframe_eval.errors import InputError, counted, keyword, public, show, warn
from plframe_eval.evaluation.options import uncut_notes
from plframe_eval.inputs.columns import Column, Columns, as_list, name_of
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.selectors import expanded
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import percent
from plframe_eval.reporting.measuring.evidence import Evidence, gather
from plframe_eval.reporting.page import Report, written
from plframe_eval.reporting.sections.calibration_section import calibration_section
from plframe_eval.reporting.sections.class_section import class_section, decision_section
from plframe_eval.reporting.sections.comparison_section import comparison_section, verdict
from plframe_eval.reporting.sections.curve_section import curve_section, lift_section
from plframe_eval.reporting.sections.error_section import count_section, error_section
from plframe_eval.reporting.sections.list_section import list_section
from plframe_eval.reporting.sections.metric_section import metric_section
from plframe_eval.reporting.sections.slice_section import slice_section, weak_section
from plframe_eval.reporting.sections.time_section import time_section
from plframe_eval.reporting.sentences import joined, ranked
from plframe_eval.splits.times import Span


@public
def report(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
    time: Column | None = None,
    every: Span | None = None,
    over: Columns | None = None,
    query: Columns | None = None,
    title: str | None = None,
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
    """One page that judges models' predictions: a plain answer, warnings, metrics, a comparison, and where they fail.

    Every value comes from all rows. The frame is read once, into memory or `spill_dir`; a client's workers read it for
    each table.

    Parameters
    ----------
    frame, y_true, y_score
        As for `evaluate`. Binary predictions may be probabilities, raw scores or labels. Each later model is tested
        against the first.
    by
        Columns to slice by. With one score column, a column called "model" names the models instead.
    time, every
        A column of dates, times or numbers, and the length of its periods, as for `plot.over_time`. They add the first
        metric and the drift of the predictions, period by period. The intervals and tests then allow for rows that are
        near in time moving together.
    over
        Columns in which to search for the best model's weak slices, as for `weak_slices`.
    query
        The columns that say which ranked list a row is in, which makes the task ranking.
    title
        The page's heading.
    task
        "binary", "multiclass" or "regression". Needed only where the columns could be either classes or quantities.
    metrics
        By default, the usual ones for the task. The first ranks the models and the slices.
    threshold
        From which score up a row is called positive. By default 0.5 if all scores are from 0 to 1, or with the usual
        metrics the share of positives if that is below 0.2; other scores get no label metrics. It does not cut
        the scores of your own metric unless it `takes="label"`.
    ci
        The level of the intervals and tests, or None for neither.
    cluster, seed, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0, 0] * 50, "s": [0.4, 0.3, 0.2, 0.45] * 50})
    >>> pe.report(scored, "y", "s").warnings[0]
    '“s” is no more accurate than always guessing “0”, which is right 75.0% of the time.'
    """
    options = {"sample_weight": sample_weight, "pos_label": pos_label, "missing": missing, "client": client}
    options |= {"memory_limit": memory_limit, "spill_dir": spill_dir, "ci": ci, "cluster": cluster, "seed": seed}
    asked = [] if metrics is None else resolve_metrics(metrics)
    if every is not None and time is None:
        raise InputError(f"{keyword('every')} is the length of the periods of {keyword('time')}. Pass both.")
    if query is None and (listed := [one.name for one in asked if one.per_query]):
        raise InputError(f"{show(listed[0])} scores ranked lists. Pass {keyword('query')} to name them.")
    if query is not None and asked and not any(one.per_query for one in asked):
        raise InputError(f'{keyword("query")} is for top-k metrics, such as "ndcg@10", and none was named.')
    for note in uncut_notes(asked if threshold is not None else []):
        warn(note)
    carried: dict[str, Any] = {"time": time, "query": query, "over": None}
    if over is not None:
        answers = [one for one in (y_true, sample_weight) if isinstance(one, str)]
        carried["over"] = expanded(as_lazy(frame), over, answers)
        if not carried["over"]:
            raise InputError(f"{keyword('over')} names no column. Pass one, or leave it out.")
    sliced = Scored.of(frame, y_true, y_score, by, options, copied=True, metrics=asked, **carried)
    if task != "multiclass" and query is None and not any("average" in one.options for one in asked):
        sliced = _as_binary(sliced)
    rows = sliced.query, sliced.truth, sliced.scores
    labelling: dict[str, Any] = {"task": task, "threshold": threshold, "pos_label": pos_label}
    choice = choose(*rows, metrics=sliced.metrics or None, has_query=query is not None, **labelling)
    found = gather(sliced, choice, every, is_usual=metrics is None)

    palette = Palette.of(found.drawn)
    best_first = ranked(found.values, found.first)["model"].to_list()
    sections = [
        verdict(found),
        metric_section(found, palette, [name_of(one) for one in as_list(cluster)]),
        calibration_section(found.calibration, best_first, is_weighted=sample_weight is not None),
        comparison_section(found, palette),
        time_section(found, palette),
        weak_section(found),
        slice_section(found, palette),
        list_section(found, palette),
        class_section(found),
        curve_section(found, palette),
        lift_section(found),
        decision_section(found, palette),
        error_section(found, palette),
        count_section(found),
    ]
    facts = [counted(max(found.sizes.values(), default=0), "row"), counted(len(found.models), "model"), _target(found)]
    if sample_weight is not None:
        facts.append(f"weighted by {name_of(sample_weight)}")
    notes = [*_left_out(choice, is_usual=metrics is None), *found.notes]
    return written(f"Predictions of {found.target}" if title is None else title, facts, sections, notes)


def _as_binary(scored: Scored) -> Scored:
    """With one score in place of those for two classes: the positive's probability, or the lead of its raw score."""
    pos_label, scores = scored.reading.get("pos_label"), dict(scored.scores)
    for model, by_class in scored.scores.items():
        if (pair := positive_of(by_class, pos_label)) is not None:
            positive, negative = pair
            choice = choose(scored.query, scored.truth, {model: by_class}, pos_label=pos_label)
            score = positive if choice.predictions == "probability" else positive.cast(pl.Float64) - negative
            scores[model] = score.alias(model)
    return replace(scored, scores=scores)


def _left_out(choice: Choice, *, is_usual: bool) -> Iterator[str]:
    """What the page would have had for other predictions. Metrics count only if they are the usual ones."""
    if is_usual and choice.least_prediction is not None and choice.least_prediction <= 0:
        yield "Left out: the Poisson deviance, which needs every prediction to be above 0."
    if choice.obstacle:
        metrics = ["log loss"] + ["Brier score"] * (choice.task == "binary")
        metrics = ["ROC AUC", *metrics] if choice.predictions == "label" else metrics
        charts = "the curves" if choice.predictions == "label" else "the calibration chart"
        yield f"Left out: {joined([*metrics * is_usual, charts])}, since {choice.obstacle}."


def _target(found: Evidence) -> str:
    """What is predicted, in a few words."""
    target, choice, classes = found.target, found.choice, found.classes
    if choice.task == "ranking":
        return f"{counted(max(found.values['n_queries'].drop_nulls(), default=0), 'ranked list')}"
    if classes is None:
        return f"regression on {target}" if choice.task == "regression" else f"{target} has several labels a row"
    if choice.task == "multiclass":
        return f"{target} has {classes['label'].n_unique():,} classes"
    positives = classes.filter("positive").sort("rows", descending=True)
    if positives.is_empty():
        return f"no positive row in {target}"
    return f"{percent(positives['share'][0])} positive ({target} = {positives['label'][0]})"
