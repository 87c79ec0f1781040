"""How much of a calibration error may be noise.

Noise in a bin adds to the error whichever way it points, and a resample repeats too little of that bias to correct it:
even a perfect model would get an interval above 0. But the true error is at least the measured one less the sum of the
bins' absolute noise, and the bootstrap estimates that sum well.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import Strategy, uniform_bin
from plframe_eval.uncertainty.bootstrap.blocks import Block, Replicator


def calibration_noise(rows: Rows, n_bins: int, strategy: Strategy, block: Block) -> Replicator:
    """The sum, over the bins, of how far a resample's gap is from the measured one."""
    read, place, weight = block.read(rows), pl.col("prediction"), pl.col("weight")
    gaps = read.with_columns(weight=(pl.col("truth") - place) * weight)
    if strategy == "quantile":
        read = read.with_columns(reached=weight.cum_sum().over(SLICE, order_by=place) / weight.sum().over(SLICE))
        place = pl.col("reached").min().over(SLICE, place)
    bins = read.select(uniform_bin(place, n_bins, rows.given_as if strategy == "uniform" else None)).to_series()
    gaps_of = block.cell_totals(gaps, block.slice_of * n_bins + bins.to_numpy(), len(block) * n_bins)
    totals_of = block.cell_totals(read, block.slice_of, len(block))

    def shares(counts: Array) -> Array:
        shares: Array = gaps_of(counts).reshape(len(block), n_bins, -1) / totals_of(counts)[:, None]
        return shares

    measured = shares(np.ones((1, block.units)))
    return Replicator(block.keys(), lambda counts: np.abs(shares(counts) - measured).sum(axis=1), len(block) * n_bins)
