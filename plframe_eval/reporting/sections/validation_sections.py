"""The sections of a cross-validation's report on its splits, parameters, horizons, features and learning curves.

A `Plan` is the list of its splits. `cv._setting` has that `plan`, the `task` that was fitted, and the metrics. A
`Palette` has the colours of the models that are drawn.
"""

from collections.abc import Sequence

import polars as pl

from plframe_eval import plot
from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.metrics.declaration import Metric, title_of
from plframe_eval.plot.fold_chart import plan_chart
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import result_of, untitled
from plframe_eval.plot.parts.wording import number, value_name
from plframe_eval.plot.validation_charts import IMPORTANCE_COLUMNS, LEARNING_CURVE_COLUMNS
from plframe_eval.reporting.page import Entry, PageTable, Section, SectionPart, figures
from plframe_eval.reporting.page_tables import model_entries, text_column
from plframe_eval.reporting.sentences import joined, quoted
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.purged import Purged
from plframe_eval.validation import CrossValidation
from plframe_eval.validation.scoring import Scorer

# What each check of an audit asks for, and what its failure means.
_CHECKS = {
    "group": ("Groups stay whole", "the same groups are in training and test rows, which flatters the scores"),
    "time": ("Training precedes testing", "models learned from rows no earlier than those they were tested on"),
    "duplicates": ("No repeated rows", "test rows repeat the features of training rows, which can flatter the scores"),
    "balance": ("Target alike on each side", "the target's distribution differs between training and test rows"),
    "size": ("Enough rows on each side", "one side has very few rows"),
}
_MOST_CHOICES = 8
_MOST_LISTED_SPLITS = 5


def splits_section(cv: CrossValidation, users_audit: Frame | None, *, has_chart: bool) -> Section:
    """The checks for leaks between the splits' training and test rows, and the chart of the splits."""
    plan = cv._setting.plan
    audit = _merged_audit(cv._setting.audit.table(), users_audit)
    rows = [[Entry("Check"), *text_column("Result", ["For example"])]]
    warnings = []
    for check, (wanted, meaning) in _CHECKS.items():
        results = audit.filter(check=check)
        failed = results.filter(ok=False)
        if results.is_empty():
            rows.append([Entry(wanted), Entry("Not checked", style="words faint"), Entry("")])
            continue
        result = Entry("Passes", style="words")
        if failed.height:
            result = Entry(f"Fails in {failed.height} of {len(plan):,}", style="words bad")
            warnings.append(f"In {failed.height:,} of {counted(audit['split'].n_unique(), 'split')}, {meaning}.")
        split, detail = (failed if failed.height else results)["split", "detail"].row(0)
        rows.append([Entry(wanted), result, Entry(f"Split {split}: {detail}", style="words")])

    if not has_chart:
        return Section(warnings=warnings)
    layout = plan[0].layout
    if isinstance(layout, Forward | Purged) and len(plan.cells) == 1:
        # In a scheme over time, a cell is a period, and each row is placed at the start of its own.
        cells = plan[0].cells
        chart = plan_chart(plan, layout.starts.gather(cells.labels[:, 0][cells.codes]), "Period")
    else:
        chart = plan_chart(plan)
    lead = "Which rows each model learned from and was tested on, and the checks for leaks between them."
    parts: list[SectionPart] = [PageTable(list(zip(*rows, strict=True))), figures(untitled(chart))]
    return Section("Splits", lead, parts, warnings=warnings, tables={"audit": audit})


def parameter_section(cv: CrossValidation, models: Sequence[str], palette: Palette) -> Section:
    """What each tuned model chose for each parameter in the splits."""
    choices = []
    for model in models:
        params = cv.params.filter(model=model)
        # The first two columns are `model` and `split`.
        chosen = [values for values in params.get_columns()[2:] if values.count()]
        choices += [(model, values.name, _choices(values, params["split"])) for values in chosen]
    if not choices:
        return Section()
    names, parameters, texts = zip(*choices, strict=True)
    columns = [
        [Entry("Model"), *model_entries(names, palette)],
        text_column("Parameter", parameters),
        text_column("Chosen", texts),
    ]
    lead = "Each split chose on its own training rows. Where the choices vary, they may be about equally good."
    return Section("Chosen parameters", lead, [PageTable(columns)], tables={"params": cv.params})


def has_horizons(cv: CrossValidation, metric: Metric) -> bool:
    """Whether it is a backtest of numbers with several horizons."""
    rows = cv.predictions
    return "origin" in rows and "horizon" in rows and rows["horizon"].n_unique() > 1 and metric.takes == "number"


