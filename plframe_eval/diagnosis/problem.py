"""What kind of problem a frame's columns pose, and the metrics that suit it. Nothing ambiguous is guessed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeAlias, get_args

import polars as pl

from plframe_eval.engine.request import Models, Request
from plframe_eval.errors import InputError, keyword, listing, require_choice, show
from plframe_eval.inputs.class_scores import pair_labels, positive_position
from plframe_eval.inputs.classes import SUM_TOLERANCE, ClassScores
from plframe_eval.inputs.columns import Column, name_of
from plframe_eval.inputs.frames import Frame, streamed
from plframe_eval.inputs.labels import Label, is_text, require_label_type
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, accepted_options

TaskName: TypeAlias = Literal["binary", "multiclass", "regression"]
Problem: TypeAlias = TaskName | Literal["multilabel", "ranking"]
"""The tasks that can be named, and those that the columns or `query=` always make plain."""
Predictions: TypeAlias = Literal["probability", "score", "label", "number", "range"]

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
}


@dataclass(frozen=True)
class Choice:
    """A frame's task, and the metrics and options for `evaluate` that suit it. The first metric ranks the models."""

    task: Problem
    predictions: Predictions
    metrics: Sequence[Metric]
    threshold: float | None
    average: str | None
    assumes_threshold: bool = False
    obstacle: str = ""
    """Why predictions of classes are not taken for probabilities, if they are not."""
    least_prediction: float | None = None
    """If the truth looks like counts, being whole numbers from near 0 up: the least prediction of any model."""

    def threshold_for(self, metric: Metric) -> float | None:
        """The metric's threshold. An own metric that does not say what it takes gets the scores as they are."""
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
    has_fractions: bool

    @property
    def is_numeric(self) -> bool:
        return self.dtype.is_numeric()

    @property
    def is_standard(self) -> bool:
        """Whether it holds labels that need no `pos_label`."""
        return not self.has_more and (self.ends <= {0, 1} or self.ends <= {-1, 1})

    @property
    def is_count(self) -> bool:
        """Whether it holds whole numbers that start near 0."""
        return self.is_numeric and self.has_more and not self.has_fractions and 0 <= min(self.ends) < 10

    @property
    def is_in_unit(self) -> bool:
        return not is_text(self.dtype) and all(0 <= end <= 1 for end in self.ends)


def choose(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    task: TaskName | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    threshold: float | None = None,
    pos_label: Label | None = None,
    has_query: bool = False,
) -> Choice:
    """Settle the task in a streaming pass or two, and fill in what was not given.

    Binary probabilities get the threshold 0.5. Raw scores get none, and so no label metrics.
    """
    if task is not None:
        require_choice("task", task, get_args(TaskName))
    asked = None if metrics is None else resolve_metrics(metrics)
    request = Request.of(frame, y_true, y_score, missing="drop", metrics=asked or [])
    by_class = [scores for scores in request.models.values() if isinstance(scores, Mapping)]
    columns = [scores for scores in request.models.values() if not isinstance(scores, Mapping)]
    takes = {metric.takes for metric in asked or []}
    if has_query or request.survey.dtype(request.truth) == pl.List:
        return _of_lists(request, asked, task, threshold, has_query=has_query)
    if by_class and takes and takes <= {"number", "interval"} and task in (None, "regression") and threshold is None:
        return Choice("regression", "range", asked or [], None, None)
    binary_options = [name for name, one in [("pos_label", pos_label), ("threshold", threshold)] if one is not None]
    is_pair = task != "multiclass" and not columns and all(positive_of(scores, pos_label) for scores in by_class)
    if is_pair and pos_label is not None:
        binary_options.remove("pos_label")
    if by_class and (columns or task == "regression" or (task == "binary" and not is_pair)):
        raise InputError("scores by class are for the multiclass task, and every model must have them.")
    if binary_options and (by_class or task not in (None, "binary")):
        raise InputError(f"{keyword(binary_options[0])} is for two classes and one score per row. Leave it out.")

    predictions: Predictions
    obstacle, given = "", threshold
    with naming_damaged_files(request.query):
        if by_class:
            obstacle = _obstacle_by_class(request)
            task, predictions = "multiclass", "score" if obstacle else "probability"
        else:
            truth, *scores = _contents(request, [request.truth, *columns])
            task = task or ("binary" if binary_options else _task_of(truth, scores, asked or []))
            predictions = "number" if task == "regression" else "label"
    if task == "binary":
        predictions = _binary_predictions(truth, scores, pos_label, has_threshold=threshold is not None)
        if threshold is None and predictions != "label" and all(one.is_in_unit for one in scores):
            threshold = 0.5
        if predictions == "score":
            obstacle = _obstacle(dict(zip(request.models, scores, strict=True)))
    if predictions == "label":
        obstacle = "the predictions are labels"
    usual = _METRICS[task, predictions] + _AT_THRESHOLD * (threshold is not None)
    average = "macro" if task == "multiclass" and not is_pair else None
    chosen = asked or resolve_metrics(usual)
    least = None
    if task == "regression" and truth.is_count:
        least = min((min(one.ends) for one in scores if one.ends and one.is_numeric), default=None)
    return Choice(task, predictions, chosen, threshold, average, given is None, obstacle, least)


