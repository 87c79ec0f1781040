"""The names of slices, classes and models, and their order."""

import re
from datetime import datetime, time

import polars as pl
import polars.selectors as cs


def value_name(value: object) -> str:
    """A key or a parameter's value. Text that could pass for a null or for nothing is quoted."""
    if value is None:
        return "null"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, str) and (value == "null" or value != value.strip() or not value):
        return f'"{value}"'
    return str(value).lower() if isinstance(value, bool) else str(value)


def slice_names(keys: pl.DataFrame) -> list[str]:
    """A name for each row of the keys."""
    # Python would print a Float32 0.1 as 0.10000000149011612.
    printed = keys.with_columns(cs.by_dtype(pl.Float32).cast(pl.String).cast(pl.Float64))
    return [", ".join(map(value_name, row)) for row in printed.iter_rows()]


def natural_order(name: str) -> list[tuple[int, int, str]]:
    """A sort key that puts "model 2" before "model 10"."""
    parts = re.findall(r"(^-?\d{1,18}|\d{1,18})|(\D+)", name)
    return [(0, int(digits), digits) if digits else (1, 0, rest) for digits, rest in parts]
