"""What kind of problem a frame's columns pose, and the metrics that suit it. Nothing ambiguous is guessed.

This is for any call in which the user names no metrics. A `Request` holds the checked columns: the truth,
and each model's predictions, which are one column or a mapping of *scores by class*. A metric's `takes` says what kind
of prediction it reads, such as "label" or "number"; it is None for a user's function that does not say.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, TypeAlias, cast, get_args

import polars as pl

from plframe_eval.engine.request import Fields, Models, Request
from plframe_eval.errors import InputError, keyword, listing, require_choice, show
from plframe_eval.inputs.class_scores import pair_labels, positive_position
from plframe_eval.inputs.classes import SUM_TOLERANCE, ClassScores
from plframe_eval.inputs.columns import Column, name_of
from plframe_eval.inputs.frames import Frame, deferred, streamed
from plframe_eval.inputs.labels import Label, is_text, may_have_fraction, require_label_type
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, accepted_options, shared_options

TaskName: TypeAlias = Literal["binary", "multiclass", "regression"]
Problem: TypeAlias = TaskName | Literal["multilabel", "ranking", "results"]
"""The tasks that can be named, and those that the columns, `query=` or `y_true=None` always make plain."""
Predictions: TypeAlias = Literal["probability", "score", "label", "number", "range", "result"]

_QUANTILE_LEVEL = re.compile(r"0\.\d*[1-9]\d*")
NAMING_METRICS = 'metrics=, such as "accuracy" for classes or "rmse" for quantities'
_ARE_LABELS = "the predictions are labels"
_AT_THRESHOLD = ["accuracy", "precision", "recall", "f1"]
_METRICS: dict[tuple[Problem, Predictions], list[str]] = {
    ("binary", "probability"): ["roc_auc", "average_precision", "log_loss", "brier"],
    ("binary", "score"): ["roc_auc", "average_precision"],
    ("binary", "label"): ["balanced_accuracy", *_AT_THRESHOLD, "mcc"],
    ("multiclass", "probability"): ["roc_auc", "log_loss", "accuracy", "balanced_accuracy", "f1"],
    # Adding a number to all of a row's logits changes no prediction, but moves a metric that compares rows.
    ("multiclass", "score"): ["accuracy", "balanced_accuracy", "f1", "roc_auc"],
    ("multiclass", "label"): ["accuracy", "balanced_accuracy", "f1", "mcc"],
    ("regression", "number"): ["rmse", "mae", "r2"],
    ("multilabel", "score"): ["average_precision", "roc_auc"],
    ("multilabel", "label"): ["f1", "jaccard", "hamming_loss", "accuracy"],
    ("ranking", "score"): ["ndcg@10", "recall@10", "precision@10", "mrr@10"],
    ("results", "result"): ["mean"],
    ("results", "score"): ["flag_rate"],
    ("results", "label"): ["pass@1"],
}


@dataclass(frozen=True)
class Choice:
    """A frame's task, and the metrics and options for `evaluate` that suit it. The first metric ranks the models."""

    task: Problem
    predictions: Predictions
    metrics: Sequence[Metric] = ()
    threshold: float | None = None
    average: str | None = None
    assumes_threshold: bool = False
    """Whether the user gave no threshold, so that any is our own choice."""
    obstacle: str = ""
    """Why predictions of classes are not taken for probabilities, if they are not."""
    least_prediction: float | None = None
    """If the truth looks like counts, being whole numbers from near 0 up: the least prediction of any model."""

    @property
    def table_metrics(self) -> list[Metric]:
        """The metrics for a table. Unlike a report, it cannot say which threshold was assumed, so none may be."""
        is_assumed = self.assumes_threshold and self.threshold is not None
        return [metric for metric in self.metrics if not (is_assumed and metric.takes == "label")]

    def threshold_for(self, metric: Metric) -> float | None:
        """The metric's threshold. A user's metric that does not say what it takes gets the scores as they are."""
        is_undeclared = metric.takes is None and "threshold" not in accepted_options(metric)
        return None if is_undeclared else self.threshold


