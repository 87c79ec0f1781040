from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.ranking.ranges import Opening
from plframe_eval.engine.ranking.ranked_rows import range_steps
from plframe_eval.engine.ranking.shared_sorts import positives_of_steps
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.engine.workers.interface import MergeTask
from plframe_eval.inputs.reducer import Recorder
from plframe_eval.metrics.order.score_counts import pairs_in_order

METRICS = ["roc_auc", "average_precision", "ks"]
ROWS = st.tuples(
    st.booleans(),
    st.sampled_from([-np.inf, -2.5, -0.0, 0.0, 0.5, np.inf]) | st.floats(allow_nan=False),
    st.sampled_from([0, 0.5, 3]),
    st.integers(0, 3),
)


def assert_equals_expressions(frame, weight=None):
    expected = frame.group_by("g").agg(getattr(pe, name)("y", "s", sample_weight=weight) for name in METRICS)
    result = pe.evaluate(frame, "y", "s", metrics=METRICS, by="g", sample_weight=weight)
    assert_frame_equal(result.pivot("metric", index="g", values="value"), expected.sort("g"), rel_tol=1e-12)


@given(st.lists(ROWS, min_size=1, max_size=60), st.integers(1, 20), st.sampled_from([None, "w"]))
def test_any_cuts_give_the_expressions_values(rows, size, weight):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Budget, "run_bytes", 40 * size)
        patch.setattr(Budget, "block_rows", size)
        patch.setattr(Budget, "batch_rows", lambda self, row_bytes: 7)
        schema = {"y": pl.Boolean, "s": pl.Float64, "w": pl.Float64, "g": pl.Int64}
        assert_equals_expressions(pl.DataFrame(rows, schema=schema, orient="row"), weight)


@pytest.mark.parametrize(
    "shape",
    [
        lambda frame: frame.sort("s"),
        lambda frame: frame.sort("y", "g", descending=True),
        lambda frame: frame.with_columns(pl.col("s").clip(upper_bound=0.1)),
        lambda frame: frame.with_columns(s=0.5, g=0),
        lambda frame: frame.with_columns(g=pl.col("g") * (pl.col("g") > 36)),
        lambda frame: frame.with_columns(g=pl.row_index() // 3),
    ],
    ids=["sorted", "by class", "mostly one score", "one score", "one huge slice", "tiny slices"],
)
def test_no_shape_of_data_makes_a_large_range(tiny_steps, monkeypatch, scored, shape):
    sizes, spans = [], MergeTask.spans

    def watch(task):
        sizes.append((task.stops - task.starts).sum())
        return spans(task)

    monkeypatch.setattr(MergeTask, "spans", watch)
    assert_equals_expressions(shape(scored.select("y", s="p", g="user")))
    assert max(sizes) <= 1.5 * Budget.block_rows


@pytest.mark.parametrize("weight", [None, "w"])
def test_few_distinct_scores_are_tallied_to_the_same_result(run, scored, weight):
    frame = pl.concat([scored] * 4).select("y", "w", s=pl.col("tied"), g=pl.col("user") % 2)
    result = run(pe.curves, frame, "y", "s", kind="counts", by="g", sample_weight=weight)
    expected = frame.group_by("g").agg(point=pe.threshold_counts("y", "s", sample_weight=weight)).sort("g")
    assert_frame_equal(result.drop("model"), expected.explode("point").unnest("point"), rel_tol=1e-12)


def test_counts_stay_exact_past_2_to_the_32_and_pairs_past_2_to_the_64():
    # Falling scores: two vast ties, each followed by a positive and a negative of scores of their own.
    ties = [(2**40 + 1, 2**33 + 3), (2**35 + 7, 2**41 + 5)]
    steps = [step for tie in ties for step in (tie, (1, 0), (0, 1))]
    positives, negatives = map(sum, zip(*steps, strict=True))
    twice_wrong = sum(
        found * (2 * sum(step[1] for step in steps[:at]) + tied) for at, (found, tied) in enumerate(steps)
    )
    assert twice_wrong > 2**64

    recorder = Recorder()
    at = positives_of_steps(recorder, weighted=False)
    formulas = {"auc": pairs_in_order(at), "twice_wrong": at.sum(at.fp + at.fp_above), "last": at.max(at.tp)}
    totals = Totals.read_by(recorder, formulas.values(), {})
    classes = pl.DataFrame({"positives": positives, "negatives": negatives})
    parts = []
    for above, tie in zip([(0, 0), np.add(ties[0], 1)], ties, strict=True):
        opening = Opening({"word": np.array([0])}, np.array(above), np.array(tie))
        parts.append(totals.of(range_steps([{"word": np.array([3, 4])}], opening, classes, positives_only=True)))
    result = totals.merge(parts).hstack(classes).select(**formulas)
    assert result.row(0) == (float(1 - Fraction(twice_wrong, 2 * positives * negatives)), twice_wrong, positives)


@pytest.mark.parametrize("metric", ["roc_auc", pe.metric(lambda y, s: s.median(), name="own", higher_is_better=True)])
def test_a_query_that_changes_between_passes_is_refused(tiny_steps, scored, metric):
    heights = iter([600, 500])
    changing = pl.defer(lambda: scored.head(next(heights)), schema=scored.schema)
    with pytest.raises(pe.InputError, match="different rows when it was read again"):
        pe.evaluate(changing, "y", ["p", "tied"], metrics=metric).collect()
