"""The `plframe-eval` command: arguments in, library calls out."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import polars as pl

import plframe_eval as pe
from plframe_eval.cli.files import find_files, scan_files
from plframe_eval.cli.headers import Wanted
from plframe_eval.cli.output import FORMATS, printable
from plframe_eval.cli.text_files import TextOptions
from plframe_eval.cli.text_values import value_of
from plframe_eval.diagnosis.problem import TaskName, choose
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.errors import InputError, naming_flags, show, warn, warn_unused, without_caller
from plframe_eval.inputs.labels import Label, is_text
from plframe_eval.metrics.declaration import shared_options
from plframe_eval.runtime.interruption import unwinding_on_termination

_CALLERS = ("evaluate", "metric", "metrics", "report", "save")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 0, or 1 for bad data, 2 for bad usage and 130 after Ctrl-C."""
    args = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(record=True) as caught, naming_flags(_flags(args)):
            _run(args)
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _tell("warning", message)
    except (InputError, OSError, UnicodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        _tell("error", str(error).split("\n\n")[0])
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _flags(args: argparse.Namespace) -> dict[str, str]:
    return {name: f"--{name.replace('_', '-')}" for name in vars(args)} | {"average": "--task multiclass"}


def _run(args: argparse.Namespace) -> None:
    # Before any file is read. Only a label's type has to wait for the files.
    metrics = [_metric(text, pl.String()) for text in args.metric] or None
    if args.command == "report" and (listed := [metric.name for metric in metrics or [] if metric.per_query]):
        raise InputError(f"a report has no top-k metrics, such as {show(listed[0])}. Use plframe-eval metrics.")
    Budget.of(args.command, args.memory_limit)
    paths = find_files(args.files)
    if args.command == "report" and os.path.exists(args.output):
        _require_not_input(args.output, paths)
    keys = [*args.by, *args.cluster, *getattr(args, "query", [])]
    wanted = Wanted(args.target, args.score, [args.sample_weight] if args.sample_weight else [], keys)
    text = TextOptions(args.separator, args.decimal_comma, args.skip_rows, args.encoding)
    with scan_files(paths, wanted, text, args.spill_dir) as rows:
        labels = rows.collect_schema()[args.target]
        metrics = [_metric(text, labels) for text in args.metric] or None
        judging = {"task": args.task, "metrics": metrics, "threshold": args.threshold}
        judging["pos_label"] = _label(args.pos_label, labels)
        options = {
            name: getattr(args, name) for name in ("sample_weight", "missing", "memory_limit", "spill_dir", "seed")
        }
        options |= {"by": args.by or None, "cluster": args.cluster or None} | (
            {} if args.ci is None else {"ci": args.ci}
        )
        if args.command == "report":
            report = pe.report(rows, args.target, args.score, title=args.title, **judging, **options)
            with unwinding_on_termination():
                report.save(args.output)
            _print(f"{args.output}\n")
        else:
            options |= _chosen(rows, args.target, args.score, **judging)
            table = pe.evaluate(rows, args.target, args.score, query=args.query or None, **options).collect()
            _print(FORMATS[args.format](table), encoding=None if args.format == "table" else "utf-8")


def _print(text: str, encoding: str | None = None) -> None:
    """By default in the terminal's encoding, spelling out the characters that it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # The reader has gone, as `head` does.
            raise InputError(f"cannot write to standard output: {error.strerror}.") from None


def _require_not_input(output: str, paths: Sequence[Path]) -> None:
    if any(path.samefile(output) for path in paths):
        raise InputError(f"the report would overwrite {show(output)}, which it reads. Pass another name to -o.")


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


def number(text: str) -> float:
    """A whole number too large for a float stays exact. Its name is in argparse's message."""
    value = value_of(text)
    return value if isinstance(value, int) and value != float(value) else float(text)


def _label(text: str | None, labels: pl.DataType) -> Label | None:
    return text if text is None or is_text(labels) else value_of(text)


def _metric(text: str, labels: pl.DataType) -> pe.Metric:
    """`f1`, or with options, `fbeta,beta=2`."""
    name, *settings = text.split(",")
    options: dict[str, Any] = {"name": text}
    given = [setting.partition("=") for setting in settings]
    if len({option for option, _, _ in given}) < len(given):
        warn("metric", f"{show(text)} sets an option twice, and only the last counts.")
    for option, _, value in given:
        if option == "pos_label":
            options[option] = _label(value, labels)
        else:
            options[option] = value if option == "name" else value_of(value)
    return pe.metric(name, **options)


def _tell(kind: str, message: str) -> None:
    print(f"plframe-eval: {kind}: {printable(without_caller(message, *_CALLERS))}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("files", nargs="+", metavar="FILE", help="Parquet, Arrow IPC, CSV or TSV; a folder; or a glob")
    columns = shared.add_argument_group("columns").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "COL"}
    columns("--target", required=True, metavar="COL", help="the true labels or numbers")
    columns("--score", required=True, **repeated, help="a model's predictions; repeat it for more models")
    columns("--by", **repeated, help="slice by this column; may be repeated")
    columns("--sample-weight", metavar="COL", help="the rows' weights")
    columns("--cluster", **repeated, help="the unit that intervals resample, such as the user")

    measuring = shared.add_argument_group("measuring").add_argument
    measuring(
        "--metric", action="append", default=[], metavar="NAME", help="such as f1 or fbeta,beta=2; may be repeated"
    )
    measuring("--task", choices=get_args(TaskName), help="needed where the columns could be classes or quantities")
    measuring("--pos-label", metavar="V", help="the positive label, unless labels are true/false, 0/1 or -1/+1")
    measuring("--threshold", type=number, metavar="T", help="scores from T up count as positive")
    measuring(
        "--missing", choices=["raise", "drop"], default="raise", help="what a missing value does (default: raise)"
    )
    measuring("--ci", type=float, metavar="LEVEL", help="the level of intervals, such as 0.95")
    measuring("--seed", type=int, default=0, help="for the bootstrap (default: 0)")
    measuring("--memory-limit", metavar="SIZE", help="such as 1GiB (default: half of what is free)")
    measuring("--spill-dir", metavar="DIR", help="for temporary files (default: the system's folder)")

    text = shared.add_argument_group("CSV and TSV files").add_argument
    text("--separator", metavar="CHAR", help="by default whichever of , ; | and tab the header uses")
    text("--decimal-comma", action="store_true", help="numbers are written as 0,5")
    text("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    text("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")

    # Abbreviations would break as soon as a new option shared one.
    parser = argparse.ArgumentParser("plframe-eval", description="Evaluate predictions in files.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {pe.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    metrics = commands.add_parser("metrics", parents=[shared], allow_abbrev=False, help="print a table of metrics")
    metrics.add_argument("--query", **repeated, help="for top-k metrics, which ranked list a row is in")
    metrics.add_argument("--format", choices=FORMATS, default="table", help="(default: table)")
    report = commands.add_parser("report", parents=[shared], allow_abbrev=False, help="write an HTML report")
    report.add_argument("-o", "--output", required=True, metavar="PATH", help="the file to write")
    report.add_argument("--title", help="the page's heading")
    return parser