@dataclass(frozen=True)
class _Contents:
    """A summary of a column's values, missing ones aside."""

    name: str
    dtype: pl.DataType
    ends: frozenset[Any]
    """The least and the greatest."""
    has_more: bool
    """Whether any value lies between the ends."""
    has_fractions: bool

    @property
    def is_numeric(self) -> bool:
        return self.dtype.is_numeric()

    @property
    def is_in_unit(self) -> bool:
        """Whether all its values are from 0 to 1."""
        return not is_text(self.dtype) and all(0 <= end <= 1 for end in self.ends)


def choose(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    task: TaskName | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    threshold: float | None = None,
    pos_label: Label | None = None,
    has_query: bool = False,
    takes_task: bool = True,
) -> Choice:
    """Settle the task in a streaming pass or two, and fill in what was not given.

    Binary probabilities get the threshold 0.5. Raw scores get none, and so no label metrics. Where the task is unclear,
    a caller that `takes_task` is asked for it, and any other for its metrics.
    """
    if task is not None:
        require_choice("task", task, get_args(TaskName))
    asked = [] if metrics is None else resolve_metrics(metrics)
    takes = {metric.takes for metric in asked}
    request = Request.of(frame, y_true, y_score, missing="drop", metrics=asked)
    with naming_damaged_files(request.query):
        if not request.has_truth:
            choice = _of_results(task, threshold, has_query=has_query)
        elif has_query or request.dtype(request.truth) in (pl.List, pl.Array):
            choice = _of_lists(request, task, threshold, has_query=has_query)
        elif request.by_class:
            choice = _of_class_scores(request, task, takes, threshold, pos_label)
        else:
            choice = _of_single_columns(request, task, takes - {None}, threshold, pos_label, takes_task=takes_task)
    return replace(choice, metrics=asked or resolve_metrics(usual_metrics(choice)))


def with_usual_metrics(request: Request) -> Request:
    """A request that names no metrics, with those that suit its rows and with any `average` that they need."""
    if of_ranges := _metrics_of_ranges(request):
        return replace(request, metrics=resolve_metrics(of_ranges))
    options = request.options
    threshold = options["threshold"]
    if isinstance(threshold, Mapping):
        threshold = next((cut for cut in threshold.values() if cut is not None), None)
    choice = choose(
        request.query,
        request.truth,
        request.models,
        threshold=threshold,
        pos_label=options["pos_label"],
        has_query=bool(request.units["query"]),
        takes_task=False,
    )
    metrics = choice.table_metrics
    average = shared_options(metrics, average=choice.average) if options["average"] is None else {}
    return replace(request, metrics=metrics, options={**options, **average})


def on_usual_metrics(
    request: Request, fields: Fields, result: Callable[[Request], pl.DataFrame | pl.LazyFrame]
) -> pl.DataFrame | pl.LazyFrame:
    """The `result`, which has these `fields`, of a request that names no metrics. A lazy one chooses when it is run."""
    if not request.is_lazy:
        return result(with_usual_metrics(request))
    schema = request.result(fields, lambda _: ()).collect_schema()
    return deferred(lambda: result(with_usual_metrics(request)).lazy().collect(), schema)


def positive_of(scores: object, pos_label: Label | None) -> tuple[Any, Any] | None:
    """The positive class's scores and the other's, if there are just two and it is known which is which."""
    if not isinstance(scores, Mapping) or len(scores) != 2 or (labels := pair_labels(scores)) is None:
        return None
    if (position := positive_position(scores, labels, pos_label)) is None:
        return None
    columns = list(scores.values())
    return columns[position], columns[1 - position]


