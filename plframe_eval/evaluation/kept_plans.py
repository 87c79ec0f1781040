"""Plans kept for calls that differ only in their rows, as in a tuning loop. On few rows, planning is much of a call."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

import polars as pl

from plframe_eval.engine.request import Request, Resources
from plframe_eval.errors import worded
from plframe_eval.metrics.declaration import is_declared

T = TypeVar("T")
_MOST_MEASURES = 32
"""Plans larger than this are not worth their memory."""


def kept_plan(
    plan: Callable[[Request, Mapping[str, Any]], T], request: Request, options: Mapping[str, Any]
) -> tuple[Request, T]:
    """`plan(request, options)`, and the request with the survey that serves it. A kept plan holds no rows."""
    if not _may_be_kept(request, options):
        return request, plan(request, options)
    rowless = {"query": None, "start": _no_rows, "is_lazy": False, "resources": Resources()}
    asked = {**vars(request), **rowless, "survey": list(request.survey.schema.items())}
    # A pickle tells 1 from 1.0 and True, which compare equal. Messages are worded for the reader as they are planned.
    kept = _place(pickle.dumps([plan, asked, options, worded("", command="command")]))
    if not kept:
        kept.append((request.survey, plan(replace(request, **rowless), options)))  # type: ignore[arg-type]
    survey, planned = kept[0]
    return replace(request, survey=survey), planned


@lru_cache(32)
def _place(key: bytes) -> list[Any]:
    return []


def _may_be_kept(request: Request, options: Mapping[str, Any]) -> bool:
    """Whether the call's values say all that there is to know of it, unlike a user's function or a mutable option."""
    settings = [*options.values(), *(value for metric in request.metrics for value in metric.options.values())]
    return (
        len(request.models) * len(request.metrics) <= _MOST_MEASURES
        and all(isinstance(scores, pl.Expr) for scores in request.models.values())
        and all(map(is_declared, request.metrics))
        and all(type(value) in (type(None), bool, int, float, str) for value in settings)
    )


def _no_rows() -> NoReturn:
    raise AssertionError("a kept plan has no rows of its own")