def positive_of(scores: object, pos_label: Label | None) -> tuple[Any, Any] | None:
    """The positive class's scores and the other's, if there are just two and it is known which is which."""
    if not isinstance(scores, Mapping) or len(scores) != 2 or (labels := pair_labels(scores)) is None:
        return None
    if (position := positive_position(scores, labels, pos_label)) is None:
        return None
    columns = list(scores.values())
    return columns[position], columns[1 - position]


def _of_lists(
    request: Request, asked: list[Metric] | None, task: TaskName | None, threshold: float | None, *, has_query: bool
) -> Choice:
    """The choice for ranked lists, or for a truth that lists several labels a row."""
    if task is not None:
        which = keyword("query") if has_query else f"the lists of labels in {show(name_of(request.truth))}"
        raise InputError(f"{keyword('task')} does not apply to {which}. Leave it out.")
    problem: Problem = "ranking" if has_query else "multilabel"
    predictions: Predictions = "score" if has_query or request.by_class else "label"
    usual = _METRICS[problem, predictions]
    if threshold is not None and not has_query and request.by_class:
        usual = [*usual, *_METRICS[problem, "label"]]
    return Choice(problem, predictions, asked or resolve_metrics(usual), threshold, None if has_query else "macro")


def _task_of(truth: _Contents, scores: Sequence[_Contents], asked: Sequence[Metric]) -> TaskName:
    takes = {metric.takes for metric in asked} - {None}
    has_two = not truth.has_more
    if takes == {"number"}:
        return "regression"
    if is_text(truth.dtype) and all(is_text(one.dtype) for one in scores):
        classes = truth.ends.union(*(one.ends for one in scores))
        return "binary" if len(classes) <= 2 and not any(one.has_more for one in (truth, *scores)) else "multiclass"
    if truth.is_standard or (has_two and (not truth.is_numeric or takes - {"number"})):
        if truth.is_numeric and not takes and len(truth.ends) == 1 and not all(one.is_in_unit for one in scores):
            _refuse(f"{show(truth.name)} holds only {listing(truth.ends)}")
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
        _refuse(f"{show(truth.name)} holds only {listing(sorted(truth.ends))}", f"{options}, or ")
    if truth.has_fractions or all(one.has_fractions and not one.is_in_unit for one in scores):
        return "regression"
    _refuse(f"{show(truth.name)} holds whole numbers from {min(truth.ends)} to {max(truth.ends)}")


def _refuse(found: str, advice: str = "") -> NoReturn:
    tasks = keyword("task", "regression") if advice else f'{keyword("task", "binary")}, "multiclass" or "regression"'
    raise InputError(f"cannot tell whether to judge classes or quantities: {found}. Pass {advice}{tasks}.")