def usual_metrics(choice: Choice) -> list[str]:
    """The names of the metrics that suit the task and the predictions, with those of labels if there is a threshold."""
    usual = _METRICS[choice.task, choice.predictions]
    if choice.threshold is not None and choice.task == "binary":
        return usual + _AT_THRESHOLD
    if choice.threshold is not None and (choice.task, choice.predictions) == ("multilabel", "score"):
        return usual + _METRICS["multilabel", "label"]
    return usual


def _metrics_of_ranges(request: Request) -> list[str]:
    """The usual metrics if the names of the models' columns show ranges or quantiles of a number, and else none."""
    models = request.models.values()
    if not (request.dtype(request.truth).is_numeric() and all(isinstance(scores, Mapping) for scores in models)):
        return []
    names = {str(name) for scores in models for name in cast("Mapping[Any, Any]", scores)}
    if names == {"lower", "upper"}:
        return ["interval_coverage", "interval_width"]
    return ["pinball"] if all(map(_QUANTILE_LEVEL.fullmatch, names)) else []


def _of_results(task: TaskName | None, threshold: float | None, *, has_query: bool) -> Choice:
    """The choice without a truth: for samples that passed or failed, scores that are cut, or else scored results."""
    if task is not None:
        raise InputError(f"{keyword('task')} says what the truth is, and none was given. Leave it out.")
    predictions: Predictions = "label" if has_query else "result" if threshold is None else "score"
    return Choice("results", predictions, threshold=threshold)


def _of_lists(request: Request, task: TaskName | None, threshold: float | None, *, has_query: bool) -> Choice:
    """The choice for ranked lists, or for a truth that lists several labels a row."""
    if task is not None:
        which = keyword("query") if has_query else f"the lists of labels in {show(name_of(request.truth))}"
        raise InputError(f"{keyword('task')} does not apply to {which}. Leave it out.")
    if has_query:
        return Choice("ranking", "score", threshold=threshold)
    return Choice("multilabel", "score" if request.by_class else "label", threshold=threshold, average="macro")


def _of_class_scores(
    request: Request, task: TaskName | None, takes: set[Any], threshold: float | None, pos_label: Label | None
) -> Choice:
    """The choice where a model has several columns: scores by class, or for the metrics of ranges their bounds."""
    if takes and takes <= {"number", "interval"} and task in (None, "regression") and threshold is None:
        return Choice("regression", "range")
    models = request.models.values()
    is_pair = task != "multiclass" and all(positive_of(scores, pos_label) for scores in models)
    is_mixed = any(isinstance(scores, pl.Expr) for scores in models)
    if is_mixed or task == "regression" or (task == "binary" and not is_pair):
        raise InputError("scores by class are for the multiclass task, and every model must have them.")
    _refuse_binary_options(pos_label=None if is_pair else pos_label, threshold=threshold)
    obstacle = _obstacle_by_class(request)
    predictions: Predictions = "score" if obstacle else "probability"
    average = None if is_pair else "macro"
    return Choice("multiclass", predictions, average=average, assumes_threshold=True, obstacle=obstacle)


def _of_single_columns(
    request: Request,
    task: TaskName | None,
    takes: set[Any],
    threshold: float | None,
    pos_label: Label | None,
    *,
    takes_task: bool,
) -> Choice:
    """The choice where each model has one column. `takes` has what the metrics that were asked for read."""
    if task not in (None, "binary"):
        _refuse_binary_options(pos_label=pos_label, threshold=threshold)
    truth, *scores = _contents(request)
    if task is None:
        task = (
            _task_of(truth, scores, takes, takes_task=takes_task)
            if pos_label is None and threshold is None
            else "binary"
        )
    if task == "multiclass":
        return Choice(task, "label", average="macro", assumes_threshold=True, obstacle=_ARE_LABELS)
    if task == "regression":
        # Counts are whole numbers that start near 0, as years and prices do not.
        is_count = truth.is_numeric and truth.has_more and not truth.has_fractions and 0 <= min(truth.ends) < 10
        ends = [end for score in scores if score.is_numeric for end in score.ends] if is_count else []
        return Choice(task, "number", assumes_threshold=True, least_prediction=min(ends, default=None))

    assumes_threshold = threshold is None
    predictions = _binary_predictions(truth, scores, pos_label, has_threshold=not assumes_threshold)
    obstacle = _ARE_LABELS if predictions == "label" else ""
    if predictions == "score":
        obstacle = _obstacle(dict(zip(request.models, scores, strict=True)))
    if assumes_threshold and predictions != "label" and all(score.is_in_unit for score in scores):
        threshold = 0.5
    return Choice(task, predictions, threshold=threshold, assumes_threshold=assumes_threshold, obstacle=obstacle)


