"""`gate`: whether a challenger may replace the champion, the model in use. It reads the bounds of `compare`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from plframe_eval.engine.request import Models
from plframe_eval.errors import public
from plframe_eval.evaluation.comparing.compare import compare
from plframe_eval.evaluation.comparing.sample_size import number_by_metric
from plframe_eval.inputs.columns import Column, Columns, require_free_names
from plframe_eval.inputs.frames import Frame, deferred, same_kind
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, require_direction


@same_kind  # type: ignore[arg-type]  # mypy fears a second `frame` among the options.
@public
def gate(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    metric: MetricLike | Sequence[MetricLike],
    margin: float | Mapping[str, float] = 0,
    by: Columns | None = None,
    ci: float = 0.95,
    looks: int | None = None,
    **options: Any,
) -> pl.DataFrame | pl.LazyFrame:
    """Decide whether a challenger model may replace the champion: a non-inferiority test.

    The result is `compare`'s table with a `verdict` for each challenger, slice and metric, which is "pass", "fail" or
    "undecided".

    A row passes when `lower, upper` show the challenger to be no worse than the champion by more than `margin`, and
    fails when they show it to be worse by more. Anything else is undecided, and the gate may be asked again as rows
    arrive. A challenger never passes while it has `n_unscored` rows, which only the champion scored. A frame without
    rows gives one undecided row.

    Parameters
    ----------
    y_score
        The champion, then one or more challengers, as for `compare`.
    metric
        One or several. Each must have a better direction.
    margin
        How much worse is still acceptable, in the metric's units; or `{metric's name: margin}`. A negative margin asks
        for a challenger that is better by that much. With a margin of 0, the challenger must be shown to be better.
    looks
        By default the bounds hold however often the gate is asked, which makes them about 1.6 times as wide as
        `compare`'s. A number of looks that is fixed beforehand gives narrower ones. Pass 1 for a test set that will not
        grow.
    frame, y_true, by, ci, **options
        As for `compare`. `**options` stands for its other keywords, such as `cluster`, `time`, `within`, `proxy`,
        `threshold` and `sample_weight`.

    Returns
    -------
    DataFrame or LazyFrame
        The rows and columns of `compare`, and `verdict`.

    See Also
    --------
    compare : The tests behind the verdicts.

    Notes
    -----
    To require that every row passes needs no adjustment for their number. One "fail" among very many rows can be
    chance. With `time`, a few days say little, so a gate on a month of them needs a large difference.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": range(40)}).with_columns(old=pl.col("y") * 1.2, new=pl.col("y") * 1.1)
    >>> pe.gate(scored, "y", ["old", "new"], metric="mae").select("model", "verdict").rows()
    [('new', 'pass')]
    """
    metrics = resolve_metrics(metric)
    margins = number_by_metric("margin", margin, [metric.name for metric in metrics])
    verdicts = [_verdict(metric, margins) for metric in metrics]
    tests = compare(frame, y_true, y_score, metric=metrics, by=by, ci=ci, looks=looks, **options)
    schema = tests.collect_schema()
    require_free_names("by", schema.names(), ["verdict"])

    def judged() -> pl.DataFrame:
        """The tests with their verdicts. No tests give one undecided row, so that nothing passes by default."""
        table = tests.lazy().collect()
        rows = table.clear(1) if table.is_empty() else table
        return rows.with_columns(verdict=pl.coalesce(*verdicts, pl.lit("undecided")))

    return deferred(judged, {**schema, "verdict": pl.String()}) if isinstance(tests, pl.LazyFrame) else judged()


def _verdict(metric: Metric, margins: Mapping[str, float]) -> pl.Expr:
    """The verdict, "pass" or "fail", for this metric's rows of `compare`'s table. Otherwise null."""
    lower = pl.col("lower")
    upper = pl.col("upper")
    least_gain, most_gain = (lower, upper) if require_direction(metric) else (-upper, -lower)
    passes = (least_gain >= -margins[metric.name]) & (pl.col("n_unscored") == 0)
    verdict = pl.when(passes).then(pl.lit("pass")).when(most_gain < -margins[metric.name]).then(pl.lit("fail"))
    name = pl.col("metric")
    # A value per class is named like `f1[cat]`, unless another metric has that very name.
    is_of_a_class = name.str.starts_with(f"{metric.name}[") & ~name.is_in(list(margins))
    return pl.when((name == metric.name) | is_of_a_class).then(verdict)
