"""`plframe-eval metrics`: the table of `evaluate`."""

from argparse import ArgumentParser, Namespace

from plframe_eval.cli.commands import flags
from plframe_eval.cli.printing import add_format_flag, print_table
from plframe_eval.evaluation.evaluate import evaluate

SUMMARY = "print a table of metrics"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_shared_flags(parser)
    parser.add_argument("--within", **flags.COLUMNS, help="rank rows only against those with the same value here")
    parser.add_argument("--time", metavar="COL", help="allow for rows that move together when near in this time")
    add_format_flag(parser)


def run(args: Namespace) -> int:
    with flags.scanned(args, args.within) as rows:
        options = flags.chosen(args, rows) | flags.how_to_measure(args, "within", "time")
        print_table(evaluate(rows, args.target, args.score, **options).collect(), args.format)
    return 0
