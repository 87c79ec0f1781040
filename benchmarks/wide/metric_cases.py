"""Every metric as an expression and through `evaluate`; then ROC AUC, the curves and the tables."""

from functools import partial

import polars as pl
import rapidstats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import plframe_eval as pe
from benchmarks.wide.case import Case
from benchmarks.wide.metric_peers import LIST_LENGTH, OF_FIVE_CLASSES, PEERS, metric_rows


def cases(size):
    rows = metric_rows(size.rows(1000, 2_000_000) // LIST_LENGTH * LIST_LENGTH)
    # A metric without a peer is a KeyError, so that none goes untimed.
    for name, is_per_query in pe.list_metrics().select("metric", "per_query").rows():
        yield from _of_metric(rows, name, PEERS[name], f"{rows.height:,} rows", is_per_query=is_per_query)
    for name, peer in OF_FIVE_CLASSES.items():
        yield from _of_metric(rows, name, peer, f"five classes, {rows.height:,} rows")
    yield from _of_tables(rows)
    yield from _of_roc_auc(metric_rows(size.rows(10_000, 10_000_000)))


def _of_metric(rows, name, peer, shape, *, is_per_query=False):
    """The peer gets its arrays for nothing. Beside a bare formula, both expressions are built beforehand."""
    theirs = partial(peer.function, *(rows[column].to_numpy() for column in peer.columns if column))
    metric = pe.metric(name, **peer.options)
    query = "list" if is_per_query else None

    def expression():
        return getattr(pe, name)(*peer.columns, **peer.options)

    def evaluated(frame):
        return pe.evaluate(frame, *peer.columns, metrics=metric, query=query)

    def case(interface, ours):
        return Case(f"{name}, {interface}, {shape}", ours, peer.name, theirs, peer.tolerance)

    yield case("evaluate", lambda: evaluated(rows))
    yield case("lazy evaluate", lambda: evaluated(rows.lazy()).collect())
    if is_per_query:
        yield case("group_by", lambda: _mean_over_lists(rows, expression(), has_truth=peer.columns[0] is not None))
    else:
        yield case("select", lambda: rows.select(expression()))
    if peer.bare is not None:
        forms = {
            "select": rows.select,
            "lazy select": lambda expr: rows.lazy().select(expr).collect(),
            "group_by": lambda expr: rows.lazy().group_by("group").agg(expr).collect(),
        }
        for form, run in forms.items():
            work = f"{name}, {form} beside the bare formula, {shape}"
            yield Case(work, partial(run, expression()), "Polars", partial(run, peer.bare), peer.tolerance)


def _mean_over_lists(rows, expression, *, has_truth):
    """With a truth, only the lists that hold something relevant count."""
    lists = rows.lazy().group_by("list").agg(value=expression, relevant=pl.col("y").max())
    return lists.filter(pl.col("relevant") > 0 if has_truth else True).select(pl.col("value").mean()).collect()


def _of_roc_auc(rows):
    for kind, y, weight in [("", "y", None), (" of Booleans", "is_positive", None), (" with weights", "y", "weight")]:
        theirs = partial(rapidstats.metrics.roc_auc, rows[y], rows["score"], rows[weight] if weight else None)
        interfaces = {
            "evaluate": partial(pe.evaluate, rows, y, "score", metrics="roc_auc", sample_weight=weight),
            "lazy select": rows.lazy().select(pe.roc_auc(y, "score", sample_weight=weight)).collect,
        }
        for interface, ours in interfaces.items():
            yield Case(f"roc_auc{kind}, {interface}, {rows.height:,} rows", ours, "rapidstats", theirs, 1e-7)


def _of_tables(rows):
    y, score, label, predicted = (rows[name].to_numpy() for name in ["y", "score", "label", "predicted"])
    roc = partial(sk.roc_curve, y, score, drop_intermediate=False)
    pr = partial(sk.precision_recall_curve, y, score)
    reliability = partial(calibration_curve, y, score, n_bins=10)
    tables = {
        "roc_curve, select": (lambda: rows.select(pe.roc_curve("y", "score")), roc),
        "pr_curve, select": (lambda: rows.select(pe.pr_curve("y", "score")), pr),
        "det_curve, select": (lambda: rows.select(pe.det_curve("y", "score")), partial(sk.det_curve, y, score)),
        "gain_curve, select": (lambda: rows.select(pe.gain_curve("y", "score")), roc),
        "calibration_curve, select": (lambda: rows.select(pe.calibration_curve("y", "score")), reliability),
        "best_threshold, select": (lambda: rows.select(pe.best_threshold("y", "score")), pr),
        "class_confusion, select": (
            lambda: rows.select(pe.class_confusion("label", "predicted")),
            partial(sk.confusion_matrix, label, predicted),
        ),
        "curves of roc": (partial(pe.curves, rows, "y", "score"), roc),
        "curves of calibration": (partial(pe.curves, rows, "y", "score", kind="calibration"), reliability),
        "recall at a specificity, evaluate": (
            partial(pe.evaluate, rows, "y", "score", metrics=pe.metric("recall", at_least={"specificity": 0.9})),
            roc,
        ),
        "lift_table": (partial(pe.lift_table, rows, "y", "score"), roc),
        "class_report": (
            partial(pe.class_report, rows, "label", "predicted"),
            partial(sk.classification_report, label, predicted),
        ),
    }
    for name, (ours, theirs) in tables.items():
        yield Case(f"{name}, {rows.height:,} rows", ours, "scikit-learn", theirs)
