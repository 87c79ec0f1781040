"""scikit-learn-style estimators and pipelines as models.

`FitRows` are the rows of one fit, and their `task` names the features, the target and the classes. Boosted trees, at
any depth, are fitted behind a `Booster` that encodes their features: `standing_in` puts those in, and `bare` takes them
out.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, listing, show
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.task import Floats, class_struct
from plframe_eval.models.foreign.booster import Booster, bare, checking_lightgbm, not_plain_numbers, standing_in
from plframe_eval.models.foreign.encoding import with_common_numbers
from plframe_eval.models.foreign.rankers import ListRuns, is_ranker, require_lists
from plframe_eval.models.foreign.stopping import Stopped, Stopper, last_step
from plframe_eval.models.foreign.sub_estimators import clone, held, is_a, is_sklearns
from plframe_eval.models.foreign.weights import fit_weighted, require_weights
from plframe_eval.models.learner import Learner, require_params
from plframe_eval.models.predictor import PREDICTION, Predictor, prediction_schema, restored, stored_labels


class _Inputs(NamedTuple):
    """Some rows as an estimator gets them."""

    features: Any
    target: Any
    weights: Floats | None
    # For a ranker, how many adjacent rows each list has.
    list_sizes: Any = None
    # For a classifier, the positions of the classes that the rows hold.
    present: Sequence[int] = ()


@dataclass(frozen=True)
class FittedEstimator(Predictor):
    """What `Estimator.fit` returns.

    Attributes
    ----------
    estimator
        The library's own fitted object, for feature importances and the like. Predict through this class's `predict`,
        which encodes the columns as `fit` did. Whether the estimator's pickle loads under another version of its
        library is up to that library.
    features
        The columns that it reads.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> frame = pl.DataFrame({"x": [1, 2], "y": [10, 20]})
    >>> pe.Estimator(DummyRegressor()).fit(frame, features=["x"], target="y").estimator.constant_.item()
    15.0
    """

    estimator: Any
    features: tuple[str, ...]
    # Empty for a regressor. Of two, the second is positive.
    _classes: tuple[Any, ...] = ()
    _class_names: tuple[str, ...] = ()
    # `estimator` with its boosters' encodings, if it has any.
    _encoded: Any = None
    _as_pandas: bool = False
    # The features that came as categories of numbers and that it gets as numbers, and whether those are whole.
    _numbered: tuple[tuple[str, bool], ...] = ()
    # Where `decision_function` scores more than two classes, the score of a class that training lacked.
    _absent_score: float | None = None
    # There, the classes in the target's type, for `predicted_label`: the highest score is not always its own label.
    _labels: bytes | None = None
    # Whether any LightGBM that it holds out of a `Booster`'s reach has a check in front of it.
    _is_checked: bool = False

    def __repr__(self) -> str:
        return f"FittedEstimator({self.estimator!r})"

    def _shown(self) -> dict[str, object]:
        return {"Estimator": repr(self.estimator)}

    def _columns(self) -> Sequence[str]:
        return self.features

    def _schema(self) -> dict[str, pl.DataType]:
        return prediction_schema(self._class_names) | ({} if self._labels is None else restored(self._labels).schema)

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`prediction` for these rows, and `predicted_label` if it has `_labels`."""
        estimator = self.estimator if self._encoded is None else self._encoded
        features = self._converted(frame)
        if not (self._is_checked or self._as_pandas) and not_plain_numbers(frame):
            estimator = checking_lightgbm(estimator)
        made = self._prediction(estimator, features).to_frame(PREDICTION)
        if self._labels is None:
            return made
        return made.hstack(restored(self._labels)[self._positions(estimator.predict(features))])

    def _converted(self, frame: pl.DataFrame) -> Any:
        """The features in the form that the estimator gets."""
        for name, is_whole in self._numbered:
            frame = frame.with_columns(frame[name].cast(pl.String).cast(pl.Int64 if is_whole else pl.Float64))
        frame = with_common_numbers(frame)
        return frame.to_pandas() if self._as_pandas else frame

    def _prediction(self, estimator: Any, features: Any) -> pl.Series:
        """Numbers, or by the best method that a classifier has, a value for the positive class or for each class."""
        height = len(features)
        if not self._classes:
            return pl.Series(_shaped(estimator.predict(features), height, 1)[0])
        is_binary = len(self._classes) == 2
        values = np.full((len(self._classes), height), self._absent_score or 0.0)
        if hasattr(estimator, "predict_proba"):
            known = self._positions(estimator.classes_)
            probabilities = estimator.predict_proba(features)
            # Some estimators give two columns even when they saw one class.
            values[known] = 1 if len(known) == 1 else _shaped(probabilities, height, len(known))
        elif hasattr(estimator, "decision_function") and (is_binary or self._absent_score):
            known = self._positions(estimator.classes_)
            scores = _shaped(estimator.decision_function(features), height, len(known) if len(known) > 2 else 1)
            # Of two classes, it scores only the second.
            values[known] = scores if len(known) > 2 else np.concatenate([-scores, scores])[-len(known) :]
        else:
            values[self._positions(estimator.predict(features)), np.arange(height)] = 1
        return pl.Series(values[1]) if is_binary else class_struct(self._class_names, values)

    def _positions(self, labels: Any) -> NDArray[np.intp]:
        """The position in `_classes` of each of the estimator's labels."""
        distinct, which = np.unique(np.ravel(labels), return_inverse=True)
        if strange := [label for label in distinct.tolist() if label not in self._classes]:
            raise InputError(f"the estimator gave the class {show(strange[0])}; expected {listing(self._classes)}.")
        return np.take(list(map(self._classes.index, distinct.tolist())), which)