def _refuse_binary_options(**options: object) -> None:
    """Refuse the first of these options that was given, in a problem that is not binary."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{keyword(name)} is for two classes and one score per row. Leave it out.")


def _task_of(truth: _Contents, scores: Sequence[_Contents], takes: set[Any], *, takes_task: bool) -> TaskName:
    """The task that the columns and the kinds of metric leave no doubt of. Otherwise it asks the user to name one."""
    if takes == {"number"}:
        return "regression"
    columns = [truth, *scores]
    any_task = f'{keyword("task", "binary")}, "multiclass" or "regression"' if takes_task else NAMING_METRICS
    as_quantities = keyword("task", "regression") if takes_task else 'metrics= such as "rmse"'
    if all(is_text(column.dtype) for column in columns):
        classes = {end for column in columns for end in column.ends}
        return "multiclass" if len(classes) > 2 or any(column.has_more for column in columns) else "binary"
    has_two = not truth.has_more
    needs_no_pos_label = truth.ends <= {0, 1} or truth.ends <= {-1, 1}
    only = f"{show(truth.name)} holds only {listing(sorted(truth.ends))}"
    if has_two and (needs_no_pos_label or not truth.is_numeric or takes):
        if truth.is_numeric and not takes and len(truth.ends) == 1 and not all(score.is_in_unit for score in scores):
            refuse_to_guess(only, any_task)
        return "binary"
    if not truth.is_numeric:
        raise InputError(
            f"{show(truth.name)} holds more than two classes, so one number per row cannot score it. "
            "Pass predicted labels, or a score for each class."
        )
    if takes == {"label"}:
        return "multiclass"
    if has_two and not truth.has_fractions:
        options = " or ".join(keyword("pos_label", end) for end in sorted(truth.ends))
        refuse_to_guess(only, f"{options}, or {as_quantities}")
    if truth.has_fractions or all(score.has_fractions and not score.is_in_unit for score in scores):
        return "regression"
    refuse_to_guess(f"{show(truth.name)} holds whole numbers from {min(truth.ends)} to {max(truth.ends)}", any_task)


def refuse_to_guess(reason: str, advice: str) -> NoReturn:
    """Ask the user to say what the task is."""
    raise InputError(f"cannot tell whether to judge classes or quantities: {reason}. Pass {advice}.")


def _binary_predictions(
    truth: _Contents, scores: Sequence[_Contents], pos_label: Label | None, *, has_threshold: bool
) -> Predictions:
    """Whether the models of a binary problem all give labels, all give probabilities, or must be read as scores."""

    def holds_labels(score: _Contents) -> bool:
        """Whether the column holds no numbers, or only the two classes' own."""
        classes = truth.ends | score.ends | {1 if pos_label is None else pos_label}
        return not score.is_numeric or not (has_threshold or score.has_more or score.has_fractions or len(classes) > 2)

    labelled = list(filter(holds_labels, scores))
    if len(labelled) == len(scores) and not has_threshold:
        return "label"
    if not labelled:
        return "probability" if all(score.is_in_unit for score in scores) else "score"
    # Beside scores, a label can stand for a score only if the positive one is the higher.
    is_lower = not is_text(truth.dtype) and pos_label in truth.ends and pos_label != max(truth.ends)
    for score in labelled:
        if is_text(score.dtype) or is_lower:
            raise InputError(
                f"{show(score.name)} holds predicted labels, where scores are needed. Evaluate it on its own "
                "and without a threshold, or make it a column that is true for the positive class."
            )
    return "score"


