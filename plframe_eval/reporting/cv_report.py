"""The report on a cross-validation: its ranking, its tests, and the sections on its out-of-fold predictions.

`cv._setting` has the call's metrics, the `task` that was fitted, and the `plan`, which is the list of its splits. A
`Lineup` is some models with their rows. A `Choice` says what kind of classes and predictions those are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from plframe_eval import plot
from plframe_eval.errors import InputError, counted, public
from plframe_eval.evaluation.problem import Choice, choose
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.plot.parts.wording import in_sentence, level
from plframe_eval.plot.tables.class_counts import class_sizes, positive_share
from plframe_eval.plot.tables.lineup import Lineup
from plframe_eval.reporting.analysis import MOST_DRAWN
from plframe_eval.reporting.chosen_sections import ChosenSections
from plframe_eval.reporting.page import Report, Section, SectionPart, figures, report_of
from plframe_eval.reporting.page_tables import comparison_table, metric_tables
from plframe_eval.reporting.sections.calibration_section import calibration_section
from plframe_eval.reporting.sections.cautions import cautions
from plframe_eval.reporting.sections.leaderboard_section import leaderboard_section
from plframe_eval.reporting.sections.leak_section import leak_section
from plframe_eval.reporting.sections.metric_section import about_drawn
from plframe_eval.reporting.sections.validation_sections import (
    has_horizons,
    horizon_section,
    importance_section,
    learning_section,
    parameter_section,
    split_list,
    splits_section,
)
from plframe_eval.reporting.sentences import (
    about_the_best,
    by_model,
    joined,
    quoted,
    ranked,
    verdicts,
    why_no_bounds,
    with_outcomes,
)
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.uncertainty.confidence import TITLES
from plframe_eval.uncertainty.rank_ranges import ranking_metric
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS
from plframe_eval.validation import CrossValidation

CV_SECTIONS = (
    "leaks",
    "leaderboard",
    "metrics",
    "comparison",
    "scores",
    "horizons",
    "importance",
    "learning_curve",
    "splits",
    "parameters",
    "predictions",
)
"""The names that `sections=` takes, in the order of the page."""
# Beyond these, a thin curve for each split would hide the thick curves.
_MOST_DRAWN_SPLITS = 20
_MOST_MODELS_WITH_SPLITS = 4


@public
def cv_report(
    cv: CrossValidation,
    *,
    title: str | None = None,
    sections: str | Sequence[str] | None = None,
    audit: Frame | None = None,
    importance: Frame | None = None,
    learning_curve: Frame | None = None,
) -> Report:
    """One page on a cross-validation: the ranking, scores per split, the splits' audit, chosen parameters and curves.

    It runs `find_leaks` on the frame that was cross-validated, and puts any findings above the scores. A result that
    was pickled has no frame, and its page says so.

    Parameters
    ----------
    cv
        A result of `cross_validate`. Its first metric ranks the models, and each is tested against the first model.
        With more than two, the page leads with `cv.leaderboard()`.
    title
        The page's heading.
    sections
        The sections to compute and show, in the page's own order; by default all that apply. They are "leaks",
        "leaderboard" (of three models or more), "metrics", "comparison" (of two or more), "scores" (per split),
        "horizons" (of a backtest), "importance" and "learning_curve" (with those arguments), "splits", "parameters"
        (of tuned models) and "predictions" (their charts). Every page opens with the same verdict on the models, and
        the same warnings about their values, their fits and the splits, so `[]` gives just those. Without "leaks" it
        says that it did not look for any.
    audit
        A result of `audit_split` on the same folds, to add to the page's own checks. Pass it if the folds were a stored
        column, which does not say what groups it was meant to keep whole.
    importance, learning_curve
        Results of `cv.importance` and `pe.learning_curve`, which each add a section.

    Returns
    -------
    Report
        It shows itself in a notebook. `save` writes it to one HTML file, and `tables` has its numbers.

    See Also
    --------
    find_leaks : The search for leaks by itself.
    report : The page on a frame of predictions, with slices and periods.

    Notes
    -----
    The search for leaks covers columns that no model reads too, and counts the columns that a pipeline's steps read in
    test rows as features. Findings that honest data often shows are listed under "To check": a dominant feature, the
    rows' order, and the groups of a key that a model reads.

    A failed fit or a failed check of the splits is a warning. The charts of predictions show the best 12 models at
    most. Where rows belong to groups or times, the check of calibration takes each split as one observation, so with
    under five splits it mentions only a large gap.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(100)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> cv = pe.cross_validate(frame, pe.Linear(), features=["x"], target="y", folds=pe.kfold(5), metrics="mae")
    >>> pe.cv_report(cv).title
    'Cross-validation of y'
    """
    if not isinstance(cv, CrossValidation):
        raise InputError(f"expected a result of cross_validate; got {type(cv).__name__}.")
    chosen = ChosenSections(sections, CV_SECTIONS)
    setting = cv._setting
    metric = ranking_metric(setting.metrics)
    sizes = cv.scores.group_by("model", "metric").agg(pl.sum("n"))
    values = cv.summary.rename({"mean": "value"}).join(sizes, on=["model", "metric"], maintain_order="left")
    models = ranked(values, metric)["model"].to_list()
    palette = Palette.of(models[:MOST_DRAWN])
    is_drawn = pl.col("model").is_in(models[:MOST_DRAWN])
    drawn = replace(cv, scores=cv.scores.filter(is_drawn), predictions=cv.predictions.filter(is_drawn))

    # The first model is the baseline, and the best must bear out its lead over every other.
    baselines = dict.fromkeys([next(iter(setting.features)), models[0]] if len(models) > 1 else [])
    tests = [with_outcomes(cv.compare(baseline=baseline, metric=metric), metric, setting.ci) for baseline in baselines]
    made = [chosen.make("leaks", leak_section, setting)]
    board = None
    if len(models) > 2 and metric.higher_is_better is not None:
        board = cv.leaderboard()
        made.append(chosen.make("leaderboard", leaderboard_section, board, metric, setting.ci, palette, "mean "))
    made.append(_verdict_section(cv, values, tests, board))
    made.append(chosen.make("metrics", _models_section, cv, values, models, palette))
    if tests:
        made.append(chosen.make("comparison", _comparison_section, cv, tests[0], palette))
    made.append(chosen.make("scores", _scores_section, cv, drawn))
    if has_horizons(drawn, metric):
        made.append(chosen.make("horizons", horizon_section, drawn, metric))
    if importance is not None:
        made.append(chosen.make("importance", importance_section, cv, importance, models, palette))
    if learning_curve is not None:
        made.append(chosen.make("learning_curve", learning_section, learning_curve, palette))
    made.append(chosen.show("splits", splits_section(cv, audit, has_chart="splits" in chosen)))
    if (parameters := parameter_section(cv, models, palette)).parts:
        made.append(chosen.show("parameters", parameters))
    made.append(Section(notes=list(_notes(cv))))
    made += _prediction_sections(cv, drawn, values, models, chosen)
    made.append(chosen.closing())
    facts = [counted(setting.plan.height, "row"), counted(len(models), "model"), counted(len(setting.plan), "split")]
    return report_of(f"Cross-validation of {setting.task.target}" if title is None else title, facts, made)


def _verdict_section(
    cv: CrossValidation, values: pl.DataFrame, tests: list[pl.DataFrame], board: pl.DataFrame | None
) -> Section:
    """The sentences on the best of the models' mean `values`, and on the `tests` against each baseline."""
    setting = cv._setting
    metric = ranking_metric(setting.metrics)
    summary = about_the_best(values, metric, setting.ci, tests, board, "mean ")
    if tests:
        summary += verdicts(tests[0], metric)
    return Section(summary=summary, warnings=list(_about_failed_fits(cv)))


