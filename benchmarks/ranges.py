"""Ranges from quantiles: how often they cover at each hour of the bike data, and their speed beside MAPIE's.

`python -m benchmarks.ranges bikes PATH` takes the UCI bike-sharing table of hours as Parquet. `... speed ROWS` times
both on simulated rows.
"""

import sys

import numpy as np
import polars as pl
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor, CrossConformalizedQuantileRegressor
from sklearn.model_selection import KFold

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

FEATURES = ["season", "yr", "mnth", "hr", "holiday", "weekday", "workingday", "weathersit", "temp", "hum", "windspeed"]
LEVELS = [0.05, 0.95]
TREES = {"verbose": -1, "n_jobs": 1, "force_col_wise": True}


def bikes(path, *schemes):
    frame = pl.read_parquet(path).with_columns(pl.col("dteday").str.to_date())
    quantiles = pe.Quantiles(LGBMRegressor(**TREES), LEVELS)
    models = {
        "`Conformal(trees)`": pe.Conformal(LGBMRegressor(**TREES)),
        "`Quantiles`": quantiles,
        "`Conformal(Quantiles)`": pe.Conformal(quantiles),
        '`Conformal(Quantiles, by="hr")`': pe.Conformal(quantiles, by="hr"),
    }
    all_folds = {"random": pe.kfold(5), "backtest": pe.forward_splits("dteday", every="1mo", min_train=12)}
    print("| Folds | Model | Covered | At the worst hour | Mean width |\n|---|---|---|---|---|")
    for scheme in schemes or all_folds:
        task = {"features": FEATURES, "target": "cnt", "folds": all_folds[scheme], "keep": "hr"}
        cv = pe.cross_validate(frame, models, metrics="interval_coverage", **task)
        covered = pl.col("cnt").is_between("lower", "upper").mean()
        for name in models:
            rows = cv.predictions.filter(model=name)
            overall, width = rows.select(covered, (pl.col("upper") - pl.col("lower")).mean()).row(0)
            worst = rows.group_by("hr").agg(covered)["cnt"].min()
            print(f"| {scheme} | {name} | {overall:.1%} | {worst:.1%} | {width:.0f} |", flush=True)


def speed(*sizes):
    heading("Conformalised quantile regression: fit, and predict as many new rows", "mapie", "lightgbm")
    for n_rows in map(int, sizes or (1000, 100_000)):
        _speed(n_rows)


def _speed(n_rows):
    rng = np.random.default_rng(0)
    x, new_x = rng.uniform(0, 2, (2, n_rows, 4))
    y, new_y = (values[:, 0] * (1 + rng.normal(size=n_rows)) for values in (x, new_x))
    frame, new = (pl.DataFrame(values, list("abcd")) for values in (x, new_x))
    frame = frame.with_columns(y=y, fold=np.arange(n_rows) * 5 // n_rows)
    trees = LGBMRegressor(n_estimators=20, objective="quantile", alpha=0.5, **TREES)

    def ours(inner):
        # MAPIE always fits the median too.
        model = pe.Conformal(pe.Quantiles(trees, [*LEVELS, 0.5]), inner=inner)
        fitted = model.fit(frame, features=new.columns, target="y", folds="fold")
        return fitted.predict(new).select("lower", "upper").to_numpy()

    def split():
        cut = n_rows * 4 // 5
        model = ConformalizedQuantileRegressor(trees).fit(x[:cut], y[:cut]).conformalize(x[cut:], y[cut:])
        return model.predict_interval(new_x, symmetric_correction=True)[1][:, :, 0]

    def crossed():
        model = CrossConformalizedQuantileRegressor(trees, cv=KFold(5), method="base").fit_conformalize(x, y)
        return model.predict_interval(new_x)[1][:, :, 0]

    def judged(bounds):
        return f"{np.mean((bounds[:, 0] <= new_y) & (new_y <= bounds[:, 1])):.1%} at width {np.diff(bounds).mean():.2f}"

    for inner, name, peer in [("dev", "split", split), ("cv", 'cross, method="base"', crossed)]:
        seconds, bounds = best_time(lambda inner=inner: ours(inner), budget=2)
        their_seconds, their_bounds = best_time(peer, budget=2)
        work = f'{n_rows:,} rows, inner="{inner}": {judged(bounds)}'
        report(work, seconds, f"MAPIE {name}: {judged(their_bounds)}", their_seconds)


if __name__ == "__main__":
    {"bikes": bikes, "speed": speed}[sys.argv[1]](*sys.argv[2:])
