"""`plframe-eval drift`: the table of `drift`."""

from argparse import ArgumentParser, Namespace

from plframe_eval.cli.commands import flags
from plframe_eval.cli.printing import add_format_flag, print_table
from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.diagnosis.drifting.drift import drift

SUMMARY = "print how far columns have moved from a reference"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_file_flags(parser)
    parser.add_argument("--reference", required=True, action="append", metavar="FILE", help="the rows as they were")
    parser.add_argument("--column", required=True, **flags.COLUMNS, help="a feature or score; may be repeated")
    parser.add_argument("--n-bins", type=int, metavar="N", help="for numbers (default: 10)")
    add_format_flag(parser)


def run(args: Namespace) -> int:
    weights = [args.sample_weight] if args.sample_weight else []
    with (
        flags.scanned_files(args, args.reference, Wanted(None, [], weights, [], args.column)) as reference,
        flags.scanned_files(args, args.files, Wanted(None, [], weights, args.by, args.column)) as current,
    ):
        table = drift(reference, current, columns=args.column, **flags.how_to_measure(args, "n_bins"))
        print_table(table.lazy().collect(), args.format)
    return 0
