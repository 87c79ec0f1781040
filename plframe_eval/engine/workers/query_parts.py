"""Splitting a query into queries over ranges of its files' rows."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import deferred, streamed
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.file_lists import Stamp, list_files, require_same_files
from plframe_eval.inputs.queries.json_plans import (
    Node,
    UnreadablePlanError,
    expr_of,
    paths_in,
    plan_of,
    query_of,
    reading_plans,
    scans_in,
)
from plframe_eval.inputs.queries.steadiness import is_steady

_EXPRESSIONS = {"Filter": "predicate", "Select": "expr", "HStack": "exprs"}
_ROW_WISE_FUNCTIONS = {"Rename", "Unnest", "Explode", "RowIndex", "FillNan", "Hint"}
_ROW_WISE_STEPS = {"Union", "IR", "Cache", "MatchToSchema"}
# Nodes of the streaming engine. Any that is not listed, such as one that a later Polars adds, is refused.
_ROW_WISE_NODES = {
    *("streaming-python-scan", "select", "with-columns", "filter", "simple-projection"),
    *("multiplexer", "ordered-union", "unordered-union"),
}
_COUNTED_AT_ONCE = 2**31


@dataclass(frozen=True)
class SplitQuery:
    """A query that works row by row on files, listed once, so that it can run on any range of their rows."""

    plan: Node
    is_steady: bool
    rows_before: Mapping[tuple[int, int], int] = field(default_factory=dict)
    """If it `is_numbered`: by a part's scan and offset, how many rows are numbered before that part."""
    stamps: Mapping[str, Stamp] = field(default_factory=dict)
    """The files as the client saw them when the run began."""

    @classmethod
    def of(cls, query: pl.LazyFrame) -> Self:
        """Refuses a query whose result on a part of the rows could depend on the other rows."""
        try:
            with reading_plans():
                return cls(_row_wise_plan(query), is_steady(query, ordered=False))
        except UnreadablePlanError as error:
            raise InputError(
                f"client= needs the query's plan as JSON, which Polars {pl.__version__} did not give "
                f"({error}). Leave out client=."
            ) from error

    def whole(self) -> pl.LazyFrame:
        """The query over all rows of the files that were listed."""
        return query_of(self.plan)

    @property
    def files(self) -> list[str]:
        return [path["inner"] for scan in scans_in(self.plan) for path in paths_in(scan)]

    def heights(self) -> list[int]:
        """The number of rows in each scan, from the files' footers."""
        heights = []
        for scan in scans_in(self.plan):
            height, counted = 0, _COUNTED_AT_ONCE
            while counted == _COUNTED_AT_ONCE:  # Polars' own count is a UInt32.
                counted = self.collect(query_of(scan).slice(height, _COUNTED_AT_ONCE).select(pl.len())).item()
                height += counted
            heights.append(height)
        return heights

    @property
    def is_numbered(self) -> bool:
        """Whether it has a `with_row_index`, whose parts need `rows_before`."""
        return any(_numberings(self.plan))

    def count_numbered(self, rows: tuple[int, int, int]) -> int:
        """How many rows of a part reach the `with_row_index`."""
        (numbering,) = _numberings(self._sliced(*rows))
        return int(self.collect(query_of(numbering["input"]).select(pl.len())).item())

    def part(self, scan: int, offset: int, length: int) -> pl.LazyFrame:
        """The query over those rows of one scan. Polars then reads only the row groups that hold them."""
        plan = self._sliced(scan, offset, length)
        for numbering in _numberings(plan):
            index = numbering["function"]["RowIndex"]
            index["offset"] = (index["offset"] or 0) + self.rows_before[scan, offset]
        return query_of(plan)

    def collect(self, part: pl.LazyFrame) -> pl.DataFrame:
        """The rows of a query over these files. A damaged file is named."""
        require_same_files(self.stamps)
        with naming_damaged_files(part):
            return streamed(part)

    def _sliced(self, scan: int, offset: int, length: int) -> Node:
        plan = copy.deepcopy(self.plan)
        for number, node in enumerate(list(scans_in(plan))):
            rows = {"offset": offset, "len": length} if number == scan else {"offset": 0, "len": 0}
            node["Slice"] = {"input": {"Scan": node.pop("Scan")}, "slice": {"Positive": rows}}
        return plan


