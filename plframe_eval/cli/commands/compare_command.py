"""`plframe-eval compare`: the table of `compare`, or with a margin that of `gate`."""

from argparse import ArgumentParser, Namespace

from plframe_eval.cli.commands import flags
from plframe_eval.cli.printing import add_format_flag, print_table
from plframe_eval.diagnosis.gate import gate
from plframe_eval.errors import InputError
from plframe_eval.evaluation.compare import compare
from plframe_eval.uncertainty.p_values import ADJUSTMENTS

SUMMARY = "test models against the first; with --margin, exit 0 if all pass, 3 if one fails, and else 4"
_FAILED, _UNDECIDED = 3, 4


def add_flags(parser: ArgumentParser) -> None:
    flags.add_shared_flags(parser)
    parser.add_argument("--within", **flags.COLUMNS, help="rank rows only against those with the same value here")
    parser.add_argument("--margin", type=float, metavar="M", help="how much worse than the first a model may be")
    parser.add_argument("--time", metavar="COL", help="allow for rows that move together when near in this time")
    parser.add_argument(
        "--looks",
        type=int,
        metavar="N",
        help="how often this will be asked (default: once; with --margin, any number of times)",
    )
    parser.add_argument("--adjust", choices=ADJUSTMENTS, help="how p_adjusted allows for many tests (default: holm)")
    add_format_flag(parser)


def run(args: Namespace) -> int:
    if len(args.score) < 2:
        raise InputError("there is only one model. Pass --score for the baseline, and again for each other model.")
    with flags.scanned(args, args.within) as rows:
        options = flags.chosen(args, rows, most=1) | flags.how_to_measure(
            args, "within", "adjust", "margin", "time", "looks"
        )
        options["metric"] = options.pop("metrics")
        table = (compare if args.margin is None else gate)(rows, args.target, args.score, **options).collect()
    print_table(table, args.format)
    verdicts = {"pass"} if args.margin is None else set(table["verdict"])
    return 0 if verdicts == {"pass"} else _FAILED if "fail" in verdicts else _UNDECIDED