@dataclass(frozen=True)
class Estimator(Learner[FittedEstimator]):
    """A scikit-learn-style estimator or pipeline as a model.

    `cross_validate` and models such as `Tuned` wrap estimators themselves, so you need this class only to fit one
    directly or to set `as_pandas`. The estimator is cloned for every fit. It gets a Polars frame of the features, with
    their names and nulls. Set its `random_state` yourself.

    Parameters
    ----------
    estimator
        Any estimator or pipeline with scikit-learn's interface. It is never changed.
    as_pandas
        Give it a pandas frame instead of a Polars one. A pipeline with a `make_column_selector` gets one without being
        told.

    Returns
    -------
    Estimator
        A model whose `fit` gives a `FittedEstimator`.

    See Also
    --------
    EarlyStopped : Choose the number of rounds of boosted trees.
    Calibrated : Turn a classifier's scores into probabilities.

    Notes
    -----
    **Classifiers** predict with the first of these methods that they have:

    - `predict_proba` gives probabilities, which are matched to the classes by `classes_`. A class that the training
      rows lack gets 0, with a warning.
    - `decision_function` gives scores, so metrics of probabilities such as `log_loss` do not apply. For labels of two
      classes, pass `threshold=0`. With more classes there is a score for each, and a class that training lacks gets a
      constant below the others. The estimator's own label is then added as `predicted_label`, which the label metrics
      use.
    - `predict` gives 0 and 1, so metrics of scores such as `roc_auc` do not apply.

    **Weights** go to every part that takes `sample_weight`, through pipelines, `ColumnTransformer`, `FeatureUnion` and
    meta-estimators, and to the scorer of a search. They are refused if a part that predicts cannot take them. Metadata
    routing need not be on; if it is, a part can decline them with `set_fit_request(sample_weight=False)`. scikit-learn
    cannot weight the `transformer` of a `TransformedTargetRegressor`.

    **Boosted trees** of LightGBM, XGBoost, CatBoost and scikit-learn's histogram boosting get text as their own kind of
    category, however deeply they are nested.

    - Monotone constraints, `scale_pos_weight` and the library's metrics always refer to `pos_label`. So does
      `monotonic_cst` in scikit-learn's trees and forests.
    - Class weights in a dict go by your labels. For two classes, CatBoost's list is negative and then positive, unless
      `class_names` gives another order.
    - An objective that gives no probabilities, such as XGBoost's `binary:logitraw` or your own function in LightGBM,
      predicts raw scores. `Calibrated` turns those into probabilities.
    - A search may name any parameter that the library knows, under any of its synonyms. An unknown name is refused.
    - CatBoost writes no `catboost_info` folder unless you set `allow_writing_files`, `train_dir` or `save_snapshot`.
    - A LightGBM model inside a `FrozenEstimator` or another library's estimator gets the columns as they are, and a
      column that it cannot read is refused.
    - A LightGBM model that your own `fit` creates or calls gets no such help. LightGBM 4.7 aborts the interpreter on a
      Polars column of text, dates, Decimal, Int128 or Float16. Cast those to plain numbers, or pass
      `frame.to_pandas()`.

    **Rankers** (`LGBMRanker`, `XGBRanker` and `CatBoostRanker`, alone or at the end of a pipeline) learn from the lists
    that `query=` of `fit` or `cross_validate` names. They predict a score that only orders a list, so metrics
    such as `rmse` and `log_loss` are refused.

    - The rows may come in any order. They are sorted by the query, unless each list's rows are adjacent already.
    - If the folds divide a list, the ranker learns from that list's training rows.
    - XGBoost and CatBoost weigh whole lists, so all the rows of a list must have one weight. LightGBM weighs each row.
    - A ranker without `query=` is refused, as is a regressor or classifier with a ranking objective.

    **scikit-learn's settings** from `set_config` also hold on the threads of `n_jobs=`, on Dask's workers and in a lazy
    `predict`, which keeps the settings under which it was called.

    **A pandas category of numbers** stays a category for boosted trees. Other estimators read it as numbers, as they do
    when they are called directly.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": ["ok", "ok", "fraud", "fraud"]})
    >>> fitted = pe.Estimator(DecisionTreeClassifier()).fit(frame, features=["x"], target="y", pos_label="fraud")
    >>> fitted.predict(frame)["prediction"].to_list()
    [0.0, 0.0, 1.0, 1.0]
    """

    estimator: Any
    _: KW_ONLY
    as_pandas: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.as_pandas, bool):
            raise InputError(f"as_pandas= is True or False; got {show(self.as_pandas)}.")
        if isinstance(self.estimator, type):
            raise InputError(f"{self.estimator.__name__} is a class, not a model. Pass {self.estimator.__name__}().")
        predicts = any(hasattr(self.estimator, name) for name in ("predict", "predict_proba", "decision_function"))
        # Some meta-estimators have these methods on their class, but hide them until they are fitted.
        if not hasattr(self.estimator, "fit") or not (predicts or self._kind() in ("classifier", "regressor")):
            raise InputError(
                f"{type(self.estimator).__name__} is not a model. Expected one of ours, a scikit-learn-style "
                "estimator with fit and predict, or an object with fit(frame, *, features, target)."
            )

    def _kind(self) -> Any:
        """What the estimator says it is, such as "classifier" or "regressor"; or None."""
        kind = getattr(self.estimator, "_estimator_type", None)
        if kind is None and hasattr(self.estimator, "__sklearn_tags__"):
            return self.estimator.__sklearn_tags__().estimator_type
        return kind

    @property
    def _is_classifier(self) -> bool:
        """Whether it says that it is one, or else has the methods of one."""
        if (kind := self._kind()) is None:
            return hasattr(self.estimator, "predict_proba") or hasattr(self.estimator, "decision_function")
        return bool(kind == "classifier")

    def _traits(self) -> Traits:
        """Whether it needs classes, and whether it gives numbers, probabilities, scores or only labels."""
        if is_ranker(self.estimator):
            return Traits(outputs=(Output(False, "score"),), defaults=frozenset(["query"]))
        output = Output(by_class=self._is_classifier)
        # A booster's objective decides which of these methods it really has.
        if self._is_classifier and not hasattr(estimator := standing_in(self.estimator), "predict_proba"):
            if hasattr(estimator, "decision_function"):
                output = Output(True, "score")
            # One that hides even `predict` until it is fitted may be hiding the others too.
            elif hasattr(self.estimator, "predict"):
                output = Output(True, "label")
        return Traits(classes=self._is_classifier, outputs=(output,))

    def _check(self, rows: FitRows) -> None:
        """Before any fitting, refuse a target of the wrong kind, weights that it cannot take, or a lack of lists."""
        require_lists(self.estimator, rows)
        (rows.task.require_classes if self._is_classifier else rows.task.require_numbers)()
        if rows.task.weight is not None:
            require_weights(self.estimator)

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with these parameters, named as for `set_params`."""
        return replace(self, estimator=with_params(self.estimator, params))

    def _fit(self, rows: FitRows) -> FittedEstimator:
        """Fit a clone on the rows, and note how a classifier's output is to be read."""
        task = rows.task
        unfitted = self._prepared(rows)
        estimator = unfitted.estimator
        inputs = self._inputs(rows, unfitted)
        _train(estimator, inputs)
        shown = bare(estimator)
        fitted = replace(unfitted, estimator=shown, _encoded=None if shown is estimator else estimator)
        if not self._is_classifier:
            return fitted

        rows.note_absent(inputs.present)
        if hasattr(estimator, "predict_proba"):
            if not hasattr(estimator, "classes_"):
                raise InputError(f"{type(shown).__name__} has no classes_ to say which probability is which class's.")
        elif task.is_multiclass and hasattr(estimator, "decision_function") and hasattr(estimator, "classes_"):
            has_all = len(inputs.present) == len(task.classes)
            widest = 0 if has_all else np.abs(estimator.decision_function(inputs.features)).max()
            labels = stored_labels(task, rows.table.frame[task.target].dtype) if hasattr(estimator, "predict") else None
            fitted = replace(fitted, _absent_score=-1 - float(widest), _labels=labels)
        return replace(fitted, _classes=task.classes, _class_names=task.class_names)

    def _stopped(self, rows: FitRows, stopping: FitRows, patience: int) -> Stopped:
        """For a booster fitted on `rows`: the best number of rounds on `stopping`, and the parameters to refit with."""
        unfitted = self._prepared(rows)
        inputs = self._inputs(rows, unfitted)
        held_out = self._inputs(stopping, unfitted, stopping_for=inputs)
        stopper = Stopper(
            unfitted.estimator, held_out.features, held_out.target, held_out.weights, held_out.list_sizes, patience
        )
        if self._is_classifier and len(np.unique(stopper.target)) < 2:
            raise InputError(
                "the rows to stop on share fewer than two classes with the training rows. Stratify the folds, or use "
                "longer periods."
            )
        _train(unfitted.estimator, inputs)
        return stopper.result

    def _prepared(self, rows: FitRows) -> FittedEstimator:
        """The result before anything is learnt: a clone of the estimator, and the form in which it gets features."""
        task = rows.task
        positive_first = self._is_classifier and task.is_binary and task.classes[1] < task.classes[0]
        estimator = clone(standing_in(self.estimator, positive_first))
        # A check is a stand-in, which an unknown estimator might notice, so there is one only where it is needed.
        parts = list(held(estimator))
        has_steps = any(is_a(part, "sklearn", "Pipeline") for part in parts)
        has_other_types = not set(task.features).isdisjoint(not_plain_numbers(rows.table.frame))
        is_checked = not self.as_pandas and (has_steps or has_other_types)
        if is_checked:
            estimator = checking_lightgbm(estimator)
            parts = list(held(estimator))
        for part in parts:
            # Otherwise its scores are for pairs of classes. The fit is the same.
            if is_a(part, "sklearn", "BaseSVC"):
                part.decision_function_shape = "ovr"
            # scikit-learn's trees and forests constrain the probability of the class that sorts last.
            is_flipped = positive_first and is_a(part, "sklearn", "ClassifierMixin")
            if is_flipped and getattr(part, "monotonic_cst", None) is not None:
                part.monotonic_cst = np.negative(part.monotonic_cst)
        as_pandas = self.as_pandas or any(is_a(part, "sklearn", "make_column_selector") for part in parts)
        # scikit-learn reads a pandas category of numbers as numbers, and cannot read their names as text.
        reads_categories = as_pandas or not is_sklearns(estimator) or any(isinstance(part, Booster) for part in parts)
        numbered = () if reads_categories else tuple(_numbered(rows))
        return FittedEstimator(
            estimator, task.features, _as_pandas=as_pandas, _numbered=numbered, _is_checked=is_checked
        )

    def _inputs(self, rows: FitRows, prepared: FittedEstimator, stopping_for: _Inputs | None = None) -> _Inputs:
        """The rows as the prepared estimator gets them: to learn from, or to stop a fit on `stopping_for`."""
        task = rows.task
        features = rows.to_fit(task.features)
        outcome = rows.to_fit(task.outcome)
        if is_ranker(self.estimator):
            target = task.numbers(outcome)
            runs = ListRuns.of(rows) if stopping_for is None else ListRuns.of(rows).without_hints(target)
            weights = task.weights(outcome[runs.order])
            return _Inputs(prepared._converted(features[runs.order]), target[runs.order], weights, runs.sizes)
        if not self._is_classifier:
            return _Inputs(prepared._converted(features), task.numbers(outcome).copy(), task.weights(outcome))
        codes = task.codes(outcome)
        # No booster can score a class that it has not seen.
        if stopping_for and not (kept := np.isin(codes, stopping_for.present)).all():
            features = features.filter(kept)
            outcome = outcome.filter(kept)
            codes = codes[kept]
        present = np.flatnonzero(np.bincount(codes)).tolist()
        target = np.array(task.classes)[codes]
        return _Inputs(prepared._converted(features), target, task.weights(outcome), present=present)