def _contents(request: Request) -> list[_Contents]:
    """The contents of the truth and of each model's one column, in two passes. Distinct values would take memory."""
    columns = [request.values(cast(pl.Expr, column)) for column in (request.truth, *request.models.values())]
    known = list(map(_comparable, columns))
    ends = _aggregated(request, ([column.min(), column.max()] for column in known))
    flags = []
    for values, column, (least, most) in zip(columns, known, ends, strict=True):
        has_more = column.is_between(pl.lit(least), pl.lit(most), "none").any() if least != most else pl.lit(False)
        flags.append([has_more, (column != column.floor()).any() if may_have_fraction(values.dtype) else pl.lit(False)])
    return [
        _Contents(values.name, values.dtype, frozenset(pair) - {None}, *answers)
        for values, pair, answers in zip(columns, ends, _aggregated(request, flags), strict=True)
    ]


def _comparable(values: Values) -> pl.Expr:
    """The column as text or as numbers that can be compared and rounded, with null for NaN."""
    if values.dtype != pl.Null:
        require_label_type(values)
    # Polars' floor leaves a Float16 as it is.
    wider = {pl.Boolean(): pl.Int8(), pl.Float16(): pl.Float32()}.get(values.dtype, values.dtype)
    return pl.when(~values.is_missing).then(values.expr.cast(pl.String if is_text(values.dtype) else wider))


def _aggregated(request: Request, lists: Iterable[Iterable[pl.Expr]]) -> list[list[Any]]:
    """The values of several lists of aggregates, from one streaming pass over the rows."""
    row = streamed(request.query.select(_numbered(pl.struct(_numbered(aggregates)) for aggregates in lists))).row(0)
    return [list(fields.values()) for fields in row]


def _numbered(columns: Iterable[pl.Expr]) -> list[pl.Expr]:
    """The columns, named by their positions so that no two names collide."""
    return [column.alias(str(at)) for at, column in enumerate(columns)]


def _obstacle(scores: Mapping[str, _Contents]) -> str:
    """What keeps these models' binary predictions from being probabilities."""
    for model, score in scores.items():
        if score.is_numeric and not score.is_in_unit:
            return _outside(model, min(score.ends), max(score.ends))
    labelled = [model for model, score in scores.items() if not (score.has_fractions or score.has_more)]
    return f"the predictions of {listing(labelled)} are labels"


def _obstacle_by_class(request: Request) -> str:
    """What keeps scores by class from being probabilities; empty if nothing does."""
    aggregates = []
    for scores in request.models.values():
        matrix = request.survey.plain_rows(ClassScores(request.truth, scores, None, "drop")).matrix
        of_rows = matrix.least, matrix.most, matrix.total
        least, most, total = (column.cast(pl.Float64).fill_nan(None) for column in of_rows)
        aggregates.append([least.min(), most.max(), total.min(), total.max()])
    for model, (lowest, highest, *sums) in zip(request.models, _aggregated(request, aggregates), strict=True):
        if None in sums:
            continue
        if lowest < 0 or highest > 1:
            return _outside(model, lowest, highest)
        if wrong := [total for total in sums if not 1 - SUM_TOLERANCE <= total <= 1 + SUM_TOLERANCE]:
            return (
                f"the class scores of {show(model)} sum to {wrong[0]:.6g} in a row, and probabilities must sum to 1 "
                f"within {SUM_TOLERANCE}. If they were rounded, divide them by their sum"
            )
    return ""


def _outside(model: str, least: float, most: float) -> str:
    """Why a model whose scores reach from `least` to `most` gives no probabilities."""
    return f"{show(model)} has scores outside 0 to 1, such as {least if least < 0 else most}"
