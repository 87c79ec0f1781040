import math
from decimal import Decimal

import polars as pl
import pytest

import plframe_eval as pe

ROWS = pl.DataFrame({"y": [0, 1, 1, 0, 1, 0], "s": [0.9, 0.8, 0.7, 0.3, 0.2, 0.1]})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"metric": pe.metric("expected_cost", cost_fp=100)}, (math.inf, 0.5)),
        ({"metric": pe.metric("expected_cost", cost_fn=100)}, (0.2, 2 / 6)),
        ({"metric": "recall", "at_most": {"false_positive_rate": 0.5}}, (0.7, 2 / 3)),
        ({"metric": "recall", "at_least": {"precision": 0.6}}, (0.2, 1)),
        ({"metric": pe.metric("f1", average="macro")}, (0.7, 2 / 3)),
        ({"metric": "recall", "at_least": {"precision": 0.9}}, None),
    ],
)
def test_the_choice_follows_direction_and_limits(options, expected):
    found = ROWS.select(pe.best_threshold("y", "s", **options)).item()
    assert (found and tuple(found.values())) == expected


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(38, 30), pl.Decimal(4, 1)])
def test_the_threshold_found_gives_the_value_found(dtype):
    rows = ROWS.with_columns(s=pl.Series([Decimal(str(score)) for score in ROWS["s"]]).cast(dtype))
    best = rows.select(pe.best_threshold("y", "s", metric="mcc")).item()
    assert rows.select(pe.mcc("y", "s", threshold=best["threshold"])).item() == best["value"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "roc_auc"}, "not one of the library's label metrics"),
        ({"metric": pe.metric("f1", threshold=0.5)}, "must not set threshold="),
        ({"at_least": 0.9}, "maps metrics to limits"),
        ({"at_least": {"precison": 0.9}}, 'Did you mean "precision"'),
        ({"at_most": {"precision": "high"}}, "must be a finite number"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(pe.InputError, match=f"^best_threshold: .*{message}"):
        pe.best_threshold("y", "s", **options)
