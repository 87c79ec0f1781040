"""The `plframe-eval` program: it parses the flags, runs a command, and turns any fault into one line and a status."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack

import polars as pl

from plframe_eval.cli.commands import COMMANDS
from plframe_eval.cli.flags import PROGRAM, parsed
from plframe_eval.cli.printing import printable
from plframe_eval.cli.reading.temporary_copies import standard_input
from plframe_eval.errors import InputError, naming_flags, opening_with

_BAD_DATA = 1
# What a shell reports for a process that Ctrl-C has ended.
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `plframe-eval` command.

    Parameters
    ----------
    arguments
        The words after the program's name. By default, those of this process.

    Returns
    -------
    int
        The exit status: 0 when done, 1 for bad data, 3 or 4 from a gate, 3 for an alarm, and 130 after Ctrl-C. Bad
        usage raises `SystemExit` with status 2.
    """
    args = parsed(sys.argv[1:] if arguments is None else arguments)
    # The library's messages are to name flags in place of its own arguments, and the program in place of its functions.
    flags = {name: f"--{name.replace('_', '-')}" for name in vars(args)}
    flags |= {"average": "--task multiclass", "sections": "--section"}
    try:
        with warnings.catch_warnings(record=True) as caught, naming_flags(flags), opening_with(PROGRAM):
            status = _run(args)
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _tell("warning", message)
    except (InputError, OSError, UnicodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        _tell("error", str(error).split("\n\n")[0])
        return _BAD_DATA
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _run(args: Namespace) -> int:
    """Run the command, with a copy of standard input in place of any file called -."""
    with ExitStack() as stack:
        for files in args.files, args.reference:
            if "-" in files:
                piped = stack.enter_context(standard_input(args.spill_dir))
                files[:] = [piped if file == "-" else file for file in files]
        return COMMANDS[args.command](args)


def _tell(kind: str, message: str) -> None:
    """Print a warning or an error as one line on standard error."""
    print(f"{PROGRAM}: {kind}:", printable(message).removeprefix(f"{PROGRAM}: "), file=sys.stderr)
