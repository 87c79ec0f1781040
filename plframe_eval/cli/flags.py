"""The flags of the commands, and how the words on the command line become their values."""

import re
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, get_args

import polars as pl

from plframe_eval.cli.printing import FORMATS
from plframe_eval.cli.reading.text_values import BOOLEANS
from plframe_eval.engine.request import WithinWeight
from plframe_eval.evaluation.comparing.compare import Pairs
from plframe_eval.evaluation.problem import TaskName
from plframe_eval.inputs.labels import Label
from plframe_eval.uncertainty.p_values import ADJUSTMENTS

PROGRAM = "plframe-eval"
_SUMMARIES = {
    "metrics": "print a table of metrics",
    "compare": "test models against the first; with --margin, exit 0 if all pass, 3 if one fails, and else 4",
    "leaderboard": "rank models, with the range of ranks that each could have",
    "drift": "print how far columns have moved from a reference; with --alarm, exit 3 if one has moved too far",
    "report": "write an HTML report",
}
# The settings of a flag that names a column and may be repeated.
_COLUMNS: dict[str, Any] = {"action": "append", "default": [], "metavar": "COL"}
_SHEETS: dict[str, Any] = _COLUMNS | {"metavar": "NAME"}


def parsed(arguments: Sequence[str]) -> Namespace:
    """The name of the command, as `command`, and the values of its flags. Bad usage ends the process."""
    # argparse takes a value such as -1e-3 for a flag, unless it is joined to its own flag with "=".
    joined: list[str] = []
    for argument in arguments:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-(\.?\d|inf(inity)?$)", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    parser = _parser()
    args = parser.parse_args(joined)
    # A forgotten target must not turn a test of predictions into one of their mean.
    if args.command != "drift" and args.target is None and not args.metric:
        parser.error("pass --target, or for results that are already scored a metric that needs none: --metric mean")
    if "-" in args.files and "-" in args.reference:
        parser.error("standard input can be read only once, so pass a file for the reference or for the current rows")
    return args


def value_of(text: str) -> Label:
    """The Boolean or number that `text` spells, or else the text itself."""
    for dtype in pl.Int128, pl.Float64:
        value: Label | None = pl.Series([text]).cast(dtype, strict=False).item()
        if value is not None:
            return value
    return BOOLEANS.get(text.lower(), text)


def number(text: str) -> float:
    """A float, or a whole number that a float would round. The function's name is in argparse's message."""
    value = value_of(text)
    return value if isinstance(value, int) and value != float(value) else float(text)


def _parser() -> ArgumentParser:
    """The parser of the program, with one below it for each command."""
    # Abbreviations would break as soon as a new flag shared one.
    program = ArgumentParser(PROGRAM, description="Evaluate predictions in files.", allow_abbrev=False)
    program.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    # Shared code reads these flags, which not every command has.
    program.set_defaults(
        within=[], on=[], proxy=[], over=[], text=[], reference=[], model=None, time=None, empty_rows=None
    )
    commands = program.add_subparsers(dest="command", required=True)
    metrics, compare, leaderboard, drift, report = (
        _with_shared_flags(commands.add_parser(name, allow_abbrev=False, help=summary), scores=name != "drift")
        for name, summary in _SUMMARIES.items()
    )

    for command in metrics, compare, leaderboard:
        command("--within", **_COLUMNS, help="take the mean over the values of this column, each scored on its own")
        command("--within-weight", choices=get_args(WithinWeight), help="how much each of them counts (default: size)")
        command(
            "--proxy",
            action="append",
            default=[],
            metavar="SCARCE=STAND_IN",
            help="correct a few random labels by a judge of all rows, as in label=judge; may be repeated",
        )
        command(
            "--time",
            metavar="COL",
            help="allow for rows that move together when near in this time; with --every, slice by its periods too",
        )

    for command in compare, leaderboard:
        command("--on", **_COLUMNS, help="with a row for each model, what each row predicts; may be repeated")

    compare("--baseline", metavar="NAME", help="the model to test the others against (default: the first)")
    compare("--pairs", choices=get_args(Pairs), help="which pairs of models to test (default: baseline)")
    compare("--margin", type=float, metavar="M", help="how much worse than the first a model may be")
    compare(
        "--looks",
        type=int,
        metavar="N",
        help="how often this will be asked (default: once; with --margin, any number of times)",
    )
    compare("--adjust", choices=ADJUSTMENTS, help="how p_adjusted allows for many tests (default: holm)")

    drift("--reference", required=True, action="append", metavar="FILE", help="the rows as they were")
    drift("--reference-sheet", **_SHEETS, help="as --sheet, for the reference")
    drift("--column", required=True, **_COLUMNS, help="a feature or score; may be repeated")
    drift("--n-bins", type=int, metavar="N", help="for numbers (default: 10)")
    drift("--within", **_COLUMNS, help="compare each value of this column with its own reference rows")
    drift("--time", metavar="COL", help="with --every, take the limits from the reference's own periods")
    drift("--false-alarms", type=float, metavar="P", help="the chance of any alarm without drift (default: 0.05)")
    drift("--alarm", action="store_true", help="exit 3 if a column is past its limit, or if there are no rows")
    drift("--empty-rows", choices=["keep", "skip"], help="whether a CSV's rows of empty cells count")

    report("-o", "--output", required=True, metavar="PATH", help="the file to write")
    report("--time", metavar="COL", help="show performance and drift over this column")
    report("--over", **_COLUMNS, help="search this column for weak slices; may be repeated")
    report(
        "--section",
        action="append",
        metavar="NAME",
        help="show only this section, such as metrics or curves; may be repeated",
    )
    report("--title", help="the page's heading")

    for command in metrics, compare, leaderboard, drift, report:
        command("--every", type=value_of, metavar="SPAN", help="the length of a period of --time, such as 1d or 7")
    for command in drift, report:
        command("--text", **_COLUMNS, help="read this column of a CSV as levels, such as postcodes")
    for command in metrics, compare, leaderboard, drift:
        command("--format", choices=FORMATS, default="table", help="(default: table)")
    return program