def _models_section(cv: CrossValidation, values: pl.DataFrame, best_first: list[str], palette: Palette) -> Section:
    """The table and the chart of the models' mean `values`."""
    setting = cv._setting
    metric = ranking_metric(setting.metrics)
    lead = f"Means over the splits with {level(setting.ci)} intervals, best {in_sentence(metric.name)} first."
    lead = " ".join([lead, *about_drawn(best_first, metric)])
    drawn = cv.summary.filter(pl.col("model").is_in(best_first[:MOST_DRAWN]))
    drawn = drawn.sort(pl.col("model").cast(pl.Enum(best_first)), maintain_order=True)
    parts: list[SectionPart] = [
        *metric_tables(values, best_first, setting.metrics, palette),
        figures(untitled(plot.metrics(drawn))),
    ]
    return Section("Models", lead, parts, tables={"summary": cv.summary})


def _scores_section(cv: CrossValidation, drawn: CrossValidation) -> Section:
    """The chart of the `drawn` models' score in each split."""
    lead = "Lines that rise and fall together show splits that are easier or harder for every model."
    return Section("Scores per split", lead, [figures(untitled(plot.scores(drawn)))], tables={"scores": cv.scores})


def _comparison_section(cv: CrossValidation, tests: pl.DataFrame, palette: Palette) -> Section:
    """The table of each model's test against the first."""
    lead = f"Each model less {quoted(tests['baseline'][0])}, on the splits that both scored. {_what_is_tested(cv)}"
    table = comparison_table(tests, ranking_metric(cv._setting.metrics), cv._setting.ci, palette)
    return Section("Comparison", lead, [table], tables={"comparison": tests.drop("outcome")})


