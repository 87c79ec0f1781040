"""Rows for the tests of pipelines, and a model that shows what it was given."""

import numpy as np
import polars as pl


def make_rows(n=120, seed=0):
    rng = np.random.default_rng(seed)
    rows = {"id": range(n), "x": rng.normal(size=n), "zip": rng.choice(list("abcdefgh"), n), "w": rng.integers(0, 4, n)}
    return pl.DataFrame(rows).with_columns(
        y=pl.col("x") + rng.normal(size=n),
        kind=pl.Series(rng.choice(["cat", "dog", "eel"], n)),
        fold=pl.col("id") % 4,
        day=pl.col("id") // 10,
    )


class Spy:
    """Keeps the frames that it is fitted on and asked about, and predicts 0."""

    def __init__(self):
        self.fitted_on, self.asked, self.features = [], [], None

    def fit(self, frame, *, features, target, sample_weight=None):
        self.fitted_on.append(frame)
        self.features = features
        return FittedSpy(self.asked)


class FittedSpy:
    def __init__(self, asked):
        self.asked = asked

    def predict(self, frame):
        self.asked.append(frame)
        return frame.with_columns(prediction=0.0)
