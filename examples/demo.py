"""Will a flight arrive more than 15 minutes late? From Parquet to a comparison of models, and where they fail.

Run it with `make demo`, or name the report's path as the one argument.
"""

import sys
import tempfile
from pathlib import Path

import polars as pl
from flights import scan_flights
from sklearn.ensemble import HistGradientBoostingClassifier

import plframe_eval as pe

FEATURES = ["dep_delay", "hour", "weekday", "distance", "carrier", "origin"]
MODELS = ["logistic", "trees", "stack"]
SEARCHED = ["carrier", "origin", "hour", "weekday", "distance"]


def judge_one_score(flights):
    total, missing = flights.select(pl.len(), pl.col("late").null_count()).collect().row(0)
    print(f"{missing:,} of {total:,} flights have no arrival delay: they were cancelled or diverted.")
    print('By default that is an error. missing="drop" leaves them out, so all figures are of flights that arrived.')

    options = {"metrics": "roc_auc", "missing": "drop", "ci": 0.95}
    shown = ["value", "lower", "upper", "n"]
    print("\nHow well does the departure delay alone rank late arrivals? ROC AUC, overall and by carrier:")
    print(pe.evaluate(flights, "late", "dep_delay", **options).select(shown).collect())
    by_carrier = pe.evaluate(flights, "late", "dep_delay", by="carrier", **options)
    print(by_carrier.select("carrier", *shown).sort("value").collect())


def compare_models(flights):
    rows = flights.drop_nulls("late").with_columns(
        pl.col("carrier", "origin").cast(pl.Categorical), weekday=pl.col("time_hour").dt.weekday()
    )
    # The schedule has clock times such as 1545.
    leaves, lands = (pl.col(time) // 100 * 60 + pl.col(time) % 100 for time in ("sched_dep_time", "sched_arr_time"))
    steps = [
        ((lands - leaves) % (24 * 60)).alias("planned_minutes"),
        # A flight's time in the air is known only once it lands, so each fit learns this from its training rows alone.
        pe.Learn(air_time_spread=pl.std("air_time"), by="dest"),
    ]
    logistic = pe.Tuned(pe.Logistic(standardize=True, missing="impute"), {"alpha": [1, 100, 10_000]}, metric="log_loss")
    trees = HistGradientBoostingClassifier(max_iter=50, learning_rate=0.16, early_stopping=False, random_state=0)
    models = {"logistic": pe.Pipeline(steps, logistic), "trees": pe.Pipeline(steps, trees)}
    # A weighted mean keeps the probabilities' scale. A logistic model on top would take them for log odds.
    stack = pe.Stack([models, {"blend": pe.Blend()}], passthrough=False)

    print("\nEach month from July on is predicted by models fitted, tuned and stacked on the four months before it.")
    cv = pe.cross_validate(
        rows,
        models | {"stack": stack},
        features=FEATURES,
        target="late",
        folds=pe.forward_splits("time_hour", every="1mo", min_train=6, window=4),
        metrics=["log_loss", "roc_auc"],
        keep=["time_hour", *SEARCHED],
    )
    print(cv.summary.select("model", "metric", "mean", "lower", "upper"))
    print("Is the difference from the logistic model more than chance, given that bad days come in runs?")
    print(cv.compare().select("model", "metric", "difference", "lower_adjusted", "upper_adjusted", "p_adjusted"))
    return cv


def diagnose(cv):
    # Each flight was tested once, so the models' predictions go side by side.
    scored = cv.predictions.pivot("model", index=["row", "late", "time_hour", *SEARCHED], values="prediction")
    print("\nDo the probabilities mean what they say? Their mean distance from the share of flights that were late:")
    print(pe.evaluate(scored, "late", MODELS, metrics="calibration_error").select("model", "value"))
    report = pe.report(
        scored,
        "late",
        MODELS,
        metrics=["log_loss", "roc_auc", "average_precision"],
        time="time_hour",  # One storm delays flights for days, which the intervals then allow for.
        every="1mo",
        over=SEARCHED,
        title="Late arrivals from New York, 2013",
    )
    print("\nLog loss month by month:")
    months = report.tables["periods"].with_columns(month=pl.col("time_hour").dt.strftime("%b"))
    print(months.pivot("model", index="month", values="value"))
    weak = report.tables["weak_slices"]["slice"].to_list()
    print("Where is the leading model worse than its own probabilities expect?", "; ".join(weak) or "Nowhere clearly.")
    how = (
        "Each month was predicted by models fitted, tuned and stacked on the four months before it. Below are means "
        "over the months. The metrics above pool them, so their ROC AUC also compares flights of different months."
    )
    return report.add("Validation", how, pe.plot.metrics(cv.summary))


def main(report=Path("build/flights-report.html")):
    pl.Config(tbl_rows=20, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, float_precision=4)
    pl.Config(fmt_str_lengths=70)
    with tempfile.TemporaryDirectory() as folder:
        flights = scan_flights(Path(folder)).with_columns(late=pl.col("arr_delay") > 15)
        judge_one_score(flights)
        cv = compare_models(flights)
    report.parent.mkdir(parents=True, exist_ok=True)
    diagnose(cv).save(report)
    print(f"\nThe report: {report.resolve()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
