"""Metrics of held-out predictions: which ones a model can be asked for, and their values.

A `Metric` declares what it `takes`: a number, a score, a probability, a label or an interval. A model makes a
`prediction` column and perhaps *extras* such as `predicted_label`, and an `Output` describes those before it is fitted.
The `Task` describes the target. `FitRows` are some of the rows that a call has loaded, such as a split's test rows.

A metric's option may be a column. If it is a `Learn`, which is a pipeline's `Step`, the column is not loaded but
*learnt*: from each split's training rows, for the rows that are scored on that split.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.evaluation import evaluate
from plframe_eval.evaluation.options import pooled_beside_lists, uncut_notes
from plframe_eval.inputs.columns import Column, as_expr, name_of, unused_name
from plframe_eval.inputs.values import require_threshold
from plframe_eval.metrics.declaration import Metric, accepted_options, is_declared, learnt_options, shared_options
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import Task
from plframe_eval.models.learner import blamed
from plframe_eval.models.predictor import (
    LABELS,
    LOWER,
    PREDICTED_LABEL,
    PREDICTION,
    UPPER,
    count_missing,
    prediction_schema,
)
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation.pipelines.step import FittedStep, Step
from plframe_eval.validation.quantile_fields import field_for

AnyFrame = TypeVar("AnyFrame", pl.DataFrame, pl.LazyFrame)
# Each metric's name, value and number of rows.
ScoreRows: TypeAlias = list[tuple[Any, ...]]

# Planning a query takes longer than a small fit, so up to this many predictions wait to be scored in one query.
MOST_WAITING_ROWS = 2**21
# The end of the warning for a `threshold=` that has no effect.
UNCUT = "unless it makes the labels for a label metric"


class _Treatment(NamedTuple):
    """How a metric is given its columns. Metrics that are treated alike go into one call of `evaluate`."""

    reads_range: bool
    # Whether it reads the labels that the model made itself.
    reads_labels: bool
    # Whether it reads two classes as 0 and 1.
    as_numbers: bool
    uses_threshold: bool
    uses_query: bool
    drops_missing: bool
    # Of a struct of quantiles, the one field that it reads.
    quantile: str | None


@dataclass(frozen=True)
class Scorer:
    """Some metrics, with the options under which they score predictions.

    The name of a stored search is a hash of one, so its module and fields must not change.
    """

    metrics: Sequence[Metric]
    task: Task
    threshold: float | None
    query: tuple[str, ...]
    # What `scores` applies to each group of metrics. It takes `evaluate`'s arguments.
    measure: Callable[..., Any] = evaluate

    def __post_init__(self) -> None:
        for name in self._steps:
            if name in self.loaded:
                raise InputError(
                    f"a metric learns a column called {show(name)}, and the call reads another of that name. "
                    "Rename the frame's column, or the metric with pe.metric(..., name=)."
                )

    @property
    def names(self) -> list[str]:
        """The columns that the metrics read beside the predictions, the target first."""
        return [*self.loaded, *self._steps]

    @property
    def loaded(self) -> list[str]:
        """Those of `names` that the table has, which are all but the learnt ones."""
        options = (column for metric in self.metrics for column in _columns_by_option(metric).values())
        return list(dict.fromkeys([*self.task.outcome, *self.query, *map(name_of, options)]))

    @property
    def learns(self) -> bool:
        """Whether an option is learnt, so that a row's score depends on the split."""
        return bool(self._steps)

    def check(self, outputs: Iterable[Output], frame: pl.DataFrame | pl.LazyFrame) -> None:
        """Refuse a metric that cannot judge predictions of these kinds beside the frame's columns. No row is read."""
        if self.threshold is not None:
            require_threshold(self.threshold)
        if self.query and (problem := pooled_beside_lists(self.metrics)):
            raise InputError(problem)
        schema = frame.collect_schema()
        truth = pl.DataFrame(schema={name: schema[name] for name in self.loaded})
        for name, step in self._steps.items():
            if isinstance(step, Step) and (step._uses_features or len(step._made(self.task)) != 1):
                raise InputError(f"{show(name)} is one column, so its pe.Learn needs one aggregate, and no selector.")
            truth = truth.with_columns(pl.Series(name, dtype=pl.Float64))
        of_target = truth.dtypes[0]
        # A blend may have no metric.
        for output in outputs if self.metrics else ():
            for metric in self.metrics:
                self._check_metric(metric, output)
            # Planning the queries on empty columns finds whatever else `evaluate` would refuse.
            made = prediction_schema(self.task.class_names if output.by_class else ())
            if output.levels:
                made[PREDICTION] = pl.Struct(dict.fromkeys(map(str, output.levels), pl.Float64))
            made[LOWER] = made[UPPER] = pl.Float64()
            if PREDICTED_LABEL in output.extras:
                made[PREDICTED_LABEL] = of_target
            if output.by_class and self.task.classes:
                made[LABELS] = pl.List(of_target)
            self._scores_beside(self.beside(truth, pl.DataFrame(schema=made)).lazy())

    def threshold_notes(self) -> Iterator[str]:
        """A warning for each metric that is not cut at the threshold, and might seem to be."""
        return uncut_notes([] if self.threshold is None else self.metrics)

    def scores(
        self,
        frame: AnyFrame,
        predictions: Sequence[str],
        *,
        by: str | None = None,
        extras: Mapping[str, str] | None = None,
        lists_within: str | None = None,
    ) -> AnyFrame:
        """`[by,] model, metric, value, n`, where `model` is the name of one of the `predictions`. Lazy in, lazy out.

        `extras` says in which column each of a model's extras is. `lists_within` is a column that parts each query's
        list, so that rows of different splits are not ranked against each other.
        """
        task = self.task
        extras = extras or {}
        levels = self._quantile_fields(frame.collect_schema()[predictions[0]])
        # Each group of metrics gets only its own options, so that no metric changes another.
        groups: dict[_Treatment, list[Metric]] = {}
        for metric in map(reading_table, self.metrics):
            reads_labels = PREDICTED_LABEL in extras and is_cut(metric)
            treatment = _Treatment(
                reads_range=metric.takes == "interval",
                reads_labels=reads_labels,
                as_numbers=task.pos_label is not None and metric.takes in ("number", "interval"),
                uses_threshold=metric.takes == "label" and not reads_labels and not task.is_multiclass,
                uses_query=metric.per_query,
                drops_missing=task.drops_missing and bool(metric.columns),
                quantile=field_for(metric, levels) if levels else None,
            )
            groups.setdefault(treatment, []).append(metric)

        tables: list[AnyFrame] = []
        target = as_expr(task.target)
        for treatment, metrics in groups.items():
            truth: Column = (target == task.classes[1]).cast(pl.Int8) if treatment.as_numbers else task.target
            models: dict[str, Any] = {name: name for name in predictions}
            if treatment.reads_labels:
                models = {name: self._labels(name, extras[PREDICTED_LABEL]) for name in predictions}
            elif treatment.quantile is not None:
                models = {name: as_expr(name).struct[treatment.quantile] for name in predictions}
            elif treatment.reads_range and LABELS in extras:
                # A set of labels is scored as a range as wide as the set is large, which holds 0 if the set is right.
                labels = as_expr(extras[LABELS]).list
                truth = target.is_null().cast(pl.Float64)
                lower = labels.contains(target).not_().cast(pl.Float64)
                models = {name: {LOWER: lower, UPPER: lower + labels.len()} for name in predictions}
            elif treatment.reads_range:
                models = {name: {LOWER: extras[LOWER], UPPER: extras[UPPER]} for name in predictions}
            threshold = self.threshold if treatment.uses_threshold else None
            table = self.measure(
                frame,
                truth,
                models,
                metrics=metrics,
                by=by,
                query=[*filter(None, [lists_within]), *self.query] if treatment.uses_query else None,
                sample_weight=task.weight,
                missing="drop" if treatment.drops_missing else "raise",
                **shared_options(metrics, threshold=threshold, pos_label=task.pos_label),
            )
            tables.append(table.drop("n_queries") if "n_queries" in table.collect_schema() else table)
        return pl.concat(tables)

    def beside(self, truth: pl.DataFrame, made: pl.DataFrame) -> pl.DataFrame:
        """A frame for `values`: the `names` columns in `truth`, and under working names those that a model `made`."""
        return truth.hstack(made.rename(self._working_names(made.columns)))

    def beside_truth(self, made: pl.DataFrame, rows: FitRows, training: FitRows | None = None) -> pl.DataFrame:
        """As `beside`, for what a model made for these rows of a split. `training` is as for `learnt_columns`."""
        return self.beside(self.truth_of(rows, training), made)

    def truth_of(self, rows: FitRows, training: FitRows | None = None) -> pl.DataFrame:
        """The `names` columns of some rows of a split. `training` is as for `learnt_columns`."""
        truth = pl.concat(rows.batches(self.loaded))
        return truth.with_columns(self.learnt_columns(rows, training)) if self.learns else truth

    def learnt_columns(self, rows: FitRows, training: FitRows | None = None) -> list[pl.Series]:
        """The learnt columns of some rows of a split, from its `training` rows: by default, all that its table has."""
        assert rows.split is not None
        training = training or rows.part(rows.split, "fit")
        columns = []
        for name, step in self._steps.items():
            with blamed(name):
                # Every model and candidate on this split shares what is learnt.
                fitted = training.once("option", step, rows.split, partial(self._fitted, step, training))
                keys = pick(rows.table.frame, [self.task.target, *fitted._columns()])[rows.positions()]
                column = fitted._transform(keys).to_series().alias(name)
                if column.has_nulls() and not self.task.drops_missing:
                    raise InputError(_not_learnt(pick(keys, fitted._columns()), column, rows.split))
            columns.append(column)
        return columns

    def with_learnt(self, frame: pl.DataFrame, rows: FitRows) -> pl.DataFrame:
        """A frame from `rows.to_fit` with the learnt columns, for a model that scores the rows that it learns from."""
        for name, step in self._steps.items():
            with blamed(name):
                keys = rows.to_fit([*step._columns(), self.task.target])
                frame = frame.with_columns(self._fitted(step, rows)._transform(keys).to_series().alias(name))
        return frame

    def values(self, frames: Sequence[pl.DataFrame]) -> list[float | None]:
        """The value of the only metric on each frame that `beside` has made. They are scored in one query."""
        return [value for scores in self.score_each(frames) for _, value, _ in scores]

    def score_each(self, frames: Sequence[pl.DataFrame]) -> list[ScoreRows]:
        """As `score`, for several frames that have the same columns, in one query."""
        by = unused_name("trial", self.names)
        numbers = pl.Series(by, np.arange(len(frames), dtype=np.int32).repeat(list(map(len, frames))))
        table = self._scores_beside(pl.concat(frames).hstack([numbers]), by)
        scores: list[ScoreRows] = [[] for _ in frames]
        for number, _, *score in table.iter_rows():
            scores[number].append(tuple(score))
        return scores

    def score(self, frame: pl.DataFrame) -> ScoreRows:
        """The scores of a frame that `beside` has made."""
        return self._scores_beside(frame).drop("model").rows()

    def training_scores(self, made: pl.DataFrame, rows: FitRows) -> ScoreRows:
        """The scores of what a model made for the rows that it learned from. If any is missing, none and a warning."""
        return self.score(self.beside_truth(made, rows)) if made.height and covers_training(made, rows) else []

    @property
    def _steps(self) -> dict[str, Step]:
        """The options that are learnt, each under the name of its column. In a stored result they are only marks."""
        return {
            _column_name(metric, option): step
            for metric in self.metrics
            for option, step in learnt_options(metric.options).items()
        }

    def _fitted(self, step: Step, training: FitRows, *_: Split) -> FittedStep:
        """What an option learns from these rows."""
        frame = training.to_fit([*self.task.outcome, *_read_by(step)])
        step._check(frame.schema, self.task)
        # The metric weighs the rows that it scores. Repeating those of a series would spoil its differences.
        return step._fit(frame, replace(self.task, weight=None))

    def _quantile_fields(self, prediction: pl.DataType) -> list[str]:
        """The fields of a prediction of this type if it is a struct of quantiles, and else none."""
        fields = list(prediction.to_schema()) if isinstance(prediction, pl.Struct) else []
        return [] if set(fields) <= set(self.task.class_names) else fields

    def _working_names(self, made: Iterable[str]) -> dict[str, str]:
        """For each column that a model makes, a name that none of the user's columns has."""
        taken = self.names
        return {name: unused_name(name, taken) for name in made}

    def _scores_beside(self, frame: AnyFrame, by: str | None = None) -> AnyFrame:
        """As `scores`, for a frame that `beside` has made."""
        names = self._working_names([PREDICTION, PREDICTED_LABEL, LOWER, UPPER, LABELS])
        schema = frame.collect_schema()
        extras = {made: name for made, name in names.items() if name in schema}
        return self.scores(frame, [names[PREDICTION]], by=by, extras=extras)

    def _check_metric(self, metric: Metric, output: Output) -> None:
        """Refuse a metric that cannot judge this kind of prediction."""
        task = self.task
        name = show(metric.name)
        takes = metric.takes
        if "pos_label" in metric.options:
            raise InputError(f"{name} sets pos_label, but the model must know it too. Pass it beside target=.")
        if metric.per_query and not self.query:
            raise InputError(f"{name} scores one ranked list at a time. Pass query= to say whose list a row is in.")
        if takes == "interval":
            if not {LOWER, LABELS} & set(output.extras):
                raise InputError(
                    f"{name} needs a range for each row. Wrap the model in pe.Conformal, or use pe.Quantiles."
                )
            if output.by_class and task.classes and (not is_declared(metric) or "level" in accepted_options(metric)):
                raise InputError(f"{name} needs a range of numbers, not sets of labels. Use interval_coverage.")
            return
        if task.is_multiclass and takes is not None and needs_classes(metric) != output.by_class:
            kinds = ["one number per row", "a probability for each class"]
            raise InputError(
                f"{name} needs {kinds[not output.by_class]}, but the model predicts {kinds[output.by_class]}; the "
                f"target {show(task.target)} holds {listing(task.classes)}. Use another model or metric."
            )
        if output.scale == "score" and takes == "probability":
            raise InputError(
                f"{name} needs probabilities, but the model has no predict_proba and gives the scores of its "
                "decision_function or of a ranker. Use roc_auc, or wrap it in pe.Calibrated."
            )
        if output.scale == "score" and not output.by_class and _needs_amounts(metric):
            raise InputError(
                f"{name} needs predictions on the target's scale, but a ranker's scores only order a list. "
                'Use a top-k metric such as "ndcg@10", or spearman.'
            )
        if output.scale == "label" and takes in ("score", "probability"):
            raise InputError(
                f"{name} needs a {takes} for each row, but the model has neither predict_proba nor "
                "decision_function and gives only labels. Use a label metric, such as accuracy."
            )
        is_signed = task.is_binary and task.pos_label is None and task.classes[0] == -1
        if is_signed and output.by_class and takes == "number":
            raise InputError(f"{name} would compare probabilities with labels of -1 and 1. Pass pos_label=1.")
        if self.threshold is not None:
            task.require_two_classes()
        elif is_cut(metric) and not task.is_multiclass and PREDICTED_LABEL not in output.extras:
            middle = 0 if output.scale == "score" else 0.5
            raise InputError(
                f"{name} needs labels, and the model predicts scores. Pass threshold= ({middle} for the more probable "
                "class), or let pe.Thresholded choose one."
            )

    def _labels(self, prediction: str, label: str) -> Column:
        """A model's own labels. Where a search chose a model without any, they are made of the prediction."""
        labels = as_expr(label)
        if self.task.is_multiclass:
            # As scores of 0 and 1, labels are averaged over the classes just as any other prediction is.
            classes = zip(self.task.classes, self.task.class_names, strict=True)
            scores = pl.struct((labels == value).cast(pl.Float64).alias(name) for value, name in classes)
            return pl.when(labels.is_null()).then(as_expr(prediction)).otherwise(scores)
        if self.threshold is None:
            return label
        negative, positive = map(pl.lit, self.task.classes)
        return labels.fill_null(pl.when(as_expr(prediction) >= self.threshold).then(positive).otherwise(negative))


