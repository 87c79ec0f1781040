"""The `plframe-eval` command."""

from plframe_eval.cli.program import main

__all__ = ["main"]
