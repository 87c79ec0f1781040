"""Common calls beside polarbearings, whose metrics are native Polars expressions too, without input checks."""

import numpy as np
import polarbearings as pb
import polars as pl
from sklearn.metrics import roc_auc_score

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import best_time, heading, report

ROWS = 10_000_000
TOP_K = ["ndcg@10", "precision_at_k@10", "recall_at_k@10", "hit_rate_at_k@10", "map@10", "mrr@10"]


def beside(work, ours, theirs, target, peer="polarbearings", repeats=5):
    (seconds, values), (their_seconds, expected) = (best_time(one, repeats=repeats, budget=4) for one in (ours, theirs))
    np.testing.assert_allclose(values, expected, rtol=1e-9)
    report(work, seconds, peer, their_seconds, at_least=target)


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
        ours = values(rows, metrics="roc_auc", by="group")
        beside(work, ours, lambda query=theirs: query.collect()["value"].to_numpy(), 3)
    for name, metric, peer in [("NDCG", "ndcg@10", pb.ndcg_score), ("DCG", "dcg@10", pb.dcg_score)]:
        lists = rows.lazy().group_by("group").agg(value=peer("y", "score", k=10), relevant=pl.col("y").max())
        mean = selected(lists.filter(pl.col("relevant") > 0), pl.col("value").mean())
        beside(f"`evaluate`, {name} at 10 over 200,000 lists", values(rows, metrics=metric, query="group"), mean, 3)
    one, six = (best_time(values(rows, metrics=some, query="group"))[0] for some in (TOP_K[0], TOP_K))
    report("`evaluate`, six top-k metrics at 10", six, "NDCG alone", one, at_most=2)
    ours, theirs = pe.f1("y", "score", threshold=0.2), pb.f1_score("y", "score", threshold=0.2)
    beside("`f1` expression at a threshold", selected(rows, ours), selected(rows, theirs), 1, repeats=20)
    ours, theirs = pe.rmse("weight", "score"), pb.rmse("weight", "score")
    beside("`rmse` expression", selected(rows, ours), selected(rows, theirs), 0.8, repeats=20)
    few = rows.head(1000)
    eager = {"": lambda: pe.evaluate(few, "y", "score", metrics="roc_auc")["value"].item()}
    for kind, ours in (eager | {", lazy": values(few, metrics="roc_auc")}).items():
        work = f"`evaluate`, ROC AUC of 1,000 rows{kind}"
        beside(work, ours, lambda: roc_auc_score(few["y"], few["score"]), 1, "scikit-learn", repeats=200)


if __name__ == "__main__":
    main()
