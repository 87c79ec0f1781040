"""The files that a lazy query reads: listing them once, and noticing when one changes during a call.

Workers must all read the same files, whatever their working folder and whatever lands in a scanned folder meanwhile.
So the scans in the query's plan, which is JSON made of `Node`s, are rewritten to name their files one by one.
"""

import copy
import glob
import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.queries.json_plans import Node, holds_rows, nodes_in, paths_in, plan_of, query_of, scans_in

Stamps: TypeAlias = Mapping[str, tuple[int, int]]
"""By a file's path, its size and the time of its last change."""


def with_listed_files(query: pl.LazyFrame) -> pl.LazyFrame | None:
    """The query over the files that its paths, folders and globs lead to now. It means the same in any process.

    None if the plan does not tell them all, as when SQL names a file. Its rows can then only be collected here.
    """
    # The JSON form of a plan is deprecated, and may change or go in any way.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if " SCAN [" not in query.explain(optimized=False):
            return query
        plan = plan_of(query)
        if not any(map(_hides_files, nodes_in(plan))):
            list_files(plan)
            return query_of(plan)
    return None


def local_files(query: pl.LazyFrame) -> dict[str, str]:
    """By path, the format of each "Parquet" or "Ipc" file on a disk that the query scans, if its plan tells."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return {
            path: kind
            for scan in scans_in(None if holds_rows(query) else plan_of(query))
            if any("://" not in source for source in paths_in(scan))
            for kind in {"Parquet", "Ipc"}.intersection(scan["Scan"]["scan_type"])
            for path in filter(os.path.isfile, _files_of(scan))
        }
    return {}


def list_files(plan: Node) -> None:
    """Make each scan of the plan name its files one by one, with absolute paths that are not read as patterns."""
    for scan in scans_in(plan):
        options = scan["Scan"]["unified_scan_args"]
        sources = paths_in(scan)
        if not (sources and options["expand_paths"]):
            continue
        files = _files_of(scan)
        absolute = list(map(_absolute, files))
        folders = [
            source for source in sources if source not in files and not (options["glob"] and glob.has_magic(source))
        ]

        # Polars takes columns from names such as `year=2013` below a folder, and from all of a pattern or a file's
        # path as it was given. Unasked, it does so only for a single folder. The working folder's names never count.
        hive = options["hive_options"]
        if hive["enabled"] is None:
            hive["enabled"] = len(folders) == len(sources) == 1
        prefixes = [_absolute(source).removesuffix("" if source in folders else source) for source in sources]
        hive["hive_start_idx"] = min(len(os.fsencode(prefix)) for prefix in prefixes)

        scan["Scan"]["sources"]["Paths"] = [{"inner": path} for path in absolute]
        options.update(glob=False, expand_paths=False)
        # A column of the files' paths keeps them as the user gave them.
        if (column := options["include_file_paths"]) and absolute != files:
            as_given = query_of(scan).with_columns(as_expr(column).replace(absolute, files))
            scan.clear()
            scan |= plan_of(as_given)


def stamps_of(paths: Iterable[str]) -> Stamps:
    """The stamps of those of these files that are on a disk."""
    stamps = {}
    for path in paths:
        with suppress(FileNotFoundError):
            status = os.stat(path)
            stamps[path] = status.st_size, status.st_mtime_ns
    return stamps


def require_unchanged(stamps: Stamps) -> None:
    """Refuse a file that was rewritten or removed since its stamp was taken."""
    if changed := stamps.items() - stamps_of(stamps).items():
        raise InputError(f"the file {show(min(changed)[0])} changed while it was read. Run again once it is written.")


def require_same_files(stamps: Stamps) -> None:
    """On a worker, refuse a file that is not the client's. Only sizes count, since each host may have its own copy."""
    here = stamps_of(stamps)
    for path, (size, _) in stamps.items():
        if path not in here or here[path][0] != size:
            fault = "has another file than the client listed at" if path in here else "has no file"
            raise InputError(
                f"a worker {fault} {show(path)}. Give every worker the same files under the same paths, "
                "and leave them as they are during the call."
            )


def _files_of(scan: Node) -> list[str]:
    """Polars' own listing, which follows the scan's options for patterns, hidden files and cloud storage."""
    listing = copy.deepcopy(scan["Scan"]) | {"scan_type": {"ExpandedPaths": {"name": "path"}}}
    options = listing["unified_scan_args"]
    options.update(row_index=None, pre_slice=None, include_file_paths=None, schema=None)
    options["hive_options"].update(enabled=False, schema=None)
    return query_of({"Scan": listing}).collect()["path"].to_list()


def _absolute(path: str) -> str:
    """A local path as seen from the working folder, or a URL as it is."""
    # `abspath` would shorten "link/..", which is another folder if the link is symbolic.
    return path if "://" in path else os.path.join(os.getcwd(), path)


def _hides_files(node: Node) -> bool:
    """Whether it is a step that may find files of its own when it runs."""
    return "PipeWithSchema" in node or ("SQL" in node and "read_" in node["SQL"]["query"].lower())
