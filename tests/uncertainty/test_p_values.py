import polars as pl
import pytest
from scipy.stats import false_discovery_control

from plframe_eval.uncertainty.p_values import adjusted

P_VALUES = [0.04, None, 0.01, 0.5, 0.03, 0.04]


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("holm", [0.12, 0.05, 0.5, 0.12, 0.12]),
        ("bonferroni", [0.2, 0.05, 1, 0.15, 0.2]),
        ("bh", list(false_discovery_control([0.04, 0.01, 0.5, 0.03, 0.04]))),
        ("none", [0.04, 0.01, 0.5, 0.03, 0.04]),
    ],
)
def test_adjustments_skip_nulls(method, expected, engine):
    result = pl.LazyFrame({"p": P_VALUES}).select(adjusted(pl.col("p"), method)).collect(engine=engine).to_series()
    assert result[1] is None
    assert result.drop_nulls().to_list() == pytest.approx(expected)
