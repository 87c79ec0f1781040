"""How each library of boosted trees names its parameters, and takes categories, classes and ranked lists.

A *booster* is one such library's estimator, such as an `LGBMClassifier`. Features are known by their position, and the
*levels* of a category are its distinct values. How each library stops early is in `stopping.py`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from plframe_eval.errors import InputError, listing, show, suggestion
from plframe_eval.models.foreign.sub_estimators import clone, is_a
from plframe_eval.runtime.introspection import parameters_of


def library_of(estimator: Any) -> "Library | None":
    """The estimator with the rules of its library. None if it is no booster."""
    if is_a(estimator, "lightgbm", "LGBMModel"):
        return LightGBM(estimator)
    if is_a(estimator, "xgboost", "XGBModel"):
        return XGBoost(estimator)
    if is_a(estimator, "catboost", "CatBoost"):
        return CatBoost(estimator)
    return HistGradientBoosting(estimator) if is_a(estimator, "sklearn", "BaseHistGradientBoosting") else None


@dataclass
class Library:
    """A booster with the rules of its library. A subclass overrides those in which it differs from scikit-learn."""

    booster: Any

    # A pattern for the characters that it refuses in a feature's name. Polars would take these for selectors.
    refused_in_names = r"^\^(?=.*\$$)|^\*$"
    # Whether it takes a category as text, rather than as its level's number.
    reads_text = False
    # The parameter that lists the features that are categories, and those that list features it reads in its own way.
    categories_parameter = "categorical_features"
    untouched_parameters: ClassVar[Sequence[str]] = ()
    # The parameter for the number of rounds, and those by which it would stop early on its own.
    rounds_parameter = "n_estimators"
    stopping_parameters: ClassVar[Sequence[str]] = ()
    # Its class for learning to rank, and how the names of the objectives that need lists begin.
    ranker_class = ""
    ranking_objectives: ClassVar[tuple[str, ...]] = ()

    def synonyms(self) -> Collection[Collection[str]]:
        """Groups of names for one parameter."""
        return ()

    def keywords(self) -> list[str]:
        """The parameters that it accepts beyond the synonyms and those that `get_params` lists."""
        return []

    def names_set(self, name: str) -> list[str]:
        """Those of a parameter's names that the booster has among its parameters."""
        names = next((group for group in self.synonyms() if name in group), [name])
        return [key for key in self.booster.get_params() if key in names]

    def setting(self, name: str) -> Any:
        """A parameter's value, or None."""
        return self.booster.get_params().get(name)

    def unfitted(self) -> Any:
        """A copy of the booster to fit."""
        return clone(self.booster)

    def declared(self, features: Sequence[str]) -> list[int]:
        """The positions of the features that the user has declared as categories."""
        return _positions(self.categories_parameter, self._categories(features), features)

    def _categories(self, features: Sequence[str]) -> Any:
        """The declared categories by name or by position: one, several, or None."""
        return self.setting(self.categories_parameter)

    def untouched(self, features: Sequence[str]) -> list[int]:
        """The positions of the features that it reads in a way of its own, such as free text."""
        return [at for name in self.untouched_parameters for at in _positions(name, self.setting(name), features)]

    def with_categories(self, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        """The booster, set to take these of `width` features as categories. It may add to the options of `fit`."""
        return self.booster.set_params(**{self.categories_parameter: categories})

    def needs_numbered_classes(self) -> bool:
        """Whether the classes must be 0, 1, 2 and so on, even where its positive class would be ours."""
        return False

    def renumber(self, labels: list[Any]) -> None:
        """Make the parameters that name classes name their positions in `labels`."""
        self._renumber_weights("class_weight", self.setting("class_weight"), labels)

    def _renumber_weights(self, parameter: str, weights: Any, labels: list[Any]) -> None:
        """Set the parameter to these weights by position, if they are by label. Training may lack some classes."""
        if not isinstance(weights, Mapping):
            return
        unknown = [label for label in weights if label not in labels]
        if unknown and set(weights) == set(range(len(labels))):
            # They are by position already.
            labels = sorted(weights)
        elif unknown and any(label not in weights for label in labels):
            raise InputError(f"{parameter} names {show(unknown[0])}, but the classes are {listing(labels)}. Use those.")
        self.booster.set_params(**{parameter: {at: weights.get(label, 1) for at, label in enumerate(labels)}})

    def gives_probabilities(self) -> bool:
        """Whether a classifier's `predict_proba` is what it says, under its objective."""
        return True

    def margins(self, features: Any) -> Any:
        """The scores of a classifier that gives no probabilities: one for each class, or for the second of two."""
        return self.booster.decision_function(features)

    def ranking_objective(self) -> str | None:
        """Its objective, if that compares the rows within lists."""
        objective = self._objective()
        return objective if isinstance(objective, str) and objective.startswith(self.ranking_objectives) else None

    def _objective(self) -> Any:
        return getattr(self.booster, "objective", None)

    def is_ranker(self) -> bool:
        """Whether it learns from lists: it is of the ranker's class, or of a general one with such an objective."""
        if any(kind.__name__ == self.ranker_class for kind in type(self.booster).__mro__):
            return True
        return bool(parameters_of(self.booster.fit).keys() & {"group", "group_id"} and self.ranking_objective())

    def list_options(self, sizes: Any, weights: Any) -> dict[str, Any]:
        """The options of a ranker's `fit`, for lists of adjacent rows with these sizes, and any weights by row."""
        return {"group": sizes, "sample_weight": weights}

    def _by_list(self, sizes: Any, weights: Any) -> Any:
        """Each list's weight, which all of its rows must have. None without weights."""
        if weights is None:
            return None
        by_list = weights[np.cumsum(sizes) - sizes]
        if not np.array_equal(by_list.repeat(sizes), weights):
            raise InputError(
                f"{type(self.booster).__name__} weighs whole lists, but sample_weight differs within a list. Give a "
                "list's rows one weight, or use LGBMRanker, which weighs each row."
            )
        return by_list


class LightGBM(Library):
    """LightGBM, which has several names for most parameters."""

    refused_in_names = r'[\s\x00",:\[\]{}]'
    categories_parameter = "categorical_feature"
    stopping_parameters = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
    ranker_class = "LGBMRanker"
    ranking_objectives = ("lambdarank", "rank_xendcg", "xendcg", "xe_ndcg")
    _PROBABILITY_OBJECTIVES = "binary cross_entropy xentropy multiclass softmax multiclassova multiclass_ova ova ovr"

    @staticmethod
    @cache
    def synonyms() -> Collection[Collection[str]]:
        """As the compiled library lists them."""
        from lightgbm.basic import _ConfigAliases

        return _ConfigAliases._get_all_param_aliases().values()

    def setting(self, name: str) -> Any:
        """A parameter's value under any of its names. A keyword overrules the constructor's own default."""
        values = map(self.booster.get_params().get, reversed(self.names_set(name)))
        return next((value for value in values if value is not None), None)

    def _categories(self, features: Sequence[str]) -> Any:
        """It also takes one string, such as "0,2" or "name:town,shop"."""
        declared = super()._categories(features)
        if not isinstance(declared, str) or declared in features:
            return declared
        parts = [] if declared in ("auto", "") else declared.removeprefix("name:").split(",")
        return [int(part) if part.isdigit() and not declared.startswith("name:") else part for part in parts]

    def with_categories(self, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        # It warns of this parameter anywhere but in `fit`, and only a new booster can be without it.
        fit_options["categorical_feature"] = categories
        names = self.names_set("categorical_feature")
        others = {name: value for name, value in self.booster.get_params().items() if name not in names}
        return type(self.booster)(**others) if names else self.booster

    def gives_probabilities(self) -> bool:
        return self.setting("objective") in (None, *self._PROBABILITY_OBJECTIVES.split())

    def _objective(self) -> Any:
        return self.setting("objective")


class XGBoost(Library):
    """XGBoost, which takes only numbered classes, and a type for each feature."""

    refused_in_names = r"[\[\]<\x00]"
    stopping_parameters = ("early_stopping_rounds",)
    ranker_class = "XGBRanker"
    ranking_objectives = ("rank:",)

    def synonyms(self) -> Collection[Collection[str]]:
        return [
            ("learning_rate", "eta"),
            ("gamma", "min_split_loss"),
            ("reg_alpha", "alpha"),
            ("reg_lambda", "lambda"),
            ("random_state", "seed"),
            ("n_jobs", "nthread"),
        ]

    def keywords(self) -> list[str]:
        # It has no list of the parameters that it takes as keywords only.
        names = """
            aft_loss_distribution aft_loss_distribution_scale debug_synchronize default_direction
            disable_default_eval_metric expectile_alpha extmem_single_page fail_on_invalid_gpu_id feature_selector
            huber_slope max_cached_hist_node normalize_type num_class num_target one_drop opt_dense_col process_type
            quantile_alpha rate_drop refresh_leaf sample_type seed_per_iteration skip_drop sparse_threshold top_k
            tweedie_variance_power updater use_rmm
        """
        return names.split()

    def declared(self, features: Sequence[str]) -> list[int]:
        return [at for at, kind in enumerate(self.booster.feature_types or ()) if kind == "c"]

    def with_categories(self, categories: list[int], width: int, fit_options: dict[str, Any]) -> Any:
        # "c" is a category, and "q" a quantity.
        kinds = enumerate(self.booster.feature_types or ["q"] * width)
        kinds_now = ["c" if at in categories else kind for at, kind in kinds]
        return self.booster.set_params(enable_categorical=True, feature_types=kinds_now)

    def needs_numbered_classes(self) -> bool:
        return True

    def renumber(self, labels: list[Any]) -> None:
        """None of its parameters names a class."""

    def gives_probabilities(self) -> bool:
        # It takes the margins of the user's own objective for log-odds.
        objective = self.booster.objective
        return not isinstance(objective, str) or objective.startswith("multi:") or objective.endswith(":logistic")

    def margins(self, features: Any) -> Any:
        return self.booster.predict(features, output_margin=True)

    def list_options(self, sizes: Any, weights: Any) -> dict[str, Any]:
        return {"group": sizes, "sample_weight": self._by_list(sizes, weights)}


class CatBoost(Library):
    """CatBoost, whose `get_params` lists only the parameters that were set."""

    reads_text = True
    categories_parameter = "cat_features"
    untouched_parameters = ("text_features", "embedding_features")
    stopping_parameters = ("early_stopping_rounds", "od_wait", "od_type", "od_pval", "use_best_model")
    ranker_class = "CatBoostRanker"
    ranking_objectives = ("YetiRank", "PairLogit", "LambdaMart", "Stochastic", "Query", "GroupQuantile")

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

    def keywords(self) -> list[str]:
        return [name for kind in type(self.booster).__mro__[:-1] for name in parameters_of(kind)]

    def unfitted(self) -> Any:
        # scikit-learn cannot clone one that has a list among its parameters, and a deep copy would stay fitted.
        params = self.booster.get_params()
        fresh = type(self.booster)().set_params(**params)
        if not params.keys() & {"allow_writing_files", "train_dir", "save_snapshot"}:
            fresh.set_params(allow_writing_files=False)
        return fresh

    def needs_numbered_classes(self) -> bool:
        # The second of two listed classes would be positive.
        return len(self.booster.get_params().get("class_names", ())) == 2

    def renumber(self, labels: list[Any]) -> None:
        weights = self.setting("class_weights")
        if (names := self.setting("class_names")) is not None:
            self.booster.set_params(class_names=list(range(len(labels))))
            # A list of weights is in the order of the names.
            if not isinstance(weights, Mapping | None):
                weights = dict(zip(names, weights, strict=True))
        self._renumber_weights("class_weights", weights, labels)

    def _objective(self) -> Any:
        return self.setting("objective") or self.setting("loss_function")

    def list_options(self, sizes: Any, weights: Any) -> dict[str, Any]:
        # Its pairwise losses do not support `sample_weight`. It takes a list's weight once for each row.
        group_weight = None if weights is None else self._by_list(sizes, weights).repeat(sizes)
        return {"group_id": np.arange(len(sizes)).repeat(sizes), "group_weight": group_weight}


class HistGradientBoosting(Library):
    """scikit-learn's histogram boosting."""

    rounds_parameter = "max_iter"

    def _categories(self, features: Sequence[str]) -> Any:
        """It also takes a mask, or a word for finding them by their type."""
        declared = super()._categories(features)
        if isinstance(declared, str):
            return None
        return np.flatnonzero(declared) if np.asarray(declared).dtype == np.bool_ else declared

    def needs_numbered_classes(self) -> bool:
        # It looks class weights up by number, and a scoring such as "f1" takes the label 1 as positive.
        scoring = self.setting("scoring")
        return isinstance(self.setting("class_weight"), Mapping) or (isinstance(scoring, str) and scoring != "loss")


def _positions(parameter: str, listed: Any, features: Sequence[str]) -> list[int]:
    """The positions of the features that a parameter lists by name or by position: one, several, or None."""
    positions = []
    for feature in () if listed is None else np.array(listed, object, ndmin=1):
        if feature not in (features if isinstance(feature, str) else range(len(features))):
            hint = suggestion(str(feature), features)
            raise InputError(f"{parameter} lists {show(feature)}, which is no feature. {hint}")
        positions.append(features.index(feature) if isinstance(feature, str) else int(feature))
    return positions
