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
from plframe_eval.diagnosis.problem import TaskName, choose
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.errors import show, warn, warn_unused
from plframe_eval.inputs.labels import is_text
from plframe_eval.metrics.catalogue import metric
from plframe_eval.metrics.declaration import Metric, shared_options

COLUMNS: dict[str, Any] = {"action": "append", "default": [], "metavar": "COL"}


def add_file_flags(parser: ArgumentParser) -> None:
    """The flags of every command: which files to read, and how."""
    parser.add_argument("files", nargs="+", metavar="FILE", help="Parquet, Arrow IPC, CSV or TSV; a folder; or a glob")
    parser.add_argument("--by", **COLUMNS, help="slice by this column; may be repeated")
    parser.add_argument("--sample-weight", metavar="COL", help="the rows' weights")
    parser.add_argument("--memory-limit", metavar="SIZE", help="such as 1GiB (default: half of what is free)")
    parser.add_argument("--spill-dir", metavar="DIR", help="for temporary files (default: the system's folder)")

    text = parser.add_argument_group("CSV and TSV files").add_argument
    text("--separator", metavar="CHAR", help="by default whichever of , ; | and tab the header uses")
    text("--decimal-comma", action="store_true", help="numbers are written as 0,5")
    text("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    text("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")


def add_text_flag(parser: ArgumentParser) -> None:
    """For the commands whose columns may hold numbers, times or levels."""
    parser.add_argument("--text", **COLUMNS, help="read this column of a CSV as levels, such as postcodes")


def text_types(args: Namespace, features: Sequence[str]) -> dict[str, pl.DataType]:
    """The types that `--text` asks for."""
    names = getattr(args, "text", [])
    warn_unused("on a column that is not watched or searched", text=not set(names) <= set(features))
    return dict.fromkeys(names, pl.String())


def add_shared_flags(parser: ArgumentParser) -> None:
    """The flags of the commands that score predictions."""
    add_file_flags(parser)
    measuring = parser.add_argument_group("measuring").add_argument
    measuring("--target", required=True, metavar="COL", help="the true labels or numbers")
    measuring("--score", required=True, **COLUMNS, help="a model's predictions; repeat it for more models")
    measuring(
        "--metric", action="append", default=[], metavar="NAME", help="such as f1 or fbeta,beta=2; may be repeated"
    )
    measuring("--query", **COLUMNS, help="for top-k metrics, which ranked list a row is in")
    measuring("--task", choices=get_args(TaskName), help="needed where the columns could be classes or quantities")
    measuring("--pos-label", metavar="V", help="the positive label, unless labels are true/false, 0/1 or -1/+1")
    measuring("--threshold", type=number, metavar="T", help="scores from T up count as positive")
    measuring("--missing", choices=["raise", "drop"], help="what a missing value does (default: raise)")
    measuring("--ci", type=float, metavar="LEVEL", help="the level of intervals, such as 0.95")
    measuring("--cluster", **COLUMNS, help="for intervals, which rows belong together, such as a user's")
    measuring("--seed", type=int, help="for whatever is drawn at random (default: 0)")


def scanned(
    args: Namespace, keys: Sequence[str] = (), features: Sequence[str] = ()
) -> AbstractContextManager[pl.LazyFrame]:
    """The files' columns that the shared flags and any `--time` name, and these.

    Bad flags are refused before any file is read.
    """
    options = [str(column) for one in named_metrics(args) for column in one.columns.values()]
    numbers = [*filter(None, [args.sample_weight]), *options]
    keys = [*args.by, *args.cluster, *args.query, *keys]
    times = [args.time] if getattr(args, "time", None) else []
    wanted = Wanted(args.target, args.score, numbers, keys, features, times, text_types(args, features))
    return scanned_files(args, args.files, wanted)


def scanned_files(args: Namespace, files: Sequence[str], wanted: Wanted) -> AbstractContextManager[pl.LazyFrame]:
    """The wanted columns of these files, read as the flags say."""
    Budget.of(args.memory_limit)
    text = TextOptions(
        args.separator, args.decimal_comma, args.skip_rows, args.encoding, getattr(args, "empty_rows", None)
    )
    return scan_files(files, wanted, text, args.spill_dir)


def what_to_measure(args: Namespace, rows: pl.LazyFrame) -> dict[str, Any]:
    """`task`, `metrics`, `threshold` and `pos_label`, with labels of the target's type."""
    as_text = is_text(rows.collect_schema()[args.target])
    metrics = named_metrics(args, as_text) or None
    pos_label = args.pos_label if as_text or args.pos_label is None else value_of(args.pos_label)
    return {"task": args.task, "metrics": metrics, "threshold": args.threshold, "pos_label": pos_label}


def chosen(args: Namespace, rows: pl.LazyFrame, *, most: int | None = None) -> dict[str, Any]:
    """The arguments of `evaluate` that say what to measure: the metrics asked for, or the `most` usual for the task."""
    labelling = what_to_measure(args, rows)
    task, metrics = labelling.pop("task"), labelling.pop("metrics")
    if metrics is not None:
        is_other_kind = all((one.takes == "number") != (task == "regression") for one in metrics)
        warn_unused("on these metrics", task=task is not None and is_other_kind)
        average = "macro" if task == "multiclass" else None
        return {"metrics": metrics, **shared_options(metrics, average=average), **labelling}
    choice = choose(rows, args.target, args.score, task=task, **labelling)
    # A report says which threshold it assumed. A table could not, so it assumes none.
    assumed = choice.threshold != labelling["threshold"]
    usual = [one for one in choice.metrics if not (assumed and one.takes == "label")][:most]
    return {"metrics": usual, **shared_options(usual, average=choice.average), **labelling}


def how_to_measure(args: Namespace, *more: str) -> dict[str, Any]:
    """The other arguments, and `more`. One whose flag was not given is left to the library's default."""
    names = ("by", "cluster", "query", "sample_weight", "missing", "ci", "seed", "memory_limit", "spill_dir", *more)
    return {name: value for name in names if (value := getattr(args, name, None)) not in (None, [])}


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
        warn(f"{show(text)} sets an option twice, and only the last counts.")
    texts = ["name", "pos_label"] if labels_as_text else ["name"]
    options: dict[str, Any] = {"name": text}
    options |= {option: value if option in texts else value_of(value) for option, value in given.items()}
    return metric(name, **options)
