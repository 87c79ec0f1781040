"""Bins of probability, with each bin's mean probability and share of positives."""

from typing import Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice, require_count
from plframe_eval.inputs.checked_rows import Rows, divided, ratio
from plframe_eval.metrics.binding import struct_of, sums_by

Strategy: TypeAlias = Literal["uniform", "quantile"]

_MOST_BINS = 1000
_field = pl.element().struct.field


def calibration_points(rows: Rows, n_bins: int, strategy: Strategy) -> pl.Expr:
    """One list of structs: the fields of each bin that holds rows, lowest first."""
    weight = rows.truth.is_not_null().cast(pl.Int64) if rows.weight is None else rows.weight
    terms = {"count": weight, "positives": weight * rows.truth, "probabilities": weight * rows.prediction}
    fields = calibration_fields(_field("key"), n_bins, **{name: _field(name) for name in terms})
    if strategy == "uniform":
        bins = uniform_bin(rows.prediction, n_bins, rows.given_as)
        table = sums_by(rows.kept(bins), {name: rows.kept(term) for name, term in terms.items()})
    else:
        ordered = rows.kept(struct_of({"probability": rows.prediction, **terms})).sort_by(rows.kept(rows.prediction))
        table = ordered.implode().list.agg(_quantile_sums(n_bins, list(terms)))
        fields |= {"bin_start": _field("least"), "bin_end": _field("most")}
    return table.list.eval(struct_of(fields))


def require_bins(n_bins: int, strategy: Strategy = "uniform") -> None:
    require_count("n_bins", n_bins, least=1)
    if n_bins > _MOST_BINS:
        raise InputError(f"n_bins must be {_MOST_BINS:,} at most; got {n_bins:,}.")
    require_choice("strategy", strategy, get_args(Strategy))


def uniform_bin(probability: pl.Expr, n_bins: int, given_as: pl.DataType | None) -> pl.Expr:
    """Each probability's bin, an Int32 from 0. A bin includes its upper edge, and the first also includes 0."""
    # The product alone would misplace a value on an edge: 0.07 * 100 is above 7.
    nearest = (probability * n_bins + 0.5).floor()
    above = probability > as_edge(divided(nearest, n_bins), given_as)
    return (nearest.cast(pl.Int32, strict=False) - 1 + above.cast(pl.Int32)).clip(0, n_bins - 1)


def quantile_bin(below: pl.Expr, n_bins: int) -> pl.Expr:
    """The bin, an Int32 from 0, of a row with this share of the weight at lower probabilities."""
    # The allowance keeps rounding from putting a row that starts a bin into the one before.
    return (below * n_bins * (1 + 1e-12)).floor().clip(0, n_bins - 1).cast(pl.Int32, strict=False)


def as_edge(edge: pl.Expr, given_as: pl.DataType | None) -> pl.Expr:
    """A bin's edge rounded as the probabilities were, so that a Float32 0.1 lies on the edge 0.1."""
    return edge.cast(given_as).cast(pl.Float64) if given_as is not None and given_as.is_float() else edge


def calibration_fields(
    bins: pl.Expr, n_bins: int, *, count: pl.Expr, positives: pl.Expr, probabilities: pl.Expr
) -> dict[str, pl.Expr]:
    """A uniform bin's fields, elementwise, from the weight of its rows and positives and its summed probabilities."""
    return {
        "bin_start": divided(bins, n_bins),
        "bin_end": divided(bins + 1, n_bins),
        "predicted": ratio(probabilities, count),
        "observed": ratio(positives, count),
        "count": count,
    }


def _quantile_sums(n_bins: int, terms: list[str]) -> pl.Expr:
    """The sums per bin of a list of rows in rising order. A row's bin follows from the share of rows below it."""
    probability, weight = _field("probability"), _field("count")
    starts_tie = probability.ne_missing(probability.shift(1))
    below = pl.when(starts_tie).then(weight.cum_sum().shift(1, fill_value=0)).forward_fill()
    bins = quantile_bin(below / weight.sum(), n_bins)
    ends = {name: probability * bins.ne_missing(bins.shift(by)) for name, by in [("least", 1), ("most", -1)]}
    return sums_by(bins, {name: _field(name) for name in terms} | ends)