def _prediction_sections(
    cv: CrossValidation, drawn: CrossValidation, values: pl.DataFrame, best_first: list[str], chosen: ChosenSections
) -> Iterator[Section]:
    """The charts of the `drawn` models' out-of-fold predictions, and the warnings about them and about the `values`."""
    task = cv._setting.task
    prediction = cv.predictions.schema["prediction"]
    if isinstance(prediction, pl.Struct) and not set(prediction.to_schema()) <= set(task.class_names):
        yield Section(notes=["Left out: charts of the predictions, which are quantiles."])
        return
    lineup = _lineup(cv)
    choice = None
    classes = pl.DataFrame()
    if task.is_binary or lineup.request.by_class:
        kind: Any = "binary" if task.is_binary else None
        choice = choose(drawn.predictions, task.target, "prediction", task=kind, pos_label=task.pos_label)
        classes = class_sizes(lineup, is_binary=task.is_binary)
    yield chosen.make("predictions", _chart_section, drawn, choice)
    are_raw = choice is not None and choice.task == "multiclass" and choice.predictions == "score"
    yield Section(
        warnings=list(
            cautions(
                values, cv._setting.metrics, classes, task.target, cv._setting.threshold, has_raw_class_scores=are_raw
            )
        )
    )
    if choice and choice.predictions == "probability":
        yield calibration_section(_lineup(drawn, is_tested=True), best_first, positive_share(classes))


def _lineup(cv: CrossValidation, *, is_tested: bool = False) -> Lineup:
    """Each model's first prediction for each row. Repeats test a row again, which brings no more to go on.

    If it `is_tested`, it has the groups and the time that a test must allow for. Where those are not known, the splits
    stand in for groups. A few splits say too little to overrule what the rows say.
    """
    task = cv._setting.task
    predictions = cv.predictions.unique(["model", "row"], keep="first", maintain_order=True)
    units = {}
    if is_tested and cv._together is not None:
        units = {column.name: column.gather(predictions["row"]) for column in cv._together}
    elif is_tested and predictions["split"].n_unique() >= LEAST_UNITS:
        units = {"cluster": predictions["split"]}
    if "time" in units and units["time"].n_unique() < LEAST_UNITS:
        del units["time"]
    options = {"sample_weight": task.weight, "pos_label": task.pos_label}
    columns: dict[str, Any] = {argument: pl.lit(values) for argument, values in units.items()}
    lineup = Lineup.of(predictions, task.target, "prediction", "model", options, **columns)
    return lineup.with_units(**{argument: lineup.carried(argument) for argument in units})


