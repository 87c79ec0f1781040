"""`plframe-eval report`: the page of `report`."""

import os
from argparse import ArgumentParser, Namespace

from plframe_eval.cli.commands import flags
from plframe_eval.cli.printing import write_out
from plframe_eval.cli.reading.files import find_files
from plframe_eval.errors import InputError, show
from plframe_eval.runtime.interruption import unwinding_on_termination

SUMMARY = "write an HTML report"


def add_flags(parser: ArgumentParser) -> None:
    flags.add_shared_flags(parser)
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help="the file to write")
    parser.add_argument("--time", metavar="COL", help="show performance and drift over this column")
    parser.add_argument("--over", **flags.COLUMNS, help="search this column for weak slices; may be repeated")
    flags.add_text_flag(parser)
    parser.add_argument("--title", help="the page's heading")


def run(args: Namespace) -> int:
    from plframe_eval.reporting.score_report import report  # Only this command pays for loading Altair.

    if os.path.exists(args.output) and any(path.samefile(args.output) for path in find_files(args.files)):
        raise InputError(f"the report would overwrite {show(args.output)}, which it reads. Pass another name to -o.")
    with flags.scanned(args, features=args.over) as rows:
        options = flags.what_to_measure(args, rows) | flags.how_to_measure(args, "time", "over")
        page = report(rows, args.target, args.score, title=args.title, **options)
    with unwinding_on_termination():
        page.save(args.output)
    write_out(f"{args.output}\n")
    return 0
