"""Every declared metric and every curve in each of its forms, and the rows to try them on."""

import numpy as np
import polars as pl
import pytest

from tests.metrics.definitions import curves, labels, lists, numeric, scores

FORMS = [form for family in (labels, scores, curves, numeric, lists) for form in family.FORMS]


def every_form(where=lambda form: True):
    return pytest.mark.parametrize("form", [form for form in FORMS if where(form)], ids=str)


def with_and_without_weights(where=lambda form: True):
    cases = [(form, weight) for form in filter(where, FORMS) for weight in (None, "w")]
    cases = [(form, weight) for form, weight in cases if weight is None or form.accepts("sample_weight")]
    return pytest.mark.parametrize(("form", "weight"), cases, ids=str)


def make_rows(y, eighths, grade, called, weight):
    """Every form's columns, from whole numbers. All values are exact in any float type."""
    columns = {"y": y, "s": eighths, "grade": grade, "called": called, "w": weight}
    s = pl.col("s") / 8
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int64)).with_columns(
        s=s,
        actual=pl.col("grade") * 3.0 - pl.col("y") * 2 - 1,
        forecast=s * 8 - 3,
        low=s * 8 - 3 - pl.col("called") * 2,
        amount=pl.col("grade") + 0.5,
        size=s * 4 + 0.25,
        p0=s,
        p1=(1 - s) * pl.col("called") / 2,
        p2=(1 - s) * (1 - pl.col("called") / 2),
    )


def _groups():
    rng = np.random.default_rng(0)
    for size in [1, 1, 2, 2, 3, 4, 5, 7, 9, 12, 14, 16]:
        yield make_rows(*(rng.integers(limit, size=size) for limit in (2, 9, 3, 3, 4)))
    yield make_rows([0, 0, 0], [1, 4, 8], [0, 0, 0], [0, 0, 0], [1, 2, 3])
    yield make_rows([1, 1, 1], [0, 2, 2], [2, 2, 2], [0, 1, 2], [3, 2, 1])
    yield make_rows([1, 0, 1, 0], [4, 4, 4, 4], [0, 1, 2, 0], [1, 1, 1, 1], [1, 2, 1, 1])
    yield make_rows([1, 0], [8, 0], [0, 1], [0, 1], [0, 0])


GROUPS = list(_groups())
LARGEST = max(GROUPS, key=len)
GROUPED = pl.concat(rows.with_columns(g=at) for at, rows in enumerate(GROUPS)).sample(fraction=1, shuffle=True, seed=0)


def _collected(query, typed=False, **options):
    """With `typed`, the result must have the types that the query declares."""
    result = query.collect(**options)
    assert not typed or result.schema == query.collect_schema()
    return result


def in_select(frame, form, expr, engine="auto", **options):
    result = _collected(frame.lazy().select(expr), engine=engine, **options).to_series()
    return result.to_list() if form.is_curve else result.item()


def in_groups(frame, expr, engine="auto", **options):
    return _collected(frame.lazy().group_by("g").agg(expr).sort("g"), engine=engine, **options)["result"].to_list()


def assert_same(found, expected):
    close = [pytest.approx(leaf, rel=1e-11, abs=1e-13) if isinstance(leaf, float) else leaf for leaf in _flat(expected)]
    assert _flat(found) == close


def _flat(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return ["(", *(leaf for part in parts for leaf in _flat(part)), ")"]
    return [value if value is None or isinstance(value, str) else float(value)]
