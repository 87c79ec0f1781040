"""Whole processes: the import, and the command line beside the script that it replaces."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.wide.case import Case
from benchmarks.wide.metric_peers import metric_rows

SCRIPT = """
import sys
import polars as pl
from {library} import {function}
rows = getattr(pl, "read_" + sys.argv[1].rpartition(".")[2])(sys.argv[1], columns={columns})
print({function}(*(rows[name] for name in {columns})))
"""
COMMANDS = {
    "metrics --target y --score score --metric roc_auc": ("sklearn.metrics", "roc_auc_score", ["y", "score"]),
    "metrics --target amount --score forecast --metric mae": (
        "sklearn.metrics",
        "mean_absolute_error",
        ["amount", "forecast"],
    ),
    "compare --target amount --score forecast --score weight --metric mae": (
        "scipy.stats",
        "ttest_rel",
        ["forecast", "weight"],
    ),
    "drift --reference {path} --column amount": ("scipy.stats", "ks_2samp", ["amount", "forecast"]),
}


def _python(code, *arguments):
    return partial(subprocess.run, [sys.executable, "-c", code, *arguments], check=True, capture_output=True)


def cases(size):
    if not size.is_large:
        yield Case("import", _python("import plframe_eval"), "import polars", _python("import polars"))
    rows = metric_rows(size.rows(1000, 2_000_000)).select("y", "score", "amount", "forecast", "weight")
    with TemporaryDirectory() as folder:
        for kind in ["parquet", "csv"]:
            path = str(Path(folder, f"rows.{kind}"))
            getattr(rows, f"write_{kind}")(path)
            for line, (library, function, columns) in COMMANDS.items():
                command, *flags = (word.format(path=path) for word in line.split())
                yield Case(
                    f"plframe-eval {command} beside {function}, {kind}, {rows.height:,} rows",
                    _python("from plframe_eval.cli import main; raise SystemExit(main())", command, path, *flags),
                    "a script",
                    _python(SCRIPT.format(library=library, function=function, columns=columns), path),
                )
