"""The first pass: its checks, its tables of pairs, and a sort that shares it for rows that cannot be held."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import f1_score, roc_auc_score

import plframe_eval as pe
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.inputs.frames import FEW_ROWS


def counting_reads(frame):
    reads = []
    return pl.defer(lambda: reads.append(1) or frame, schema=frame.schema), reads


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("run_bytes", [2000, 10**6])
def test_one_ranking_reads_the_rows_once(tiny_steps, monkeypatch, scored, weight, run_bytes):
    monkeypatch.setattr(Budget, "run_bytes", run_bytes)
    rows, reads = counting_reads(scored)
    found = pe.evaluate(rows, "y", "p", metrics=["roc_auc", "brier"], sample_weight=weight).collect()
    expected = roc_auc_score(scored["y"], scored["p"], sample_weight=weight and scored["w"])
    assert (found["value"][0], len(reads)) == (pytest.approx(expected, rel=1e-12), 1)


@pytest.mark.parametrize("function", [pe.curves, pe.lift_table])
def test_curves_and_lift_read_the_rows_once(request, scored, function):
    expected = function(scored, "y", "p")
    request.getfixturevalue("tiny_steps")
    rows, reads = counting_reads(scored)
    assert_frame_equal(function(rows, "y", "p").collect(), expected)
    assert len(reads) == 1


@pytest.mark.parametrize(
    "score",
    [
        pl.when(pl.int_range(600) < 500).then("p").otherwise(-pl.col("p")),
        pl.when(pl.int_range(600) < 500).then(-pl.col("p")).otherwise("p"),
        pl.when(pl.int_range(600) > 300).then(-pl.col("p")),
        (pl.col("p") * 1000).cast(pl.UInt64) + pl.int_range(600, dtype=pl.UInt64) // 500 * 2**63,
    ],
)
def test_late_scores_that_need_other_keys_are_ranked_exactly(tiny_steps, scored, score):
    rows = scored.with_columns(p=score)
    kept = rows.drop_nulls("p")
    expected = roc_auc_score(kept["y"], kept["p"].rank())
    found = pe.evaluate(rows, "y", "p", metrics="roc_auc", missing="drop")
    assert found["value"].item() == pytest.approx(expected, rel=1e-12)


def test_a_second_survey_accepts_a_query_that_repeats_itself(tiny_steps, monkeypatch):
    monkeypatch.setattr("plframe_eval.engine.ranking.many_classes._MOST_ROWS_AT_ONCE", 10)
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"y": np.arange(120) % 12, "p": random.dirichlet(np.ones(12), 120)})
    found = pe.evaluate(counting_reads(frame)[0], "y", "p", metrics="roc_auc", average="macro").collect()
    assert found["value"].item() == pytest.approx(roc_auc_score(frame["y"], frame["p"].to_numpy(), multi_class="ovr"))


def test_only_a_check_in_doubt_reads_the_rows_again(tiny_steps):
    def mae(targets):
        rows, reads = counting_reads(pl.DataFrame({"y": targets, "p": targets}))
        return pe.evaluate(rows, "y", "p", metrics="mae").collect()["value"].item(), len(reads)

    assert mae([1.0] * 300) == (0, 1)
    # Finite numbers whose sum overflows look like an infinity at first.
    assert mae([1e308] * 300) == (0, 2)
    with pytest.raises(pe.InputError, match="must hold finite numbers; found inf"):
        mae([1.0] * 299 + [np.inf])


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_many_labels_that_share_a_name_are_one_class(missing):
    random = np.random.default_rng(0)
    y, p = random.choice([0.0, -0.0, 1.0, 2.0], (2, 2 * FEW_ROWS))
    rows = pl.DataFrame({"y": y, "p": p, "half": np.arange(len(y)) % 2})
    report = pe.class_report(rows, "y", "p", by="half", missing=missing)
    expected = [f1_score(y[half::2], p[half::2], average=None) for half in (0, 1)]
    assert report["f1"].to_numpy() == pytest.approx(np.ravel(expected), rel=1e-12)


@pytest.mark.parametrize("truth", [[0, 1], [-1, 1], [-1, 0], [-1, -1], [-2, 1], [0, 2]])
@pytest.mark.parametrize("called", [[0, 1], [-1, 1], [1, 1]])
def test_whole_labels_pass_only_in_one_standard_coding(truth, called):
    rows = pl.DataFrame({"y": truth, "p": called})
    if {*truth, *called} <= {0, 1} or {*truth, *called} <= {-1, 1}:
        assert pe.evaluate(rows, "y", "p", metrics="accuracy")["value"].item() == np.equal(truth, called).mean()
    else:
        with pytest.raises(pe.InputError, match="label"):
            pe.evaluate(rows, "y", "p", metrics="accuracy")
