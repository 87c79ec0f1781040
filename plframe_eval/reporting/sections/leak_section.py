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
    "dominant": ("Far the best feature", "is {} known at the moment of predicting? It is far the best feature"),
    "target_mean": ("Mean of the target", "{} was computed from the target, test rows included"),
    "copies": ("Copied rows", "test rows are near copies of training rows"),
    "groups": ("Groups across folds", "rows with the same {} share their outcomes across the folds"),
    "time": ("Time across folds", "rows that are near in {} share their outcomes across the folds"),
    "row_order": ("Order across folds", "are the rows in time order, or in groups? Neighbours share their outcomes"),
}
# Honest data often looks just like these, and only the user can tell. So the page asks, and gives no verdict.
_QUESTIONS = ("dominant", "row_order")
_ABOUT_A_KEY_IN_USE = "will new rows have the same values of {}? The scores hold only for those that were seen"
_NOT_SEARCHED = "Left out: the search for leaks, since {}. Run find_leaks on the frame."
_ONLY_USED_COLUMNS = (
    "The search for leaks saw only the columns that the models read, since the query may give its rows in another "
    "order each time. To search the ids and times too, run find_leaks on the frame."
)


def leak_section(setting: Setting) -> Section:
    """The findings of `find_leaks` on the cross-validated frame, or a note that there are none, or no search."""
    notes = []
    try:
        if (rows := setting.audit.rows) is None:
            return Section(notes=[_NOT_SEARCHED.format("a stored result does not hold its rows")])
        whole, used, is_kept = rows
        used_names = used.collect_schema()
        # A column that a pipeline's step reads reaches the model as a feature does.
        step_inputs = [name for name in setting.step_inputs if name in used_names]
        features = list(dict.fromkeys(chain(*setting.features.values(), step_inputs)))
        others = [name for name in whole.collect_schema() if name not in used_names]
        if others and is_steady(whole):
            used = pl.concat([used, whole.select(map(as_expr, others))], how="horizontal")
        elif others:
            notes.append(_ONLY_USED_COLUMNS)
        leaks = leaks_in(used, features, setting.task.target, setting.plan, is_kept)
    except (InputError, OSError, pl.exceptions.PolarsError):
        # The files are gone or have changed, or a column that no model read is faulty. Only reading them shows it.
        return Section(notes=[_NOT_SEARCHED.format("not all of the frame can be read, or it has changed")])
    except (Exception, pl.exceptions.PanicException) as error:
        # Nobody asked for the search, so no failure of it may cost them the report.
        return Section(notes=[_NOT_SEARCHED.format(f"it failed with {type(error).__name__}")])
    if leaks.is_empty():
        notes.insert(0, "The search for leaks found none. It cannot tell when a feature's value became known.")
        return Section(notes=notes, tables={"leaks": leaks})
    return _section_of(leaks, features, notes)


def _section_of(leaks: pl.DataFrame, features: list[str], notes: list[str]) -> Section:
    """The table of the findings, with a warning or a question for each."""
    warnings = []
    questions = []
    headings = [Entry("Finding")]
    for kind, names in leaks["kind", "columns"].iter_rows():
        heading, sentence = _KINDS[kind]
        headings.append(Entry(heading, joined(names) if names else ""))
        quoted_names = list(map(quoted, names))
        subject = joined(quoted_names) if kind == "sum" else "".join(quoted_names[:1])
        if kind == "groups" and names[0] in features:
            questions.append(f"To check: {_ABOUT_A_KEY_IN_USE.format(subject)}.")
        elif kind in _QUESTIONS:
            questions.append(f"To check: {sentence.format(subject)}.")
        else:
            warnings.append(f"Possible leak: {sentence.format(subject)}.")
    columns = [
        headings,
        text_column("Evidence", leaks["evidence"]),
        text_column("What to do", leaks["detail"]),
    ]
    title = "Questions about leaks"
    summary = []
    if warnings:
        title = "Possible leaks"
        summary = [f"The scores may be too good to be true: the data shows {counted(len(warnings), 'possible leak')}."]
    lead = "A leak lets a model score better here than it will on new rows. Settle each before comparing the models."
    return Section(title, lead, [PageTable(columns)], summary, warnings + questions, notes, {"leaks": leaks})
