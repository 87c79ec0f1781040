"""Random halves and samples of the rows, and each sampled row's part in the metric.

Every function takes a `Request`, a checked call with its rows, that has one model and one metric. The columns by which
slices are told apart are those that it carries as "over". A sample is a request too, whose rows are in memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from plframe_eval.engine.checksums import row_hashes
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.totals import Totals
from plframe_eval.errors import InputError, show
from plframe_eval.evaluation.evaluate import plan_measures
from plframe_eval.inputs.checked_rows import mean_where_defined
from plframe_eval.metrics.catalogue import metric
from plframe_eval.metrics.declaration import require_direction
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.delta_method import Delta

# A sample has at most this many rows and values, so that the search takes bounded time and memory.
_MOST_ROWS = 2**18
_MOST_VALUES = 2**22
_ROW = "row number"


def numbered(request: Request, over: Sequence[str]) -> tuple[Request, int]:
    """The request ready to be halved and sampled, carrying these working columns as "over", and its number of rows.

    It checks every row against the metric's input rules, since a sample would miss some.
    """
    checked = replace(request, query=request.query.with_row_index(_ROW), by={}, carried={}).steady()
    plan_measures(checked)
    findings = checked.run()
    return replace(checked, carried={"over": over, _ROW: [_ROW]}), findings.overall(findings.size)


def halves(request: Request, seed: int) -> tuple[Request, Request]:
    """Two random halves of a `numbered` request. A cluster, or else a ranked list, stays whole."""
    is_first = _hashes(request.units["cluster"] or request.units["query"], 2 * seed) < pl.lit(2**63, pl.UInt64)
    return request.filtered(is_first), request.filtered(~is_first)


def sampled(request: Request, n_rows: float, seed: int) -> Request:
    """As many of a `numbered` request's `n_rows` rows as may be held, in their order. A ranked list stays whole."""
    (scores,) = request.models.values()
    width = len(request.carried["over"]) + (len(scores) if isinstance(scores, Mapping) else 0)
    share = min(_MOST_ROWS, _MOST_VALUES // width) / max(n_rows, 1)
    highest = pl.lit(min(int(share * 2**64), 2**64 - 1), pl.UInt64)
    is_sampled = _hashes(request.units["query"], 2 * seed + 1) <= highest
    # Totals that keep every row, so that the rows are read where the call's work runs, on a cluster too.
    (rows,) = request.filtered(is_sampled).start().summarise([Totals({}, [pl.all()], [pl.all()])])
    return request.with_rows(rows.sort(_ROW))


def worse_sign(request: Request) -> int:
    """1 if a higher value of the metric is worse, and otherwise -1."""
    return -1 if require_direction(request.metrics[0]) else 1


def row_losses(sample: Request, confidence: Confidence) -> Array:
    """How far each row makes the metric worse: by its influence where the metric tells that, else by its own value."""
    sample = replace(sample, carried={})
    if sample.metrics[0].has_limits:
        # One row has no best threshold. It harms the best value by being out of order, as it does the area.
        sample = replace(sample, metrics=[metric("roc_auc")])
    plan, (measure,) = plan_measures(sample)
    delta = Delta(sample, plan, confidence)
    if delta.want(measure):
        influences = delta.of_rows(plan.complete(sample.run()), measure, sample.query.collect())
        if influences is not None:
            return _as_losses(sample, influences)
    return unit_losses(sample, [_ROW])


def unit_losses(sample: Request, keys: Sequence[str]) -> Array:
    """For each value of the `keys`, in order: how much worse than the mean its rows' metric is, times their weight."""
    sample = replace(sample, carried={}).sliced(keys)
    plan, (measure,) = plan_measures(sample)
    weight = pl.lit(1.0) if sample.weight is None else sample.survey.recorder.max(sample.weight)
    sample.survey.want(weight)
    table = plan.complete(sample.run()).select(value=measure.value, weight=weight.cast(pl.Float64).fill_nan(None))
    if table.height and not table["value"].count() and not measure.metric.per_query:
        raise InputError(
            f"the search needs each row's part in {show(measure.metric.name)}, which has no "
            'value for a single row. Use a metric such as "log_loss", "roc_auc" or "mae".'
        )
    value = pl.col("value")
    weight = pl.col("weight")
    return _as_losses(sample, table.select(weight * (value - mean_where_defined(value, weight))).to_series())


def _as_losses(sample: Request, moves: pl.Series) -> Array:
    """How far rows move the metric, as how far they make it worse. An undefined move counts as none."""
    return (worse_sign(sample) * moves.fill_nan(0).fill_null(0)).to_numpy()


def _hashes(keys: Sequence[str], seed: int) -> pl.Expr:
    """A random UInt64 for each value of the keys, or without keys for each row."""
    # Row numbers are UInt64 in polars[rt64], and must hash alike there.
    hashes = row_hashes(*keys) if keys else pl.struct(pl.col(_ROW).cast(pl.UInt32, wrap_numerical=True)).hash()
    return hashes.hash(seed % 2**64)
