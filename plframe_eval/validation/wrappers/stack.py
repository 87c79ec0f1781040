"""Layers of models, each learning from the out-of-fold predictions of the one before.

A `Learner` is a model before fitting, and a `Predictor` after. `FitRows` are the rows of one fit: some of the rows of
their `table`, whose `task` names the features. Each layer gets a table with more features and perhaps fewer rows. The
base class `Wrapper` gives the inner splits in `_split`, or a `Shortage` if too few folds remain.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits
from plframe_eval.models.data.table import Table, pick, side_by_side
from plframe_eval.models.learner import Learner, blamed
from plframe_eval.models.predictor import fields_of, stored
from plframe_eval.splits.plans.plan import Shortage, Split, combined, enough
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation import jobs
from plframe_eval.validation.wrappers.fitted_stack import FittedStack, as_features
from plframe_eval.validation.wrappers.out_of_fold import held_out
from plframe_eval.validation.wrappers.wrapper import Inner, Wrapper, inner_splits

Layer: TypeAlias = dict[str, Learner[Any]]
# A model's name, and the split to fit it on, or None for all the rows.
_Job: TypeAlias = tuple[str, Split | None]


@dataclass(frozen=True, eq=False)
class Stack(Wrapper[FittedStack]):
    """Stacking: each layer of models learns from the previous layer's inputs plus its out-of-fold predictions.

    Every model is then refitted on all rows, to predict new ones. Rows without an out-of-fold prediction, such as the
    first period's, are left out of the next layer; a row tested in several splits gets its mean prediction. To judge
    a stack, pass it to `cross_validate`.

    Parameters
    ----------
    layers
        A list of `{name: model}`, with one model in the last. A model's prediction is a feature of that name, or
        `{name}_{class}` for each of more than two classes. If the frame already has that name, the feature gains a
        leading underscore.
    passthrough
        If False, a layer gets only the previous layer's predictions.
    inner, inner_folds, n_jobs
        As for `Tuned`. With `inner="dev"` the next layer learns from one fold's rows alone.

    Returns
    -------
    Stack
        A model whose `fit` gives a `FittedStack`.

    See Also
    --------
    Blend : A last layer that takes a weighted mean of the models below.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(20), "shop": list("ab") * 10}).with_columns(y=2.0 * pl.col("x"))
    >>> stack = pe.Stack([{"line": pe.Ridge(), "shops": pe.Baseline(by="shop")}, {"blend": pe.Linear()}])
    >>> fitted = stack.fit(frame, features=["x"], target="y", folds=pe.kfold(4))
    >>> fitted.layers[-1]["blend"].features
    ('x', 'line', 'shops')
    """

    layers: Sequence[Mapping[str, ModelLike]]
    _: KW_ONLY
    passthrough: bool = True
    inner: Inner = "cv"
    inner_folds: Folds | None = None
    n_jobs: int = 1

    def _check_arguments(self) -> None:
        """Refuse layers of the wrong shape, and names that cannot be columns of `oof`."""
        layers = self.layers if isinstance(self.layers, Sequence) else []
        if len(layers) < 2 or not all(isinstance(layer, Mapping) and layer for layer in layers):
            raise InputError('layers is a list of two or more {name: model}, such as [{"a": a}, {"blend": b}].')
        if len(layers[-1]) != 1:
            raise InputError(f"the last layer makes the prediction, so it holds one model; got {len(layers[-1])}.")
        names = list(chain(*layers))
        for name in names:
            if not isinstance(name, str) or name == "row" or names.count(name) > 1:
                raise InputError(f'each model needs a name of its own, as text, and not "row"; got {show(name)}.')
        if not isinstance(self.passthrough, bool | np.bool_):
            raise InputError(f"passthrough= is True or False; got {show(self.passthrough)}.")
        _ = self._layers

    @cached_property
    def _layers(self) -> list[Layer]:
        return [{name: as_learner(model) for name, model in layer.items()} for layer in self.layers]

    @property
    def _members(self) -> Layer:
        """The models of all the layers, from the first to the last."""
        return {name: learner for layer in self._layers for name, learner in layer.items()}

    @property
    def _held(self) -> list[Learner[Any]]:
        return list(self._members.values())

    def _traits(self) -> Traits:
        """It needs features if the first layer does, and predicts what the last one does."""
        features = any(learner._traits().features for learner in self._layers[0].values())
        return replace(super()._traits(), streams=False, features=features, outputs=self._held[-1]._traits().outputs)

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A model's name is a parameter too: `trees` is that model, and `trees__depth` its `depth`."""
        values = self._changed(self._arguments() | self._members, params)
        layers = [{name: values.pop(name) for name in layer} for layer in self._layers]
        if values.get("layers", self.layers) is self.layers:
            values["layers"] = layers
        return replace(self, **values)

    def _check(self, rows: FitRows) -> None:
        """Before any fitting, refuse columns that one of the models cannot learn from."""
        # The lower models' predictions do not exist yet, so the upper layers are checked without those columns.
        first = self._layers[0]
        features = rows.task.features if self.passthrough else ()
        task = replace(rows.task, features=features, predictions=tuple((name, ()) for name in first))
        upper = replace(rows, table=replace(rows.table, task=task))
        for name, learner in self._members.items():
            with blamed(f"in the stack, {show(name)}"):
                learner._check(rows if name in first else upper)

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """Every model on all of its rows, and those below the last layer on the inner splits too."""
        if isinstance(settled := rows.refolded(self.inner_folds, "Stack"), Shortage):
            return settled
        counts: list[int | Shortage] = []
        for layer in self._layers[:-1]:
            counts += [learner._count_fits(settled) for learner in layer.values()]
            if isinstance(n_fits := inner_splits(settled, layer.values(), self.inner), Shortage):
                return combined(sum, [*counts, n_fits])
            counts += n_fits.values()
            settled = _only_tested(settled, n_fits)
        return combined(sum, [*counts, self._held[-1]._count_fits(settled)])

    def _fit(self, rows: FitRows) -> FittedStack:
        """Fit the layers in turn, each on the rows and the features that the one before leaves."""
        rows = enough(rows.refolded(self.inner_folds, "Stack"))
        # Only a stack that is handed to the user keeps its out-of-fold predictions.
        kept = np.unique(rows.positions()) if rows.split is None else np.empty(0, np.intp)
        oof = [pl.Series("row", kept, pl.get_index_type())]
        fitted = []
        outputs: dict[str, tuple[str, ...]] = {}
        for layer in self._layers:
            # The last layer's predictions are nobody's features.
            splits = {} if layer is self._layers[-1] else enough(inner_splits(rows, layer.values(), self.inner))
            results = self._fit_layer(layer, rows, splits)
            fitted.append({name: results[name, None] for name in layer})
            if splits:
                predictions = {name: _by_row({split: results[name, split] for split in splits}, rows) for name in layer}
                oof += [predictions[name].gather(kept).alias(name) for name in layer]
                rows = _only_tested(self._with_predictions(rows, predictions), splits)
                outputs.update(rows.task.predictions)
        return FittedStack(tuple(fitted), outputs, stored(side_by_side(oof)))

    def _fit_layer(self, layer: Layer, rows: FitRows, splits: Iterable[Split]) -> dict[_Job, Any]:
        """By a model's name and a split, its out-of-fold predictions; by its name and None, its fit on all rows."""

        def fit(job: _Job) -> Any:
            name, split = job
            with blamed(f"in the stack, {show(name)} failed on {split.label if split else 'all rows'}"):
                return held_out(layer[name], rows, split) if split else layer[name]._fit(rows)

        work = [(name, split) for name in layer for split in [*splits, None]]
        return dict(zip(work, jobs.run(fit, work, n_jobs=self.n_jobs, progress=rows.title), strict=True))

    def _with_predictions(self, rows: FitRows, predictions: dict[str, pl.Series]) -> FitRows:
        """The rows with these predictions among their features. `task.predictions` says which columns each became."""
        frame = rows.table.frame
        outputs: dict[str, tuple[str, ...]] = {}
        redundant: list[str] = []
        for name, prediction in predictions.items():
            fields = prediction.struct.fields if isinstance(prediction.dtype, pl.Struct) else []
            is_by_class = bool(fields) and not any(output.levels for output in self._members[name]._traits().outputs)
            columns: list[str] = []
            for wanted in [f"{name}_{field}" for field in fields] or [name]:
                columns.append(unused_name(wanted, frame.columns + columns))
            frame = frame.with_columns(as_features(prediction, columns))
            informative = columns
            if is_by_class:
                # A class that training lacks has one value throughout, and probabilities, unlike scores, sum to 1.
                informative = [column for column in columns if frame[column].drop_nulls().n_unique() > 1]
                if any(output.scale != "score" for output in self._members[name]._traits().outputs):
                    informative = informative[:-1]
            outputs[name] = tuple(columns)
            redundant += [column for column in columns if column not in informative]
        added = pick(frame, chain(*outputs.values()))

        def with_predictions(table: Table) -> Table:
            task = table.task if self.passthrough else replace(table.task, features=(), predictions=())
            task = replace(
                task,
                features=(*task.features, *added.columns),
                redundant=(*task.redundant, *redundant),
                predictions=(*task.predictions, *outputs.items()),
            )
            return replace(table, source=table.frame.with_columns(added.get_columns()), task=task)

        return rows.changed(with_predictions)


def _only_tested(rows: FitRows, splits: Iterable[Split]) -> FitRows:
    """The rows that one of the splits tests, as only those have an out-of-fold prediction."""
    is_tested = reduce(np.logical_or, (split.mask("test") for split in splits))
    return replace(rows, table=rows.table.restricted(is_tested))


def _by_row(predictions: Mapping[Split, pl.Series], rows: FitRows) -> pl.Series:
    """A prediction for every row of the table: the mean where several splits test it, and null where none does."""
    columns = fields_of(next(iter(predictions.values()))).columns
    sums = np.zeros((len(columns), rows.table.height))
    counts = np.zeros(rows.table.height)
    for split, prediction in predictions.items():
        positions = rows.part(split, "test").positions()
        sums[:, positions] += fields_of(prediction).to_numpy().T
        counts[positions] += 1
    means = pl.DataFrame(dict(zip(columns, sums / np.maximum(counts, 1), strict=True)))
    values = means.to_struct() if means.width > 1 else means.to_series()
    return values if counts.all() else pl.select(pl.when(pl.Series(counts > 0)).then(values)).to_series()
