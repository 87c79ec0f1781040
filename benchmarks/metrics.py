"""The metric expressions beside scikit-learn, polars-ds and rapidstats, with our input checks on."""

import math

import numpy as np
import polars as pl
import polars_ds as pds
import rapidstats
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import MIB, best_time, heading, in_fresh_process, report, report_memory

ROWS = 10_000_000


def main():
    heading("Expressions", "scikit-learn", "polars-ds", "rapidstats")
    rows = scored_rows(ROWS)
    ours = roc_auc("10 million rows", rows, targets=(15, 2.5))
    scores = rows["score"].to_numpy()
    report("`roc_auc`, 10 million rows", ours, "one `numpy.sort`", best_time(lambda: np.sort(scores))[0])
    in_groups("1,000 groups", rows, at_least=1.7)
    in_groups("1 million rows in 20,000 groups", scored_rows(ROWS // 10, groups=20_000))
    roc_auc("balanced classes", scored_rows(ROWS, positive=0.5))
    roc_auc("weights", rows, weight="weight")
    roc_auc("Float32", scored_rows(ROWS, dtype=pl.Float32))
    roc_auc("1 million rows", scored_rows(ROWS // 10))
    other_metrics(rows)
    read = rows.select("y", "score").estimated_size()
    added = in_fresh_process(prepare_roc_auc)["added"]
    report_memory("`roc_auc`, peak memory added", added, f"columns read, {read / MIB:.0f} MiB", 3 * read)


def roc_auc(case, rows, *, weight=None, targets=(None, None)):
    """Against scikit-learn and the faster of the other two. polars-ds takes no weights."""
    y, score, weights = rows["y"], rows["score"], rows[weight] if weight else None
    ours, value = best_time(lambda: select(rows, pe.roc_auc("y", "score", sample_weight=weight)).item())
    peers = {
        "scikit-learn": lambda: sk.roc_auc_score(y, score, sample_weight=weights),
        "rapidstats": lambda: rapidstats.metrics.roc_auc(y, score, sample_weight=weights),
    }
    if weight is None:
        peers["polars-ds"] = lambda: select(rows, pds.query_roc_auc("y", "score")).item()
    times = {name: time_peer(name, work, value) for name, work in peers.items()}
    report(f"`roc_auc`, {case}", ours, "scikit-learn", times.pop("scikit-learn"), at_least=targets[0])
    fastest = min(times, key=times.get)
    report(f"`roc_auc`, {case}", ours, fastest, times[fastest], at_least=targets[1])
    return ours


def in_groups(case, rows, *, at_least=None):
    def per_group(expr):
        return rows.lazy().group_by("group").agg(value=expr).collect()

    ours, values = best_time(lambda: per_group(pe.roc_auc("y", "score")))
    theirs, expected = best_time(lambda: per_group(pds.query_roc_auc("y", "score")), budget=5)
    defined = values.drop_nulls()
    assert_frame_equal(defined, expected.join(defined, on="group", how="semi"), check_row_order=False, rel_tol=1e-9)
    report(f"`roc_auc` in `group_by().agg`, {case}", ours, "polars-ds", theirs, at_least=at_least)


def other_metrics(rows):
    y, score = rows["y"], rows["score"]
    cases = [
        (pe.average_precision("y", "score"), "rapidstats", lambda: rapidstats.metrics.average_precision(y, score)),
        (pe.log_loss("y", "score"), "scikit-learn", lambda: sk.log_loss(y, score)),
        (pe.f1("y", "score", threshold=0.2), "scikit-learn", lambda: sk.f1_score(y, score >= 0.2)),
    ]
    for expr, peer, work in cases:
        ours, value = best_time(lambda expr=expr: select(rows, expr).item())
        report(f"`{expr.meta.output_name()}`, 10 million rows", ours, peer, time_peer(peer, work, value))
    ours, curve = best_time(lambda: select(rows, pe.roc_curve("y", "score")).unnest("roc_curve"), budget=4)
    theirs, (fpr, tpr, thresholds) = best_time(lambda: sk.roc_curve(y, score, drop_intermediate=False), budget=2)
    assert_frame_equal(curve, pl.DataFrame({"threshold": thresholds, "fpr": fpr, "tpr": tpr}), rel_tol=1e-9)
    report("`roc_curve`, 10 million rows", ours, "scikit-learn", theirs, at_least=4)
    del curve, fpr, tpr, thresholds

    def best_f1():
        precision, recall, _ = sk.precision_recall_curve(y, score)
        with np.errstate(invalid="ignore"):
            return np.nanmax(2 * precision * recall / (precision + recall))

    ours, best = best_time(lambda: select(rows, pe.best_threshold("y", "score")).item(), budget=4)
    theirs = time_peer("scikit-learn", best_f1, best["value"])
    report("`best_threshold` for F1, 10 million rows", ours, "scikit-learn's curve", theirs, at_least=4)


def time_peer(name, work, value):
    seconds, theirs = best_time(work, repeats=3, budget=2.5)
    assert math.isclose(theirs, value, rel_tol=1e-6), f"{name} gives {theirs}, and we give {value}"
    return seconds


def select(rows, expr):
    return rows.lazy().select(expr).collect()


def prepare_roc_auc():
    rows = scored_rows(ROWS).select("y", "score")
    return lambda: select(rows, pe.roc_auc("y", "score")).item()


if __name__ == "__main__":
    main()
