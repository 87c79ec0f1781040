"""The report on a frame of scores."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from plframe_eval.diagnosis.problem import Choice, TaskName, choose
from plframe_eval.diagnosis.scored import Scored
from plframe_eval.engine.request import Folder, Models
from plframe_eval.errors import InputError, counted, show
from plframe_eval.inputs.columns import Column, Columns, as_list, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics import Metric
from plframe_eval.metrics.catalogue import MetricLike
from plframe_eval.metrics.declaration import accepted_options
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.wording import in_sentence, level, percent
from plframe_eval.reporting.measuring import Measurer
from plframe_eval.reporting.page import Report, Section, written
from plframe_eval.reporting.sections.cautions import FEW_ROWS, about_classes, about_values, class_sizes
from plframe_eval.reporting.sections.figures import MOST_DRAWN, about_drawn, figure_sections
from plframe_eval.reporting.sections.slice_section import slices_section
from plframe_eval.reporting.sections.tables import comparison_table, metric_tables
from plframe_eval.reporting.sentences import joined, leader, quoted, ranked, verdicts
from plframe_eval.uncertainty.confidence import TITLES

_CALLER = "report"
# A metric's own options that part its value from the same figure in a chart.
_AGAINST_CHARTS = ("pos_label", "inclusive", "max_fpr", "n_bins", "strategy")


def report(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    by: Columns | None = None,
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
    """One page that judges models' predictions: metrics, a comparison, charts, the worst slices, and warnings.

    Every value comes from all rows. An interval that takes a bootstrap gets fewer resamples as the rows grow, and is
    left out beyond 1.5 million scores or the memory limit; the page says so.

    Parameters
    ----------
    frame, y_true, y_score
        As for `evaluate`. Binary predictions may be probabilities, raw scores or labels. Each later model is tested
        against the first.
    by
        Columns to slice by. With one score column, a column called "model" names the models instead.
    title
        The page's heading.
    task
        "binary", "multiclass" or "regression". Needed only where the columns could be either classes or quantities.
    metrics
        By default, the usual ones for the task. The first ranks the models and the slices.
    threshold
        From which score up a row is called positive. By default 0.5 if all scores are from 0 to 1; other scores
        then get no label metrics. That default never cuts the scores of your own metric unless it `takes="label"`.
    ci
        The level of the intervals and tests, or None for neither.
    cluster, seed, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0, 0] * 50, "s": [0.4, 0.3, 0.2, 0.45] * 50})
    >>> pe.report(scored, "y", "s").warnings
    ('“s” is no more accurate than always guessing “0”, which is right 75.0% of the time.',)
    """
    options = {"sample_weight": sample_weight, "pos_label": pos_label, "missing": missing, "client": client}
    options |= {"memory_limit": memory_limit, "spill_dir": spill_dir, "ci": ci, "cluster": cluster, "seed": seed}
    sliced = Scored.of(_CALLER, frame, y_true, y_score, by, options)
    whole, target = sliced.unsliced(), name_of(y_true)
    rows = whole.query, whole.truth, whole.scores
    choice = choose(_CALLER, *rows, task=task, metrics=metrics, threshold=threshold, pos_label=pos_label)
    if listed := [one.name for one in choice.metrics if one.per_query]:
        raise InputError(f"{_CALLER}: {show(listed[0])} scores ranked lists, which takes evaluate(..., query=).")

    first, given = choice.metrics[0], whole.sizes()
    n_rows, measurer = max(given.values(), default=0), Measurer(choice)
    values = measurer.values(whole, choice.metrics, sum(given.values()))
    classes = None if choice.task == "regression" else class_sizes(whole, is_binary=choice.task == "binary")
    summary = leader(values, first, ci)
    models = whole.models if len(whole.models) <= MOST_DRAWN else ranked(values, first)["model"].to_list()
    drawn = models[:MOST_DRAWN]
    palette, lead = Palette.of(drawn), " ".join([*_lead(choice, ci), *about_drawn(models, first, "charts and slices")])
    sections = [Section("Metrics", lead, tables=metric_tables(values, models, choice.metrics, palette))]
    if ci is not None and len(whole.models) > 1:
        section, sentences = _comparison(whole, first, measurer, sum(given.values()), ci, palette)
        sections.append(section)
        summary += sentences
    figures, lacking = figure_sections(whole.among(drawn), choice, n_rows)
    sections += figures
    if sliced.by:
        section, sentences = slices_section(sliced.among(drawn), first, measurer)
        sections.append(section)
        summary += sentences

    used = dict(values.select("model", "n").iter_rows())
    warnings = list(_about_rows(given, used, has_classes=classes is not None))
    if classes is not None and classes.height:
        warnings += about_classes(classes, values, target)
    warnings += about_values(values, choice.metrics, classes, target)
    notes = [*_dropped(given, used), *_undefined(values), *_not_probabilities(choice, is_usual=metrics is None)]
    notes += [*lacking, *measurer.notes, *_methods(values, cluster)]
    facts = [counted(n_rows, "row"), counted(len(whole.models), "model"), _target(target, choice, classes)]
    if sample_weight is not None:
        facts.append(f"weighted by {name_of(sample_weight)}")
    heading = f"Predictions of {target}" if title is None else title
    return written(heading, facts, summary, warnings, [*sections, Section("Notes", points=notes)])


def _lead(choice: Choice, ci: float | None) -> Iterator[str]:
    if ci is not None:
        yield f"Under the values are their {level(ci)} intervals."
    deciding = [one for one in choice.metrics if one.takes in ("label", None) or "threshold" in accepted_options(one)]
    cuts = {one.name: one.options.get("threshold", choice.threshold_for(one)) for one in deciding}
    for cut in dict.fromkeys(cuts.values()):
        which = joined((in_sentence(name) for name in cuts if cuts[name] == cut), 10)
        if cut is not None:
            yield f"For {which}, the threshold is {cut}."
        elif choice.threshold is not None:
            yield f"For {which}, the scores are taken as they are."
    for one in choice.metrics:
        if own := [f"{name}={show(one.options[name])}" for name in _AGAINST_CHARTS if name in one.options]:
            yield f"For {in_sentence(one.name)}, {joined(own)} was set, which does not reach the charts."
    if choice.task == "binary" and choice.predictions == "score" and not deciding and choice.threshold is None:
        yield "The scores are not probabilities and no threshold was given, so only their order is judged."
    if choice.task == "multiclass":
        yield "Metrics of one class against the rest are averaged, with every class counting alike."


def _not_probabilities(choice: Choice, *, is_usual: bool) -> Iterator[str]:
    """What the page would have had for probabilities. Metrics count only if they are the usual ones."""
    if choice.obstacle:
        metrics = ["log loss"] + ["Brier score"] * (choice.task == "binary")
        metrics = ["ROC AUC", *metrics] if choice.predictions == "label" else metrics
        charts = "the curves" if choice.predictions == "label" else "the calibration chart"
        yield f"Left out: {joined([*metrics * is_usual, charts])}, since {choice.obstacle}."


def _comparison(
    whole: Scored, metric: Metric, measurer: Measurer, rows: int, ci: float, palette: Palette
) -> tuple[Section, list[str]]:
    if whole.model_key:
        measurer.notes.append(
            "Left out: the test of the models against each other. That takes their scores side by side, a column each."
        )
    if whole.model_key or (tests := measurer.tests(whole, metric, rows)) is None:
        return Section("Comparison"), []
    lead = (
        f"Each model less {quoted(whole.models[0])} on the rows that both scored, tested by "
        f"{TITLES.get(tests['method'][0], 'no method')}. "
        "A difference can be clear though the models' own intervals overlap."
    )
    table = comparison_table(tests, metric, ci, palette)
    return Section("Comparison", lead, tables=[table]), verdicts(tests, metric, ci)


def _target(target: str, choice: Choice, classes: pl.DataFrame | None) -> str:
    if classes is None:
        return f"regression on {target}"
    if choice.task == "multiclass":
        return f"{target} has {classes['label'].n_unique():,} classes"
    positives = classes.filter("positive").sort("rows", descending=True)
    if positives.is_empty():
        return f"no positive row in {target}"
    return f"{percent(positives['share'][0])} positive ({target} = {positives['label'][0]})"


def _about_rows(given: dict[str, int], used: dict[str, int], *, has_classes: bool) -> Iterator[str]:
    most = max(used.values(), default=0)
    if most == 0:
        yield "There are no rows to judge."
    elif most < FEW_ROWS and not has_classes:
        yield f"There is little to go on in {counted(most, 'row')}. Other rows could give very different numbers."
    if len(set(used.values())) > 1:
        yield (
            f"The models were scored on different rows, from {min(used.values()):,} to {most:,} of them, so their "
            "values are not like for like."
        )
    elif most and (kept := most / max(given.values())) < 0.9:
        yield f"{percent(1 - kept)} of the rows were dropped for missing values. The rest may not be typical."


def _dropped(given: dict[str, int], used: dict[str, int]) -> Iterator[str]:
    models: dict[int, list[str]] = {}
    for model, size in given.items():
        models.setdefault(size - used[model], []).append(model)
    if set(models) <= {0}:
        yield "No row was dropped."
    for count, names in models.items():
        if count:
            which = "" if len(models) == 1 else f" for {joined(map(quoted, names))}"
            yield f"Dropped for a missing value{which}: {counted(count, 'row')}."


def _undefined(values: pl.DataFrame) -> Iterator[str]:
    has_value, is_bounded = pl.col("value").is_not_null(), pl.col("lower").is_not_null()
    was_tried = pl.col("method").is_not_null()
    kinds = {
        "Undefined on these rows, as with one class only or no row called positive": ~has_value,
        "Too few rows or too little variation for an interval": has_value & ~is_bounded & was_tried,
        "Undefined in some resamples, which the interval leaves out": is_bounded & (pl.col("n_undefined") > 0),
    }
    for kind, applies in kinds.items():
        found = values.filter(applies).group_by("metric", maintain_order=True).agg("model")
        everyone = values["model"].n_unique()
        parts = [
            in_sentence(metric) + ("" if len(models) == everyone else f" of {joined(map(quoted, models))}")
            for metric, models in found.iter_rows()
        ]
        if parts:
            yield f"{kind}: {'; '.join(parts)}."


def _methods(values: pl.DataFrame, cluster: Columns | None) -> Iterator[str]:
    names = pl.col("metric").unique(maintain_order=True)
    found = values.drop_nulls("lower").group_by("method", maintain_order=True).agg(names)
    if uses := [f"{TITLES[method]} for {joined(map(in_sentence, own), 10)}" for method, own in found.iter_rows()]:
        units = joined(quoted(name_of(one)) for one in as_list(cluster))
        assumed = f"The rows of each {units} are resampled together." if units else "They assume independent rows."
        yield f"Intervals come from {'; '.join(uses)}. {assumed}"
