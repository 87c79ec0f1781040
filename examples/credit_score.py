"""Validate a credit score by grade: does it rank borrowers, and are its probabilities of default (PD) right?

The loans are simulated. The score understates the risk of grade F, and bad quarters raise all defaults together.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import plframe_eval as pe

N_LOANS = 60_000
N_QUARTERS = 24
GRADES = pl.DataFrame(
    {
        "grade": list("ABCDEFG"),
        "pd": [0.0003, 0.002, 0.006, 0.015, 0.04, 0.08, 0.25],
        "true_pd": [0.0003, 0.002, 0.006, 0.015, 0.04, 0.13, 0.25],
    }
)

random = np.random.default_rng(0)
quarter = random.integers(N_QUARTERS, size=N_LOANS)
economy = random.gamma(16, 1 / 16, N_QUARTERS)[quarter]
loans = GRADES[random.choice(7, N_LOANS, p=[0.02, 0.2, 0.3, 0.25, 0.13, 0.07, 0.03])]
loans = loans.select("grade", "pd", quarter=quarter, default=pl.col("true_pd") * economy > random.random(N_LOANS))

pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, float_precision=4)

print("The whole book. A quarter's loans share its economy, so the intervals allow for time:")
metrics = ["gini", "ks", "calibration_ratio", "calibration_slope", "calibration_intercept"]
print(
    pe.evaluate(loans, "default", "pd", metrics=metrics, time="quarter", ci=0.95)["metric", "value", "lower", "upper"]
)

print("\nDoes any grade default more than its PD says? A grade without defaults is tested too:")
tests = pe.calibration_test(loans, "default", "pd", by="grade", alternative="greater", time="quarter")
print(tests.drop("model"))
print("Understated:", tests.filter(pl.col("p_adjusted") < 0.05)["grade"].to_list())

path = Path(tempfile.mkdtemp()) / "calibration.html"
pe.plot.calibration(loans, "default", "pd", ci=0.95, cluster="quarter").save(path)
print(f"\nThe calibration chart is in {path}")
