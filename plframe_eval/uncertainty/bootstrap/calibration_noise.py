"""How much of a calibration error may be noise.

Noise in a bin adds to the error whichever way it points, and a resample repeats too little of that bias to correct it:
even a perfect model would get an interval above 0. But the true error is at least the measured one less the sum of the
bins' absolute noise, and the bootstrap estimates that sum well.

A `SliceGroup` is some slices that share their resamples, which are counts of how often each row or cluster was drawn.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import Strategy, uniform_bin
from plframe_eval.uncertainty.bootstrap.blocks import Replicator, SliceGroup


def calibration_noise(rows: Rows, n_bins: int, strategy: Strategy, group: SliceGroup) -> Replicator:
    """The sum, over the bins, of how far a resample's gap between truth and probability is from the measured one."""
    read = group.read(rows)
    probability = pl.col("prediction")
    weight = pl.col("weight")
    if strategy == "quantile":
        # Bins of equal weight are of equal width in the share of the weight reached. Tied rows stay together.
        read = read.with_columns(reached=weight.cum_sum().over(SLICE, order_by=probability) / weight.sum().over(SLICE))
        bin_of = uniform_bin(pl.min("reached").over(SLICE, probability), n_bins, None)
    else:
        bin_of = uniform_bin(probability, n_bins, rows.given_as)
    bins = group.slice_of * n_bins + read.select(bin_of).to_series().to_numpy()
    gaps = read.with_columns(weight=(pl.col("truth") - probability) * weight)
    gaps_of = group.bin_totals(gaps, bins, len(group) * n_bins)
    totals_of = group.bin_totals(read, group.slice_of, len(group))

    def shares(counts: Array) -> Array:
        shares: Array = gaps_of(counts).reshape(len(group), n_bins, -1) / totals_of(counts)[:, None]
        return shares

    measured = shares(np.ones((1, group.units)))
    return Replicator(group.keys(), lambda counts: np.abs(shares(counts) - measured).sum(axis=1), len(group) * n_bins)
