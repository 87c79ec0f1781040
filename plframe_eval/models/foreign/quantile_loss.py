"""How each library's regressor is told to learn a quantile, by the pinball loss."""

from typing import Any

from plframe_eval.errors import InputError
from plframe_eval.models.foreign.libraries import LightGBM
from plframe_eval.models.foreign.stopping import last_step
from plframe_eval.models.foreign.sub_estimators import is_a


def quantile_parameters(estimator: Any, level: float) -> dict[str, Any]:
    """The parameters, named as for `set_params`, with which an estimator or a pipeline learns this quantile."""
    prefix, regressor = last_step(estimator)
    return {prefix + name: value for name, value in _of_regressor(regressor, level).items()}


def _of_regressor(regressor: Any, level: float) -> dict[str, Any]:
    """The loss. Any metric to stop on becomes that loss too, since another would stop a tail when the mean is best."""
    if is_a(regressor, "lightgbm", "LGBMRegressor"):
        library = LightGBM(regressor)
        metrics = library.names_set("metric") + library.names_set("eval_metric")
        return {"objective": "quantile", "alpha": level, **dict.fromkeys(metrics, "quantile")}
    if is_a(regressor, "xgboost", "XGBRegressor"):
        return {"objective": "reg:quantileerror", "quantile_alpha": level, "eval_metric": None}
    if is_a(regressor, "catboost", "CatBoostRegressor"):
        loss = f"Quantile:alpha={level}"
        return {"loss_function": loss, "eval_metric": loss}
    if is_a(regressor, "sklearn", "HistGradientBoostingRegressor"):
        return {"loss": "quantile", "quantile": level, "scoring": "loss"}
    if is_a(regressor, "sklearn", "GradientBoostingRegressor"):
        return {"loss": "quantile", "alpha": level}
    if is_a(regressor, "sklearn", "QuantileRegressor"):
        return {"quantile": level}
    raise not_for_quantiles(regressor)


def not_for_quantiles(model: object) -> InputError:
    """The error for a model that has no pinball loss."""
    return InputError(
        f"{type(model).__name__} cannot learn a quantile. Pass LGBMRegressor, XGBRegressor, CatBoostRegressor, or "
        "scikit-learn's HistGradientBoostingRegressor, GradientBoostingRegressor or QuantileRegressor: alone, ending a "
        "pipeline, or in EarlyStopped. Other wrappers go around this one. pe.Conformal gives any model a range."
    )
