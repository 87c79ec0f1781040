"""Charts of which flights arrive late. To keep them, name a folder: python examples/charts.py docs/images"""

import sys
import tempfile
from pathlib import Path

import polars as pl
from flights import scan_flights

import plframe_eval as pe

SCHEDULE = ["hour", "distance", "carrier", "origin"]
FEATURES = {"schedule only": SCHEDULE, "schedule and departure delay": [*SCHEDULE, "dep_delay"]}


def draw(folder: Path, scratch: Path) -> None:
    flights = scan_flights(scratch).drop_nulls(["arr_delay", "dep_delay"]).with_columns(late=pl.col("arr_delay") > 15)
    months = pe.forward_splits("time_hour", every="1mo", min_train=6)
    model = pe.Logistic(alpha=1.0, standardize=True)
    cv = pe.cross_validate(
        flights, model, features=FEATURES, target="late", folds=months, metrics=["roc_auc", "log_loss"], keep="origin"
    )
    tested = cv.predictions, "late", "prediction"
    by_airport = pe.evaluate(*tested, metrics="roc_auc", by=["origin", "model"], ci=0.95)
    charts = {
        "roc": pe.plot.roc(*tested, by="model").properties(title="Late arrivals, July to December 2013"),
        "folds": pe.plot.folds(flights, months, time="time_hour"),
        "metrics": pe.plot.metrics(by_airport),
        "confusion": pe.plot.confusion(*tested, by="model", threshold=0.3),
    }
    for name, chart in charts.items():
        chart.save(folder / f"{name}.png", scale_factor=1.5)
    print(f"Drew {', '.join(charts)} in {folder}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        folder.mkdir(parents=True, exist_ok=True)
        draw(folder, Path(scratch))