def _binary_predictions(
    truth: _Contents, scores: Sequence[_Contents], pos_label: Label | None, *, has_threshold: bool
) -> Predictions:
    def holds_labels(one: _Contents) -> bool:
        if not one.is_numeric:
            return True
        classes = truth.ends | one.ends | {1 if pos_label is None else pos_label}
        return not (has_threshold or one.has_more or one.has_fractions) and len(classes) <= 2

    labelled = [one for one in scores if holds_labels(one)]
    if len(labelled) == len(scores) and not has_threshold:
        return "label"
    if not labelled:
        return "probability" if all(one.is_in_unit for one in scores) else "score"
    # Beside scores, a label can stand for a score only if the positive one is the higher.
    is_lower = not is_text(truth.dtype) and pos_label in truth.ends and pos_label != max(truth.ends)
    for one in labelled:
        if is_text(one.dtype) or is_lower:
            raise InputError(
                f"{show(one.name)} holds predicted labels, where scores are needed. Evaluate it on its own "
                "and without a threshold, or make it a column that is true for the positive class."
            )
    return "score"


def _contents(request: Request, columns: Sequence[pl.Expr]) -> list[_Contents]:
    """Each column's least and greatest value, and whether any lies between. Distinct values would take memory."""
    given = [Values(name_of(one), one, request.survey.dtype(one), Reducer()) for one in columns]
    known, summary = [], []
    for at, values in enumerate(given):
        if values.dtype != pl.Null:
            require_label_type(values)
        plain = values.expr.cast(pl.String) if is_text(values.dtype) else values.expr
        # Polars' floor leaves a Float16 as it is.
        wider = {pl.Boolean(): pl.Int8(), pl.Float16(): pl.Float32()}.get(values.dtype)
        known.append(pl.when(~values.is_missing).then(plain if wider is None else plain.cast(wider)))
        may_have_fraction = values.dtype.is_float() or values.dtype.is_decimal()
        fraction = (known[at] != known[at].floor()).any() if may_have_fraction else pl.lit(False)
        summary += [one.alias(f"{at} {n}") for n, one in enumerate([known[at].min(), known[at].max(), fraction])]
    row = streamed(request.query.select(summary)).row(0)
    found = [row[3 * at : 3 * at + 3] for at in range(len(given))]
    between = [
        (one.is_between(pl.lit(least), pl.lit(most), "none").any() if least != most else pl.lit(False)).alias(str(at))
        for at, (one, (least, most, _)) in enumerate(zip(known, found, strict=True))
    ]
    more = streamed(request.query.select(between)).row(0)
    return [
        _Contents(values.name, values.dtype, frozenset({least, most} - {None}), has_more, has_fractions)
        for values, (least, most, has_fractions), has_more in zip(given, found, more, strict=True)
    ]


def _obstacle(scores: Mapping[str, _Contents]) -> str:
    """What keeps these models' binary predictions from being probabilities."""
    for model, one in scores.items():
        if one.is_numeric and not one.is_in_unit:
            return _outside(model, min(one.ends), max(one.ends))
    labelled = [model for model, one in scores.items() if not (one.has_fractions or one.has_more)]
    return f"the predictions of {listing(labelled)} are labels"


def _outside(model: str, least: float, most: float) -> str:
    return f"{show(model)} has scores outside 0 to 1, such as {least if least < 0 else most}"


def _obstacle_by_class(request: Request) -> str:
    """What keeps scores by class from being probabilities; empty if nothing does."""
    summaries = []
    for at, scores in enumerate(request.models.values()):
        assert isinstance(scores, Mapping)
        matrix = request.survey.plain_rows(ClassScores(request.truth, scores, None, "drop")).scores
        assert matrix is not None
        least, most, total = (one.cast(pl.Float64).fill_nan(None) for one in (matrix.least, matrix.most, matrix.total))
        ends = least.min(), most.max(), total.min(), total.max()
        summaries.append(pl.struct(one.alias(str(n)) for n, one in enumerate(ends)).alias(str(at)))
    for model, found in zip(request.models, streamed(request.query.select(summaries)).row(0), strict=True):
        least, most, *sums = found.values()
        if None in sums:
            continue
        if least < 0 or most > 1:
            return _outside(model, least, most)
        if strays := [total for total in sums if not 1 - SUM_TOLERANCE <= total <= 1 + SUM_TOLERANCE]:
            return (
                f"the class scores of {show(model)} sum to {strays[0]:.6g} in a row, and probabilities must sum to 1 "
                f"within {SUM_TOLERANCE}. If they were rounded, divide them by their sum"
            )
    return ""
