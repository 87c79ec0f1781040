"""The report on a cross-validation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from plframe_eval import plot
from plframe_eval.diagnosis.class_counts import class_sizes, positive_share
from plframe_eval.diagnosis.naming import value_name
from plframe_eval.diagnosis.problem import Choice, choose
from plframe_eval.diagnosis.scored import Scored
from plframe_eval.errors import InputError, counted, public
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.frames import Frame
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import Chart, untitled
from plframe_eval.plot.parts.wording import in_sentence, level, number
from plframe_eval.reporting.measuring.calibration import expected_and_observed
from plframe_eval.reporting.measuring.evidence import MOST_DRAWN
from plframe_eval.reporting.page import Cell, CellTable, Figures, Report, Section, written
from plframe_eval.reporting.sections.calibration_section import calibration_section
from plframe_eval.reporting.sections.cautions import about_classes, about_raw_class_scores, about_values, comparable
from plframe_eval.reporting.sections.metric_section import about_drawn
from plframe_eval.reporting.sections.split_section import merged_audit, splits_section
from plframe_eval.reporting.sections.tables import comparison_table, metric_tables, model_cell
from plframe_eval.reporting.sections.validation_sections import horizon_section, importance_section, learning_section
from plframe_eval.reporting.sentences import joined, leader, quoted, ranked, ranking_metric, reason, verdicts
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.uncertainty.confidence import TITLES
from plframe_eval.uncertainty.spreads.spread import LEAST_UNITS
from plframe_eval.validation import CrossValidation

_MOST_CHOICES = 8


@public
def cv_report(
    cv: CrossValidation,
    *,
    title: str | None = None,
    audit: Frame | None = None,
    importance: Frame | None = None,
    learning_curve: Frame | None = None,
) -> Report:
    """One page on a cross-validation: the ranking, scores per split, the splits' audit, chosen parameters and curves.

    Parameters
    ----------
    cv
        A result of `cross_validate`. Its first metric ranks the models, and each is tested against the first model.
    title
        The page's heading.
    audit
        A result of `audit_split` on the same folds, whose checks join those that the cross-validation can make
        itself. It cannot know, for one, which groups a column of folds was meant to keep whole.
    importance, learning_curve
        Results of `cv.importance` and `pe.learning_curve`, which each add a section.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(100)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
    >>> cv = pe.cross_validate(frame, pe.Linear(), features=["x"], target="y", folds=pe.kfold(5), metrics="mae")
    >>> pe.cv_report(cv).title
    'Cross-validation of y'
    """
    if not isinstance(cv, CrossValidation):
        raise InputError(f"expected a result of cross_validate; got {type(cv).__name__}.")
    setting, checks = cv._setting, merged_audit(cv._setting.audit.table(), audit)
    task, first, ci = setting.task, ranking_metric(setting.metrics), setting.ci
    sizes = cv.scores.group_by("model", "metric").agg(pl.sum("n"))
    values = cv.summary.rename({"mean": "value"}).join(sizes, on=["model", "metric"], maintain_order="left")
    models = ranked(values, first)["model"].to_list()

    # The first model is the baseline, and the best must bear out its lead over every other.
    baselines = dict.fromkeys([next(iter(setting.features)), models[0]] if len(models) > 1 else [])
    tests = [cv.compare(baseline=baseline, metric=first) for baseline in baselines]
    summary = leader(values, first, ci, tests, "mean ")
    lead = f"Means over the splits with {level(ci)} intervals, best {in_sentence(first.name)} first."
    lead = " ".join([lead, *about_drawn(models, first)])
    palette, is_drawn = Palette.of(models[:MOST_DRAWN]), pl.col("model").is_in(models[:MOST_DRAWN])
    drawn = replace(cv, scores=cv.scores.filter(is_drawn), predictions=cv.predictions.filter(is_drawn))
    place = pl.col("model").replace_strict(models, range(len(models)))
    chart = untitled(plot.metrics(cv.summary.filter(is_drawn).sort(place, maintain_order=True)))
    parts: list[CellTable | Figures] = [*metric_tables(values, models, setting.metrics, palette), Figures([chart])]
    sections = [Section("Models", lead, parts, tables={"summary": cv.summary})]
    if tests:
        summary += verdicts(tests[0], first, ci)
        lead = f"Each model less {quoted(tests[0]['baseline'][0])}, on the splits that both scored. {_subject(cv)}"
        table = comparison_table(tests[0], first, ci, palette)
        sections.append(Section("Comparison", lead, [table], tables={"comparison": tests[0]}))
    lead = "Lines that rise and fall together show splits that are easier or harder for every model."
    sections.append(
        Section("Scores per split", lead, [Figures([untitled(plot.scores(drawn))])], tables={"scores": cv.scores})
    )
    sections += [
        horizon_section(drawn, first),
        importance_section(importance, models, palette, ci, len(setting.plan)),
        learning_section(learning_curve, palette),
    ]
    sections += [splits_section(setting.plan, checks), _parameters(cv, models, palette)]

    reading = {"sample_weight": task.weight, "pos_label": task.pos_label}
    # Repeats test a row again, which brings no more to go on.
    distinct = cv.predictions.unique(["model", "row"], keep="first", maintain_order=True)
    scored = Scored.of(distinct, task.target, "prediction", "model", reading)
    has_classes = task.is_binary or scored.has_classes
    lead = "Every prediction is from a model that did not see its row."
    lead += " Pooling the splits mixes models that may be calibrated differently." * has_classes
    choice = None
    if has_classes:
        rows = drawn.predictions, task.target, "prediction"
        choice = choose(*rows, task="binary" if task.is_binary else None, pos_label=task.pos_label)
    charts, lacking = _charts(drawn, choice)
    sections.append(Section("Out-of-fold predictions", lead, [Figures(charts, task.is_binary)] if charts else []))

    classes = class_sizes(scored, is_binary=task.is_binary) if has_classes else None
    warnings = [] if classes is None else list(about_classes(classes, values, task.target))
    trusted, calibration = list(setting.metrics), None
    if choice is not None and choice.task == "multiclass" and choice.predictions == "score":
        trusted = comparable(trusted)
        warnings += filter(None, [about_raw_class_scores([first])])
    warnings += about_values(values, trusted, classes, task.target)
    if classes is not None and choice is not None and choice.predictions == "probability":
        checked = _with_dependence(cv, distinct.filter(is_drawn), reading)
        calibration = expected_and_observed(checked, positive_share(classes))
    facts = [counted(setting.plan.height, "row"), counted(len(models), "model"), counted(len(setting.plan), "split")]
    heading = f"Cross-validation of {task.target}" if title is None else title
    sections = [Section("", summary=summary, warnings=list(_failures(cv))), *sections, Section("", warnings=warnings)]
    sections.append(calibration_section(calibration, models, is_weighted=task.weight is not None))
    return written(heading, facts, sections, [*_notes(cv), *lacking])


def _subject(cv: CrossValidation) -> str:
    """What the intervals and tests are about."""
    plan = cv._setting.plan
    if len(plan) == 1 or isinstance(plan[0].layout, Forward):
        return "The tests are of these fitted models: fitted on other rows, they could differ by more or less."
    return "The tests are of the ways of fitting, and so count the luck of the training rows too."


def _with_dependence(cv: CrossValidation, predictions: pl.DataFrame, reading: Mapping[str, Any]) -> Scored:
    """The predictions, with the groups and the time that a test of them must allow for.

    Where those are not known, the splits stand in for groups. A few splits say too little to doubt what the rows say.
    """
    together, options = cv._together, dict(reading)
    if together is None:
        has_many = predictions["split"].n_unique() >= LEAST_UNITS
        told = {"cluster": predictions["split"]} if has_many else {}
    else:
        told = {column.name: column.gather(predictions["row"]) for column in together}
    if "time" in told and told["time"].n_unique() < LEAST_UNITS:
        del told["time"]
    names = {argument: unused_name(argument, predictions.columns) for argument in told}
    predictions = predictions.with_columns(column.alias(names[argument]) for argument, column in told.items())
    if "cluster" in told:
        options |= {"ci": cv._setting.ci, "cluster": names["cluster"]}
    target = cv._setting.task.target
    scored = Scored.of(predictions, target, "prediction", "model", options, time=names.get("time"))
    return replace(scored, timed={argument: columns[0] for argument, columns in scored.carried.items()})


def _fitted_splits(cv: CrossValidation) -> dict[str, set[int]]:
    """For each model, the splits on which it was fitted."""
    models, fits = cv._setting.features, cv.timings
    if fits.is_empty():
        # A pickle of release 0.1.0 has no timings, and that release had no result with a failed fit.
        return {model: set(range(len(cv._setting.plan))) for model in models}
    return {model: set(fits.filter(pl.col("model") == model)["split"]) for model in models}


def _failures(cv: CrossValidation) -> Iterator[str]:
    """A warning for each model that lacks a fit on splits with test rows."""
    tested = {split.index for split in cv._setting.plan if split.size("test")}
    for model, splits in _fitted_splits(cv).items():
        if failed := sorted(tested - splits):
            which = f"split{'s' * (len(failed) > 1)} {joined(map(str, failed))}"
            effect = (
                "Its scores are of the other splits alone, so they are not like for like."
                if splits
                else "It has no scores."
            )
            count = f"{len(failed):,} of {counted(len(tested), 'split')}"
            yield f"Fitting {quoted(model)} failed or did not finish in {count} ({which}). {effect}"


def _parameters(cv: CrossValidation, models: list[str], palette: Palette) -> Section:
    rows = []
    for model in models:
        params = cv.params.filter(pl.col("model") == model)
        chosen, name = [one for one in params.get_columns()[2:] if one.count()], model_cell(model, palette)
        rows += [[name, Cell(one.name, style="words"), _choices(one, params["split"])] for one in chosen]
    header = [Cell("Model"), Cell("Parameter", style="words"), Cell("Chosen", style="words")]
    lead = "Each split chose on its own training rows. Where the choices vary, they may be about equally good."
    return Section(
        "Chosen parameters",
        lead,
        [CellTable(header, rows)] if rows else [],
        tables={"params": cv.params} if rows else {},
    )


def _choices(values: pl.Series, splits: pl.Series) -> Cell:
    counts = pl.DataFrame({"value": values, "split": splits}).group_by("value", maintain_order=True).agg("split")
    if counts.height > _MOST_CHOICES and values.dtype.is_numeric():
        least, *_, most = values.drop_nulls().sort()
        return Cell(f"from {number(least)} to {number(most)}", style="words")
    parts = []
    for value, chosen in sorted(counts.rows(), key=lambda row: -len(row[1]))[:_MOST_CHOICES]:
        listed = f"split{'s' * (len(chosen) > 1)} {joined(map(str, chosen))}"
        where = listed if len(chosen) <= 5 else f"{len(chosen)} splits"
        name = f"{value:.4g}" if isinstance(value, float) else value_name(value)
        parts.append(f"{name} in {'every split' if counts.height == 1 else where}")
    return Cell("; ".join(parts + ["and others"] * (counts.height > _MOST_CHOICES)), style="words")


def _charts(cv: CrossValidation, choice: Choice | None) -> tuple[list[Chart], list[str]]:
    """The charts of the predictions, and a note for any that they do not allow. Only classes have a `choice`."""
    setting, task = cv._setting, cv._setting.task
    rows = cv.predictions, task.target, "prediction"
    options: dict[str, Any] = {"by": "model", "sample_weight": task.weight, "pos_label": task.pos_label}
    if choice is None:
        if setting.query:
            return [], ["Left out: charts of the predictions, which only order the items of ranked lists."]
        return [plot.residuals(*rows, **options)], []
    fold = "split" if task.is_binary and 1 < len(setting.plan) <= 20 and cv.scores["model"].n_unique() <= 4 else None
    charts, notes = [plot.roc(*rows, fold=fold, **options), plot.pr(*rows, fold=fold, **options)], []
    if choice.obstacle:
        notes.append(f"Left out: the calibration chart, since {choice.obstacle}.")
    else:
        charts.append(plot.calibration(*rows, **options))
    if choice.task == "multiclass":
        charts.append(plot.confusion(*rows, **options))
    return charts, notes


def _notes(cv: CrossValidation) -> Iterator[str]:
    setting = cv._setting
    fitted = _fitted_splits(cv)
    undefined: dict[int, list[str]] = {}
    for model, name, count in cv.summary["model", "metric", "n_undefined"].iter_rows():
        failed = sum(1 for split in setting.plan if split.size("test") and split.index not in fitted[model])
        if count > failed:
            undefined.setdefault(count - failed, []).append(f"{in_sentence(name)} of {quoted(model)}")
    splits = counted(len(setting.plan), "split")
    for count, which in undefined.items():
        yield f"Undefined in {count} of {splits}, which the mean leaves out: {joined(which)}."
    predicted = dict(cv.predictions["model"].value_counts().iter_rows())
    tested = {model: sum(setting.plan[at].size("test") for at in indices) for model, indices in fitted.items()}
    if dropped := max(size - predicted.get(model, 0) for model, size in tested.items()):
        yield f"Dropped for a missing value: {counted(dropped, 'test row')}."
    if setting.task.weight is not None:
        yield f"Rows are weighted by {quoted(setting.task.weight)}."
    if (unbounded := cv.summary.filter(pl.col("mean").is_not_null(), pl.col("lower").is_null())).height:
        yield f"Some means have no interval: {reason(unbounded['method'])}."
    if methods := [TITLES[method] for method in cv.summary.drop_nulls("lower")["method"].unique() if method in TITLES]:
        yield f"Intervals and tests come from {joined(sorted(methods))}."
    if len(setting.features) > 1:
        yield "The best of several models owes a little to luck, so its score may be somewhat lower on new rows."
