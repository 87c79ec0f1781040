"""Stopping boosted trees early on given rows, alone or as a pipeline's last step, in each library's own way.

A *booster* is such a library's estimator. A `Library` holds one, and reads its parameters through `setting`. A
`Booster` of ours stands in for one in a pipeline: it encodes the features, numbers the classes from 0, and then hands
the booster's `fit`, with the training rows bound, to its `fitter`. A *margin* is a score before it is made a
probability.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from plframe_eval.errors import InputError
from plframe_eval.models.data.task import Floats
from plframe_eval.models.foreign.libraries import CatBoost, HistGradientBoosting, LightGBM, XGBoost, library_of
from plframe_eval.models.foreign.sub_estimators import is_a
from plframe_eval.models.foreign.weights import takes_weights
from plframe_eval.runtime.introspection import parameters_of

# The best number of rounds, and any other parameters that a refit needs in order to follow the same path.
Stopped: TypeAlias = tuple[int, dict[str, Any]]
# A user's function from the truth and the predictions to a value.
_Metric: TypeAlias = Callable[..., Any]
# What a classifier hands such a function.
_Predictions: TypeAlias = Literal["probabilities", "margins", "labels"]

# The log-odds of a made-up prediction that is sure of its class, yet far enough from 0 and 1 for a logarithm.
_SURE = 4.0
_LIGHTGBM_LOG_LOSSES = (None, "binary", "binary_logloss", "logloss", "multi_logloss", "multiclass")
# The objectives under which XGBoost heeds `scale_pos_weight`.
_XGBOOST_SCALED = ("binary:logistic", "binary:logitraw", "reg:logistic", "reg:squarederror")
# CatBoost derives the defaults of these from the number of rounds, so a shorter refit would get others.
_CATBOOST_DERIVED = ("learning_rate", "leaf_estimation_iterations", "max_ctr_complexity", "boosting_type")


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the last step's parameters, and that step, through any nested pipelines."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def require_stoppable(estimator: Any) -> None:
    """Refuse an estimator that does not end in a booster for which a number of rounds can be chosen."""
    booster = last_step(estimator)[1]
    kind = type(booster).__name__
    if (library := library_of(booster)) is None:
        raise InputError(
            f"{kind} cannot be stopped early. Pass a model of LightGBM, XGBoost or CatBoost, "
            "scikit-learn's histogram boosting, or a pipeline that ends in one. Other wrappers go around this one."
        )
    if overruled := next(filter(booster.get_params().get, library.stopping_parameters), None):
        raise InputError(f"{kind} sets {overruled}, which would be overruled. Pass patience= instead.")
    if is_a(booster, "xgboost", "XGBRFClassifier", "XGBRFRegressor"):
        raise InputError(f"{kind} grows all its trees in one round. Use it without EarlyStopped.")
    if any(is_a(callback, "xgboost", "EarlyStopping") for callback in library.setting("callbacks") or ()):
        raise InputError(f"{kind} has an EarlyStopping callback. Pass patience= instead.")


@dataclass
class Stopper:
    """Makes the next fit of `estimator` end after `patience` rounds without a gain on the rows given here.

    The estimator's last step is a `Booster`. Once it has been fitted, `result` has what the fit found.
    """

    estimator: Any
    features: Any
    target: Any
    weights: Any
    # For a ranker, how many adjacent rows each list has.
    list_sizes: Any
    patience: int

    def __post_init__(self) -> None:
        self._stand_in = last_step(self.estimator)[1]
        self._stand_in.fitter = self._fit

    def _fit(self, fit: "partial[Any]") -> None:
        """Bring the rows to stop on into the form that the training rows have in `fit`, and call it."""
        stand_in = self._stand_in
        # The fitter holds this object, so without this the rows would wait for the garbage collector.
        stand_in.fitter = None
        self._call = fit
        self._training_target = fit.args[1]
        self._is_weighted = fit.keywords.get("sample_weight") is not None
        self._n_classes = 0
        if stand_in.labels is not None:
            self._n_classes = len(stand_in.labels)
            self.target = (self.target[:, None] == stand_in.labels).argmax(axis=1)
        # A pipeline reaches its last step only once the earlier ones are fitted, on the training rows alone.
        self.features = stand_in.encoded(_transformed(self.estimator, self.features))
        stop = {
            LightGBM: self._stop_lightgbm,
            XGBoost: self._stop_xgboost,
            CatBoost: self._stop_catboost,
            HistGradientBoosting: self._stop_histogram,
        }[type(stand_in.library)]
        self.result = stop(stand_in.booster)

    def _stop_lightgbm(self, booster: Any) -> Stopped:
        """Fit LightGBM until its first metric stops improving."""
        from lightgbm import early_stopping

        library = LightGBM(booster)
        if library.setting("boosting") == "dart":
            raise InputError("LightGBM cannot stop dart early. Tune n_estimators with pe.Tuned instead.")
        objective = library.setting("objective")
        self._apply_class_weight(library.setting("class_weight"))
        if objective == "binary" or (objective is None and self._n_classes == 2):
            scales = np.array([1, float(library.setting("scale_pos_weight") or 1)])
            # It takes a Boolean as text too.
            if str(library.setting("is_unbalance")).lower() in ("true", "+"):
                counts = np.bincount(self._training_target > 0)
                scales = counts.max() / counts
            self._weigh_classes(scales)

        # `eval_metric` is an argument of its `fit`. As a parameter it would be ignored, or refused if a function.
        params = booster.get_params()
        names = library.names_set("eval_metric") + library.names_set("metric")
        metric = next(iter(_listed(params.get("eval_metric") or library.setting("metric"))), None)
        # It would minimise R², which the squared error orders the right way round.
        metric = "l2" if metric == "r2" else metric
        if self._n_classes and callable(objective) and metric in _LIGHTGBM_LOG_LOSSES:
            metric = _log_loss_of_margins
        if callable(metric):
            metric = self._for_lightgbm(metric, "probabilities" if library.gives_probabilities() else "margins")
        if metric is not None:
            booster.set_params(**dict.fromkeys(names) | {"metric": "None"})
        self._call(
            eval_X=self.features,
            eval_y=self.target,
            eval_sample_weight=[self.weights],
            eval_metric=metric,
            callbacks=[early_stopping(self.patience, first_metric_only=True, verbose=False)],
            **({} if self.list_sizes is None else {"eval_group": [self.list_sizes]}),
        )
        return booster.best_iteration_, {name: None for name in names if any(map(callable, _listed(params[name])))}

    def _for_lightgbm(self, metric: _Metric, kind: _Predictions) -> _Metric:
        """The metric in LightGBM's own form, which returns a name, the value, and whether higher is better."""
        n_required = sum(
            parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            for parameter in parameters_of(metric).values()
        )
        if n_required > 2 or isinstance(metric(self.target, self._as_predictions(self.target, kind)), tuple | list):
            return metric
        higher_is_better = self._is_higher_better(metric, kind)
        can_weigh = self._can_weigh(metric)

        def directed(truth: Any, prediction: Any, weights: Any) -> tuple[str, float, bool]:
            options = {"sample_weight": weights} if can_weigh and weights is not None else {}
            return "metric", metric(truth, prediction, **options), higher_is_better

        return directed

    def _stop_xgboost(self, booster: Any) -> Stopped:
        """Fit XGBoost until its last metric stops improving."""
        from xgboost.callback import EarlyStopping

        objective = booster.objective
        if booster.scale_pos_weight is not None and objective in _XGBOOST_SCALED and self._training_target.max() == 1:
            self._weigh_classes(np.array([1, booster.scale_pos_weight]))
        # The last metric judges, and a function is computed after the others.
        metrics = _listed(booster.eval_metric)
        metric = next(filter(callable, metrics), metrics[-1])
        if objective == "binary:logitraw" and metric in (None, "logloss"):
            metric = booster.eval_metric = _log_loss_of_margins
        # It guesses the direction from the metric's name, which is right for its own metrics but for two.
        maximize = True if str(metric).startswith(("ams@", "interval-regression-accuracy")) else None
        if callable(metric):
            kind: _Predictions = "margins" if callable(objective) or objective == "binary:logitraw" else "probabilities"
            maximize = self._is_higher_better(
                metric, "labels" if objective in ("binary:hinge", "multi:softmax") else kind
            )
            if self._is_weighted and self.list_sizes is not None:
                raise InputError('XGBRanker gives a function in eval_metric no weights. Name one, such as "ndcg@10".')
            if not self._can_weigh(metric):
                self.weights = None
        stopping = EarlyStopping(rounds=self.patience, maximize=maximize)
        booster.set_params(callbacks=[*(booster.callbacks or ()), stopping])
        options = {"sample_weight_eval_set": [self.weights]}
        if self.list_sizes is not None:
            lists = XGBoost(booster).list_options(self.list_sizes, self.weights)
            options = {"sample_weight_eval_set": [lists["sample_weight"]], "eval_group": [lists["group"]]}
        self._call(eval_set=[(self.features, self.target)], verbose=False, **options)
        return booster.best_iteration + 1, {}

    def _stop_catboost(self, booster: Any) -> Stopped:
        """Fit CatBoost until its metric stops improving."""
        from catboost import Pool

        params = booster.get_params()
        # Unlike its other metrics, this one ignores weights unless it is asked. Without weights it refuses to be asked.
        if params.get("eval_metric") == "AUC" and np.any(self._call.keywords.get("sample_weight", 1) != 1):
            booster.set_params(eval_metric="AUC:use_weights=true")
        kinds = {kind: params.get(kind) for kind in ("cat_features", "text_features", "embedding_features")}
        options = {"weight": self.weights}
        if self.list_sizes is not None:
            options = CatBoost(booster).list_options(self.list_sizes, self.weights)
        rows = Pool(self.features, self.target, **options, **kinds)
        self._call(eval_set=rows, early_stopping_rounds=self.patience)
        derived = {name: value for name, value in booster.get_all_params().items() if name in _CATBOOST_DERIVED}
        return booster.get_best_iteration() + 1, derived

    def _stop_histogram(self, booster: Any) -> Stopped:
        """Fit scikit-learn's histogram boosting until its `scoring` stops improving."""
        self._apply_class_weight(booster.get_params().get("class_weight"))
        booster.set_params(early_stopping=True, n_iter_no_change=self.patience)
        self._call(X_val=self.features, y_val=self.target, sample_weight_val=self.weights)
        # The first score is from before any round. Left on, the refit would hold out random rows to stop on.
        return np.argmax(booster.validation_score_[1:]).item() + 1, {"early_stopping": False}

    def _apply_class_weight(self, class_weight: Any) -> None:
        """Weigh the rows to stop on as this value of scikit-learn's `class_weight` weighs the training rows."""
        from sklearn.utils.class_weight import compute_class_weight

        if class_weight is not None:
            target = self._training_target
            self._weigh_classes(compute_class_weight(class_weight, classes=np.unique(target), y=target))

    def _weigh_classes(self, by_class: Floats) -> None:
        """Multiply each row's weight by that of its class.

        The libraries weigh classes in training only. A fit that favours a class would then look worse with every round.
        """
        classes = self.target > 0 if len(by_class) == 2 else self.target
        self.weights = by_class[classes.astype(np.intp)] * (1 if self.weights is None else self.weights)

    def _can_weigh(self, metric: _Metric) -> bool:
        """Whether a function can weigh the rows to stop on. One that cannot may do without class weights only."""
        if self._is_weighted and not takes_weights(metric):
            raise InputError(
                "the function in eval_metric takes no sample_weight. Add that parameter, or use no weights."
            )
        return takes_weights(metric)

    @np.errstate(all="ignore")
    def _is_higher_better(self, metric: _Metric, kind: _Predictions) -> bool:
        """Whether a function scores right predictions above wrong ones. If it cannot tell them apart, it is a loss."""
        truth = self.target
        if self._n_classes:
            wrong = (truth + 1) % self._n_classes
        else:
            order = np.argsort(truth)
            wrong = np.empty_like(truth)
            wrong[order] = truth[order[::-1]]
        return bool(metric(truth, self._as_predictions(truth, kind)) > metric(truth, self._as_predictions(wrong, kind)))

    def _as_predictions(self, target: Any, kind: _Predictions) -> Any:
        """What a booster that was sure of these numbers or classes would hand its metric."""
        from scipy.special import expit, softmax

        if kind == "labels" or not self._n_classes:
            return target
        if self._n_classes == 2:
            margins = np.where(target == 1, _SURE, -_SURE)
            return margins if kind == "margins" else expit(margins)
        margins = _SURE * np.eye(self._n_classes)[target]
        return margins if kind == "margins" else softmax(margins, axis=1)


def _transformed(estimator: Any, features: Any) -> Any:
    """The features as the last step gets them. A step without `transform`, such as a sampler, is passed over."""
    if not hasattr(estimator, "steps"):
        return features
    for _, step in estimator.steps[:-1]:
        features = step.transform(features) if hasattr(step, "transform") else features
    return _transformed(estimator.steps[-1][1], features)


def _listed(metrics: Any) -> Any:
    """One metric or several, as several."""
    return metrics if isinstance(metrics, list | tuple) else [metrics]


def _log_loss_of_margins(truth: Any, margins: Floats, sample_weight: Floats | None = None) -> float:
    """The log loss of a classifier's margins, which the libraries' own would take for probabilities."""
    from scipy.special import log_softmax

    by_class = np.column_stack([np.zeros_like(margins), margins]) if margins.ndim == 1 else margins
    losses = -log_softmax(by_class.astype(np.float64), axis=1)[np.arange(len(truth)), truth.astype(np.intp)]
    return float(np.average(losses, weights=sample_weight))
