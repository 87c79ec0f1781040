"""The section of a cross-validation's report on leaks. It comes before the scores, since a leak makes them moot."""

from itertools import chain

import polars as pl

from plframe_eval.diagnosis.leaks.find_leaks import leaks_in
from plframe_eval.errors import InputError, counted
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.queries.steadiness import is_steady
from plframe_eval.reporting.page import Entry, PageTable, Section
from plframe_eval.reporting.page_tables import text_column
from plframe_eval.reporting.sentences import joined, quoted
from plframe_eval.validation.setting import Setting

# For each kind of finding, its heading, and the warning in which the columns' names take the place of {}.
_KINDS = {
    "feature": ("Gives the target", "{} all but gives the target"),
    "missingness": ("Missing by outcome", "whether {} is missing gives the target away"),
    "sum": ("Parts of the target", "{} add up to the target"),
    "dominant": ("Far the best feature", "{} predicts very well alone, and matters far more than any other feature"),
    "target_mean": ("Mean of the target", "{} was computed from the target, test rows included"),
    "copies": ("Copied rows", "test rows are near copies of training rows"),
    "groups": ("Groups across folds", "rows with the same {} share their outcomes across the folds"),
    "time": ("Time across folds", "rows that are near in {} share their outcomes across the folds"),
    "row_order": ("Order across folds", "neighbouring rows share their outcomes across the folds"),
}
_NOT_SEARCHED = "Left out: the search for leaks, since {}. Run find_leaks on the frame."
_ONLY_USED_COLUMNS = (
    "The search for leaks saw only the columns that the models read, since the query may give its rows in another "
    "order each time. To search the ids and times too, run find_leaks on the frame."
)


def leak_section(setting: Setting) -> Section:
    """The findings of `find_leaks` on the cross-validated frame, or a note that there are none, or no search."""
    if setting.audit.rows is None:
        return Section(notes=[_NOT_SEARCHED.format("a stored result does not hold its rows")])
    whole, used, is_kept = setting.audit.rows
    features = list(dict.fromkeys(chain(*setting.features.values())))
    notes = []
    try:
        used_names = used.collect_schema()
        others = [name for name in whole.collect_schema() if name not in used_names]
        if others and is_steady(whole):
            used = pl.concat([used, whole.select(map(as_expr, others))], how="horizontal")
        elif others:
            notes.append(_ONLY_USED_COLUMNS)
        leaks = leaks_in(used, features, setting.task.target, setting.plan, is_kept)
    except (InputError, OSError, pl.exceptions.PolarsError):
        # The files are gone or have changed, which only reading them shows.
        return Section(notes=[_NOT_SEARCHED.format("the frame can no longer be read as it was")])
    if leaks.is_empty():
        notes.insert(0, "The search for leaks found none. It cannot tell when a feature's value became known.")
        return Section(notes=notes, tables={"leaks": leaks})

    warnings = []
    headings = [Entry("Finding")]
    for kind, names in leaks["kind", "columns"].iter_rows():
        heading, warning = _KINDS[kind]
        quoted_names = list(map(quoted, names))
        subject = joined(quoted_names) if kind == "sum" else "".join(quoted_names[:1])
        warnings.append(f"Possible leak: {warning.format(subject)}.")
        headings.append(Entry(heading, joined(names) if names else ""))
    columns = [
        headings,
        text_column("Evidence", leaks["evidence"]),
        text_column("What to do", leaks["detail"]),
    ]
    summary = [f"The scores may be too good to be true: the data shows {counted(leaks.height, 'possible leak')}."]
    lead = "A leak lets a model score better here than it will on new rows. Settle each before comparing the models."
    return Section("Possible leaks", lead, [PageTable(columns)], summary, warnings, notes, {"leaks": leaks})