def horizon_section(cv: CrossValidation, metric: Metric) -> Section:
    """A forecast's error at each horizon, over all origins together."""
    rows = cv.predictions
    setting = cv._setting
    scorer = Scorer([metric], setting.task, setting.threshold, setting.query)
    table = pl.concat(
        scorer.scores(predictions, ["prediction"], by="horizon").with_columns(model=pl.lit(model))
        for (model,), predictions in rows.group_by("model")
    ).sort("horizon", "model")
    lead = f"{title_of(metric.name)} by how far ahead the prediction was made, over all origins together."
    return Section("By horizon", lead, [figures(untitled(plot.metrics(table)))], tables={"horizons": table})


def importance_section(cv: CrossValidation, importance: Frame, best_first: Sequence[str], palette: Palette) -> Section:
    """The chart of a result of `cv.importance`, and a sentence on the best of the models that it has."""
    table = result_of("cv.importance for importance=", importance, IMPORTANCE_COLUMNS)
    if strangers := set(table["model"]).difference(best_first):
        raise InputError(f"importance= has the model {show(min(strangers))}, which was not cross-validated.")
    summary = []
    best = next((model for model in best_first if model in table["model"]), None)
    if best and (features := _clearly_important(table.filter(model=best), cv._setting.ci, len(cv._setting.plan))):
        summary.append(f"{quoted(best)} clearly relies on {joined(features, 4)}.")
    lead = "A model relies on a feature if shuffling it does harm. Stand-ins for each other may all look slight."
    chart = untitled(plot.importance(table, colors=_colors(table, palette)))
    return Section("Importance", lead, [figures(chart)], summary, tables={"importance": table})


def learning_section(learning_curve: Frame, palette: Palette) -> Section:
    """The chart of a result of `learning_curve`."""
    table = result_of("learning_curve for learning_curve=", learning_curve, LEARNING_CURVE_COLUMNS)
    lead = (
        "A test score that is still improving asks for more rows. A wide gap to the training score shows overfitting."
    )
    chart = untitled(plot.learning_curve(table, colors=_colors(table, palette)))
    return Section("Learning curve", lead, [figures(chart)], tables={"learning_curve": table})


def split_list(splits: Sequence[int]) -> str:
    """`split 2`, or `splits 0, 1 and 4`."""
    return f"{'splits' if len(splits) > 1 else 'split'} {joined(map(str, splits))}"


def _merged_audit(audit: pl.DataFrame, users_audit: Frame | None) -> pl.DataFrame:
    """The checks of the user's audit, and those of the cross-validation's own `audit` that it lacks."""
    if users_audit is None:
        return audit
    table = as_lazy(users_audit).collect()
    if table.columns != audit.columns or set(table["split"]) != set(audit["split"]):
        raise InputError(
            f"audit= must be a result of audit_split on the same folds, with {listing(audit.columns)} for "
            f"{counted(audit['split'].n_unique(), 'split')}."
        )
    return pl.concat([table, audit.join(table, on="check", how="anti", maintain_order="left")], how="vertical_relaxed")


def _choices(values: pl.Series, splits: pl.Series) -> str:
    """One parameter's chosen values in words: the commonest with their splits, or the range of many numbers."""
    choices = (
        pl.DataFrame({"value": values, "split": splits}).group_by("value", maintain_order=True).agg("split").rows()
    )
    if len(choices) > _MOST_CHOICES and values.dtype.is_numeric():
        least, *_, most = values.drop_nulls().sort()
        return f"from {number(least)} to {number(most)}"
    phrases = []
    for value, chosen_in in sorted(choices, key=lambda choice: -len(choice[1])):
        where = split_list(chosen_in) if len(chosen_in) <= _MOST_LISTED_SPLITS else f"{len(chosen_in)} splits"
        name = f"{value:.4g}" if isinstance(value, float) else value_name(value)
        phrases.append(f"{name} in {'every split' if len(choices) == 1 else where}")
    if len(phrases) > _MOST_CHOICES:
        phrases[_MOST_CHOICES:] = ["and others"]
    return "; ".join(phrases)


def _clearly_important(table: pl.DataFrame, ci: float, n_splits: int) -> list[str]:
    """The features whose interval is above 0 when widened to hold for all of them at once, the most important first."""
    from scipy.special import stdtrit

    tail = (1 - ci) / 2
    degrees_of_freedom = max(n_splits - 1, 1)
    widening = float(stdtrit(degrees_of_freedom, tail / table.height) / stdtrit(degrees_of_freedom, tail))
    importance = pl.col("importance")
    clear = table.filter(importance > widening * (importance - pl.col("lower")))
    return clear.sort(importance, descending=True)["feature"].to_list()


def _colors(table: pl.DataFrame, palette: Palette) -> dict[str, str]:
    """The page's colours of the table's models."""
    return {model: palette.color(model) for model in palette.places if model in table["model"]}
