"""Layers of models, each learning from the out-of-fold predictions of the one before."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.table import side_by_side
from plframe_eval.models.learner import Learner, Output, blamed
from plframe_eval.models.predictor import Predictor, fields_of, stored
from plframe_eval.splits.codes import Mask
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import Shortage, combined, enough
from plframe_eval.validation import jobs
from plframe_eval.validation.nesting import title
from plframe_eval.validation.wrappers.fitted_stack import FittedStack, as_features
from plframe_eval.validation.wrappers.out_of_fold import held_out
from plframe_eval.validation.wrappers.wrapper import Inner, Wrapper, inner_splits, split_params

Layer = dict[str, Learner[Predictor]]


@dataclass(frozen=True, eq=False)
class Stack(Wrapper[FittedStack]):
    """Each layer learns from the previous layer's inputs plus its out-of-fold predictions.

    Every model is then refitted on all rows, to predict new ones. Rows without an out-of-fold prediction, such as the
    first period's, are left out of the next layer; a row tested in several splits gets its mean prediction. To judge
    a stack, pass it to `cross_validate`.

    Parameters
    ----------
    layers
        A list of `{name: model}`, with one model in the last. A model's prediction is a feature of that name, or
        `{name}_{class}` for each of more than two classes.
    passthrough
        If False, a layer gets only the previous layer's predictions.
    inner, inner_folds, n_jobs
        As for `Tuned`. With `inner="dev"` the next layer learns from one fold's rows alone.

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
    inner_folds: "Folds | None" = None
    n_jobs: int = 1
    _layers: list[Layer] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        with concerning("Stack"):
            layers = list(self.layers) if isinstance(self.layers, Sequence) else []
            if len(layers) < 2 or not all(isinstance(layer, Mapping) and layer for layer in layers):
                raise InputError('layers is a list of two or more {name: model}, such as [{"a": a}, {"blend": b}].')
            if len(layers[-1]) != 1:
                raise InputError(f"the last layer makes the prediction, so it holds one model; got {len(layers[-1])}.")
            names = [name for layer in layers for name in layer]
            for name in names:
                if not isinstance(name, str) or name == "row" or names.count(name) > 1:
                    raise InputError(f'each model needs a name of its own, as text, and not "row"; got {show(name)}.')
            if not isinstance(self.passthrough, bool | np.bool_):
                raise InputError(f"passthrough= is True or False; got {show(self.passthrough)}.")
            super().__post_init__()
            learners = [{name: as_learner(model) for name, model in layer.items()} for layer in layers]
            object.__setattr__(self, "_layers", learners)

    @property
    def _members(self) -> Layer:
        return {name: learner for layer in self._layers for name, learner in layer.items()}

    @property
    def _held(self) -> list[Learner[Predictor]]:
        return list(self._members.values())

    def _needs(self) -> Needs:
        features = any(one._needs().features for one in self._layers[0].values())
        return replace(super()._needs(), streams=False, features=features)

    def _outputs(self) -> list[Output]:
        return self._held[-1]._outputs()

    def _with(self, params: Mapping[str, Any]) -> Self:
        options, members = ["layers", "passthrough", "inner", "inner_folds", "n_jobs"], self._members
        own, nested = split_params(self, params, [*options, *members])
        members |= {name: as_learner(own.pop(name)) for name in members if name in own}
        for name, inner in nested.items():
            if name not in members:
                raise InputError(f"Stack has no model {show(name)}.")
            members[name] = members[name]._with(inner)
        return replace(self, **{"layers": [{name: members[name] for name in layer} for layer in self._layers], **own})

    def _check(self, rows: FitRows) -> None:
        features, lower = rows.task.features if self.passthrough else (), tuple((name, ()) for name in self._layers[0])
        task = replace(rows.task, features=features, predictions=lower)
        upper = replace(rows, table=replace(rows.table, task=task))
        for name, learner in self._members.items():
            with blamed(f"in the stack, {show(name)}"):
                learner._check(rows if name in self._layers[0] else upper)

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        if isinstance(settled := rows.refolded(self.inner_folds, "Stack"), Shortage):
            return settled
        rows, count = settled, 0
        for layer in self._layers[:-1]:
            if isinstance(refits := combined(sum, (one._count_fits(rows) for one in layer.values())), Shortage):
                return refits
            if isinstance(splits := inner_splits(rows, list(layer.values()), self.inner), Shortage):
                return splits
            count += refits + sum(splits.values())
            rows = replace(rows, table=rows.table.restricted(_tested(rows, list(splits))))
        return combined(sum, [count, self._held[-1]._count_fits(rows)])

    def _fit(self, rows: FitRows) -> FittedStack:
        rows = enough(rows.refolded(self.inner_folds, "Stack"))
        # Only a stack that is handed to the user keeps its out-of-fold predictions.
        kept = np.unique(rows.positions()) if rows.split is None else np.empty(0, np.intp)
        outputs: dict[str, tuple[str, ...]] = {}
        fitted, oof = [], [pl.Series("row", kept, pl.get_index_type())]
        for layer in self._layers[:-1]:
            splits = list(enough(inner_splits(rows, list(layer.values()), self.inner)))
            refitted, predictions = self._fit_layer(layer, rows, splits)
            fitted.append(refitted)
            oof += [prediction.gather(kept).alias(name) for name, prediction in predictions.items()]
            rows, made = self._next_rows(rows, predictions, _tested(rows, splits))
            outputs |= made
        fitted.append(self._fit_layer(self._layers[-1], rows, [])[0])
        return FittedStack(tuple(fitted), outputs, stored(side_by_side(oof)))

    def _fit_layer(
        self, layer: Layer, rows: FitRows, splits: Sequence[Split]
    ) -> tuple[dict[str, Predictor], dict[str, pl.Series]]:
        """Each model on all the rows, and its out-of-fold prediction for every row of the table."""

        def fit(job: tuple[str, Split | None]) -> Any:
            name, split = job
            with blamed(f"in the stack, {show(name)} failed on {'all rows' if split is None else split.label}"):
                return layer[name]._fit(rows) if split is None else held_out(layer[name], rows, split)

        work = [(name, split) for name in layer for split in [*splits, None]]
        done = dict(zip(work, jobs.run(fit, work, n_jobs=self.n_jobs, progress=title(rows)), strict=True))
        predictions = {name: _spread([done[name, split] for split in splits], rows, splits) for name in layer if splits}
        return {name: done[name, None] for name in layer}, predictions

    def _next_rows(
        self, rows: FitRows, predictions: dict[str, pl.Series], tested: Mask
    ) -> tuple[FitRows, dict[str, tuple[str, ...]]]:
        """The rows of the next layer, and the features that each prediction has become."""
        frame, task, outputs, redundant = rows.table.frame, rows.task, {}, list(rows.task.redundant)
        for name, prediction in predictions.items():
            is_struct, names = isinstance(prediction.dtype, pl.Struct), list[str]()
            for wanted in [f"{name}_{label}" for label in task.class_names] if is_struct else [name]:
                names.append(unused_name(wanted, [*frame.columns, *names]))
            frame, outputs[name] = frame.with_columns(as_features(prediction, names)), tuple(names)
            if is_struct:
                # A class that training lacks has one value throughout, and probabilities, unlike scores, sum to 1.
                varying = [one for one in names if frame.get_column(one).drop_nulls().n_unique() > 1]
                are_scores = all(output.scale == "score" for output in self._members[name]._outputs())
                redundant += [one for one in names if one not in (varying if are_scores else varying[:-1])]
        features = [*(task.features if self.passthrough else ()), *(one for made in outputs.values() for one in made)]
        lower = (*(task.predictions if self.passthrough else ()), *outputs.items())
        task = replace(task, features=tuple(features), redundant=tuple(redundant), predictions=lower)
        return replace(rows, table=replace(rows.table, source=frame, task=task).restricted(tested)), outputs


def _tested(rows: FitRows, splits: Sequence[Split]) -> Mask:
    tested = np.zeros(rows.table.height, np.bool_)
    for split in splits:
        tested |= split.mask("test")
    return tested


def _spread(predictions: Sequence[pl.Series], rows: FitRows, splits: Sequence[Split]) -> pl.Series:
    """The splits' predictions at their rows' places: the mean where there are several, null where there is none."""
    fields = predictions[0].struct.fields if isinstance(predictions[0].dtype, pl.Struct) else []
    sums, counts = np.zeros((len(fields) or 1, rows.table.height)), np.zeros(rows.table.height)
    for prediction, split in zip(predictions, splits, strict=True):
        positions = rows.part(split, "test").positions()
        sums[:, positions] += fields_of(prediction).to_numpy().T
        counts[positions] += 1
    means = pl.DataFrame(dict(zip(fields or [""], sums / np.maximum(counts, 1), strict=True)))
    values = means.to_struct() if fields else means.to_series()
    return values if counts.all() else pl.select(pl.when(pl.Series(counts > 0)).then(values)).to_series()
