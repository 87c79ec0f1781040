"""How much of a calibration error may be noise.

Noise in a bin adds to the error whichever way it points, and a resample repeats too little of that bias to correct it:
even a perfect model would get an interval above 0. But the true error is at least the measured one less the sum of the
bins' absolute noise, and the bootstrap estimates that sum well.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.runs import Array
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import Strategy, uniform_bin
from plframe_eval.uncertainty.bootstrap.blocks import Block, Replicator
from plframe_eval.uncertainty.bootstrap.resampled_order import cell_totals


@dataclass(frozen=True, eq=False)
class CalibrationNoise:
    rows: Rows
    n_bins: int
    strategy: Strategy
    labelled = False
    bytes_per_row = 64

    def on(self, block: Block) -> Replicator:
        truth, probability = self.rows.truth, self.rows.prediction
        weight = pl.lit(1.0) if self.rows.weight is None else self.rows.weight
        rows = block.rows.select(SLICE, probability=probability, gap=(truth - probability) * weight, weight=weight)
        place, mass = pl.col("probability"), pl.col("weight")
        if self.strategy == "quantile":
            rows = rows.with_columns(reached=mass.cum_sum().over(SLICE, order_by=place) / mass.sum().over(SLICE))
            place = pl.col("reached").min().over(SLICE, place)
        given_as = self.rows.given_as if self.strategy == "uniform" else None
        bins = rows.select(uniform_bin(place, self.n_bins, given_as)).to_series().to_numpy()
        cell, n_cells = block.slice_of * self.n_bins + bins, len(block) * self.n_bins
        gaps_of = cell_totals(cell, block.unit_of, rows["gap"].to_numpy(), n_cells, block)
        totals_of = cell_totals(block.slice_of, block.unit_of, rows["weight"].to_numpy(), len(block), block)

        def shares(counts: Array) -> Array:
            gaps: Array = gaps_of(counts).reshape(len(block), self.n_bins, -1) / totals_of(counts)[:, None]
            return gaps

        measured = shares(np.ones((1, block.units)))
        return Replicator(block.keys(), lambda counts: np.abs(shares(counts) - measured).sum(axis=1), n_cells)
