"""Listing a query's files once, so that every worker reads the same ones, whatever its working folder."""

import copy
import glob
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.queries.json_plans import (
    Node,
    UnreadablePlanError,
    paths_in,
    query_of,
    reading_plans,
    scans_in,
    whole_plan_of,
)


def with_listed_files(query: pl.LazyFrame) -> pl.LazyFrame | None:
    """The query over the files that its paths, folders and globs lead to now. It means the same in any process.

    None if the plan does not tell them all, as when SQL names a file. Its rows can then only be collected here.
    """
    with suppress(UnreadablePlanError), reading_plans():
        if " SCAN [" not in query.explain(optimized=False):
            return query
        plan = whole_plan_of(query)
        if not _hides_files(plan):
            list_files(plan)
            return query_of(plan)
    return None


def list_files(plan: Node) -> None:
    """Make each scan of the plan name its files one by one, with absolute paths that are not read as patterns."""
    for scan in list(scans_in(plan)):
        if paths_in(scan) and scan["Scan"]["unified_scan_args"]["expand_paths"]:
            _list_scan(scan)


def _list_scan(scan: Node) -> None:
    options = scan["Scan"]["unified_scan_args"]
    sources, files = [path["inner"] for path in paths_in(scan)], _files_of(scan)
    absolute = [_absolute(file) for file in files]
    is_folder = [source not in files and not (options["glob"] and glob.has_magic(source)) for source in sources]

    # Polars takes columns from names such as `year=2013` below a folder, and from all of a pattern or a file's path
    # as it was given. Unasked, it does so only for a single folder. The working folder's own names never count.
    hive = options["hive_options"]
    if hive["enabled"] is None:
        hive["enabled"] = is_folder == [True]
    above = [
        _absolute(source) if folder else _absolute(source).removesuffix(source)
        for source, folder in zip(sources, is_folder, strict=True)
    ]
    hive["hive_start_idx"] = min(len(os.fsencode(path)) for path in above)

    scan["Scan"]["sources"]["Paths"] = [{"inner": path} for path in absolute]
    options.update(glob=False, expand_paths=False)
    if (column := options["include_file_paths"]) and absolute != files:
        as_given = query_of(scan).with_columns(as_expr(column).replace(absolute, files))
        scan.clear()
        scan.update(whole_plan_of(as_given))


def _files_of(scan: Node) -> list[str]:
    """Polars' own listing, which follows the scan's options for patterns, hidden files and cloud storage."""
    listing = copy.deepcopy(scan)
    listing["Scan"]["scan_type"] = {"ExpandedPaths": {"name": "path"}}
    listing["Scan"]["unified_scan_args"].update(row_index=None, pre_slice=None, include_file_paths=None, schema=None)
    listing["Scan"]["unified_scan_args"]["hive_options"].update(enabled=False, schema=None)
    return query_of(listing).collect()["path"].to_list()


def _absolute(path: str) -> str:
    # `abspath` would shorten "link/..", which is another folder if the link is symbolic.
    return path if "://" in path else os.path.join(os.getcwd(), path)


def _hides_files(plan: object) -> bool:
    """Whether a step finds files of its own when it runs."""
    if isinstance(plan, dict):
        if "PipeWithSchema" in plan or ("SQL" in plan and "read_" in plan["SQL"]["query"].lower()):
            return True
        plan = list(plan.values())
    return isinstance(plan, list) and any(map(_hides_files, plan))


class Stamp(NamedTuple):
    size: int
    changed_at: int


def stamps_of(paths: Iterable[str]) -> dict[str, Stamp]:
    """The stamp of each of these files that is on a disk."""
    return {path: stamp for path in paths if (stamp := _stamp(path))}


def require_unchanged(stamps: Mapping[str, Stamp]) -> None:
    """Refuse a file that was rewritten or removed since its stamp was taken."""
    for path, stamp in stamps.items():
        if _stamp(path) != stamp:
            raise InputError(f"the file {show(path)} changed while it was read. Run again once it is written.")


def require_same_files(stamps: Mapping[str, Stamp]) -> None:
    """On a worker, refuse a file that is not the client's. Only sizes count, since each host may have its own copy."""
    for path, stamp in stamps.items():
        here = _stamp(path)
        if here is None or here.size != stamp.size:
            fault = "has no file" if here is None else "has another file than the client listed at"
            raise InputError(
                f"a worker {fault} {show(path)}. Give every worker the same files under the same paths, "
                "and leave them as they are during the call."
            )


def _stamp(path: str) -> Stamp | None:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return Stamp(status.st_size, status.st_mtime_ns)
    return None
