"""Runs a page of the manual, whose Python blocks are one program.

A `text` block straight after a Python block is what that block prints. A picture in docs/images is what the page's
code saves under the same name. `make docs-outputs` writes both anew.
"""

import contextlib
import io
import math
import re
import shutil
from pathlib import Path

import polars as pl

BLOCK = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?", re.MULTILINE | re.DOTALL)
PICTURE = re.compile(r"!\[[^\]]*\]\(([^)]+)\)")
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)")
TABLE_RULES = re.compile(r"[\s─═]+")


def printed_by(text):
    """What each Python block prints. The pages show tables without their shape and types, to three decimals."""
    scope = {"__name__": "__main__"}
    outputs = []
    tables = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True, "float_precision": 3}
    with pl.Config(**tables, tbl_cols=-1, tbl_rows=24, tbl_width_chars=110, fmt_str_lengths=80):
        for block in BLOCK.finditer(text):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(block["code"], scope)
            outputs.append(output.getvalue())
    return outputs


def shown_in(text):
    return [block["output"] or "" for block in BLOCK.finditer(text)]


def is_alike(printed, shown):
    """The same words, and numbers as close as other versions of the boosters leave them."""
    ours, theirs = (NUMBER.split(TABLE_RULES.sub(" ", text)) for text in (printed, shown))
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(first), float(second), rel_tol=0.01, abs_tol=0.002)
        for first, second in zip(ours[1::2], theirs[1::2], strict=True)
    )


def rewrite(page, outputs):
    """Put these outputs in the page, and the pictures that it has just saved where it links to them."""
    remaining = iter(outputs)

    def with_output(block):
        output = next(remaining)
        return f"```python\n{block['code']}```\n" + (f"\n```text\n{output}```\n" if output else "")

    text = BLOCK.sub(with_output, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
    for link in PICTURE.findall(text):
        if Path(Path(link).name).exists():
            (page.parent / link).parent.mkdir(exist_ok=True)
            shutil.copy(Path(link).name, page.parent / link)