def _with_shared_flags(command: ArgumentParser, *, scores: bool) -> Callable[..., Action]:
    """Add the flags for reading files and, if the command `scores` predictions, those for measuring.

    Returns the function that adds further flags to the command.
    """
    flag = command.add_argument
    flag(
        "files",
        nargs="+",
        metavar="FILE",
        help="Parquet, Arrow IPC, CSV, TSV, JSON lines or xlsx; a folder; a glob; or - for standard input",
    )
    flag(
        "--where",
        action="append",
        default=[],
        metavar="SQL",
        help="read only the rows that meet this condition, such as \"city = 'Paris'\"; may be repeated",
    )
    flag("--by", **_COLUMNS, help="slice by this column; may be repeated")
    flag("--sample-weight", metavar="COL", help="the rows' weights")
    flag("--memory-limit", metavar="SIZE", help="such as 1GiB (default: half of what is free)")
    flag("--spill-dir", metavar="DIR", help="for temporary files (default: the system's folder)")

    text = command.add_argument_group("CSV, TSV and xlsx files").add_argument
    text("--separator", metavar="CHAR", help="by default whichever of , ; | and tab the header uses")
    text("--decimal-comma", action="store_true", help="numbers are written as 0,5")
    text("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    text("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    text("--sheet", **_SHEETS, help="a workbook's sheet; may be repeated (default: the one that has the columns)")

    if scores:
        measuring = command.add_argument_group("measuring").add_argument
        measuring("--target", metavar="COL", help="the true labels or numbers; not for a metric such as mean")
        measuring("--score", required=True, **_COLUMNS, help="a model's predictions; repeat it for more models")
        measuring("--model", metavar="COL", help="with a row for each model, the column of the models' names")
        measuring(
            "--metric", action="append", default=[], metavar="NAME", help="such as f1 or fbeta,beta=2; may be repeated"
        )
        measuring("--query", **_COLUMNS, help="for top-k metrics, which ranked list a row is in")
        measuring("--task", choices=get_args(TaskName), help="needed where the columns could be classes or quantities")
        measuring("--pos-label", metavar="V", help="the positive label, unless labels are true/false, 0/1 or -1/+1")
        measuring("--threshold", type=number, metavar="T", help="scores from T up count as positive")
        measuring("--missing", choices=["raise", "drop"], help="what a missing value does (default: raise)")
        measuring("--ci", type=float, metavar="LEVEL", help="the level of intervals, such as 0.95")
        measuring("--cluster", **_COLUMNS, help="for intervals, which rows belong together, such as a user's")
        measuring("--seed", type=int, help="for whatever is drawn at random (default: 0)")
    return flag


class _Version(Action):
    """Looks the version up only when asked, so that the commands also run from a checkout that is not installed."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        print(PROGRAM, version(PROGRAM))
        parser.exit()
