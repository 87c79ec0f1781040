"""A model whose scores are known beforehand, and which records its fits."""

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, RegressorMixin

FITS = []
RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"row": range(60), "y": RNG.normal(size=60), "fold": np.arange(60) % 6})
TASK = {"features": ["row"], "target": "y", "folds": "fold"}


class Guess(RegressorMixin, BaseEstimator):
    """Predicts `value`. `FITS` gets its parameters and the rows of each fit."""

    def __init__(self, value=0, other=None):
        self.value, self.other = value, other

    def fit(self, x, y, sample_weight=None):
        FITS.append((self.value, self.other, frozenset(x["row"])))
        return self

    def predict(self, x):
        return np.full(len(x), float(self.value))


def errors(value, frame=FRAME):
    """The mean squared error of that guess on each fold."""
    return frame.group_by("fold").agg(((pl.col("y") - value) ** 2).mean()).sort("fold")["y"].to_numpy()