def _numberings(node: Node) -> Iterator[Node]:
    """The `with_row_index` steps that Polars has not made part of a scan."""
    ((kind, step),) = node.items()
    if kind == "MapFunction" and "RowIndex" in step["function"]:
        yield step
    for source in _sources(step):
        yield from _numberings(source)


def _sources(step: Node) -> list[Node]:
    if "relations" in step:
        return [table for _, table in step["relations"]]
    return list(step.get("inputs") or [step[key] for key in ("input", "dsl") if key in step])


def _row_wise_plan(query: pl.LazyFrame) -> Node:
    plan = plan_of(query)
    if plan is None:
        _refuse("reads rows that are in this process")
    _require_row_wise(plan)
    if len(list(_numberings(plan))) > 1:
        _refuse("numbers its rows more than once")
    list_files(plan)
    return plan


def _require_row_wise(node: Node) -> None:
    ((kind, step),) = node.items()
    if kind == "Scan":
        options = step["unified_scan_args"]
        if not paths_in(node) or not {"Parquet", "Ipc"} & set(step["scan_type"]):
            _refuse("reads something other than Parquet or Arrow IPC files")
        if options["pre_slice"] or options["deletion_files"]:
            _refuse("reads only some of its files' rows")
        return
    if kind in _EXPRESSIONS:
        _require_separable(kind, step)
    elif kind == "MapFunction":
        if (function := next(iter(step["function"]))) not in _ROW_WISE_FUNCTIONS:
            _refuse(f"has a step ({function}) that may look at other rows")
    elif kind == "SQL":
        _require_row_wise_sql(step)
    elif kind not in _ROW_WISE_STEPS:
        _refuse(f"has a step ({kind}) that looks at other rows")
    for source in _sources(step):
        _require_row_wise(source)


def _require_separable(kind: str, step: Node) -> None:
    listed = step[_EXPRESSIONS[kind]]
    exprs = [expr_of(_with_constant_sets(one)) for one in (listed if isinstance(listed, list) else [listed])]
    schema = query_of(step["input"]).collect_schema()
    for expr in exprs:
        if not expr.meta.is_row_separable(schema=schema):
            _refuse(f"has an expression that looks at other rows, {expr}")
    if kind == "Select" and all(expr.meta.is_scalar(schema=schema) for expr in exprs):
        _refuse("selects only constants")


def _with_constant_sets(node: Any) -> Any:
    """The expression with each `is_in(series.implode())` in the form that Polars knows to be one set for all rows."""
    if isinstance(node, list):
        return list(map(_with_constant_sets, node))
    if not isinstance(node, dict) or "Literal" in node:
        return node
    if "IsIn" in str(node.get("function")) and "Series" in node["input"][1].get("Literal", {}):
        members = pl.select(expr_of(node["input"][1])).to_series()
        if members.dtype == pl.List and len(members) == 1:
            constant = pl.lit(members.explode(empty_as_null=False)).implode()
            node = node | {"input": [node["input"][0], json.loads(constant.meta.serialize(format="json"))]}
    return {key: _with_constant_sets(value) for key, value in node.items()}


def _require_row_wise_sql(step: Node) -> None:
    """A plan holds SQL as text, so the streaming engine is asked which nodes it would run on stand-in tables."""
    tables = {name: deferred(pl.DataFrame, query_of(table).collect_schema()) for name, table in step["relations"]}
    query = pl.SQLContext(tables).execute(step["query"], eager=False)
    graph = query.show_graph(raw_output=True, plan_stage="physical", engine="streaming", optimized=False)
    nodes = re.findall(r'^\d+ \[label="([^"\\]*)', str(graph), re.MULTILINE)
    if not nodes or not _ROW_WISE_NODES.issuperset(nodes):
        _refuse(f"has SQL that may look at other rows, {show(step['query'])}")


def _refuse(reason: str) -> NoReturn:
    raise InputError(
        f"the query cannot be split among workers, because it {reason}. Write its result with "
        "sink_parquet and scan that, or leave out client=."
    )
