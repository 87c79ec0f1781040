"""Bins of probability, with each bin's mean probability and share of positives.

A table inside an expression is one list of structs, and `field(name)` reads a column of it. `sums_by` makes such a
table of each distinct `key` and the sums of some terms.
"""

import math
import sys
from typing import Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice, require_count
from plframe_eval.inputs.checked_rows import Rows, divided, ratio
from plframe_eval.metrics.binding import field, struct_of, sums_by, weight_beyond_ties

Strategy: TypeAlias = Literal["uniform", "quantile"]

MOST_LOG_ODDS = -math.log(sys.float_info.epsilon)
"""The log-odds of a probability of 1, which is clipped as in `log_loss`: 36.04."""

_MOST_BINS = 1000
# The odds within a fine bin differ by 6% at most. Giving its rows their mean changes a count's variance by under 0.03%.
_FINE_BINS_PER_UNIT = 16
# Without this allowance, rounding could put a row that starts a quantile bin into the one before.
_ROUNDING = 1e-12


def calibration_points(rows: Rows, n_bins: int, strategy: Strategy) -> pl.Expr:
    """One list of structs: the `calibration_fields` of each bin that holds rows, lowest first."""
    weight = rows.truth.is_not_null().cast(pl.Int64) if rows.weight is None else rows.weight
    terms = {"count": weight, "positives": weight * rows.truth, "probabilities": weight * rows.prediction}
    terms = {name: rows.kept(term) for name, term in terms.items()}
    sums = {name: field(name) for name in terms}
    fields = calibration_fields(field("key"), n_bins, **sums)
    probability = rows.kept(rows.prediction)
    if strategy == "uniform":
        table = sums_by(rows.kept(uniform_bin(rows.prediction, n_bins, rows.given_as)), terms)
    else:
        rising = struct_of({"probability": probability, **terms}).sort_by(probability).implode()
        table = rising.list.agg(_quantile_sums(n_bins, sums))
        fields |= {"bin_start": field("least"), "bin_end": field("most")}
    return table.list.eval(struct_of(fields))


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


def require_bins(n_bins: int, strategy: Strategy = "uniform") -> None:
    """Refuse a wrong number or kind of bins."""
    require_count("n_bins", n_bins, least=1)
    if n_bins > _MOST_BINS:
        raise InputError(f"n_bins must be {_MOST_BINS:,} at most; got {n_bins:,}.")
    require_choice("strategy", strategy, get_args(Strategy))


def uniform_bin(probability: pl.Expr, n_bins: int, given_as: pl.DataType | None) -> pl.Expr:
    """Each probability's bin, an Int32 from 0. A bin includes its upper edge, and the first also includes 0.

    `given_as` is the type that the probabilities had before they were widened to Float64.
    """
    # The product alone would misplace a value on an edge: 0.07 * 100 is above 7.
    nearest = (probability * n_bins + 0.5).floor()
    above = probability > as_edge(divided(nearest, n_bins), given_as)
    return (nearest.cast(pl.Int32, strict=False) - 1 + above.cast(pl.Int32)).clip(0, n_bins - 1)


def fine_bin(probability: pl.Expr) -> pl.Expr:
    """The number of a narrow range of log-odds, an Int32. Sums by such bins stand in for the rows, without a sort."""
    return (log_odds(probability) * _FINE_BINS_PER_UNIT).floor().cast(pl.Int32, strict=False)


def log_odds(probability: pl.Expr) -> pl.Expr:
    """ln(p / (1 - p)), which is finite at 0 and 1 too."""
    return (probability / (1 - probability)).log().clip(-MOST_LOG_ODDS, MOST_LOG_ODDS)


def bin_sums(rows: Rows) -> dict[str, pl.Expr]:
    """The aggregates of a bin's rows that `calibration_fields` takes."""
    return {"count": rows.total, "positives": rows.count(rows.truth), "probabilities": rows.sum(rows.prediction)}


def balanced_place() -> pl.Expr:
    """For a table of rising bins with `bin_sums`, where each one's middle lies from 0 to 1.

    That is the mean of two shares that are below it: of the rows, and of the rarer outcome's expected number.
    """
    count = pl.col("count").cast(pl.Float64)
    positives = pl.col("probabilities")
    rarer = pl.when(2 * positives.sum() < count.sum()).then(positives).otherwise(count - positives)
    of_rows = count / count.sum()
    share = (of_rows + pl.when(rarer.sum() > 0).then(rarer / rarer.sum()).otherwise(of_rows)) / 2
    return share.cum_sum() - share / 2


def quantile_bin(below: pl.Expr, n_bins: int) -> pl.Expr:
    """The bin, an Int32 from 0, of a row with this share of the weight at lower probabilities."""
    return (below * n_bins * (1 + _ROUNDING)).floor().clip(0, n_bins - 1).cast(pl.Int32, strict=False)


def as_edge(edge: pl.Expr, given_as: pl.DataType | None) -> pl.Expr:
    """A bin's edge rounded as the probabilities were, so that a Float32 0.1 lies on the edge 0.1."""
    return edge.cast(given_as).cast(pl.Float64) if given_as is not None and given_as.is_float() else edge


def _quantile_sums(n_bins: int, terms: dict[str, pl.Expr]) -> pl.Expr:
    """From a list of rows in rising order, each bin's sums of the terms, and its `least` and `most` probability."""
    probability = field("probability")
    weight = terms["count"]
    bins = quantile_bin(weight_beyond_ties(probability, weight, "before") / weight.sum(), n_bins)
    # These terms are 0 except in a bin's first and last row, so their sums are the bin's ends.
    ends = {name: probability * bins.ne_missing(bins.shift(by)) for name, by in [("least", 1), ("most", -1)]}
    return sums_by(bins, terms | ends)
