"""The program around the commands: its parser, its messages and its exit status."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

import polars as pl

from plframe_eval.cli.commands import compare_command, drift_command, metrics_command, report_command
from plframe_eval.cli.printing import printable
from plframe_eval.errors import InputError, naming_flags

_COMMANDS = {"metrics": metrics_command, "compare": compare_command, "drift": drift_command, "report": report_command}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Its status is 0, or 1 for bad data, 2 for bad usage, 3 and 4 from a gate, 130 after Ctrl-C."""
    args = _parser().parse_args(_with_negative_values(sys.argv[1:] if arguments is None else arguments))
    flags = {name: f"--{name.replace('_', '-')}" for name in vars(args)} | {"average": "--task multiclass"}
    try:
        with warnings.catch_warnings(record=True) as caught, naming_flags(flags):
            status: int = _COMMANDS[args.command].run(args)
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _tell("warning", message)
    except (InputError, OSError, UnicodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        _tell("error", str(error).split("\n\n")[0])
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _with_negative_values(arguments: Sequence[str]) -> list[str]:
    """`--margin=-1e-3` for `--margin -1e-3`, whose value argparse would take for a flag."""
    joined: list[str] = []
    for argument in arguments:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-(\.?\d|inf(inity)?$)", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


class _Version(argparse.Action):
    """Looks the version up only when asked, so that the commands also run from a checkout that is not installed."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(parser.prog, version("plframe-eval"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    # Abbreviations would break as soon as a new option shared one.
    parser = argparse.ArgumentParser("plframe-eval", description="Evaluate predictions in files.", allow_abbrev=False)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_flags(commands.add_parser(name, allow_abbrev=False, help=command.SUMMARY))
    return parser


def _tell(kind: str, message: str) -> None:
    message = re.sub(r"^(evaluate|compare|gate|drift|report|metric|save): ", "", message)
    print(f"plframe-eval: {kind}: {printable(message)}", file=sys.stderr)
