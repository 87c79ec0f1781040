"""Each metric's value per slice, by the cheapest route that its recipe allows.

A *measure* is one metric of one model. Its recipe holds the reader of its columns and its formula, and declares a
`kind`, by which the route is looked up here. Planning a measure asks the `Survey`, the first pass, for totals. Once the
survey has given its `Findings`, `Measures.complete` makes any further passes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from plframe_eval.engine.line_fits import LineFit
from plframe_eval.engine.list_means import list_means, relevance
from plframe_eval.engine.pair_tables import from_table
from plframe_eval.engine.passes import slice_aggregates
from plframe_eval.engine.ranking.key_tables import KeyTable
from plframe_eval.engine.ranking.many_classes import many_classes
from plframe_eval.engine.ranking.ranked_means import RankedMeans
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Formulas, Survey, detached
from plframe_eval.errors import InputError, concerning, listing
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.guard import Check, if_all_pass, raise_first
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.metrics.keyed_sums import FromKeyedSums
from plframe_eval.metrics.logistic_lines import FromLogisticLine
from plframe_eval.metrics.order.class_orders import OneVsRest
from plframe_eval.metrics.order.ranks import FromRanks
from plframe_eval.metrics.recipes import FromOrder, Recipe, RecipeKind

_FAILED = "failed a check"


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric of one model. Evaluate `value`, or aggregates of `rows`, on the findings from `Measures.complete`."""

    model: str
    metric: Metric
    recipe: Recipe
    rows: Rows
    checks: Sequence[Check]
    """What must hold in each slice, unlike the input rules: a slice's sums can vanish where the frame's do not."""
    n_queries: pl.Expr
    """For a top-k metric, the number of lists in the mean; otherwise null."""
    formula: pl.Expr
    """`value` without its checks. Building it again could ask for other totals, as callbacks are never equal."""
    is_binary: pl.Expr | None = None
    """For the mean of a user's term, whether that is 0 or 1 in all rows of all slices. It has not been wanted yet."""

    @cached_property
    def value(self) -> pl.Expr:
        """The `formula`, or the error of the first of the `checks` that fails."""
        return if_all_pass(self.checks, self.formula) if self.checks else self.formula

    def table(self, findings: Findings, **more: pl.Expr) -> pl.DataFrame:
        """`slice, model, metric, value, n, n_queries` and `more`. Each class's value has a row, named `f1[cat]`.

        The formulas in `more` may read the column `value`.
        """
        table = self._columns.of(findings.per_slice)
        if self.checks and table.drop_in_place(_FAILED).any():
            raise_first(self.checks, findings.per_slice)
        if more:
            further = findings.extended([table["value"]]).select(**more)
            table = table.hstack(further.get_columns()[1:])
        if table["value"].dtype != pl.List:
            return table
        field = pl.col("value").struct.field
        label = pl.format("{}[{}]", "metric", field("class").cast(pl.String))
        table = table.explode("value", empty_as_null=True)
        return table.with_columns(metric=pl.coalesce(label, "metric"), value=field("value"))

    @cached_property
    def _columns(self) -> Formulas:
        """The columns of the `table`. The checks are one more, since the callback in `value` costs more than they."""
        names = {SLICE: pl.col(SLICE), "model": pl.lit(self.model), "metric": pl.lit(self.metric.name)}
        failed = {_FAILED: pl.any_horizontal(check.flag for check in self.checks)} if self.checks else {}
        return Formulas({**names, "value": self.formula, "n": self.rows.n, "n_queries": self.n_queries, **failed})


