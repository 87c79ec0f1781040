import datetime as dt

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit

import plframe_eval as pe

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1820, 2))
HALF_YEAR = pl.DataFrame(X, ["a", "b"]).with_columns(
    y=RNG.uniform(size=1820) < expit(X.sum(axis=1) - 2),
    day=dt.date(2024, 1, 1) + pl.duration(days=pl.int_range(1820) // 10),
)
TASK = {"features": ["a", "b"], "target": "y", "folds": pe.forward_splits("day", every="1mo")}
TREES = LGBMClassifier(n_estimators=60, num_leaves=3, metric="auc", verbose=-1, n_jobs=1)
JULY = {
    "few rows": pl.concat([HALF_YEAR.filter("y").head(2), HALF_YEAR.filter(~pl.col("y")).head(8)]),
    "one class": HALF_YEAR.filter(~pl.col("y")).head(300),
}
CHOICES = {
    "stopped": (pe.EarlyStopped(TREES, patience=10), "rounds_by_split"),
    "stopped on each": (pe.EarlyStopped(TREES, patience=10, inner="cv"), "rounds_by_split"),
    "tuned": (pe.Tuned(pe.Logistic(), {"alpha": [1, 100]}, metric="log_loss", inner="dev"), "selection_score"),
    "calibrated": (pe.Calibrated(pe.Logistic(), inner="dev"), "parameters"),
    "thresholded": (pe.Thresholded(pe.Logistic(), metric="f1", inner="dev"), "threshold"),
    "conformal": (pe.Conformal(pe.Logistic(), inner="dev"), "margin"),
}


@pytest.mark.parametrize("july", JULY)
@pytest.mark.parametrize("wrapper", CHOICES)
def test_a_thin_last_period_decides_nothing(wrapper, july):
    model, choice = CHOICES[wrapper]
    longer = pl.concat([HALF_YEAR, JULY[july].with_columns(day=dt.date(2024, 7, 1))])
    assert getattr(model.fit(longer, **TASK), choice) == pytest.approx(getattr(model.fit(HALF_YEAR, **TASK), choice))


@pytest.mark.parametrize(
    ("sizes", "in_time", "chosen"),
    [
        ([40, 40, 40, 20], True, 3),
        ([40, 40, 40, 19], True, 2),
        ([40, 40, 40, 3, 3], True, 2),
        ([90, 90, 90, 90, 20, 20, 20], True, 6),
        ([3, 40, 40, 40], False, 3),
    ],
)
def test_which_fold_a_stack_learns_from(sizes, in_time, chosen):
    frame = HALF_YEAR.head(sum(sizes)).with_columns(fold=np.arange(len(sizes)).repeat(sizes))
    stack = pe.Stack([{"lower": pe.Ridge()}, {"upper": pe.Ridge()}], inner="dev")
    fitted = stack.fit(frame, features="a", target="b", folds=pe.forward_splits("fold") if in_time else "fold")
    assert frame["fold"][fitted.oof.drop_nulls()["row"]].unique().to_list() == [chosen]


def test_one_class_to_stop_on_is_refused_where_no_other_split_is_left():
    frame = pl.concat([HALF_YEAR, JULY["one class"].with_columns(day=dt.date(2024, 7, 1))])
    with pytest.raises(pe.InputError, match="fewer than two classes"):
        pe.EarlyStopped(TREES).fit(frame, **TASK | {"folds": pe.forward_splits("day", cutoffs=[dt.date(2024, 7, 1)])})
