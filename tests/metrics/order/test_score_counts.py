"""The counts at each score are one table, whether an expression makes it or the engine."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.ranking.placements import placed
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.request import Request
from plframe_eval.inputs.readers import Scores
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.order.score_counts import over_positives

COLUMNS = ["score", "tp", "fp", "tp_above", "fp_above", "positives", "negatives"]


def counted_by_hand(frame, score, weight):
    weight = pl.col(weight) if weight else pl.lit(1, pl.Int64)
    rows = frame.select(
        "g", score=pl.col(score).cast(pl.Float64), tp=weight * pl.col("y"), fp=weight * (1 - pl.col("y"))
    )
    ties = rows.group_by("g", "score").sum().filter(pl.col("tp") + pl.col("fp") > 0)
    reached = ties.sort("g", -pl.col("score")).with_columns(pl.col("tp", "fp").cum_sum().over("g"))
    return reached.with_columns(
        pl.col("tp", "fp").shift(fill_value=0).over("g").name.suffix("_above"),
        positives=pl.last("tp").over("g"),
        negatives=pl.last("fp").over("g"),
    ).select("g", *COLUMNS)


@pytest.mark.parametrize("weight", ["w", None])
@pytest.mark.parametrize("score", ["tied", "p"])
def test_the_expressions_and_the_engine_give_the_same_table(tiny_steps, scored, score, weight):
    frame = scored.with_columns(pl.col("y").cast(pl.Int64), g=pl.col("user") % 3)
    expected = counted_by_hand(frame, score, weight)
    request = Request.of(frame, "y", score, sample_weight=weight, by="g")
    reader = Scores(request.truth, request.models[score], request.weight)

    ranking = Ranking(request.survey, request.survey.read(reader))
    findings = request.survey.run(request.start())
    steps = pl.concat(ranking.read(findings, lambda steps: steps.select(COLUMNS).collect()))
    assert_frame_equal(steps, expected.drop("g"), rel_tol=1e-12)

    carried = {"g": pl.col(*request.by), "score": reader.y_pred.cast(pl.Float64), "y": reader.y_true}
    rows = pl.concat(placed(findings, {"placement": ranking}, pl.DataFrame.clone, carried=carried))
    rows = rows.join(expected, on=["g", "score"], how="left")
    in_table = pl.when(y=1).then(pl.col("tp") + pl.col("tp_above")).otherwise(pl.col("fp") + pl.col("fp_above"))
    assert rows["placement"].to_list() == pytest.approx(rows.select(in_table).to_series().to_list(), rel=1e-12)

    def listed(at):
        return struct_of({name: getattr(at, name) for name in COLUMNS}).unique(maintain_order=True).reverse().implode()

    table = over_positives(request.survey.plain_rows(reader), listed)
    at_positives = request.query.group_by(*request.by).agg(table=table).sort(*request.by).collect()["table"]
    with_positives = expected.filter(pl.col("tp") > pl.col("tp_above")).drop("g")
    assert_frame_equal(at_positives.explode().struct.unnest(), with_positives, rel_tol=1e-12)

    curves = frame.group_by("g").agg(table=pe.threshold_counts("y", score, sample_weight=weight)).sort("g")["table"]
    missed = {"fn": pl.col("positives") - pl.col("tp"), "tn": pl.col("negatives") - pl.col("fp")}
    at_thresholds = expected.select(pl.col("score").alias("threshold"), "tp", "fp", **missed)
    assert_frame_equal(curves.explode().struct.unnest(), at_thresholds, rel_tol=1e-12, abs_tol=1e-10)


@pytest.mark.parametrize("metric", [pe.roc_auc, pe.average_precision, pe.ks])
def test_keys_packed_with_their_weights_order_as_keys_too_wide_for_that_do(metric, engine):
    scores = [-(2**63), -(2**63) + 1, -1, -1, 0, 0, 1, 2**63 - 2, 2**63 - 1, 2**63 - 1]
    weights = [1e300, 2e300, 5e-324, 3e300, 0.0, 1e299, 4e300, 1e300, 1e-300, 2e300]
    rows = pl.LazyFrame({"y": [1, 0, 0, 1, 1, 0, 1, 1, 1, 0], "s": scores, "w": weights}).reverse()
    packed, wide = (
        rows.select(metric("y", pl.col("s").cast(dtype), sample_weight="w")).collect(engine=engine).item()
        for dtype in (pl.Int64, pl.Int128)
    )
    assert packed == pytest.approx(wide, rel=1e-14)
