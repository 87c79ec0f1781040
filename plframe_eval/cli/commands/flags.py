"""The flags that the commands share, and the library's arguments that they stand for."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, get_args

import polars as pl

from plframe_eval.cli.reading.files import scan_files
from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.text_files import TextOptions
from plframe_eval.cli.reading.text_values import value_of
from plframe_eval.diagnosis.problem import TaskName
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.errors import show, warn
from plframe_eval.inputs.labels import is_text
from plframe_eval.metrics.catalogue import metric
from plframe_eval.metrics.declaration import Metric

COLUMNS: dict[str, Any] = {"action": "append", "default": [], "metavar": "COL"}


def add_shared_flags(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="Parquet, Arrow IPC, CSV or TSV; a folder; or a glob")
    columns = parser.add_argument_group("columns").add_argument
    columns("--target", required=True, metavar="COL", help="the true labels or numbers")
    columns("--score", required=True, **COLUMNS, help="a model's predictions; repeat it for more models")
    columns("--by", **COLUMNS, help="slice by this column; may be repeated")
    columns("--sample-weight", metavar="COL", help="the rows' weights")
    columns("--cluster", **COLUMNS, help="the unit that intervals resample, such as the user")

    measuring = parser.add_argument_group("measuring").add_argument
    measuring(
        "--metric", action="append", default=[], metavar="NAME", help="such as f1 or fbeta,beta=2; may be repeated"
    )
    measuring("--task", choices=get_args(TaskName), help="needed where the columns could be classes or quantities")
    measuring("--pos-label", metavar="V", help="the positive label, unless labels are true/false, 0/1 or -1/+1")
    measuring("--threshold", type=number, metavar="T", help="scores from T up count as positive")
    measuring("--missing", choices=["raise", "drop"], help="what a missing value does (default: raise)")
    measuring("--ci", type=float, metavar="LEVEL", help="the level of intervals, such as 0.95")
    measuring("--seed", type=int, help="for the bootstrap (default: 0)")
    measuring("--memory-limit", metavar="SIZE", help="such as 1GiB (default: half of what is free)")
    measuring("--spill-dir", metavar="DIR", help="for temporary files (default: the system's folder)")

    text = parser.add_argument_group("CSV and TSV files").add_argument
    text("--separator", metavar="CHAR", help="by default whichever of , ; | and tab the header uses")
    text("--decimal-comma", action="store_true", help="numbers are written as 0,5")
    text("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    text("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def scanned(args: Namespace, keys: Sequence[str] = ()) -> AbstractContextManager[pl.LazyFrame]:
    """The files' columns that the shared flags name, and `keys`. Bad flags are refused before any file is read."""
    named_metrics(args)
    Budget.of(args.command, args.memory_limit)
    weights = [args.sample_weight] if args.sample_weight else []
    wanted = Wanted(args.target, args.score, weights, [*args.by, *args.cluster, *keys])
    text = TextOptions(args.separator, args.decimal_comma, args.skip_rows, args.encoding)
    return scan_files(args.files, wanted, text, args.spill_dir)


def what_to_measure(args: Namespace, rows: pl.LazyFrame) -> dict[str, Any]:
    """`task`, `metrics`, `threshold` and `pos_label`, with labels of the target's type."""
    as_text = is_text(rows.collect_schema()[args.target])
    metrics = named_metrics(args, as_text) or None
    pos_label = args.pos_label if as_text or args.pos_label is None else value_of(args.pos_label)
    return {"task": args.task, "metrics": metrics, "threshold": args.threshold, "pos_label": pos_label}


def how_to_measure(args: Namespace) -> dict[str, Any]:
    """The other arguments. One whose flag was not given is left to the library's default."""
    names = ("by", "cluster", "sample_weight", "missing", "ci", "seed", "memory_limit", "spill_dir")
    return {name: value for name in names if (value := getattr(args, name)) not in (None, [])}


def named_metrics(args: Namespace, labels_as_text: bool = True) -> list[Metric]:
    """The metric of each `--metric`: `f1`, or with options, `fbeta,beta=2`."""
    return [_metric(text, labels_as_text) for text in args.metric]


def number(text: str) -> float:
    """A float, or a whole number that a float would round. The function's name is in argparse's message."""
    value = value_of(text)
    return value if isinstance(value, int) and value != float(value) else float(text)


def _metric(text: str, labels_as_text: bool) -> Metric:
    name, *settings = text.split(",")
    given = {option: value for option, _, value in (setting.partition("=") for setting in settings)}
    if len(given) < len(settings):
        warn("metric", f"{show(text)} sets an option twice, and only the last counts.")
    texts = ["name", "pos_label"] if labels_as_text else ["name"]
    options: dict[str, Any] = {"name": text}
    options |= {option: value if option in texts else value_of(value) for option, value in given.items()}
    return metric(name, **options)
