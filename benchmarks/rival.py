"""Common calls beside polarbearings, whose metrics are native Polars expressions too, without input checks."""

import numpy as np
import polarbearings as pb
import polars as pl
from sklearn.metrics import roc_auc_score

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import best_time, heading, report

ROWS = 10_000_000


def beside(work, ours, theirs, peer="polarbearings"):
    (seconds, values), (their_seconds, expected) = best_time(ours, budget=3), best_time(theirs, budget=3)
    np.testing.assert_allclose(values, expected, rtol=1e-9)
    report(work, seconds, peer, their_seconds)


def values(rows, **options):
    return lambda: pe.evaluate(rows.lazy(), "y", "score", **options).collect()["value"].to_numpy()


def selected(rows, expr):
    return lambda: rows.lazy().select(expr).collect().item()


def main():
    heading("Beside polarbearings", "polarbearings", "scikit-learn")
    for groups in 1000, 200_000:
        rows = scored_rows(ROWS, groups=groups)
        theirs = rows.lazy().group_by("group").agg(value=pb.roc_auc("y", "score")).sort("group")
        work = f"`evaluate`, ROC AUC by {groups:,} slices"
        beside(
            work, values(rows, metrics="roc_auc", by="group"), lambda query=theirs: query.collect()["value"].to_numpy()
        )
    lists = rows.lazy().group_by("group").agg(value=pb.ndcg_score("y", "score", k=10), relevant=pl.col("y").max())
    mean = selected(lists.filter(pl.col("relevant") > 0), pl.col("value").mean())
    beside("`evaluate`, NDCG at 10 over 200,000 lists", values(rows, metrics="ndcg@10", query="group"), mean)
    ours, theirs = pe.f1("y", "score", threshold=0.2), pb.f1_score("y", "score", threshold=0.2)
    beside("`f1` expression at a threshold", selected(rows, ours), selected(rows, theirs))
    ours, theirs = pe.rmse("weight", "score"), pb.rmse("weight", "score")
    beside("`rmse` expression", selected(rows, ours), selected(rows, theirs))
    few = rows.head(1000)
    work = "`evaluate`, ROC AUC of 1,000 rows"
    beside(work, values(few, metrics="roc_auc"), lambda: roc_auc_score(few["y"], few["score"]), "scikit-learn")


if __name__ == "__main__":
    main()
