"""Reading JSON lines: an object on each line, whose keys name the columns.

Every value is read as text, so that a column gets its type by the same rules as in a CSV file, and "0.5" is 0.5. A
`Wanted` lists the columns that the user named.
"""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from plframe_eval.cli.reading.headers import Wanted, folder_columns, matches, quoted
from plframe_eval.cli.reading.text_files import (
    BATCH_BYTES,
    LINES_SEARCHED,
    SHOWN,
    TextOptions,
    opened,
    reading_text,
    text_columns,
)
from plframe_eval.errors import InputError, show

# Python writes these, although JSON has no such values.
_NOT_FINITE = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


def read_json_lines(path: Path, wanted: Wanted, options: TextOptions) -> Iterator[pl.DataFrame]:
    """Batches of the wanted columns as tidy text. A key that a line lacks is null there."""
    with reading_text(path, options.encoding), io.TextIOWrapper(opened(path), options.encoding) as file:
        lines = file.readlines(BATCH_BYTES)
        keys = list({key: None for row in _objects(path, lines[:LINES_SEARCHED], 0) for key in row})
        # There is no header, so a key may first appear far down. It must then be spelt exactly.
        unseen = [name for name in wanted.names if not matches(name, [*keys, *folder_columns(path)])]
        header = [*keys, *unseen]
        places = wanted.places(path, header)
        read = dict.fromkeys((header[place] for place in places.values() if isinstance(place, int)), pl.String)
        n_lines = 0
        while lines:
            rows = _parsed(path, lines, n_lines, read or {"": pl.String})
            unseen = [name for name in unseen if rows[name].null_count() == rows.height]
            positions = {name: rows.columns.index(header[at]) for name, at in places.items() if isinstance(at, int)}
            yield rows.select(text_columns(places | positions))
            n_lines += len(lines)
            lines = file.readlines(BATCH_BYTES)
    if unseen and keys:
        # This refuses the first that may not be absent.
        wanted.places(path, [name for name in header if name not in unseen])


def json_headers(path: Path) -> list[list[str]]:
    """The keys of the file's first object, also in a list or indented, as its only header. Other JSON has none."""
    with opened(path) as file:
        start = file.read(BATCH_BYTES)
    text = start.decode(json.detect_encoding(start), errors="replace").lstrip("[ \t\r\n")
    try:
        first, _ = json.JSONDecoder().raw_decode(text)
    except ValueError:
        return []
    return [list(first)] if isinstance(first, dict) else []


def _parsed(path: Path, lines: Sequence[str], n_above: int, schema: dict[str, Any]) -> pl.DataFrame:
    """The lines' values. Where Polars fails, Python's slower parser mends the lines, or tells which one is wrong."""
    try:
        return pl.read_ndjson("".join(lines).encode(), schema=schema)
    except pl.exceptions.ComputeError:
        mended = "\n".join(map(json.dumps, _objects(path, lines, n_above)))
        return pl.read_ndjson(f"{mended}\n".encode(), schema=schema)


def _objects(path: Path, lines: Sequence[str], n_above: int) -> Iterator[dict[str, Any]]:
    """The object on each line that is not blank. `n_above` lines of the file come before these."""
    decoder = json.JSONDecoder(parse_constant=_NOT_FINITE.get)
    for number, line in enumerate(lines, start=n_above + 1):
        if not (text := line.removeprefix("\ufeff").strip()):
            continue
        try:
            row = decoder.decode(text)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            advice = "Each row must be one whole object on a line of its own. The file may be cut off, or indented."
            if text.startswith("["):
                advice = "Turn a JSON list into lines, as with jq -c '.[]'."
            raise InputError(f"line {number} of {quoted(path)} is no JSON object: {show(text[:SHOWN])}. {advice}")
        yield row
