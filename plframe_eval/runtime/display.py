"""What the library shows besides its results: progress bars on a terminal, and its objects in a notebook."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, NoReturn

import polars as pl

from plframe_eval.errors import opened

if TYPE_CHECKING:
    from tqdm import tqdm

# A bar shows counts from this size on as 10k or 2.5M.
_LARGE_COUNT = 10_000
_MOST_ROWS = 40


def progress_bar(description: str, *, total: int | None, unit: str) -> "tqdm[NoReturn]":
    """A bar on standard error that appears only on a terminal, and only once the work has lasted two seconds."""
    from tqdm import tqdm

    large = total is None or total >= _LARGE_COUNT
    return tqdm(
        desc=opened(description), total=total, unit=f" {unit}", unit_scale=large, delay=2, leave=False, disable=None
    )


@contextmanager
def announced(message: str | None) -> Iterator[None]:
    """Show a line at once, above any bars, for as long as the work lasts. Like them, it appears only on a terminal."""
    if message is None:
        yield
        return
    from tqdm import tqdm

    with tqdm(desc=message, bar_format="{desc}", leave=False, disable=None):
        yield


def as_html(title: str, parts: Mapping[str, object]) -> str:
    """A title and labelled parts, for a `_repr_html_`. Frames become tables, and all else is escaped text.

    A part that is None, or a frame without rows or columns, is left out.
    """
    facts = tables = ""
    for label, part in parts.items():
        if isinstance(part, pl.DataFrame):
            tables += "" if part.is_empty() else f"<p><b>{escape(label)}</b></p>{_table(part)}"
        elif part is not None:
            facts += f"<li>{escape(label)}: {escape(str(part))}</li>"
    return f"<div><p><b>{escape(title)}</b></p><ul>{facts}</ul>{tables}</div>"


def _table(table: pl.DataFrame) -> str:
    """The first rows, with every column. Polars' own display hides some, as its settings say."""
    header = "".join(f"<th>{escape(name)}</th>" for name in table.columns)
    rows = ["".join(f"<td>{escape(_text(value))}</td>" for value in row) for row in table.head(_MOST_ROWS).iter_rows()]
    if table.height > _MOST_ROWS:
        rows.append(f'<td colspan="{table.width}">and {table.height - _MOST_ROWS:,} more</td>')
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table class="dataframe"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'


def _text(value: object) -> str:
    """A value as a table shows it, with six digits for a float."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return "null" if value is None else str(value)
