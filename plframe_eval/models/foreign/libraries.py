"""All that is particular to each library of boosted trees."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, show, suggestion
from plframe_eval.models.foreign.sub_estimators import clone, is_a

# The levels of each text feature, by its position.
Levels = Mapping[int, Sequence[str]]
# A booster's `fit`, with its training rows already bound.
Fit: TypeAlias = "partial[Any]"


class StoppingRows(NamedTuple):
    """The rows on which a fit is stopped."""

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
    # Whether the classes must be 0, 1, 2 and so on.
    numbers_classes: ClassVar[bool] = False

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

    def keeps_enums(self, booster: Any) -> bool:
        """Whether the user has asked it to read an Enum's levels as they are declared."""
        return False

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

    def parameters(self, booster: Any) -> Collection[str]:
        return [name for group in self.synonyms() for name in group]

    def synonyms(self) -> Collection[Collection[str]]:
        return _lightgbm_names().values()

    def declared(self, booster: Any, names: Sequence[str]) -> list[int]:
        params = booster.get_params()
        given = next((params[name] for name in _lightgbm_names()["categorical_feature"] if name in params), None)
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

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        from lightgbm import early_stopping

        params = booster.get_params()
        if "dart" in [params.get(name) for name in _lightgbm_names()["boosting"]]:
            raise InputError("LightGBM cannot stop dart early. Tune n_estimators with pe.Tuned instead.")
        stopper = early_stopping(patience, first_metric_only=True, verbose=False)
        weights = None if rows.weights is None else [rows.weights]
        (features, target), truth = fit.args, rows.target
        if hasattr(booster, "predict_proba"):
            # It numbers the classes of the training rows, but not those of `eval_y`.
            classes, target = np.unique(target, return_inverse=True)
            truth = np.searchsorted(classes, truth)
            if isinstance(by_class := booster.class_weight, dict):
                booster.set_params(class_weight={at: by_class.get(one, 1) for at, one in enumerate(classes.tolist())})
        options = {"eval_X": rows.features, "eval_y": truth, "eval_sample_weight": weights, "callbacks": [stopper]}
        booster.fit(features, target, **fit.keywords, **options)
        return booster.best_iteration_, {}


class XGBoost(Library):
    stopping_parameters = ("early_stopping_rounds",)
    refused_in_names = r"[\[\]<\x00]"
    numbers_classes = True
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

    def keeps_enums(self, booster: Any) -> bool:
        return bool(booster.enable_categorical)

    def with_categories(self, booster: Any, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        kinds = ["c" if at in categories else kind for at, kind in enumerate(booster.feature_types or ["q"] * width)]
        return booster.set_params(enable_categorical=True, feature_types=kinds)

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        booster.set_params(early_stopping_rounds=patience)
        weights = None if rows.weights is None else [rows.weights]
        fit(eval_set=[(rows.features, rows.target)], sample_weight_eval_set=weights, verbose=False)
        return booster.best_iteration + 1, {}


class CatBoost(Library):
    reads_text = True
    categories_parameter = "cat_features"
    stopping_parameters = ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model")

    def unfitted(self, booster: Any) -> Any:
        # scikit-learn cannot clone one that has a list among its parameters, and a deep copy would stay fitted.
        params = booster.get_params()
        fresh = type(booster)().set_params(**params)
        if not params.keys() & {"allow_writing_files", "train_dir", "save_snapshot"}:
            fresh.set_params(allow_writing_files=False)
        return fresh

    def parameters(self, booster: Any) -> Collection[str]:
        return [name for kind in type(booster).__mro__[:-1] for name in inspect.signature(kind).parameters]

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

    def fit_until_stopped(
        self, booster: Any, fit: Fit, rows: StoppingRows, patience: int
    ) -> tuple[int, dict[str, Any]]:
        from catboost import Pool

        kinds = {
            kind: booster.get_params().get(kind) for kind in ("cat_features", "text_features", "embedding_features")
        }
        fit(eval_set=Pool(rows.features, rows.target, weight=rows.weights, **kinds), early_stopping_rounds=patience)
        # It derives these from the number of rounds, so a shorter refit would get others.
        derived = {name: booster.get_all_params()[name] for name in ("learning_rate", "leaf_estimation_iterations")}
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


def _positions(parameter: str, given: Any, names: Sequence[str]) -> list[int]:
    """The positions of the features that a parameter lists, by name or by position."""
    listed: list[Any] = [] if given is None else [given] if np.isscalar(given) else list(given)
    for one in listed:
        if one not in (names if isinstance(one, str) else range(len(names))):
            raise InputError(f"{parameter} lists {show(one)}, which is no feature. {suggestion(str(one), names)}")
    return [names.index(one) if isinstance(one, str) else int(one) for one in listed]
