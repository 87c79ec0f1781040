"""Is one warning of a late arrival really better than another? Intervals and paired tests on New York's flights."""

import tempfile
from pathlib import Path

import polars as pl
from flights import scan_flights

import plframe_eval as pe

with tempfile.TemporaryDirectory() as folder:
    flights = (
        scan_flights(Path(folder))
        .drop_nulls("arr_delay")
        .select("month", "day", "origin", "carrier", "hour", late=pl.col("arr_delay") > 15)
        .collect()
    )

# Each model is the share of late flights among similar ones in the first ten months. November judges them.
past, scored = flights.filter(pl.col("month") <= 10), flights.filter(pl.col("month") == 11)
MODELS = {"by hour": ["hour"], "by hour and airport": ["hour", "origin"], "by hour and carrier": ["hour", "carrier"]}
overall = past["late"].mean()
for name, keys in MODELS.items():
    shrunk = (pl.col("late").sum() + 50 * overall) / (pl.len() + 50)
    scored = scored.join(past.group_by(keys).agg(shrunk.alias(name)), on=keys, how="left", maintain_order="left")
scored = scored.with_columns(pl.col(*MODELS).fill_null(overall))

pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, tbl_cols=-1, tbl_width_chars=140)
pl.Config(float_precision=4)

print("If every flight were independent:")
print(pe.evaluate(scored, "late", list(MODELS), metrics="roc_auc", ci=0.95))

print("\nBut a day's flights share its weather, so days are what must be resampled:")
print(pe.evaluate(scored, "late", list(MODELS), metrics="roc_auc", ci=0.95, cluster="day"))

print("\nThose intervals overlap. A paired test sees more, as both models face the same days:")
tests = pe.compare(scored, "late", list(MODELS), cluster="day")
print(tests.select("model", "baseline", "difference", "lower_adjusted", "upper_adjusted", "p_adjusted"))

print("\nLog loss per airport, where lower is better. The p-values are adjusted for all six tests:")
tests = pe.compare(scored, "late", list(MODELS), metric="log_loss", by="origin", cluster="day")
print(tests.select("origin", "model", "difference", "lower_adjusted", "upper_adjusted", "p_adjusted"))
