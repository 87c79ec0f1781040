"""`plframe-eval metrics`: the table of `evaluate`."""

from argparse import ArgumentParser, Namespace
from typing import Any

import polars as pl

from plframe_eval.cli.commands import flags
from plframe_eval.cli.printing import FORMATS, write_out
from plframe_eval.diagnosis.problem import TaskName, choose
from plframe_eval.errors import warn_unused
from plframe_eval.evaluation.evaluate import evaluate
from plframe_eval.metrics.declaration import shared_options

SUMMARY = "print a table of metrics"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_shared_flags(parser)
    parser.add_argument("--query", **flags.COLUMNS, help="for top-k metrics, which ranked list a row is in")
    parser.add_argument("--format", choices=FORMATS, default="table", help="(default: table)")


def run(args: Namespace) -> None:
    with flags.scanned(args, args.query) as rows:
        options = _chosen(rows, args.target, args.score, **flags.what_to_measure(args, rows))
        options |= flags.how_to_measure(args)
        table = evaluate(rows, args.target, args.score, query=args.query or None, **options).collect()
    write_out(FORMATS[args.format](table), encoding=None if args.format == "table" else "utf-8")


def _chosen(
    rows: pl.LazyFrame, target: str, scores: list[str], *, task: TaskName | None, metrics: Any, **labelling: Any
) -> dict[str, Any]:
    """The arguments of `evaluate` that say what to measure."""
    if metrics is not None:
        is_other_kind = all((metric.takes == "number") != (task == "regression") for metric in metrics)
        warn_unused("metrics", "on these metrics", task=task is not None and is_other_kind)
        average = "macro" if task == "multiclass" else None
        return {"metrics": metrics, **shared_options(metrics, average=average), **labelling}
    choice = choose("metrics", rows, target, scores, task=task, **labelling)
    # A report says which threshold it assumed. A table could not, so it assumes none.
    assumed = choice.threshold != labelling["threshold"]
    usual = [metric for metric in choice.metrics if not (assumed and metric.takes == "label")]
    return {"metrics": usual, **shared_options(usual, average=choice.average), **labelling}
