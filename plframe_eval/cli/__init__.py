"""The `plframe-eval` command."""

from plframe_eval.cli.commands import main

__all__ = ["main"]
