"""A scikit-learn-style transformer as a step. It gets the features so far, and what it returns takes their place.

A `Task` names those features, the target, the weights and any classes. A *part* is an estimator inside another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted
from plframe_eval.inputs.columns import unused_name
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.models.estimator import with_params
from plframe_eval.models.foreign.booster import checking_lightgbm, not_plain_numbers
from plframe_eval.models.foreign.encoding import as_frame, with_common_numbers
from plframe_eval.models.foreign.sub_estimators import clone, held, is_a, is_estimator, is_sklearns
from plframe_eval.models.foreign.weights import fit_weighted
from plframe_eval.runtime.introspection import parameters_of
from plframe_eval.validation.pipelines.step import FittedStep, Step


@dataclass(frozen=True, eq=False)
class FittedSelector(FittedStep):
    """A transformer that only chooses features. Those stay as they are, and the others need not be read again."""

    selector: Any
    chosen: tuple[str, ...]

    def _columns(self) -> Sequence[str]:
        return self.chosen

    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pick(frame, self.chosen)

    def _learnt(self) -> Any:
        return self.selector


@dataclass(frozen=True, eq=False)
class FittedTransformer(FittedStep):
    """A fitted clone, and the features that it takes."""

    transformer: Any
    features: tuple[str, ...]

    def _columns(self) -> Sequence[str]:
        return self.features

    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        output = self.transformer.transform(_converted(pick(frame, self.features), self.transformer))
        if hasattr(output, "toarray"):
            output = output.toarray()
        if len(output) != frame.height:
            raise InputError(f"it got {counted(frame.height, 'row')} and returned {len(output):,}.")
        if hasattr(output, "columns") and (named := as_frame(output)) is not None:
            return named
        matrix = np.asarray(output).reshape(frame.height, -1)
        mixed = as_frame(matrix)
        columns = map(pl.Series, matrix.T) if mixed is None else mixed
        return side_by_side(map(pl.Series.alias, columns, self._names(matrix.shape[1])), frame.height)

    def _learnt(self) -> Any:
        return self.transformer

    def _names(self, width: int) -> list[str]:
        """Distinct names for the columns of a matrix: the transformer's own, or else its class's with a number."""
        try:
            wanted = list(map(str, self.transformer.get_feature_names_out()))
        except AttributeError:
            # A meta-estimator has the method even if one of its parts lacks it.
            wanted = []
        if len(wanted) != width:
            wanted = [f"{type(self.transformer).__name__.lower()}{at}" for at in range(width)]
        names: dict[str, None] = {}
        for name in wanted:
            names[unused_name(name, names) if name in names else name] = None
        return list(names)


@dataclass(frozen=True, eq=False)
class Transformer(Step):
    """Fits a clone of `transformer` on the features, with the target and with any weights that it takes."""

    transformer: Any
    _uses_features = True
    _aggregates = False

    @cached_property
    def _uses_target(self) -> bool:  # type: ignore[override]
        return any(map(_encodes_target, filter(is_estimator, held(self.transformer))))

    @property
    def _given(self) -> Any:
        return self.transformer

    def _columns(self) -> Sequence[str]:
        return ()

    def _made(self, task: Task) -> Sequence[str]:
        return ()

    def _check(self, schema: pl.Schema, task: Task) -> None:
        if not task.features:
            raise InputError("it has no features to transform. Pass features=, or make some in a step before.")

    def _fit(self, training: pl.DataFrame, task: Task) -> FittedStep:
        transformer = clone(self.transformer)
        # A selector may hold LightGBM, which would abort on a column that it cannot read.
        if not_plain_numbers(pick(training, task.features)):
            transformer = checking_lightgbm(transformer)
        features = _converted(pick(training, task.features), transformer)
        target = np.array(task.classes)[task.codes(training)] if task.classes else task.numbers(training).copy()
        if (weights := task.weights(training)) is None:
            transformer.fit(features, target)
        else:
            fit_weighted(transformer, features, target, weights, transform=True)
        if is_a(transformer, "sklearn", "SelectorMixin"):
            return FittedSelector(transformer, tuple(task.features[at] for at in transformer.get_support(indices=True)))
        return FittedTransformer(transformer, task.features)

    def _next_task(self, task: Task, made: Sequence[str]) -> Task:
        return task.with_features(made)

    def _with(self, params: Mapping[str, Any]) -> Self:
        return type(self)(with_params(self.transformer, params))


def _encodes_target(part: Any) -> bool:
    """Whether a row's values may hold its own target, if the part was fitted on that row.

    scikit-learn's other supervised transformers choose features or directions. Those would differ from fold to fold.
    """
    if is_a(part, "sklearn", "TargetEncoder"):
        return True
    if is_sklearns(part) or not hasattr(part, "transform") or hasattr(part, "get_support") or hasattr(part, "predict"):
        return False
    target = parameters_of(part.fit).get("y")
    if target is not None and target.default is target.empty:
        return True
    return is_a(part, "sklearn", "BaseEstimator") and bool(part.__sklearn_tags__().target_tags.required)


def _converted(features: pl.DataFrame, transformer: Any) -> Any:
    """The features as a Polars frame, or as a pandas one if the transformer selects by pandas' types."""
    features = with_common_numbers(features)
    needs_pandas = any(is_a(part, "sklearn", "make_column_selector") for part in held(transformer))
    return features.to_pandas() if needs_pandas else features
