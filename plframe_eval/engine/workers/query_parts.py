"""Splitting a query into queries over ranges of its files' rows, so that each worker of a cluster can read its own.

This works on the query's plan as JSON. There a `Node` is a dict of one item: a kind of step, such as "Filter" or
"Scan", and that step's settings, which hold the nodes that feed it.
"""

import copy
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import deferred, streamed
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.file_lists import Stamps, list_files, require_same_files
from plframe_eval.inputs.queries.json_plans import Node, holds_rows, nodes_in, paths_in, plan_of, query_of, scans_in
from plframe_eval.inputs.queries.steadiness import is_steady

RowRange = tuple[int, int, int]
"""A part of the rows: a scan's number, and the offset and length of some of its rows."""

# Whatever these lists lack, such as a step that a later Polars adds, is refused.
_ROW_WISE_STEPS = {"Union", "IR", "Cache", "MatchToSchema"}
_ROW_WISE_FUNCTIONS = {"Rename", "Unnest", "Explode", "RowIndex", "FillNan", "Hint"}
_ROW_WISE_STREAMING_NODES = {
    *("streaming-python-scan", "select", "with-columns", "filter", "simple-projection"),
    *("multiplexer", "ordered-union", "unordered-union"),
}
# The steps that are row-wise if their expressions are, and the setting that holds those.
_EXPRESSIONS = {"Filter": "predicate", "Select": "expr", "HStack": "exprs"}
# Polars' own count of rows is a UInt32.
_COUNTED_AT_ONCE = 2**31


@dataclass(frozen=True)
class SplitQuery:
    """A query that works row by row on files, listed once, so that it can run on any range of their rows."""

    plan: Node
    is_steady: bool
    """Whether it is known to give the same rows on every run."""
    rows_before: Mapping[RowRange, int] = field(default_factory=dict)
    """If it `is_numbered`: for each part, how many rows are numbered before it."""
    stamps: Stamps = field(default_factory=dict)
    """The files' sizes and times as the client saw them when the run began."""

    @classmethod
    def of(cls, query: pl.LazyFrame) -> Self:
        """The query, ready to be split. It is refused if its result on some rows could depend on the other rows."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return cls(_row_wise_plan(query), is_steady(query, ordered=False))
        except InputError:
            raise
        except Exception as error:  # The JSON form is deprecated, and may change or go in any way.
            raise InputError(
                f"client= needs the query's plan as JSON, which Polars {pl.__version__} did not give "
                f"({type(error).__name__}: {error}). Leave out client=."
            ) from error

    def whole(self) -> pl.LazyFrame:
        """The query over all rows of the files that were listed."""
        return query_of(self.plan)

    @property
    def files(self) -> list[str]:
        """The paths of all the files."""
        return [path for scan in scans_in(self.plan) for path in paths_in(scan)]

    def heights(self) -> list[int]:
        """The number of rows in each scan, from the files' footers."""
        heights = []
        for scan in scans_in(self.plan):
            height = 0
            counted = _COUNTED_AT_ONCE
            while counted == _COUNTED_AT_ONCE:
                counted = self._count(query_of(scan).slice(height, _COUNTED_AT_ONCE))
                height += counted
            heights.append(height)
        return heights

    @property
    def is_numbered(self) -> bool:
        """Whether it has a `with_row_index`, whose parts need `rows_before`."""
        return bool(_numberings(self.plan))

    def count_numbered(self, rows: RowRange) -> int:
        """How many rows of a part reach the `with_row_index`."""
        (numbering,) = _numberings(self._sliced(*rows))
        return self._count(query_of(numbering["input"]))

    def part(self, rows: RowRange) -> pl.LazyFrame:
        """The query over those rows of one scan. Polars then reads only the row groups that hold them."""
        plan = self._sliced(*rows)
        for numbering in _numberings(plan):
            index = numbering["function"]["RowIndex"]
            index["offset"] = (index["offset"] or 0) + self.rows_before[rows]
        return query_of(plan)

    def collect(self, part: pl.LazyFrame) -> pl.DataFrame:
        """The rows of a query over these files. A file that is damaged, or is not the client's, is named."""
        require_same_files(self.stamps)
        with naming_damaged_files(part):
            return streamed(part)

    def _count(self, query: pl.LazyFrame) -> int:
        """The number of a query's rows."""
        return int(self.collect(query.select(pl.len())).item())

    def _sliced(self, scan: int, offset: int, length: int) -> Node:
        """A copy of the plan that reads those rows of that scan, and none of any other."""
        plan = copy.deepcopy(self.plan)
        for number, node in enumerate(scans_in(plan)):
            rows = {"offset": offset, "len": length} if number == scan else {"offset": 0, "len": 0}
            node["Slice"] = {"input": {"Scan": node.pop("Scan")}, "slice": {"Positive": rows}}
        return plan


