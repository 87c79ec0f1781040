"""`plframe-eval drift`: the table of `drift`."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

import polars as pl
import polars.selectors as cs

from plframe_eval.cli.commands import flags
from plframe_eval.cli.printing import add_format_flag, print_table
from plframe_eval.cli.reading.files import holds_text
from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.text_values import tidied
from plframe_eval.diagnosis.drifting.drift import drift

SUMMARY = "print how far columns have moved from a reference"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_file_flags(parser)
    parser.add_argument("--reference", required=True, action="append", metavar="FILE", help="the rows as they were")
    parser.add_argument("--column", required=True, **flags.COLUMNS, help="a feature or score; may be repeated")
    parser.add_argument("--n-bins", type=int, metavar="N", help="for numbers (default: 10)")
    flags.add_text_flag(parser)
    parser.add_argument("--empty-rows", choices=["keep", "skip"], help="whether a CSV's rows of empty cells count")
    add_format_flag(parser)


def run(args: Namespace) -> int:
    weights = [args.sample_weight] if args.sample_weight else []
    sides = {"reference": (args.reference, []), "current": (args.files, args.by)}
    types, rows = flags.text_types(args, args.column), {}
    is_text_file = {side: holds_text(files) for side, (files, _) in sides.items()}
    with ExitStack() as stack:
        # Text takes the types of the side that is read first: the one with types of its own, or else the reference.
        for side in sorted(sides, key=is_text_file.__getitem__):
            files, keys = sides[side]
            wanted = Wanted(None, [], weights, keys, args.column, types=types)
            rows[side] = stack.enter_context(flags.scanned_files(args, files, wanted))
            if any(is_text_file.values()) and not is_text_file[side]:
                levels = cs.by_name(args.column) & (cs.string(include_categorical=True) | cs.enum())
                rows[side] = rows[side].with_columns(tidied(levels.cast(pl.String)))
            types = {name: dtype for name, dtype in rows[side].collect_schema().items() if dtype != pl.Null} | types
        table = drift(rows["reference"], rows["current"], columns=args.column, **flags.how_to_measure(args, "n_bins"))
        print_table(table.lazy().collect(), args.format)
    return 0
