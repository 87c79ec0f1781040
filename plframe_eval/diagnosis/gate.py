"""Whether a challenger may replace the champion."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import InputError, keyword, listing, public, show, suggestion
from plframe_eval.evaluation.compare import compare
from plframe_eval.inputs.columns import Column, Columns, require_free_names
from plframe_eval.inputs.frames import Frame, deferred, same_kind
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import require_direction


@same_kind  # type: ignore[arg-type]  # mypy fears a second `frame` among the options.
@public
def gate(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    metric: MetricLike | Sequence[MetricLike],
    margin: float | Mapping[str, float] = 0,
    by: Columns | None = None,
    ci: float = 0.95,
    looks: int | None = None,
    **options: Any,
) -> pl.DataFrame | pl.LazyFrame:
    """`compare`'s table with a `verdict` for each challenger, slice and metric: "pass", "fail" or "undecided".

    A row passes when `lower, upper` show the challenger to be no worse than the champion by more than `margin`, and
    fails when they show it to be worse by more. Anything else is undecided, and the gate may be asked again as rows
    arrive. Missing evidence never passes: not a challenger with `n_unscored` rows, and not a frame without rows, which
    gives one undecided row.

    Parameters
    ----------
    y_score
        The champion, then one or more challengers, as for `compare`.
    metric
        One or several. Each must have a better direction.
    margin
        How much worse is still acceptable, in the metric's units; or `{metric's name: margin}`. A negative margin asks
        for a challenger that is better by that much.
    looks
        By default the bounds hold however often the gate is asked. A number of looks that is fixed beforehand, such
        as 1 for a test set that will not grow, gives narrower ones.
    by, ci, **options
        As for `compare`: `cluster`, `time`, `within`, `threshold`, `sample_weight`, `memory_limit` and the rest.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": range(40)}).with_columns(old=pl.col("y") * 1.2, new=pl.col("y") * 1.1)
    >>> pe.gate(scored, "y", ["old", "new"], metric="mae").select("model", "verdict").rows()
    [('new', 'pass')]
    """
    metrics = resolve_metrics(metric)
    margins = _margins(margin, [one.name for one in metrics])
    directions = [require_direction(one) for one in metrics]
    tests = compare(frame, y_true, y_score, metric=metrics, by=by, ci=ci, looks=looks, **options)
    require_free_names("by", tests.collect_schema().names(), ["verdict"])

    name, verdicts = pl.col("metric"), []
    is_complete = pl.col("n_unscored") == 0
    for one, higher_is_better in zip(metrics, directions, strict=True):
        lower, upper = pl.col("lower"), pl.col("upper")
        worst, best = (lower, upper) if higher_is_better else (-upper, -lower)
        # A value per class is named like `f1[cat]`, unless another metric has that very name.
        is_own = (name == one.name) | (name.str.starts_with(f"{one.name}[") & ~name.is_in(list(margins)))
        verdicts.append(pl.when(is_own & is_complete & (worst >= -margins[one.name])).then(pl.lit("pass")))
        verdicts.append(pl.when(is_own & (best < -margins[one.name])).then(pl.lit("fail")))

    def judged() -> pl.DataFrame:
        table = tests.lazy().collect()
        rows = table.clear(1) if table.is_empty() else table
        return rows.with_columns(verdict=pl.coalesce(*verdicts, pl.lit("undecided")))

    is_lazy = isinstance(tests, pl.LazyFrame)
    return deferred(judged, {**tests.collect_schema(), "verdict": pl.String()}) if is_lazy else judged()


def _margins(margin: float | Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    margins = dict(margin) if isinstance(margin, Mapping) else dict.fromkeys(names, margin)
    for name, value in margins.items():
        if name not in names:
            raise InputError(f"margin= names {show(name)}, which is no metric here. {suggestion(str(name), names)}")
        require_number("margin", value)
    if lacking := [name for name in names if name not in margins]:
        raise InputError(f"{keyword('margin')} has none for {listing(lacking)}. Give each metric its own.")
    return {name: float(value) for name, value in margins.items()}
