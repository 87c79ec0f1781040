"""`proxy=` refuses a sample that the stand-in shows not to be random, and no other."""

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from benchmarks.proxies import Judged

JUDGE = {"label": "judge"}
ROWS = Judged(n_rows=4000, cluster_rows=100).draw(1).with_columns(chance=np.random.default_rng(5).random(4000))


def labelled(chance, rows=ROWS):
    return rows.with_columns(label=pl.when(pl.col("chance") < chance).then("y"))


@pytest.mark.parametrize("cluster", [None, "cluster"])
@pytest.mark.parametrize(
    ("chance", "subject"),
    [
        # This leaves the judge's AUC as it is, and the next leaves its mean.
        (0.03 + 0.15 * pl.col("judge"), '"judge"'),
        (0.03 + 0.4 * (pl.col("judge") != (pl.col("a") > 0.5)), '"roc_auc" by the stand-in'),
    ],
)
def test_picked_rows_are_refused(run, chance, subject, cluster):
    with pytest.raises(pe.InputError, match=f'"label" is known are not a random sample: in {subject} they differ'):
        run(pe.evaluate, labelled(chance), "label", "a", metrics="roc_auc", proxy=JUDGE, cluster=cluster)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["false", "true"])])
def test_picked_classes_are_refused(dtype):
    rows = labelled(0.03 + 0.15 * pl.col("judge")).with_columns(pl.col("label", "judge").cast(pl.String).cast(dtype))
    with pytest.raises(pe.InputError, match='in "judge" they differ'):
        pe.evaluate(rows, "label", "a", metrics="roc_auc", pos_label="true", proxy=JUDGE)


def test_the_refusal_names_the_slice_and_stops_a_gate():
    rows = labelled(0.1 + 0.4 * (pl.col("judge") & (pl.col("cluster") >= 20))).with_columns(
        late=pl.col("cluster") >= 20
    )
    with pytest.raises(pe.InputError, match=r"(?i)standard errors for late=true\."):
        pe.gate(rows, "label", ["a", "b"], metric="roc_auc", by="late", proxy=JUDGE)


def test_following_the_advice_works():
    options = {"metrics": "mean", "proxy": JUDGE, "ci": 0.95}
    by_score = labelled(0.03 + 0.3 * (pl.col("a") > 0.6)).with_columns(high=pl.col("a") > 0.6)
    rate = pl.col("y").mean().over("cluster")
    by_cluster = ROWS.with_columns(label=pl.when((rate.rank("dense") % 3 == 0) & (rate > 0.35)).then("y"))
    for rows, advice in (by_score, {"within": "high"}), (by_cluster, {"cluster": "cluster"}):
        with pytest.raises(pe.InputError, match=f"{next(iter(advice))}="):
            pe.evaluate(rows, None, "label", **options)
        result = pe.evaluate(rows, None, "label", **options, **advice)
        assert result["lower"].item() < ROWS["y"].mean() < result["upper"].item()


@pytest.mark.parametrize("cluster_rows", [1, 4])
def test_many_small_honest_samples_of_rare_outcomes_pass(cluster_rows):
    case = Judged(n_labels=40, n_rows=400, positives=0.03, false_alarms=0.005, cluster_rows=cluster_rows)
    options = {"by": "trial", "cluster": "cluster", "proxy": JUDGE}
    assert pe.evaluate(case.draw(600), "label", "a", metrics=["ks", "log_loss"], **options).height == 1200
