"""An error in place of LightGBM's abort of the interpreter on a Polars column that is not plain numbers.

A `Booster` encodes such columns, but cannot stand in for a model inside a user's own `fit` or a `FrozenEstimator`. That
model can be reached only through LightGBM's two ways in for data, so those get a check, which acts only in our calls.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.models.foreign.encoding import with_common_numbers

_IS_GUARDED = ContextVar("is_guarded", default=False)


@contextmanager
def guarding_lightgbm() -> Iterator[None]:
    """For the calls of other people's `fit` and `predict`. It has no effect until LightGBM has been imported."""
    if hasattr(sys.modules.get("lightgbm"), "Dataset"):
        _install(sys.modules["lightgbm"])
    token = _IS_GUARDED.set(True)
    try:
        yield
    finally:
        _IS_GUARDED.reset(token)


@cache
def _install(lightgbm: Any) -> None:
    lightgbm.Dataset.__init__ = _checking(lightgbm.Dataset.__init__)
    lightgbm.Booster.predict = _checking(lightgbm.Booster.predict)


def _checking(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(self: Any, data: Any, *arguments: Any, **options: Any) -> Any:
        if not (_IS_GUARDED.get() and isinstance(data, pl.DataFrame)):
            return method(self, data, *arguments, **options)
        for name, dtype in data.schema.items():
            if not (dtype.is_integer() or dtype.is_float() or dtype == pl.Boolean):
                raise InputError(
                    f"LightGBM cannot read the {dtype.base_type()} column {show(name)} of a Polars frame, and inside "
                    "your own fit or a FrozenEstimator it is not encoded for you. Turn it into numbers; or for text, "
                    "cast it to pl.Categorical and pass pe.Estimator(estimator, as_pandas=True)."
                )
        return method(self, with_common_numbers(data), *arguments, **options)

    return checked
