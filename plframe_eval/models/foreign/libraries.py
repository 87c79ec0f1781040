"""All that is particular to each library of boosted trees."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, listing, show, suggestion
from plframe_eval.models.data.task import Floats
from plframe_eval.models.foreign.stopping_metrics import (
    Predictions,
    is_higher_better,
    log_loss_of_margins,
    trial_predictions,
)
from plframe_eval.models.foreign.sub_estimators import clone, is_a
from plframe_eval.runtime.introspection import parameters_of

# The levels of each text feature, by its position.
Levels = Mapping[int, Sequence[str]]
# A booster's `fit`, with its training rows already bound.
Fit: TypeAlias = "partial[Any]"


class StoppingRows(NamedTuple):
    """The rows on which a fit is stopped. Their classes, like those of the training rows, are numbered from 0."""

    features: Any
    target: Any
    weights: Any


class Library:
    """How one library names parameters and takes categories. The defaults are those of scikit-learn."""

    # A pattern for the characters that it refuses in a feature's name. Polars would take these for selectors.
    refused_in_names: ClassVar[str] = r"^\^(?=.*\$$)|^\*$"
    # Whether it takes a category as text, rather than as its level's number.
    reads_text: ClassVar[bool] = False
    # The parameter that lists the features that are categories.
    categories_parameter: ClassVar[str]
    # The parameter for the number of rounds, and those by which it would stop early on its own.
    rounds_parameter: ClassVar[str] = "n_estimators"
    stopping_parameters: ClassVar[tuple[str, ...]] = ()

    def unfitted(self, booster: Any) -> Any:
        """A copy to fit."""
        return clone(booster)

    def parameters(self, booster: Any) -> Collection[str]:
        """The names that it accepts beyond those of `get_params`."""
        return ()

    def synonyms(self) -> Collection[Collection[str]]:
        """Groups of names for one parameter."""
        return ()

    def declared(self, booster: Any, names: Sequence[str]) -> list[int]:
        """The positions of the features that the user has declared as categories."""
        return _positions(self.categories_parameter, booster.get_params().get(self.categories_parameter), names)

    def untouched(self, booster: Any, names: Sequence[str]) -> list[int]:
        """The positions of the features that it reads in a way of its own."""
        return []

    def needs_numbered_classes(self, booster: Any) -> bool:
        """Whether the classes must be 0, 1, 2 and so on, even where its positive class would be ours."""
        return False

    def renumber(self, booster: Any, labels: list[Any]) -> None:
        """Make the parameters that name classes name their positions in `labels`."""
        if isinstance(by_label := booster.get_params().get("class_weight"), Mapping):
            booster.set_params(class_weight=_by_number("class_weight", by_label, labels))

    def class_weights(self, booster: Any, target: Any) -> Floats | None:
        """The weight that it gives each class in training on `target`, but would not give the rows to stop on."""
        if (class_weight := booster.get_params().get("class_weight")) is None:
            return None
        from sklearn.utils.class_weight import compute_class_weight

        return np.asarray(compute_class_weight(class_weight, classes=np.unique(target), y=target))

    def gives_probabilities(self, booster: Any) -> bool:
        """Whether a classifier's `predict_proba` is what it says, under its objective."""
        return True

    def margins(self, booster: Any, features: Any) -> Any:
        """A classifier's scores: one for each class, or for the second of two."""
        return booster.decision_function(features)

    def require_stoppable(self, booster: Any) -> None:
        """Refuse settings under which a number of rounds cannot be chosen for it."""
        if overruled := [name for name in self.stopping_parameters if booster.get_params().get(name)]:
            raise InputError(
                f"{type(booster).__name__} sets {overruled[0]}, which would be overruled. Pass patience= instead."
            )

    def with_categories(self, booster: Any, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        """The booster, set to take the features at these positions as categories. It may add to `fit_options`."""
        return booster.set_params(**{self.categories_parameter: categories})

    def remember(self, booster: Any, levels: Levels) -> None:
        """Tell a fitted booster what the numbers of the levels stand for, if it can keep that."""

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        """Call `fit` so that it stops after `patience` rounds without gain on `rows`.

        Gives the best number of rounds, and any other parameters that a refit needs in order to follow the same path.
        """
        raise NotImplementedError


class LightGBM(Library):
    stopping_parameters = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
    refused_in_names = r'[\s\x00",:\[\]{}]'
    _PROBABILITY_OBJECTIVES = """
        binary cross_entropy xentropy multiclass softmax multiclassova multiclass_ova ova ovr
    """
    _LOG_LOSSES = ("binary", "binary_logloss", "logloss", "multi_logloss", "multiclass")

    def parameters(self, booster: Any) -> Collection[str]:
        return [name for group in self.synonyms() for name in group]

    def synonyms(self) -> Collection[Collection[str]]:
        return _lightgbm_names().values()

    def declared(self, booster: Any, names: Sequence[str]) -> list[int]:
        given = self._setting(booster, "categorical_feature")
        if isinstance(given, str) and given not in names:
            parts = [] if given in ("auto", "") else given.removeprefix("name:").split(",")
            given = [int(part) if part.isdigit() and not given.startswith("name:") else part for part in parts]
        return _positions("categorical_feature", given, names)

    def with_categories(self, booster: Any, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        # It warns of this parameter anywhere but in `fit`.
        fit_options["categorical_feature"] = categories
        params, aliases = booster.get_params(), _lightgbm_names()["categorical_feature"]
        others = {name: value for name, value in params.items() if name not in aliases}
        return booster if len(others) == len(params) else type(booster)(**others)

    def remember(self, booster: Any, levels: Levels) -> None:
        # Without this, it would number the categories of a pandas frame afresh when called directly.
        booster.booster_.pandas_categorical = [list(one) for one in levels.values()]

    def class_weights(self, booster: Any, target: Any) -> Floats | None:
        weights = super().class_weights(booster, target)
        objective = self._setting(booster, "objective")
        is_binary = objective == "binary" or (objective is None and _count_classes(booster, target) == 2)
        if not is_binary:
            return weights
        scales = np.array([1, float(self._setting(booster, "scale_pos_weight") or 1)])
        # It takes a Boolean as text too.
        if str(self._setting(booster, "is_unbalance")).lower() in ("true", "+"):
            counts = np.bincount(target > 0)
            scales = counts.max() / counts
        return scales if weights is None else scales * weights

    def gives_probabilities(self, booster: Any) -> bool:
        return self._setting(booster, "objective") in (None, *self._PROBABILITY_OBJECTIVES.split())

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        from lightgbm import early_stopping

        if self._setting(booster, "boosting") == "dart":
            raise InputError("LightGBM cannot stop dart early. Tune n_estimators with pe.Tuned instead.")
        params, n_classes = booster.get_params(), _count_classes(booster, fit.args[1])
        # `eval_metric` is an argument of its `fit`. As a parameter it would be ignored, or refused if a function.
        given = {name: params[name] for name in ("eval_metric", *_lightgbm_names()["metric"]) if name in params}
        metric = params.get("eval_metric") or self._setting(booster, "metric")
        metric = next(iter(_listed(metric)), None)
        # It would minimise R², which the squared error orders the right way round.
        metric = "l2" if metric == "r2" else metric
        kind: Predictions = "probabilities" if self.gives_probabilities(booster) else "margins"
        if n_classes and callable(self._setting(booster, "objective")) and metric in (None, *self._LOG_LOSSES):
            metric = log_loss_of_margins
        if callable(metric):
            metric = self._directed(metric, fit, rows.target, kind if n_classes else "numbers", n_classes)
        if metric is not None:
            booster.set_params(**dict.fromkeys(given) | {"metric": "None"})
        stopper = early_stopping(patience, first_metric_only=True, verbose=False)
        weights = None if rows.weights is None else [rows.weights]
        fit(
            eval_X=rows.features,
            eval_y=rows.target,
            eval_sample_weight=weights,
            eval_metric=metric,
            callbacks=[stopper],
        )
        return booster.best_iteration_, {name: None for name in given if any(map(callable, _listed(given[name])))}

    @staticmethod
    def _directed(
        metric: Callable[..., Any], fit: Fit, truth: Any, kind: Predictions, n_classes: int
    ) -> Callable[..., Any]:
        """In LightGBM's own form, which returns a name, the value, and whether higher is better."""
        required = [one for one in parameters_of(metric).values() if one.default is one.empty]
        takes_weights = sum(one.kind is one.POSITIONAL_OR_KEYWORD for one in required) > 2
        right, wrong = trial_predictions(truth, kind, n_classes)
        if takes_weights or isinstance(metric(truth, right), tuple | list):
            return metric
        higher_is_better, is_weighted = is_higher_better(metric, truth, right, wrong), _gets_weights(metric, fit)

        def directed(truth: Any, prediction: Any, weights: Any) -> tuple[str, float, bool]:
            options = {"sample_weight": weights} if is_weighted and weights is not None else {}
            return "metric", metric(truth, prediction, **options), higher_is_better

        return directed

    @staticmethod
    def _setting(booster: Any, name: str) -> Any:
        """A parameter's value under any of its names, or None. A keyword overrules the constructor's own default."""
        names, params = _lightgbm_names()[name], booster.get_params()
        return next((value for key, value in reversed(params.items()) if key in names and value is not None), None)


class XGBoost(Library):
    stopping_parameters = ("early_stopping_rounds",)
    refused_in_names = r"[\[\]<\x00]"
    # The objectives that heed `scale_pos_weight`.
    _SCALED_OBJECTIVES = ("binary:logistic", "binary:logitraw", "reg:logistic", "reg:squarederror")
    # It has no list of the parameters that it takes as keywords only.
    _KEYWORDS = """
        aft_loss_distribution aft_loss_distribution_scale debug_synchronize default_direction
        disable_default_eval_metric expectile_alpha extmem_single_page fail_on_invalid_gpu_id feature_selector
        huber_slope max_cached_hist_node normalize_type num_class num_target one_drop opt_dense_col process_type
        quantile_alpha rate_drop refresh_leaf sample_type seed_per_iteration skip_drop sparse_threshold top_k
        tweedie_variance_power updater use_rmm
    """

    def parameters(self, booster: Any) -> Collection[str]:
        return [*self._KEYWORDS.split(), *(name for group in self.synonyms() for name in group)]

    def synonyms(self) -> Collection[Collection[str]]:
        return [
            ("learning_rate", "eta"),
            ("gamma", "min_split_loss"),
            ("reg_alpha", "alpha"),
            ("reg_lambda", "lambda"),
            ("random_state", "seed"),
            ("n_jobs", "nthread"),
        ]

    def declared(self, booster: Any, names: Sequence[str]) -> list[int]:
        return [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]

    def needs_numbered_classes(self, booster: Any) -> bool:
        return True

    def renumber(self, booster: Any, labels: list[Any]) -> None:
        """None of its parameters names a class."""

    def class_weights(self, booster: Any, target: Any) -> Floats | None:
        is_scaled = booster.scale_pos_weight is not None and booster.objective in self._SCALED_OBJECTIVES
        return np.array([1, booster.scale_pos_weight]) if is_scaled and target.max() == 1 else None

    def gives_probabilities(self, booster: Any) -> bool:
        # It takes the margins of the user's own objective for log-odds.
        return (
            not isinstance(booster.objective, str)
            or booster.objective.startswith("multi:")
            or (booster.objective.endswith(":logistic"))
        )

    def margins(self, booster: Any, features: Any) -> Any:
        return booster.predict(features, output_margin=True)

    def require_stoppable(self, booster: Any) -> None:
        super().require_stoppable(booster)
        if is_a(booster, "xgboost", "XGBRFClassifier", "XGBRFRegressor"):
            raise InputError(f"{type(booster).__name__} grows all its trees in one round. Use it without EarlyStopped.")
        if any(is_a(callback, "xgboost", "EarlyStopping") for callback in booster.callbacks or ()):
            raise InputError(f"{type(booster).__name__} has an EarlyStopping callback. Pass patience= instead.")

    def with_categories(self, booster: Any, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        kinds = ["c" if at in categories else kind for at, kind in enumerate(booster.feature_types or ["q"] * width)]
        return booster.set_params(enable_categorical=True, feature_types=kinds)

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        from xgboost.callback import EarlyStopping

        listed = _listed(booster.eval_metric)
        # The last metric judges, and a function is computed after the others.
        metric = next(filter(callable, listed), listed[-1])
        if booster.objective == "binary:logitraw" and metric in (None, "logloss"):
            metric = booster.eval_metric = log_loss_of_margins
        # It guesses the direction from the metric's name, which is right for its own metrics but for two.
        maximize = True if str(metric).startswith(("ams@", "interval-regression-accuracy")) else None
        if callable(metric):
            n_classes = _count_classes(booster, fit.args[1])
            trials = trial_predictions(rows.target, self._predictions(booster, n_classes), n_classes)
            maximize = is_higher_better(metric, rows.target, *trials)
            rows = rows if _gets_weights(metric, fit) else rows._replace(weights=None)
        booster.set_params(callbacks=[*(booster.callbacks or ()), EarlyStopping(rounds=patience, maximize=maximize)])
        weights = None if rows.weights is None else [rows.weights]
        fit(eval_set=[(rows.features, rows.target)], sample_weight_eval_set=weights, verbose=False)
        return booster.best_iteration + 1, {}

    def _predictions(self, booster: Any, n_classes: int) -> Predictions:
        """What it hands a metric that is a function."""
        if not n_classes:
            return "numbers"
        if booster.objective in ("binary:hinge", "multi:softmax"):
            return "labels"
        return "margins" if callable(booster.objective) or booster.objective == "binary:logitraw" else "probabilities"


class CatBoost(Library):
    reads_text = True
    categories_parameter = "cat_features"
    stopping_parameters = ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model")
    # It derives the defaults of these from the number of rounds, so a shorter refit would get others.
    _DERIVED = ("learning_rate", "leaf_estimation_iterations", "max_ctr_complexity", "boosting_type")

    def unfitted(self, booster: Any) -> Any:
        # scikit-learn cannot clone one that has a list among its parameters, and a deep copy would stay fitted.
        params = booster.get_params()
        fresh = type(booster)().set_params(**params)
        if not params.keys() & {"allow_writing_files", "train_dir", "save_snapshot"}:
            fresh.set_params(allow_writing_files=False)
        return fresh

    def parameters(self, booster: Any) -> Collection[str]:
        return [name for kind in type(booster).__mro__[:-1] for name in parameters_of(kind)]

    def synonyms(self) -> Collection[Collection[str]]:
        return [
            ("iterations", "n_estimators", "num_boost_round", "num_trees"),
            ("learning_rate", "eta"),
            ("depth", "max_depth"),
            ("l2_leaf_reg", "reg_lambda"),
            ("border_count", "max_bin"),
            ("rsm", "colsample_bylevel"),
            ("min_data_in_leaf", "min_child_samples"),
            ("max_leaves", "num_leaves"),
            ("random_seed", "random_state"),
            ("loss_function", "objective"),
        ]

    def untouched(self, booster: Any, names: Sequence[str]) -> list[int]:
        params = booster.get_params()
        kinds = ("text_features", "embedding_features")
        return [at for kind in kinds for at in _positions(kind, params.get(kind), names)]

    def needs_numbered_classes(self, booster: Any) -> bool:
        # The second of two listed classes would be positive.
        return len(booster.get_params().get("class_names", ())) == 2

    def renumber(self, booster: Any, labels: list[Any]) -> None:
        params = booster.get_params()
        names, weights = params.get("class_names"), params.get("class_weights")
        if names is not None:
            booster.set_params(class_names=list(range(len(labels))))
            if weights is not None and not isinstance(weights, Mapping):
                weights = dict(zip(names, weights, strict=True))
        if isinstance(weights, Mapping):
            booster.set_params(class_weights=_by_number("class_weights", weights, labels))

    def margins(self, booster: Any, features: Any) -> Any:
        return booster.predict(features, prediction_type="RawFormulaVal")

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        from catboost import Pool

        params = booster.get_params()
        # Unlike its other metrics, this one ignores weights unless it is asked. Without weights it refuses to be asked.
        if params.get("eval_metric") == "AUC" and np.any(fit.keywords.get("sample_weight", 1) != 1):
            booster.set_params(eval_metric="AUC:use_weights=true")
        kinds = {kind: params.get(kind) for kind in ("cat_features", "text_features", "embedding_features")}
        fit(eval_set=Pool(rows.features, rows.target, weight=rows.weights, **kinds), early_stopping_rounds=patience)
        derived = {name: value for name, value in booster.get_all_params().items() if name in self._DERIVED}
        return booster.get_best_iteration() + 1, derived


class HistGradientBoosting(Library):
    categories_parameter = "categorical_features"
    rounds_parameter = "max_iter"

    def declared(self, booster: Any, names: Sequence[str]) -> list[int]:
        given = booster.categorical_features
        if given is None or isinstance(given, str):
            return []
        is_mask = np.asarray(given).dtype == np.bool_
        return _positions(self.categories_parameter, np.flatnonzero(given) if is_mask else given, names)

    def needs_numbered_classes(self, booster: Any) -> bool:
        # It looks class weights up by number, and a scoring such as "f1" takes the label 1 as positive.
        params = booster.get_params()
        scoring = params.get("scoring")
        return isinstance(params.get("class_weight"), Mapping) or (isinstance(scoring, str) and scoring != "loss")

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        booster.set_params(early_stopping=True, n_iter_no_change=patience)
        fit(X_val=rows.features, y_val=rows.target, sample_weight_val=rows.weights)
        # The first score is from before any round. Left on, the refit would hold out random rows to stop on.
        return int(np.argmax(booster.validation_score_[1:])) + 1, {"early_stopping": False}


def library_of(estimator: Any) -> Library | None:
    if is_a(estimator, "lightgbm", "LGBMModel"):
        return LightGBM()
    if is_a(estimator, "xgboost", "XGBModel"):
        return XGBoost()
    if is_a(estimator, "catboost", "CatBoost"):
        return CatBoost()
    return HistGradientBoosting() if is_a(estimator, "sklearn", "BaseHistGradientBoosting") else None


@cache
def _lightgbm_names() -> dict[str, list[str]]:
    """Each parameter's names, as the compiled library lists them."""
    from lightgbm.basic import _ConfigAliases

    return _ConfigAliases._get_all_param_aliases()


def _listed(metrics: Any) -> Sequence[Any]:
    return metrics if isinstance(metrics, list | tuple) else [metrics]


def _gets_weights(metric: Callable[..., Any], fit: Fit) -> bool:
    """Whether a function can weigh the rows to stop on. One that cannot may do without class weights only."""
    parameters = parameters_of(metric)
    if "sample_weight" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return True
    if fit.keywords.get("sample_weight") is not None:
        raise InputError("the function in eval_metric takes no sample_weight. Add that parameter, or use no weights.")
    return False


def _count_classes(booster: Any, target: Any) -> int:
    """Of a target that is numbered from 0. A regressor has none."""
    return int(target.max()) + 1 if hasattr(booster, "predict_proba") else 0


def _by_number(parameter: str, by_label: Mapping[Any, float], labels: list[Any]) -> dict[int, float]:
    """A weight for each position in `labels`. The training rows may lack some of the classes in `by_label`."""
    unknown = [label for label in by_label if label not in labels]
    if unknown and set(by_label) == set(range(len(labels))):
        return dict(by_label)
    if unknown and any(label not in by_label for label in labels):
        raise InputError(f"{parameter} names {show(unknown[0])}, but the classes are {listing(labels)}. Use those.")
    return {number: by_label.get(label, 1) for number, label in enumerate(labels)}


def _positions(parameter: str, given: Any, names: Sequence[str]) -> list[int]:
    """The positions of the features that a parameter lists, by name or by position."""
    listed: list[Any] = [] if given is None else [given] if np.isscalar(given) else list(given)
    for one in listed:
        if one not in (names if isinstance(one, str) else range(len(names))):
            raise InputError(f"{parameter} lists {show(one)}, which is no feature. {suggestion(str(one), names)}")
    return [names.index(one) if isinstance(one, str) else int(one) for one in listed]