def with_params(original: Any, params: Mapping[str, Any]) -> Any:
    """A copy of a scikit-learn-style estimator or transformer with these parameters, named as for `set_params`."""
    estimator = original
    if not hasattr(estimator, "set_params"):
        kind = type(estimator).__name__
        raise InputError(f"{kind} has no set_params, so a grid cannot change it. Pass a list of models instead.")
    # Outer parameters first, since one may replace the step whose parameters come next.
    for depth in sorted({name.count("__") for name in params} or {0}):
        estimator = clone(standing_in(estimator))
        known = estimator.get_params()
        level = {name: copy.deepcopy(value) for name, value in params.items() if name.count("__") == depth}
        # A booster knows more names than it lists, and checks them itself.
        owners = {name: known.get(name.rpartition("__")[0]) if depth else estimator for name in level}
        require_params(original, [name for name in level if not isinstance(owners[name], Booster)], known)
        estimator.set_params(**level)
    return bare(estimator)


def _numbered(rows: FitRows) -> Iterator[tuple[str, bool]]:
    """Each feature that came as a category of numbers, and whether they are whole."""
    for name in rows.task.categories:
        if name in rows.task.features:
            levels = rows.table.frame[name].unique().drop_nulls().cast(pl.String)
            if not levels.cast(pl.Float64, strict=False).has_nulls():
                yield name, not levels.cast(pl.Int64, strict=False).has_nulls()


def _train(estimator: Any, inputs: _Inputs) -> None:
    """Fit in place. The error of a step that takes its frame for a pandas one gains the remedy."""
    features, target, weights, list_sizes, _ = inputs
    if list_sizes is not None:
        last_step(estimator)[1].list_sizes = list_sizes
    try:
        if weights is None:
            estimator.fit(features, target)
        else:
            fit_weighted(estimator, features, target, weights)
    except (AttributeError, TypeError) as error:
        if isinstance(features, pl.DataFrame) and any(word in str(error) for word in ("DataFrame", "Series", "pandas")):
            raise InputError(
                f"the estimator was given a Polars frame and failed: {type(error).__name__}: {error}\n"
                "If it needs pandas, pass pe.Estimator(estimator, as_pandas=True)."
            ) from error
        raise


def _shaped(values: Any, rows: int, columns: int) -> Floats:
    """The estimator's output, checked and transposed to a row for each of its `columns`."""
    array = np.asarray(values, np.float64)
    if array.shape != (rows, columns) and (array.shape, columns) != ((rows,), 1):
        raise InputError(f"the estimator gave an array of shape {array.shape} for {rows:,} rows.")
    return array.reshape(rows, columns).T