def traits_of(metrics: Sequence[Metric], query: Sequence[Column] = ()) -> Traits:
    """What must be loaded for these metrics, whose ranked lists are told apart by `query`."""
    classes = any(map(needs_classes, metrics))
    learns = any(learnt_options(metric.options) for metric in metrics)
    scored = option_columns(metrics)
    return Traits(streams=not learns, classes=classes, features=False, columns=tuple(query), scored=scored)


def covers_training(made: pl.DataFrame, rows: FitRows) -> bool:
    """Whether a model has predicted all the rows that it learned from. If not, the rows get a warning."""
    if n_missing := count_missing(made):
        rows.notes.append("the prediction is null or NaN for some training rows, so their scores are null.")
    return not n_missing


def needs_classes(metric: Metric) -> bool:
    """Whether the metric takes the target as classes."""
    return metric.takes in ("label", "score", "probability") and not metric.per_query


def _needs_amounts(metric: Metric) -> bool:
    """Whether it is one of the library's metrics that read the size of a predicted number, and not just its order."""
    return metric.takes == "number" and is_declared(metric) and not vars(metric.function)["reads_only_order"]


def is_cut(metric: Metric) -> bool:
    """Whether the metric needs labels, and has no threshold of its own to make them."""
    return metric.takes == "label" and not metric.has_cut


