import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def rows():
    """ "fraud" is the positive `word`, and sorts first. `kind` has twelve classes, which sort otherwise as text."""
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 360))
    amount = 2 * a - b + noise
    frame = pl.DataFrame({"a": a, "b": b, "amount": amount, "y": amount > 1, "w": random.integers(1, 4, 360)})
    return frame.with_columns(
        word=pl.when("y").then(pl.lit("fraud")).otherwise(pl.lit("ok")),
        kind=(pl.col("amount").rank("ordinal").cast(pl.Int64) - 1) // 30,
        shop=pl.Series(random.choice(["north", "south"], 360)),
    )
