"""Metrics of held-out predictions: which a model can be asked for, and their values."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.columns import Column, as_expr, unused_name
from plframe_eval.inputs.values import require_threshold
from plframe_eval.metrics.declaration import Metric, shared_options
from plframe_eval.models.data.fit_rows import Rows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.task import Task, prediction_dtype
from plframe_eval.models.learner import Learner, Output
from plframe_eval.models.predictor import Predictor


@dataclass(frozen=True)
class Scorer:
    metrics: Sequence[Metric]
    task: Task
    threshold: float | None
    query: tuple[str, ...]

    def check(self, learners: Iterable[Learner[Predictor]], rows: Rows) -> None:
        """Refuse a metric that cannot judge what these models predict."""
        task = self.task
        if self.threshold is not None:
            require_threshold("threshold=", self.threshold)
        kinds = dict.fromkeys(
            (final._predicts_classes(), final._output(), chooses)
            for learner in learners
            for chooses in [learner._chooses_threshold()]
            for final in learner._finals()
        )
        for gives_classes, output, gives_labels in kinds:
            for metric in self.metrics:
                self._check(metric, output, gives_classes=gives_classes, gives_labels=gives_labels)
            # Planning the queries reads nothing, and finds whatever else `evaluate` would refuse.
            name, label = self._made
            empty = rows.table.source.lazy().select(map(as_expr, self.names)).clear()
            prediction = pl.lit(None, prediction_dtype(task.class_names if gives_classes else ()))
            empty = empty.with_columns(prediction.alias(name), as_expr(task.target).alias(label))
            list(self._queries(empty, [name], None, label if gives_labels else None, None))

    def _check(self, metric: Metric, output: Output, *, gives_classes: bool, gives_labels: bool) -> None:
        task, name = self.task, show(metric.name)
        if "pos_label" in metric.options:
            raise InputError(f"{name} sets pos_label, but the model must know it too. Pass it beside target=.")
        if metric.per_query and not self.query:
            raise InputError(f"{name} scores one ranked list at a time. Pass query= to say whose list a row is in.")
        if task.is_multiclass and (needs_classes(metric) != gives_classes) and metric.takes is not None:
            kinds = ["one number per row", "a probability for each class"]
            raise InputError(
                f"{name} needs {kinds[not gives_classes]}, but the model predicts {kinds[gives_classes]}; the target "
                f"{show(task.target)} holds {listing(task.classes)}. Use another model or metric."
            )
        if output == "score" and metric.takes == "probability":
            raise InputError(
                f"{name} needs probabilities, but the model has no predict_proba and gives the scores of its "
                "decision_function. Use roc_auc, or wrap it in scikit-learn's CalibratedClassifierCV."
            )
        if output == "label" and metric.takes in ("score", "probability"):
            raise InputError(
                f"{name} needs a {metric.takes} for each row, but the model has neither predict_proba nor "
                "decision_function and gives only labels. Use a label metric, such as accuracy."
            )
        is_signed = task.is_binary and task.pos_label is None and task.classes[0] == -1
        if is_signed and gives_classes and metric.takes == "number":
            raise InputError(f"{name} would compare probabilities with labels of -1 and 1. Pass pos_label=1.")
        has_threshold = self.threshold is not None or "threshold" in metric.options or gives_labels
        if metric.takes == "label" and not task.is_multiclass and not has_threshold:
            middle = 0 if output == "score" else 0.5
            raise InputError(
                f"{name} needs labels, and the model predicts scores. Pass threshold= ({middle} for the more probable "
                "class), or let pe.Thresholded choose one."
            )
        if task.is_multiclass and self.threshold is not None:
            raise InputError(f"a threshold parts two classes, but {show(task.target)} holds {listing(task.classes)}.")

    @property
    def names(self) -> list[str]:
        """What the metrics read beside the predictions."""
        return list(dict.fromkeys([*self.task.outcome, *self.query]))

    def scores(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        predictions: Sequence[str],
        *,
        by: str | None = None,
        label: str | None = None,
        lists_within: str | None = None,
    ) -> pl.DataFrame:
        """`[by,] model, metric, value, n`, where `model` is the name of a prediction column.

        `label` has the labels of a model that chose its threshold, and `lists_within` parts each query's list.
        """
        return pl.concat(query.collect() for query in self._queries(frame.lazy(), predictions, by, label, lists_within))

    def _queries(
        self, frame: pl.LazyFrame, predictions: Sequence[str], by: str | None, label: str | None, within: str | None
    ) -> Iterator[pl.LazyFrame]:
        task = self.task
        groups: dict[tuple[bool, bool, bool, bool], list[Metric]] = {}
        for metric in self.metrics:
            by_label = label is not None and metric.takes == "label" and "threshold" not in metric.options
            as_numbers = task.pos_label is not None and metric.takes == "number"
            is_cut = metric.takes == "label" and not by_label and not task.is_multiclass
            groups.setdefault((by_label, as_numbers, is_cut, metric.per_query), []).append(metric)
        # Each group gets only the options that are its own, so no metric changes another.
        for (by_label, as_numbers, is_cut, has_lists), metrics in groups.items():
            yield evaluate(
                frame,
                (as_expr(task.target) == task.classes[1]).cast(pl.Int8) if as_numbers else task.target,
                {name: label if by_label and label is not None else name for name in predictions},
                metrics=metrics,
                by=by,
                query=[*filter(None, [within]), *self.query] if has_lists else None,
                sample_weight=task.weight,
                **shared_options(metrics, threshold=self.threshold if is_cut else None, pos_label=task.pos_label),
            )

    def beside_truth(self, fitted: Predictor, prediction: pl.Series, rows: Rows) -> pl.DataFrame:
        """What `values` scores: the rows' target, weights and query, the prediction, and any predicted label."""
        name, label = self._made
        frame = pl.concat(rows.batches(self.names)).with_columns(prediction.alias(name))
        decision = fitted._label(pl.col(name))
        return frame if decision is None else frame.with_columns(decision.alias(label))

    def values(self, frames: Sequence[pl.DataFrame]) -> list[float | None]:
        """The only metric of each frame."""
        (name, label), by = self._made, unused_name("trial", self.names)
        numbers = pl.Series(by, np.arange(len(frames), dtype=np.int32).repeat([frame.height for frame in frames]))
        frame = pl.concat(frames).with_columns(numbers)
        return self.scores(frame, [name], by=by, label=label if label in frame.columns else None)["value"].to_list()

    @property
    def _made(self) -> tuple[str, str]:
        return unused_name("prediction", self.names), unused_name("predicted_label", self.names)


def needs_of(metrics: Sequence[Metric], query: Sequence[Column]) -> Needs:
    return Needs(streams=True, classes=any(map(needs_classes, metrics)), features=False, columns=tuple(query))


def needs_classes(metric: Metric) -> bool:
    return metric.takes in ("label", "score", "probability") and not metric.per_query
