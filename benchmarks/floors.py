"""Where an expression trails its peer: how near any checked Polars expression could come.

An expression cannot read its rows again, so whatever an error says must be gathered beside the value. Each floor here
does less than the metric has to. Those of sums only notice bad rows, and could not show a wrong value. That of
`roc_auc` only sorts, and that of `precision_at_k` ignores ties.
"""

from functools import partial

import polars as pl
import rapidstats

import plframe_eval as pe
from benchmarks.harness import heading, report
from benchmarks.wide.case import Case, timed
from benchmarks.wide.metric_peers import PEERS, metric_rows
from plframe_eval.metrics.binding import packed

ROWS = 2_000_000


def missing(name):
    return pl.col(name).is_nan().fill_null(True).sum()


LEAST_EVIDENCE = {
    "mae": [missing("amount"), missing("forecast")],
    "rmse": [missing("amount"), missing("forecast")],
    # The bits of all labels together show one that is neither 0 nor 1. As unsigned integers, floats below 0 exceed 1.
    "brier": [
        pl.col("y").null_count(),
        missing("score"),
        pl.col("y").bitwise_or(),
        pl.col("score").reinterpret(dtype=pl.UInt64).max(),
    ],
    "accuracy": [
        pl.col("y").null_count(),
        pl.col("called").null_count(),
        (pl.col("y") | pl.col("called")).bitwise_or(),
    ],
}


def main():
    heading("Floors of the expressions", "rapidstats")
    rows = metric_rows(ROWS)
    forms = {
        "select": rows.select,
        "lazy select": lambda expr: rows.lazy().select(expr).collect(),
        "group_by": lambda expr: rows.lazy().group_by("group").agg(expr).collect(),
    }
    for name, evidence in LEAST_EVIDENCE.items():
        peer = PEERS[name]
        ours = getattr(pe, name)(*peer.columns)
        floor = raising(peer.bare, evidence)
        for form, run in forms.items():
            beside(f"`{name}`, {form}", run, ours, floor, "the bare formula", partial(run, peer.bare), at_least=0.75)

    ours = pe.roc_auc("y", "score", sample_weight="weight")
    floor = packed(*(pl.col(name).reinterpret(dtype=pl.Int64) for name in ("score", "weight"))).sort().implode()
    theirs = partial(rapidstats.metrics.roc_auc, rows["y"], rows["score"], rows["weight"])
    for form in "select", "lazy select":
        beside(f"weighted `roc_auc`, {form}", forms[form], ours, floor, "rapidstats", theirs, at_least=2)

    def by_list(expr):
        return rows.lazy().group_by("list").agg(expr).collect()

    peer = PEERS["precision_at_k"]
    ours = pe.precision_at_k("y", "score", k=10)
    floor = pl.col("y").sort_by("score", descending=True).head(10).mean()
    theirs = partial(peer.function, rows["y"].to_numpy(), rows["score"].to_numpy())
    beside("`precision_at_k`, group_by", by_list, ours, floor, peer.name, theirs)


def raising(value, evidence):
    """The value, by way of a callback that sees the evidence and so could raise an error."""
    fields = pl.struct(value.alias("value"), *(total.alias(str(at)) for at, total in enumerate(evidence)))
    return fields.map_batches(lambda totals: totals.struct["value"], pl.Float64, is_elementwise=True)


def beside(work, run, ours, floor, peer, theirs, at_least=None):
    """Two rows: our expression beside the peer, and then the floor."""
    for name, expr in (work, ours), (f"{work}: the floor", floor):
        timing = timed(Case(name, partial(run, expr), peer, theirs))
        report(name, timing.ours, peer, timing.theirs, at_least=at_least)


if __name__ == "__main__":
    main()