def _chart_section(cv: CrossValidation, choice: Choice | None) -> Section:
    """The charts of the predictions, and a note for any that they do not allow. Only classes have a `choice`."""
    setting = cv._setting
    task = setting.task
    rows = cv.predictions, task.target, "prediction"
    options: dict[str, Any] = {"by": "model", "sample_weight": task.weight, "pos_label": task.pos_label}
    lead = "Every prediction is from a model that did not see its row."
    notes = []
    if choice:
        lead += " Pooling the splits mixes models that may be calibrated differently."
        has_room = (
            1 < len(setting.plan) <= _MOST_DRAWN_SPLITS and cv.scores["model"].n_unique() <= _MOST_MODELS_WITH_SPLITS
        )
        # Only two classes get a thin curve for each split, since more have a curve for each class already.
        fold = "split" if task.is_binary and has_room else None
        charts = [plot.roc(*rows, fold=fold, **options), plot.pr(*rows, fold=fold, **options)]
        if choice.obstacle:
            notes.append(f"Left out: the calibration chart, since {choice.obstacle}.")
        else:
            charts.append(plot.calibration(*rows, **options))
        if choice.task == "multiclass":
            charts.append(plot.confusion(*rows, **options))
    elif setting.query:
        return Section(notes=["Left out: charts of the predictions, which only order the items of ranked lists."])
    else:
        charts = [plot.residuals(*rows, **options)]
    return Section("Out-of-fold predictions", lead, [figures(*charts, in_pairs=task.is_binary)], notes=notes)


def _what_is_tested(cv: CrossValidation) -> str:
    plan = cv._setting.plan
    if len(plan) == 1 or isinstance(plan[0].layout, Forward):
        return "The tests are of these fitted models: fitted on other rows, they could differ by more or less."
    return "The tests are of the ways of fitting, and so count the luck of the training rows too."


def _failed_splits(cv: CrossValidation, model: str) -> list[int]:
    """The splits with test rows on which the model has no fit."""
    if cv.timings.is_empty():
        # A pickle of release 0.1.0 has no timings, and that release had no result with a failed fit.
        return []
    fitted = set(cv.timings.filter(model=model)["split"])
    return [split.index for split in cv._setting.plan if split.size("test") and split.index not in fitted]


def _about_failed_fits(cv: CrossValidation) -> Iterator[str]:
    """A warning for each model that lacks a fit on splits with test rows."""
    n_tested = sum(split.size("test") > 0 for split in cv._setting.plan)
    for model in cv._setting.features:
        if failed := _failed_splits(cv, model):
            effect = "It has no scores."
            if model in cv.timings["model"]:
                effect = "Its scores are of the other splits alone, so they are not like for like."
            count = f"{len(failed):,} of {counted(n_tested, 'split')}"
            yield f"Fitting {quoted(model)} failed or did not finish in {count} ({split_list(failed)}). {effect}"


def _notes(cv: CrossValidation) -> Iterator[str]:
    """The notes on undefined scores, dropped rows, weights and the intervals' methods."""
    setting = cv._setting
    failed = {model: _failed_splits(cv, model) for model in setting.features}
    scores_by_count: dict[int, list[str]] = {}
    for model, metric, n_undefined in cv.summary["model", "metric", "n_undefined"].iter_rows():
        if (count := n_undefined - len(failed[model])) > 0:
            scores_by_count.setdefault(count, []).append(f"{in_sentence(metric)} of {quoted(model)}")
    for count, scores in scores_by_count.items():
        splits = counted(len(setting.plan), "split")
        yield f"Undefined in {count} of {splits}, which the mean leaves out: {joined(scores)}."
    n_predicted = by_model(cv.predictions["model"].value_counts(), "count")
    dropped = max(
        sum(split.size("test") for split in setting.plan if split.index not in failed[model])
        - n_predicted.get(model, 0)
        for model in failed
    )
    if dropped:
        yield f"Dropped for a missing value: {counted(dropped, 'test row')}."
    if setting.task.weight is not None:
        yield f"Rows are weighted by {quoted(setting.task.weight)}."
    unbounded = cv.summary.drop_nulls("mean").filter(pl.col("lower").is_null())
    if unbounded.height:
        yield f"Some means have no interval: {why_no_bounds(unbounded['method'])}."
    if methods := {TITLES[method] for method in cv.summary.drop_nulls("lower")["method"] if method in TITLES}:
        yield f"Intervals and tests come from {joined(sorted(methods))}."
    if len(setting.features) > 1:
        yield "The best of several models owes a little to luck, so its score may be somewhat lower on new rows."
