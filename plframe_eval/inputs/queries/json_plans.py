"""A query's plan as data, for finding the files that it reads. Polars offers no other way in."""

import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import polars as pl

from plframe_eval.errors import InputError

Node: TypeAlias = dict[str, Any]


class UnreadablePlanError(Exception):
    """Polars gave no JSON for a plan, or gave it in a form unknown here."""


@contextmanager
def reading_plans() -> Iterator[None]:
    """Wraps the reading of a plan, because the format is deprecated and may change or go in any way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise UnreadablePlanError(f"{type(error).__name__}: {error}") from error


def plan_of(query: pl.LazyFrame) -> Node | None:
    """The plan's top node; None if it holds rows or Python sources, which would be copied into it."""
    with suppress(pl.exceptions.ComputeError, OSError):  # A damaged file leaves the plan unresolved.
        if any(line.lstrip().startswith(("DF [", "PYTHON")) for line in query.explain(optimized=False).splitlines()):
            return None
    return whole_plan_of(query)


def whole_plan_of(query: pl.LazyFrame) -> Node:
    """The plan's top node, with a copy of any rows that the query holds."""
    plan: Node = json.loads(query.serialize(format="json"))
    return plan


def query_of(plan: Node) -> pl.LazyFrame:
    return pl.LazyFrame.deserialize(io.StringIO(json.dumps(plan)), format="json")


def expr_of(node: Node) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def scans_in(plan: object) -> Iterator[Node]:
    """The nodes that read files."""
    if isinstance(plan, dict) and isinstance(plan.get("Scan"), dict):
        yield plan
    elif isinstance(plan, dict | list):
        for child in plan.values() if isinstance(plan, dict) else plan:
            yield from scans_in(child)


def paths_in(scan: Node) -> list[Node]:
    """A scan's paths, folders and patterns, each under the key "inner"."""
    paths: list[Node] = scan["Scan"]["sources"].get("Paths", [])
    return paths
