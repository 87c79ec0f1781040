"""Wilson's interval for a share."""

import polars as pl


def wilson(share: pl.Expr, trials: pl.Expr, z: float) -> dict[str, pl.Expr]:
    """`lower` and `upper`: the chances from which the share is `z` standard errors away."""
    pull = z**2 / trials.cast(pl.Float64)

    def below(part: pl.Expr) -> pl.Expr:
        # The usual form subtracts, and would miss 0 by rounding.
        return part**2 / (part + pull / 2 + (pull * (part * (1 - part) + pull / 4)).sqrt())

    return {"lower": below(share), "upper": 1 - below(1 - share)}