def option_columns(metrics: Sequence[Metric]) -> tuple[Column, ...]:
    """The columns that the metrics' options read, such as the `scale=` of MASE, or that they are learnt from."""
    columns: list[Column] = []
    for metric in metrics:
        columns += _columns_by_option(metric).values()
        for step in learnt_options(metric.options).values():
            columns += _read_by(step) if isinstance(step, Step) else []
    return tuple(columns)


def reading_table(metric: Metric) -> Metric:
    """The metric, reading each option that is a column by its name, from a frame that has a scorer's `names`."""
    columns = {option: as_expr(name_of(column)) for option, column in _columns_by_option(metric).items()}
    columns |= {option: as_expr(_column_name(metric, option)) for option in learnt_options(metric.options)}
    return replace(metric, options={**metric.options, **columns}) if columns else metric


def _columns_by_option(metric: Metric) -> dict[str, Column]:
    """The metric's options that are columns: each as a plain name, or as an expression with a name of its own."""
    columns: dict[str, Column] = {}
    for option, column in metric.columns.items():
        is_computed = isinstance(column, pl.Expr) and not column.meta.is_column()
        columns[option] = as_expr(column).alias(_column_name(metric, option)) if is_computed else name_of(column)
    return columns


def _column_name(metric: Metric, option: str) -> str:
    """What an option's column is called where it is computed or learnt, such as "mase_scale"."""
    return f"{metric.name}_{option}"


def _not_learnt(keys: pl.DataFrame, column: pl.Series, split: Split) -> str:
    """The error for the rows, which have these keys, where a learnt column is null."""
    first = column.is_null().arg_true()[0]
    where = " and ".join(f"{show(key.name)} is {show(key[first])}" for key in keys)
    return (
        f"the training rows for {split.label} give no value for {counted(column.null_count(), 'row')}"
        f"{f', as where {where}' if where else ''}. A series may be new, or shorter than a season. "
        "Remove such series; or test only later origins, which last= of forward_splits does in a search too; or pass "
        'missing="drop" to cross_validate to leave such rows out of this metric.'
    )


def _read_by(step: Step) -> list[str]:
    """The columns that an option is learnt from, its keys among them."""
    return [*step._columns(), *step._training_columns()]
