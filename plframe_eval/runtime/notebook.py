"""How the library's objects show themselves in a notebook."""

from collections.abc import Mapping
from html import escape

import polars as pl

_MOST_ROWS = 40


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