class Measures:
    """Plans metrics so that they share the passes over the rows. Running a plan does not change it."""

    def __init__(self, request: Request, options: Mapping[str, Any]) -> None:
        """`options` go to every metric that takes them and has not set its own. `threshold` may be one by model."""
        self._request = request
        self._survey = request.survey
        self._options = {"sample_weight": request.weight, "missing": request.missing, **options}
        self.sorts = Sorts(request.survey)
        self.ranked: dict[Recipe, RankedMeans] = {}
        self.keyed: dict[Recipe, KeyTable] = {}
        self.lines: dict[Recipe, LineFit] = {}
        # These are by the name of a measure's column in `Findings.per_slice`.
        self._metrics: dict[str, str] = {}
        self._tabled: dict[str, Callable[[Findings], pl.Series]] = {}
        self._of_slices: dict[str, tuple[Recipe, Rows]] = {}
        self._of_lists: dict[str, tuple[Recipe, Rows]] = {}
        self._wide: dict[str, tuple[OneVsRest, Rows]] = {}

    def add(self, model: str, metric: Metric, scores: Any = None, *, sample_truth: pl.Expr | None = None) -> Measure:
        """Plan the metric for the model, or for other `scores` under its name.

        A `sample_truth` takes the truth's place. It is null outside a sample, and those rows are left out.
        """
        scores = self._request.models[model] if scores is None else scores
        options = options_for(model, self._options)
        if sample_truth is not None:
            options["missing"] = "drop"
        name = f"measure {len(self._metrics)}"
        self._metrics[name] = metric.name
        with concerning(metric.name):
            truth = self._request.truth
            n_lists = pl.lit(None, pl.Int64)
            if metric.per_query:
                truth = relevance(self._request)
                n_lists = pl.col(f"{name} lists").fill_null(0)
                options["sample_weight"] = None
            recipe = recipe_of(metric, truth if sample_truth is None else sample_truth, scores, **options)
            rows = self._survey.read(recipe.reader)
            terms = [term(rows) for term in recipe.own_terms]
            for term in terms:
                _require_row_wise(term, self._survey.schema)
            formula = self._ROUTES["top" if metric.per_query else recipe.kind](self, name, recipe, rows)
            checks = [*recipe.reader.check_scale(rows), *recipe.reader.check_result(rows, formula)]
            is_binary = _is_binary(self._survey, rows, terms[0]) if terms and recipe.is_mean else None
        self._survey.want(formula, rows.n)
        for check in checks:
            self._survey.want(check.flag, *check.evidence.values())
        return Measure(model, metric, recipe, rows, checks, n_lists, formula, is_binary)

    def complete(self, findings: Findings, *, with_steps: bool = True) -> Findings:
        """Make the further passes that the measures need, and return the findings with their results.

        Without `with_steps`, the sorts keep none of the counts at single scores that intervals have asked of them.
        """
        columns = [compute(findings).alias(name) for name, compute in self._tabled.items()]
        if self._of_slices:
            values = {name: recipe.value(detached(rows)) for name, (recipe, rows) in self._of_slices.items()}
            columns.extend(slice_aggregates(findings, values, self._listed(values)))
        if self._of_lists:
            columns.extend(list_means(self._request, findings, self._of_lists, self._listed(self._of_lists)))
        if self._wide:
            columns.extend(many_classes(findings, self._wide))
        findings = self.sorts.run(findings.extended(columns), with_steps=with_steps)
        return findings.extended(column for ranked in self.ranked.values() for column in ranked.means(findings))

    def _listed(self, names: Iterable[str]) -> str:
        """The metrics of these measures, as an error about memory names them."""
        return listing(dict.fromkeys(self._metrics[name] for name in names))

    # Each route plans a measure, and gives the formula of its value. It may make a column of the `name` for that.

    def _by_totals(self, name: str, recipe: Recipe, rows: Rows) -> pl.Expr:
        return recipe.value(rows)

    def _by_table(self, name: str, recipe: Recipe, rows: Rows) -> pl.Expr:
        self._tabled[name] = from_table(self._survey, recipe, rows)
        return pl.col(name)

    def _by_keys(self, name: str, recipe: FromKeyedSums, rows: Rows) -> pl.Expr:
        table = self.keyed[recipe] = KeyTable(self._survey, recipe, rows, name, self._metrics[name])
        self._tabled[name] = table.lists
        return table.value

    def _by_fit(self, name: str, recipe: FromLogisticLine, rows: Rows) -> pl.Expr:
        fit = self.lines[recipe] = LineFit(self._survey, rows, name, has_slope=recipe.has_slope)
        self._tabled[name] = fit.results
        return fit.value

    def _by_ranks(self, name: str, recipe: FromRanks, rows: Rows) -> pl.Expr:
        self.ranked[recipe] = RankedMeans(self._survey, self.sorts, recipe, rows, name)
        return self.ranked[recipe].value

    def _by_order(self, name: str, recipe: FromOrder, rows: Rows) -> pl.Expr:
        if isinstance(recipe, OneVsRest) and recipe.is_wide(rows):
            self._wide[name] = recipe, detached(rows)
            return pl.col(name)
        rankings = recipe.rankings(rows)
        return recipe.combine([self.sorts.want(ranking, recipe.formula) for ranking in rankings], rankings)

    def _by_lists(self, name: str, recipe: Recipe, rows: Rows) -> pl.Expr:
        self._of_lists[name] = recipe, rows
        return pl.col(name)

    def _by_slices(self, name: str, recipe: Recipe, rows: Rows) -> pl.Expr:
        self._of_slices[name] = recipe, rows
        return pl.col(name)

    _ROUTES: ClassVar[dict[RecipeKind, Callable[..., pl.Expr]]] = {
        "sums": _by_totals,
        "counts": _by_totals,
        "table": _by_table,
        "keyed_sums": _by_keys,
        "fit": _by_fit,
        "ranks": _by_ranks,
        "order": _by_order,
        "top": _by_lists,
        "group": _by_slices,
    }


def _require_row_wise(term: pl.Expr, schema: pl.Schema) -> None:
    """Refuse a user's term that looks at other rows. Its sum would depend on how the rows are cut into batches."""
    if not (term.meta.is_row_separable(schema=schema) and term.meta.is_length_preserving(schema=schema)):
        raise InputError(
            "the function must give each row a value from that row alone, but it aggregates, sorts, filters or looks "
            "at other rows. Leave out any final .mean() or .sum(), or pass the whole formula to pe.metric."
        )


def _is_binary(survey: Survey, rows: Rows, term: pl.Expr) -> pl.Expr:
    """The formula for whether the term is 0 or 1 in all slices. One slice of amounts might well hold only 0s."""
    if survey.dtype(term) == pl.Boolean:
        return pl.lit(True)
    return (rows.reduce.count(rows.masked((term != 0) & (term != 1))) == 0).all()


def options_for(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the model's own threshold if there is one for each."""
    threshold = options.get("threshold")
    return {**options, "threshold": threshold[model]} if isinstance(threshold, Mapping) else dict(options)
