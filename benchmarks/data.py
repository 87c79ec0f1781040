"""Seeded data for the benchmarks."""

import numpy as np
import polars as pl


def scored_rows(n, *, positive=0.1, groups=1000, decimals=None, dtype=pl.Float64, seed=0):
    """`n` rows of a 0/1 label `y`, a probability `score` (ROC AUC near 0.76), a `weight` and a `group` id."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < positive
    score = 1 / (1 + np.exp(-(rng.normal(size=n) + y + np.log(positive / (1 - positive)) - 0.5)))
    return pl.DataFrame(
        {
            "y": y.astype(np.int64),
            "score": pl.Series(score if decimals is None else score.round(decimals)).cast(dtype),
            "weight": rng.uniform(0.5, 2.0, n),
            "group": rng.integers(groups, size=n),
        }
    )
