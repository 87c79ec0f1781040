import datetime
import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


@pytest.mark.parametrize(
    ("expr", "y", "s", "message"),
    [
        (pe.roc_auc("y", "s"), [-1, 0, 1], [1, 2, 3], "two labels at most; found -1, 0 and 1"),
        (pe.roc_auc("y", "s"), [0, 0.5, 1], [1, 2, 3], "two labels at most"),
        (pe.roc_auc("y", "s"), [1, 2], [1, 2], "found 1 and 2. Pass pos_label=1 or pos_label=2"),
        (pe.roc_auc("y", "s"), ["ok", "fraud"], [1, 2], 'Pass pos_label="fraud" or pos_label="ok"'),
        (pe.roc_auc("y", "s", pos_label="a"), ["a", "b", "c"], [1, 2, 3], "two labels at most"),
        (pe.roc_auc("y", "s", pos_label="A"), ["a", "b"], [1, 2], 'pos_label="A" is not a label'),
        (pe.roc_auc("y", "s", pos_label="1"), [0, 1], [1, 2], "cannot be a value"),
        (pe.roc_auc("y", "s"), [datetime.date(2020, 1, 1)], [1], "must hold Booleans, numbers or text"),
        (pe.roc_auc("y", "s"), [0, 1], ["1", "2"], '"s" must hold numbers; found String'),
        (pe.log_loss("y", "s"), [0, 1], [0.5, 1.5], "probabilities from 0 to 1; found 1.5"),
        (pe.mae("y", "s"), [0, 1], [0.5, math.inf], "finite numbers; found inf"),
        (pe.f1("y", "s"), [0, 1], [0.2, 0.7], "holds scores, pass threshold="),
        (pe.f1("y", "s"), [0, 1], [-1, 1], "two labels at most"),
        (pe.accuracy("y", "s"), ["a", "b", "c"], ["a", "b", "c"], "pass average="),
        (pe.f1("y", "s", pos_label="a"), ["a", "b"], [0, 1], "their labels cannot match"),
        (pe.ndcg("y", "s"), [-1, 1], [1, 2], "For labels, pass pos_label="),
    ],
)
def test_a_broken_rule_is_explained(expr, y, s, message, engine):
    with pytest.raises(pe.InputError, match=message):
        pl.LazyFrame({"y": y, "s": s}, strict=False).select(expr).collect(engine=engine)


@pytest.mark.parametrize(
    ("scores", "threshold"),
    [
        (pl.Series([0.6, 0.7, 0.8]), 0.7),
        (pl.Series([0.6, 0.7, 0.8], dtype=pl.Float32), 0.7),
        (pl.Series([Decimal("0.2"), Decimal("0.3"), Decimal("0.4")]), 0.3),
        (pl.Series([2**63 - 3, 2**63 - 2, 2**63 - 1]), 2**63 - 2),
        (pl.Series([1, 2, 3], dtype=pl.UInt8), np.float32(2)),
    ],
)
def test_a_score_on_the_threshold_is_positive_unless_it_is_exclusive(scores, threshold):
    rows = pl.DataFrame({"y": 1, "s": scores})
    assert rows.select(pe.recall("y", "s", threshold=threshold)).item() == 2 / 3
    assert rows.select(pe.recall("y", "s", threshold=threshold, inclusive=False)).item() == 1 / 3


@pytest.mark.parametrize(("threshold", "recall"), [(math.inf, 0), (-math.inf, 1), (1000, 0), (-1, 1), (1.5, 0.5)])
def test_a_threshold_need_not_fit_the_scores_type(threshold, recall):
    rows = pl.DataFrame({"y": 1, "s": pl.Series([1, 2], dtype=pl.UInt8)})
    assert rows.select(pe.recall("y", "s", threshold=threshold)).item() == recall


def test_an_aggregate_or_a_metric_stands_for_a_constant_column(engine):
    rows, mean = pl.LazyFrame({"y": [1, 2, 6]}), pl.col("y").mean()
    assert rows.select(pe.r2("y", mean), pe.mae("y", pe.mae("y", mean))).collect(engine=engine).row(0) == (0, 5 / 3)


def test_relevance_may_be_a_label():
    rows = pl.DataFrame({"y": ["skip", "buy"], "s": [2, 1]})
    assert rows.select(pe.reciprocal_rank("y", "s", pos_label="buy")).item() == 0.5


def test_missing_scores_of_a_ranked_list_are_not_to_be_filled():
    with pytest.raises(pe.InputError, match="If the model did not list those items"):
        pl.DataFrame({"y": [1, 1], "s": [0.5, None]}).select(pe.ndcg("y", "s"))
