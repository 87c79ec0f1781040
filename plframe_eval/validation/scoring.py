"""Metrics of held-out predictions: which a model can be asked for, and their values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.evaluation import evaluate
from plframe_eval.evaluation.options import pooled_beside_lists, uncut_notes
from plframe_eval.inputs.columns import Column, as_expr, name_of, unused_name
from plframe_eval.inputs.values import require_threshold
from plframe_eval.metrics.declaration import Metric, accepted_options, is_declared, shared_options
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.task import Task
from plframe_eval.models.learner import Output
from plframe_eval.models.predictor import LABELS, LOWER, PREDICTED_LABEL, PREDICTION, UPPER, prediction_schema

UNCUT = "unless it makes the labels for a label metric"
_EXTRAS = (PREDICTED_LABEL, LOWER, UPPER, LABELS)
_Reads: TypeAlias = Literal["prediction", "label", "range"]


class _Group(NamedTuple):
    """What the metrics that go into one call of `evaluate` have in common."""

    reads: _Reads
    as_numbers: bool
    cuts: bool
    has_lists: bool
    drops: bool


@dataclass(frozen=True)
class Scorer:
    """Some metrics, with the options under which they score predictions."""

    metrics: Sequence[Metric]
    task: Task
    threshold: float | None
    query: tuple[str, ...]
    measure: Callable[..., pl.DataFrame | pl.LazyFrame] = evaluate
    """What `scores` applies to each group of metrics. It takes `evaluate`'s arguments."""

    def check(self, outputs: Iterable[Output], rows: FitRows) -> None:
        """Refuse a metric that cannot judge predictions of these kinds."""
        if self.threshold is not None:
            require_threshold(self.threshold)
        if self.query and (problem := pooled_beside_lists(self.metrics)):
            raise InputError(problem)
        for output in outputs:
            for metric in self.metrics:
                self._check(metric, output)
            # Planning the queries reads nothing, and finds whatever else `evaluate` would refuse.
            empty = rows.table.source.lazy().select(map(as_expr, self.names)).clear()
            prediction = pl.lit(None, prediction_schema(self.task.class_names if output.by_class else ())[PREDICTION])
            target, made = as_expr(self.task.target), {PREDICTION: prediction}
            if PREDICTED_LABEL in output.extras:
                made[PREDICTED_LABEL] = target
            if output.by_class and self.task.classes:
                made[LABELS] = pl.concat_list(target)
            made |= dict.fromkeys([LOWER, UPPER], pl.lit(None, pl.Float64))
            names = {name: self._working(name) for name in made}
            empty = empty.with_columns(column.alias(names[name]) for name, column in made.items())
            list(self._results(empty, [names[PREDICTION]], None, names, None))

    def doubts(self) -> Iterator[str]:
        """A warning for each metric that is not cut at the threshold, and might seem to be."""
        return uncut_notes([] if self.threshold is None else self.metrics)

    def _check(self, metric: Metric, output: Output) -> None:
        gives_classes, gives_labels = output.by_class, PREDICTED_LABEL in output.extras
        task, name = self.task, show(metric.name)
        if "pos_label" in metric.options:
            raise InputError(f"{name} sets pos_label, but the model must know it too. Pass it beside target=.")
        if metric.per_query and not self.query:
            raise InputError(f"{name} scores one ranked list at a time. Pass query= to say whose list a row is in.")
        if metric.takes == "interval":
            if not {LOWER, LABELS} & set(output.extras):
                raise InputError(f"{name} needs a range for each row. Wrap the model in pe.Conformal.")
            if gives_classes and task.classes and (not is_declared(metric) or "level" in accepted_options(metric)):
                raise InputError(f"{name} needs a range of numbers, not sets of labels. Use interval_coverage.")
            return
        if task.is_multiclass and (needs_classes(metric) != gives_classes) and metric.takes is not None:
            kinds = ["one number per row", "a probability for each class"]
            raise InputError(
                f"{name} needs {kinds[not gives_classes]}, but the model predicts {kinds[gives_classes]}; the target "
                f"{show(task.target)} holds {listing(task.classes)}. Use another model or metric."
            )
        if output.scale == "score" and metric.takes == "probability":
            raise InputError(
                f"{name} needs probabilities, but the model has no predict_proba and gives the scores of its "
                "decision_function. Use roc_auc, or wrap it in pe.Calibrated."
            )
        if output.scale == "label" and metric.takes in ("score", "probability"):
            raise InputError(
                f"{name} needs a {metric.takes} for each row, but the model has neither predict_proba nor "
                "decision_function and gives only labels. Use a label metric, such as accuracy."
            )
        is_signed = task.is_binary and task.pos_label is None and task.classes[0] == -1
        if is_signed and gives_classes and metric.takes == "number":
            raise InputError(f"{name} would compare probabilities with labels of -1 and 1. Pass pos_label=1.")
        has_threshold = self.threshold is not None or metric.has_cut or gives_labels
        if metric.takes == "label" and not task.is_multiclass and not has_threshold:
            middle = 0 if output.scale == "score" else 0.5
            raise InputError(
                f"{name} needs labels, and the model predicts scores. Pass threshold= ({middle} for the more probable "
                "class), or let pe.Thresholded choose one."
            )
        if self.threshold is not None:
            task.require_two_classes()

    @property
    def option_columns(self) -> list[str]:
        """The columns that the metrics' options read."""
        return [name_of(column) for column in option_columns(self.metrics)]

    @property
    def names(self) -> list[str]:
        """What the metrics read beside the predictions."""
        return list(dict.fromkeys([*self.task.outcome, *self.query, *self.option_columns]))

    def scores(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        predictions: Sequence[str],
        *,
        by: str | None = None,
        extras: Mapping[str, str] | None = None,
        lists_within: str | None = None,
    ) -> pl.DataFrame:
        """`[by,] model, metric, value, n`, where `model` is the name of a prediction column.

        `extras` says where a model's other columns are, and `lists_within` parts each query's list.
        """
        results = self._results(frame, predictions, by, extras or {}, lists_within)
        tables = [one.collect() if isinstance(one, pl.LazyFrame) else one for one in results]
        return pl.concat(table.drop("n_queries") if "n_queries" in table.columns else table for table in tables)

    def _results(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        predictions: Sequence[str],
        by: str | None,
        extras: Mapping[str, str],
        within: str | None,
    ) -> Iterator[pl.DataFrame | pl.LazyFrame]:
        """A result for each group of metrics. An eager frame stays eager, which saves a thread and a query."""
        task, groups = self.task, dict[_Group, list[Metric]]()
        for metric in self.metrics:
            reads: _Reads = "range" if metric.takes == "interval" else "prediction"
            if PREDICTED_LABEL in extras and is_cut(metric):
                reads = "label"
            group = _Group(
                reads,
                as_numbers=task.pos_label is not None and metric.takes in ("number", "interval"),
                cuts=metric.takes == "label" and reads != "label" and not task.is_multiclass,
                has_lists=metric.per_query,
                drops=task.drops_missing and bool(metric.columns),
            )
            groups.setdefault(group, []).append(reading_table(metric))
        # Each group gets only the options that are its own, so no metric changes another.
        for group, metrics in groups.items():
            truth: Column = (as_expr(task.target) == task.classes[1]).cast(pl.Int8) if group.as_numbers else task.target
            given: dict[str, Any] = {name: name for name in predictions}
            if group.reads == "label":
                given = {name: self._labels(name, extras[PREDICTED_LABEL]) for name in predictions}
            elif group.reads == "range":
                truth, bounds = self._ranges(truth, extras)
                given = dict.fromkeys(predictions, bounds)
            yield self.measure(
                frame,
                truth,
                given,
                metrics=metrics,
                by=by,
                query=[*filter(None, [within]), *self.query] if group.has_lists else None,
                sample_weight=task.weight,
                missing="drop" if group.drops else "raise",
                **shared_options(metrics, threshold=self.threshold if group.cuts else None, pos_label=task.pos_label),
            )

    def _labels(self, prediction: str, label: str) -> Column:
        """A model's own labels. Where a search chose a model without any, they are made of the prediction."""
        task, own = self.task, as_expr(label)
        if task.is_multiclass:
            # As scores of 0 and 1, labels are averaged over the classes just as any other prediction is.
            marks = zip(task.classes, task.class_names, strict=True)
            scores = pl.struct((own == one).cast(pl.Float64).alias(name) for one, name in marks)
            return pl.when(own.is_null()).then(as_expr(prediction)).otherwise(scores)
        if self.threshold is None:
            return label
        negative, positive = map(pl.lit, task.classes)
        return own.fill_null(pl.when(as_expr(prediction) >= self.threshold).then(positive).otherwise(negative))

    def _ranges(self, truth: Column, extras: Mapping[str, str]) -> tuple[Column, dict[str, Column]]:
        """The truth and its bounds. A set of labels is a range as wide as the set is large, around 0 if it is right."""
        if LABELS not in extras:
            return truth, {LOWER: extras[LOWER], UPPER: extras[UPPER]}
        labels, target = as_expr(extras[LABELS]), as_expr(self.task.target)
        lower = labels.list.contains(target).not_().cast(pl.Float64)
        return target.is_null().cast(pl.Float64), {LOWER: lower, UPPER: lower + labels.list.len()}

    def beside_truth(self, made: pl.DataFrame, rows: FitRows) -> pl.DataFrame:
        """What `values` scores: the columns that the metrics read of these rows, and those that a model made."""
        return self.beside(pl.concat(rows.batches(self.names)), made)

    def beside(self, truth: pl.DataFrame, made: pl.DataFrame) -> pl.DataFrame:
        """As `beside_truth`, for a frame of `names`."""
        return truth.with_columns(one.alias(self._working(one.name)) for one in made)

    def values(self, frames: Sequence[pl.DataFrame]) -> list[float | None]:
        """The value of the only metric on each frame."""
        by = self._working("trial")
        numbers = pl.Series(by, np.arange(len(frames), dtype=np.int32).repeat([frame.height for frame in frames]))
        frame = pl.concat(frames).with_columns(numbers)
        extras = {name: self._working(name) for name in _EXTRAS if self._working(name) in frame.columns}
        return self.scores(frame, [self._working(PREDICTION)], by=by, extras=extras)["value"].to_list()

    def _working(self, name: str) -> str:
        return unused_name(name, self.names)


