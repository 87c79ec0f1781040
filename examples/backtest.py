"""A backtest of many series: does a model beat the seasonal naive forecast, and how far ahead?

Every fourth week, each shop's next four weeks are forecast from what was known by then. The lags, the shops' levels and
the scale of MASE are all learnt from each origin's training rows, and go by the calendar, though days are missing.
"""

from datetime import date

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor

import plframe_eval as pe


def make_sales(n_shops: int = 40, n_days: int = 420) -> pl.DataFrame:
    """Made-up sales, with a drifting level, busy weekends and planned promotions. One day in twenty is missing."""
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(n_shops * n_days), n_days)
    log_level = rng.normal(4, 0.7, (n_shops, 1)) + rng.normal(0, 0.02, (n_shops, n_days)).cumsum(axis=1)
    promotion = rng.random(len(day)) < 0.1
    sold = rng.poisson(np.exp(log_level.ravel() + 0.4 * (day % 7 > 4) + 0.3 * promotion))
    sales = pl.DataFrame({"shop": shop, "day": day, "promotion": promotion, "sold": sold})
    return sales.with_columns(day=date(2024, 1, 1) + pl.duration(days="day")).sample(fraction=0.95, seed=0)


def main() -> None:
    last_week = pe.Lag("day", every="7d", by="shop")
    is_recent = pl.col("day") > pl.max("day").dt.offset_by("-2w")
    steps = [
        last_week,
        pe.Learn(level=pl.col("sold").filter(is_recent).mean(), by="shop"),
        pl.col("day").dt.weekday().alias("weekday"),
    ]
    models = {
        "seasonal naive": pe.Pipeline([last_week], pl.col("lag")),
        "trees": pe.Pipeline(steps, HistGradientBoostingRegressor(loss="poisson", early_stopping=False)),
    }
    mase = pe.metric("mase", scale=pe.Learn(pe.naive_error("sold", order_by="day", every="7d"), by="shop"))
    origins = pe.forward_splits("day", every="4w", horizon="4w", last=8)

    cv = pe.cross_validate(
        make_sales(), models, features=["promotion"], target="sold", folds=origins, metrics=[mase, "wape"]
    )
    print("A MASE of 1 is the error that looking back one week had in the shop's own past.")
    print(cv.summary.select("model", "metric", "mean", "lower", "upper"))
    print(cv.compare(baseline="seasonal naive").select("model", "metric", "difference", "p_adjusted"))

    print("MASE by weeks ahead:")
    ahead = cv.predictions.group_by("model", "horizon").agg(pe.mase("sold", "prediction", scale="mase_scale"))
    print(ahead.sort("horizon", "model").pivot("model", index="horizon"))


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    main()
