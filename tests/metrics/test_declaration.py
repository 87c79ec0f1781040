"""Options that are columns, wherever metrics go."""

import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


def relative_error(y_true, y_pred, naive):
    return (y_true - y_pred).abs().sum() / (y_true - naive).abs().sum()


COST = pe.metric("expected_cost", cost_fn="w", cost_fp=2, threshold=0.4)
OWN = pe.metric(relative_error, naive=pl.col("tied") / 4, takes="number", higher_is_better=False)


def by_hand(rows):
    y, p, tied, w = (rows[name].to_numpy() for name in ("y", "p", "tied", "w"))
    return [np.where(p >= 0.4, 2 * (1 - y), w * y).mean(), abs(y - p).sum() / abs(y - tied / 4).sum()]


def test_evaluate_reads_them_on_every_path(scored, run):
    found = run(pe.evaluate, scored, "y", "p", metrics=[COST, OWN], by=pl.col("user") % 2)
    wanted = [value for side in (0, 1) for value in by_hand(scored.filter(pl.col("user") % 2 == side))]
    assert found["value"].to_list() == pytest.approx(wanted)


def test_they_are_resampled_and_paired_with_their_rows(scored):
    rows = scored.with_columns(w=pl.col("user") / 4, q=1 - pl.col("p"), row=pl.int_range(pl.len()))
    found = pe.evaluate(rows, "y", "p", metrics=[COST, OWN], ci=0.9, n_resamples=50)
    assert ((found["lower"] < found["value"]) & (found["value"] < found["upper"])).all(ignore_nulls=False)
    wanted = pytest.approx(np.subtract(by_hand(rows.with_columns(p="q")), by_hand(rows)).tolist())
    assert pe.compare(rows, "y", ["p", "q"], metric=[COST, OWN], n_resamples=20)["difference"].to_list() == wanted
    long = rows.unpivot(["p", "q"], index=["row", "y", "w", "tied"], variable_name="model")
    paired = pe.compare(long, "y", "value", by="model", on="row", metric=[COST, OWN], n_resamples=20)
    assert paired["difference"].to_list() == wanted


@pytest.mark.parametrize(("metric", "column"), [(COST, "w"), (OWN, "tied")])
def test_they_follow_the_input_rules(scored, metric, column):
    holed = pl.concat([scored, scored.head(2).with_columns(pl.lit(None, pl.Float64).alias(column))])
    with pytest.raises(pe.InputError, match=f'"{column}" has 2 missing values'):
        pe.evaluate(holed, "y", "p", metrics=metric)
    dropped = pe.evaluate(holed, "y", "p", metrics=pickle.loads(pickle.dumps(metric)), missing="drop")
    assert dropped["value", "n"].row(0) == pytest.approx((by_hand(scored)[metric is OWN], scored.height))
    with pytest.raises(pe.InputError, match=f'the frame has no column "{column}"'):
        pe.evaluate(scored.drop(column), "y", "p", metrics=metric)


def test_a_partial_may_hold_one_and_a_constant_stays_a_constant(scored):
    held = pe.metric(partial(relative_error, naive=pl.col("tied") / 4), higher_is_better=False)
    scaled = pe.metric(lambda y, p, factor: p.max() * factor, factor=pl.lit(2), higher_is_better=True)
    found = pe.evaluate(scored, "y", "p", metrics=[held, scaled])
    assert found["value"].to_list() == pytest.approx([by_hand(scored)[1], 2 * scored["p"].max()])


def test_a_column_that_a_function_names_for_itself_is_refused_with_the_remedy(scored):
    metric = pe.metric(lambda y, p: (p * pl.col("tied")).mean(), higher_is_better=True)
    with pytest.raises(pe.InputError, match=r'pe.metric\(fn, NAME=pl.col\("tied"\)\)'):
        pe.evaluate(scored, "y", "p", metrics=metric)


def test_a_metric_with_its_own_top_is_not_cut_at_the_shared_threshold():
    rows = pl.DataFrame({"y": [1, 0, 1, 0, 0], "s": [0.9, 0.5, 0.5, 0.5, 0.1]})
    found = pe.evaluate(rows, "y", "s", metrics=["precision@40%", "precision"], threshold=0.5)
    assert found["value"].to_list() == pytest.approx([2 / 3, 1 / 2])


def test_costs_whose_sum_overflows_are_refused():
    with pytest.raises(pe.InputError, match="too large"):
        pl.DataFrame({"y": [1, 1], "p": 0, "cost": 1e308}).select(pe.expected_cost("y", "p", cost_fn="cost"))