def is_cut(metric: Metric) -> bool:
    """Whether the metric needs labels, and has no threshold of its own to make them."""
    return metric.takes == "label" and not metric.has_cut


def option_columns(metrics: Sequence[Metric]) -> list[Column]:
    """The columns that the metrics' options read. An expression reads only its own row, like a feature."""
    return [_in_table(metric, option, column) for metric in metrics for option, column in metric.columns.items()]


def reading_table(metric: Metric) -> Metric:
    """The metric, with each option that is a column read from where `option_columns` puts it."""
    columns = {option: as_expr(name_of(_in_table(metric, option, one))) for option, one in metric.columns.items()}
    return replace(metric, options={**metric.options, **columns}) if columns else metric


def _in_table(metric: Metric, option: str, column: Column) -> Column:
    return (
        name_of(column)
        if isinstance(column, str) or column.meta.is_column()
        else column.alias(f"{metric.name}_{option}")
    )


def needs_of(metrics: Sequence[Metric], query: Sequence[Column]) -> Needs:
    classes, scored = any(map(needs_classes, metrics)), tuple(option_columns(metrics))
    return Needs(streams=True, classes=classes, features=False, columns=tuple(query), scored=scored)


def needs_classes(metric: Metric) -> bool:
    return metric.takes in ("label", "score", "probability") and not metric.per_query
