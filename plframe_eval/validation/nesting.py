"""Until the wrappers have moved over."""

from collections.abc import Callable
from typing import TypeVar

import polars as pl

from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.predictor import Predictor
from plframe_eval.splits.plans.plan import Split

T = TypeVar("T")


def recur(rows: FitRows) -> bool:
    return rows.splits_recur


def once(what: str, owner: object, rows: FitRows, split: Split, compute: Callable[[Split], T]) -> T:
    return rows.once(what, owner, split, compute)


def predicted(fitted: Predictor, rows: FitRows) -> pl.DataFrame:
    return fitted._predict_tested(rows)


def title(rows: FitRows) -> str | None:
    return rows.title
