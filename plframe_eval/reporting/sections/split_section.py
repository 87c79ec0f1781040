"""The section on a cross-validation's splits and their audit."""

from collections.abc import Iterator

import polars as pl

from plframe_eval.errors import InputError, counted, listing
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.plot.fold_chart import plan_chart
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.reporting.page import Cell, CellTable, Figures, Section
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Plan
from plframe_eval.splits.plans.purged import Purged

# What each check asks for, and what its failure means.
_CHECKS = {
    "group": ("Groups stay whole", "the same groups are in training and test rows, which flatters the scores"),
    "time": ("Training precedes testing", "models learned from rows no earlier than those they were tested on"),
    "duplicates": ("No repeated rows", "test rows repeat the features of training rows, which can flatter the scores"),
    "balance": ("Target alike on each side", "the target's distribution differs between training and test rows"),
    "size": ("Enough rows on each side", "one side has very few rows"),
}


def merged_audit(own: pl.DataFrame, given: Frame | None) -> pl.DataFrame:
    """The checks of the user's audit, and those of the cross-validation's own that it lacks."""
    if given is None:
        return own
    table = as_lazy(given).collect()
    if table.columns != own.columns or set(table["split"]) != set(own["split"]):
        raise InputError(
            f"audit= must be a result of audit_split on the same folds, with {listing(own.columns)} for "
            f"{counted(own['split'].n_unique(), 'split')}."
        )
    return pl.concat([table, own.join(table, on="check", how="anti", maintain_order="left")], how="vertical_relaxed")


def splits_section(plan: Plan, audit: pl.DataFrame) -> Section:
    rows = []
    for check, (wanted, _) in _CHECKS.items():
        found = audit.filter(pl.col("check") == check)
        if found.is_empty():
            rows.append([Cell(wanted), Cell("Not checked", style="words faint"), Cell("")])
            continue
        failed = found.filter(~pl.col("ok"))
        result = f"Fails in {failed.height} of {len(plan):,}" if failed.height else "Passes"
        example = (failed if failed.height else found).row(0, named=True)
        detail = Cell(f"Split {example['split']}: {example['detail']}", style="words")
        rows.append([Cell(wanted), Cell(result, style="words bad" if failed.height else "words"), detail])
    header = [Cell("Check"), Cell("Result", style="words"), Cell("For example", style="words")]

    layout, cells = plan[0].layout, plan[0].cells
    if isinstance(layout, Forward | Purged) and len(plan.cells) == 1:
        chart = plan_chart(plan, layout.starts.gather(cells.labels[:, 0][cells.codes]), "Period")
    else:
        chart = plan_chart(plan, None, "Row number")
    lead = "Which rows each model learned from and was tested on, and the checks for leaks between them."
    parts: list[CellTable | Figures] = [CellTable(header, rows), Figures([untitled(chart)])]
    return Section("Splits", lead, parts, warnings=list(_warnings(audit)), tables={"audit": audit})


def _warnings(audit: pl.DataFrame) -> Iterator[str]:
    splits = counted(audit["split"].n_unique(), "split")
    for check, (_, meaning) in _CHECKS.items():
        if failed := audit.filter(pl.col("check") == check, ~pl.col("ok")).height:
            yield f"In {failed:,} of {splits}, {meaning}."
