"""A query's plan as JSON, for finding and changing the files that it reads. Polars offers no other way in.

The JSON form is deprecated, and may change or go in any way. So callers hide its warnings, and must be ready for any
exception from these functions or from looking into their results.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import polars as pl

Node: TypeAlias = dict[str, Any]
"""A step of a plan: its kind, such as "Scan", and under that key its settings and the nodes that feed it."""


def plan_of(query: pl.LazyFrame) -> Node:
    """The plan's top node, with a copy of any rows that the query holds."""
    plan: Node = json.loads(query.serialize(format="json"))
    return plan


def query_of(plan: Node) -> pl.LazyFrame:
    """The query whose top node this is."""
    return pl.LazyFrame.deserialize(json.dumps(plan).encode(), format="json")


def holds_rows(query: pl.LazyFrame) -> bool:
    """Whether the query reads a frame in memory or a Python source, which `plan_of` would copy."""
    with suppress(pl.exceptions.ComputeError, OSError):  # A damaged file leaves the plan unresolved.
        return any(line.lstrip().startswith(("DF [", "PYTHON")) for line in query.explain(optimized=False).splitlines())
    return False


def nodes_in(plan: object) -> Iterator[Node]:
    """Every dict in the JSON, to any depth: steps, their settings, and the parts of expressions."""
    if isinstance(plan, dict):
        yield plan
        plan = list(plan.values())
    if isinstance(plan, list):
        for child in plan:
            yield from nodes_in(child)


def scans_in(plan: object) -> list[Node]:
    """The steps that read files."""
    return [node for node in nodes_in(plan) if isinstance(node.get("Scan"), dict)]


def paths_in(scan: Node) -> list[str]:
    """The paths, folders and patterns that a scan was given."""
    return [path["inner"] for path in scan["Scan"]["sources"].get("Paths", [])]