def _row_wise_plan(query: pl.LazyFrame) -> Node:
    """The query's plan with its files listed one by one, or an error if it cannot be split."""
    if holds_rows(query):
        raise _refusal("reads rows that are in this process")
    plan = plan_of(query)
    for kind, step in _steps(plan):
        _require_row_wise(kind, step)
    if len(_numberings(plan)) > 1:
        raise _refusal("numbers its rows more than once")
    list_files(plan)
    return plan


def _steps(node: Node) -> Iterator[tuple[str, Node]]:
    """The kind and the settings of this step, and of all those that feed it."""
    ((kind, step),) = node.items()
    yield kind, step
    tables = [table for _, table in step.get("relations", [])]
    for source in filter(None, [step.get("input"), step.get("dsl"), *step.get("inputs", []), *tables]):
        yield from _steps(source)


def _numberings(plan: Node) -> list[Node]:
    """The `with_row_index` steps that Polars has not made part of a scan."""
    return [step for kind, step in _steps(plan) if kind == "MapFunction" and "RowIndex" in step["function"]]


def _require_row_wise(kind: str, step: Node) -> None:
    """Refuse a step unless it is known to treat each row on its own, or is a scan that can be sliced."""
    if kind == "Scan":
        options = step["unified_scan_args"]
        if not step["sources"].get("Paths") or not {"Parquet", "Ipc"} & set(step["scan_type"]):
            raise _refusal("reads something other than Parquet or Arrow IPC files")
        if options["pre_slice"] or options["deletion_files"]:
            raise _refusal("reads only some of its files' rows")
    elif kind in _EXPRESSIONS:
        listed = copy.deepcopy(step[_EXPRESSIONS[kind]])
        for node in nodes_in(listed):
            if "IsIn" in str(node.get("function")):
                node["input"][1] = _as_constant_set(node["input"][1])
        exprs = list(map(_expr_of, listed if isinstance(listed, list) else [listed]))
        schema = query_of(step["input"]).collect_schema()
        for expr in exprs:
            if not expr.meta.is_row_separable(schema=schema):
                raise _refusal(f"has an expression that looks at other rows, {expr}")
        if kind == "Select" and all(expr.meta.is_scalar(schema=schema) for expr in exprs):
            raise _refusal("selects only constants")
    elif kind == "MapFunction":
        if (function := next(iter(step["function"]))) not in _ROW_WISE_FUNCTIONS:
            raise _refusal(f"has a step ({function}) that may look at other rows")
    elif kind == "SQL":
        # A plan holds SQL as text, so the streaming engine is asked which nodes it would run on stand-in tables.
        tables = {name: deferred(pl.DataFrame, query_of(table).collect_schema()) for name, table in step["relations"]}
        query = pl.SQLContext(tables).execute(step["query"], eager=False)
        graph = query.show_graph(raw_output=True, plan_stage="physical", engine="streaming", optimized=False)
        nodes = set(re.findall(r'(?m)^\d+ \[label="([^"\\]*)', str(graph)))
        if not nodes or nodes - _ROW_WISE_STREAMING_NODES:
            raise _refusal(f"has SQL that may look at other rows, {show(step['query'])}")
    elif kind not in _ROW_WISE_STEPS:
        raise _refusal(f"has a step ({kind}) that looks at other rows")


def _as_constant_set(members: Node) -> Node:
    """The argument of an `is_in`. A `series.implode()` is put in the form that Polars knows is one set for all rows."""
    if "Series" in members.get("Literal", {}):
        values = pl.select(_expr_of(members)).to_series()
        if values.dtype == pl.List and len(values) == 1:
            members = json.loads(pl.lit(values.explode(empty_as_null=False)).implode().meta.serialize(format="json"))
    return members


def _expr_of(node: Node) -> pl.Expr:
    """The expression that this JSON stands for."""
    return pl.Expr.deserialize(json.dumps(node).encode(), format="json")


def _refusal(reason: str) -> InputError:
    """The error for a query that cannot be split. `reason` continues "because it"."""
    return InputError(
        f"the query cannot be split among workers, because it {reason}. Write its result with "
        "sink_parquet and scan that, or leave out client=."
    )
