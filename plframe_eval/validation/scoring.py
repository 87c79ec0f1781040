"""Metrics of held-out predictions: which a model can be asked for, and their values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.evaluation import evaluate
from plframe_eval.evaluation.options import pooling_note
from plframe_eval.inputs.columns import Column, as_expr, unused_name
from plframe_eval.inputs.values import require_threshold
from plframe_eval.metrics.declaration import Metric, shared_options
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.task import Task
from plframe_eval.models.learner import Output
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, prediction_schema

UNCUT = "unless it makes the labels for a label metric"


@dataclass(frozen=True)
class Scorer:
    """Some metrics, with the options under which they score predictions."""

    metrics: Sequence[Metric]
    task: Task
    threshold: float | None
    query: tuple[str, ...]

    def check(self, outputs: Iterable[Output], rows: FitRows) -> None:
        """Refuse a metric that cannot judge predictions of these kinds."""
        if self.threshold is not None:
            require_threshold("threshold=", self.threshold)
        for output in outputs:
            for metric in self.metrics:
                self._check(metric, output)
            # Planning the queries reads nothing, and finds whatever else `evaluate` would refuse.
            name, label = self._working(PREDICTION), self._working(PREDICTED_LABEL)
            empty = rows.table.source.lazy().select(map(as_expr, self.names)).clear()
            prediction = pl.lit(None, prediction_schema(self.task.class_names if output.by_class else ())[PREDICTION])
            empty = empty.with_columns(prediction.alias(name), as_expr(self.task.target).alias(label))
            list(self._queries(empty, [name], None, label if PREDICTED_LABEL in output.extras else None, None))

    def doubts(self) -> Iterator[str]:
        """A warning for each metric that is not cut at the threshold, or not computed by list, and might seem so."""
        for metric in self.metrics:
            if self.threshold is not None and metric.takes is None and "threshold" not in metric.options:
                yield (
                    f"{show(metric.name)} gets the predictions as they are, not labels cut at threshold=. Say what it "
                    'reads with pe.metric(..., takes="label"), or takes="number", "score" or "probability".'
                )
            if self.query and (note := pooling_note(metric)):
                yield note

    def _check(self, metric: Metric, output: Output) -> None:
        gives_classes, gives_labels = output.by_class, PREDICTED_LABEL in output.extras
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
        if output.scale == "score" and metric.takes == "probability":
            raise InputError(
                f"{name} needs probabilities, but the model has no predict_proba and gives the scores of its "
                "decision_function. Use roc_auc, or wrap it in scikit-learn's CalibratedClassifierCV."
            )
        if output.scale == "label" and metric.takes in ("score", "probability"):
            raise InputError(
                f"{name} needs a {metric.takes} for each row, but the model has neither predict_proba nor "
                "decision_function and gives only labels. Use a label metric, such as accuracy."
            )
        is_signed = task.is_binary and task.pos_label is None and task.classes[0] == -1
        if is_signed and gives_classes and metric.takes == "number":
            raise InputError(f"{name} would compare probabilities with labels of -1 and 1. Pass pos_label=1.")
        has_threshold = self.threshold is not None or "threshold" in metric.options or gives_labels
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
        return []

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
        extras: Mapping[str, str] | None = None,
        lists_within: str | None = None,
    ) -> pl.DataFrame:
        """`[by,] model, metric, value, n`, where `model` is the name of a prediction column.

        `extras` says where a model's other columns are, and `lists_within` parts each query's list.
        """
        label = (extras or {}).get(PREDICTED_LABEL)
        return pl.concat(query.collect() for query in self._queries(frame.lazy(), predictions, by, label, lists_within))

    def _queries(
        self, frame: pl.LazyFrame, predictions: Sequence[str], by: str | None, label: str | None, within: str | None
    ) -> Iterator[pl.LazyFrame]:
        task = self.task
        if label is not None and task.is_multiclass:
            # As scores of 0 and 1, labels are averaged over the classes just as any other prediction is.
            marks = zip(task.classes, task.class_names, strict=True)
            own = pl.struct((as_expr(label) == one).cast(pl.Float64).alias(name) for one, name in marks)
            scores = as_expr(predictions[0])
            frame = frame.with_columns(pl.when(as_expr(label).is_null()).then(scores).otherwise(own).alias(label))
        groups: dict[tuple[bool, bool, bool, bool], list[Metric]] = {}
        for metric in self.metrics:
            by_label = label is not None and is_cut(metric)
            as_numbers = task.pos_label is not None and metric.takes == "number"
            cuts = metric.takes == "label" and not by_label and not task.is_multiclass
            groups.setdefault((by_label, as_numbers, cuts, metric.per_query), []).append(metric)
        # Each group gets only the options that are its own, so no metric changes another.
        for (by_label, as_numbers, cuts, has_lists), metrics in groups.items():
            yield evaluate(
                frame,
                (as_expr(task.target) == task.classes[1]).cast(pl.Int8) if as_numbers else task.target,
                {name: label if by_label and label is not None else name for name in predictions},
                metrics=metrics,
                by=by,
                query=[*filter(None, [within]), *self.query] if has_lists else None,
                sample_weight=task.weight,
                **shared_options(metrics, threshold=self.threshold if cuts else None, pos_label=task.pos_label),
            )

    def beside_truth(self, made: pl.DataFrame, rows: FitRows) -> pl.DataFrame:
        """What `values` scores: the rows' target, weights and query, and the columns that a model made for them."""
        return pl.concat(rows.batches(self.names)).with_columns(one.alias(self._working(one.name)) for one in made)

    def values(self, frames: Sequence[pl.DataFrame]) -> list[float | None]:
        """The value of the only metric on each frame."""
        name, label, by = map(self._working, [PREDICTION, PREDICTED_LABEL, "trial"])
        numbers = pl.Series(by, np.arange(len(frames), dtype=np.int32).repeat([frame.height for frame in frames]))
        frame = pl.concat(frames).with_columns(numbers)
        return self.scores(frame, [name], by=by, extras={PREDICTED_LABEL: label} if label in frame.columns else {})[
            "value"
        ].to_list()

    def _working(self, name: str) -> str:
        return unused_name(name, self.names)


def is_cut(metric: Metric) -> bool:
    """Whether the metric needs labels, and has no threshold of its own to make them."""
    return metric.takes == "label" and "threshold" not in metric.options


def needs_of(metrics: Sequence[Metric], query: Sequence[Column]) -> Needs:
    return Needs(streams=True, classes=any(map(needs_classes, metrics)), features=False, columns=tuple(query))


def needs_classes(metric: Metric) -> bool:
    return metric.takes in ("label", "score", "probability") and not metric.per_query
