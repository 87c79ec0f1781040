import math
from decimal import Decimal

import numpy as np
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
        ({"metric": pe.metric("f1", top=0.5)}, "must not set top="),
        ({"metric": "net_benefit"}, "Set risk="),
        ({"at_least": 0.9}, "maps metrics to limits"),
        ({"at_least": {"precison": 0.9}}, 'Did you mean "precision"'),
        ({"at_most": {"precision": "high"}}, "must be a finite number"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(pe.InputError, match=f"^best_threshold: .*{message}"):
        pe.best_threshold("y", "s", **options)


def test_a_flag_rate_is_a_limit_and_a_goal_only_with_a_direction():
    assert ROWS.select(pe.best_threshold("y", "s", metric="recall", at_most={"flag_rate": 0.5})).item() == {
        "threshold": 0.7,
        "value": 2 / 3,
    }
    fewest = pe.metric("flag_rate", higher_is_better=False)
    assert ROWS.select(pe.best_threshold("y", "s", metric=fewest, at_least={"recall": 1})).item()["threshold"] == 0.2
    with pytest.raises(pe.InputError, match='neither a higher nor a lower "flag_rate"'):
        pe.best_threshold("y", "s", metric="flag_rate")


def test_costs_that_overflow_are_refused():
    with pytest.raises(pe.InputError, match="costs sum to more than"):
        ROWS.select(pe.best_threshold("y", "s", metric=pe.metric("expected_cost", cost_fn=pl.col("s") * 1e308)))


@pytest.mark.parametrize("weight", [None, "w"])
def test_costs_of_each_row_give_what_trying_every_threshold_gives(weight, engine):
    random = np.random.default_rng(0)
    limits = {"g": 8, "y": 2, "s": 9, "w": 3, "amount": 12, "fee": 4}
    rows = pl.DataFrame({name: random.integers(limit, size=90) for name, limit in limits.items()})
    loss = pe.metric("expected_cost", cost_fn="amount", cost_fp="fee", cost_tp=1)
    fees = pe.metric("expected_cost", cost_fn=0, cost_fp="fee", cost_tp="fee")

    def tried(group):
        group = [row | {"w": row["w"] if weight else 1} for row in group.iter_rows(named=True)]
        total, points = sum(row["w"] for row in group), []
        for cut in [math.inf, *sorted({row["s"] for row in group if row["w"]}, reverse=True)]:
            flagged, passed = ([row for row in group if (row["s"] >= cut) == side] for side in (True, False))
            cost = sum(row["w"] * (1 if row["y"] else row["fee"]) for row in flagged)
            cost += sum(row["w"] * row["y"] * row["amount"] for row in passed)
            if sum(row["w"] * row["fee"] for row in flagged) <= total >= 2 * sum(row["w"] for row in flagged):
                points.append({"threshold": cut, "value": cost / total})
        return min(points, key=lambda point: point["value"])

    best = pe.best_threshold("y", "s", metric=loss, at_most={fees: 1, "flag_rate": 0.5}, sample_weight=weight)
    found = rows.lazy().group_by("g").agg(best).sort("g").collect(engine=engine)["best_threshold"]
    assert found.to_list() == [tried(group) for group in rows.sort("g").partition_by("g")]
    alone = pe.best_threshold("y", "s", metric=loss, sample_weight=weight)
    chosen = rows.lazy().select(alone).collect(engine=engine).item()
    again = pe.expected_cost("y", "s", threshold=chosen["threshold"], sample_weight=weight, **loss.options)
    assert rows.select(again).item() == pytest.approx(chosen["value"])
    assert rows.clear().lazy().select(alone).collect(engine=engine).item() is None
