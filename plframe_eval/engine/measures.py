"""Each metric's value per slice, by the cheapest route that its recipe allows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.engine.list_means import list_means, relevance
from plframe_eval.engine.ranking.key_tables import KeyTable
from plframe_eval.engine.ranking.many_classes import ManyClasses, per_slice
from plframe_eval.engine.ranking.ranked_means import RankedMeans
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.whole_groups import whole_slices
from plframe_eval.errors import concerning, listing
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.guard import if_all_pass
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.metrics.keyed_sums import FromKeyedSums
from plframe_eval.metrics.order.class_orders import OneVsRest
from plframe_eval.metrics.order.ranks import FromRanks
from plframe_eval.metrics.recipes import FromCounts, FromOrder, FromSums, FromTable, Recipe


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric of one model. Evaluate `value`, or aggregates of `rows`, on the findings from `Measures.complete`."""

    model: str
    metric: Metric
    recipe: Recipe
    rows: Rows
    value: pl.Expr
    n_queries: pl.Expr
    """For a top-k metric, the number of lists in the mean; otherwise null."""

    def table(self, found: Findings, **more: pl.Expr) -> pl.DataFrame:
        """`slice, model, metric, value, n, n_queries` and `more`. Each class's value has a row, named `f1[cat]`."""
        names = {"model": pl.lit(self.model), "metric": pl.lit(self.metric.name)}
        table = found.select(**names, value=self.value, n=self.rows.n, n_queries=self.n_queries, **more)
        if table.schema["value"] == pl.List:
            field = pl.col("value").struct.field
            label = pl.concat_str("metric", pl.lit("["), field("class").cast(pl.String), pl.lit("]"))
            table = table.explode("value", empty_as_null=True).with_columns(
                metric=pl.coalesce(label, "metric"), value=field("value")
            )
        return table


class Measures:
    """Plans metrics so that they share the passes over the rows."""

    def __init__(self, request: Request, options: Mapping[str, Any]) -> None:
        """`options` go to every metric that takes them and has not set its own. `threshold` may be one by model."""
        self._request, self._survey = request, request.survey
        self._options = {"sample_weight": request.weight, "missing": request.missing, **options}
        self.sorts = Sorts(request.survey)
        self.ranked: dict[Recipe, RankedMeans] = {}
        self._in_memory: dict[str, tuple[Metric, tuple[Recipe, Rows]]] = {}
        self.keyed: dict[Recipe, KeyTable] = {}
        self._tabled: dict[str, Callable[[Findings], pl.Series]] = {}
        self._wide = ManyClasses(request.survey)

    def add(self, model: str, metric: Metric, scores: Any = None) -> Measure:
        """Plan the metric for the model, or for other `scores` under its name."""
        with concerning(metric.name):
            scores = self._request.models[model] if scores is None else scores
            truth, options = self._request.truth, options_for(model, self._options)
            if metric.per_query:
                truth, options["sample_weight"] = relevance(self._request), None
            recipe = recipe_of(metric, truth, scores, **options)
            rows = self._survey.read(recipe.reader)
            value, reader = self._plan(metric, recipe, rows), recipe.reader
            lists = (
                pl.col(f"{value.meta.output_name()} lists").fill_null(0) if metric.per_query else pl.lit(None, pl.Int64)
            )
            # Unlike the input rules, these hold in each slice, whose sums can vanish where the frame's do not.
            if checks := [*reader.check_scale(rows), *reader.check_result(rows, value)]:
                value = if_all_pass(checks, value)
            self._survey.want(value, rows.n)
            return Measure(model, metric, recipe, rows, value, lists)

    def complete(self, found: Findings, *, with_steps: bool = True) -> Findings:
        """Make the further passes that the measures need, and return the findings with their results.

        Without `with_steps`, the sorts keep none of the steps that intervals have asked of them.
        """
        columns = [compute(found).alias(name) for name, compute in self._tabled.items()]
        for per_query, compute in (False, _slice_values), (True, partial(list_means, self._request)):
            if wanted := {name: one for name, one in self._in_memory.items() if one[0].per_query == per_query}:
                purpose = listing(dict.fromkeys(metric.name for metric, _ in wanted.values()))
                table = compute(found, {name: one for name, (_, one) in wanted.items()}, purpose)
                columns += found.aligned(table).drop(SLICE).get_columns()
        columns += self._wide.values(found)
        found = self.sorts.run(replace(found, per_slice=found.per_slice.hstack(columns)), with_steps=with_steps)
        means = [column for one in self.ranked.values() for column in one.means(found)]
        return replace(found, per_slice=found.per_slice.hstack(means))

    def _plan(self, metric: Metric, recipe: Recipe, rows: Rows) -> pl.Expr:
        name = f"measure {len(self._tabled) + len(self._in_memory)}"
        if metric.per_query or not is_mergeable(recipe):
            self._in_memory[name] = metric, (recipe, self._survey.plain_rows(recipe.reader))
        elif isinstance(recipe, FromTable):
            self._tabled[name] = from_table(self._survey, recipe, rows)
        elif isinstance(recipe, FromKeyedSums):
            self.keyed[recipe] = KeyTable(self._survey, recipe, rows, name)
            self._tabled[name] = self.keyed[recipe].lists
            return self.keyed[recipe].value
        elif isinstance(recipe, FromRanks):
            self.ranked[recipe] = RankedMeans(self._survey, self.sorts, recipe, rows, f"ranks {len(self.ranked)}")
            return self.ranked[recipe].value
        elif isinstance(recipe, OneVsRest) and recipe.is_wide(rows):
            return self._wide.want(recipe)
        elif isinstance(recipe, FromOrder):
            rankings = recipe.rankings(rows)
            return recipe.combine([self.sorts.want(ranking, recipe.formula) for ranking in rankings], rankings)
        else:
            return recipe.value(rows)
        return pl.col(name)


def is_mergeable(recipe: Recipe) -> bool:
    """Whether its value comes from parts of the rows, so that no slice need fit in memory."""
    return isinstance(recipe, FromSums | FromCounts | FromOrder | FromTable | FromRanks | FromKeyedSums)


def options_for(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the model's own threshold if there is one for each."""
    threshold = options.get("threshold")
    return {**options, "threshold": threshold[model]} if isinstance(threshold, Mapping) else dict(options)


def from_table(survey: Survey, recipe: Recipe, rows: Rows) -> Callable[[Findings], pl.Series]:
    """Plan the totals of each pair of truth and prediction, and return what gives each slice's value from them."""
    table = survey.want_table({"truth": rows.truth, "prediction": rows.prediction}, rows.total)

    def values(found: Findings) -> pl.Series:
        pairs = found.tables[table].select(SLICE, "truth", "prediction", weight=rows.total.cast(pl.Float64))
        merged = Rows(pl.col("truth"), pl.col("prediction"), pl.col("weight"), None, (), Reducer())
        return found.aligned(pairs.group_by(SLICE).agg(value=recipe.value(merged)))["value"]

    return values


def _slice_values(found: Findings, measures: Mapping[str, tuple[Recipe, Rows]], purpose: str) -> pl.DataFrame:
    values = {name: recipe.value(rows) for name, (recipe, rows) in measures.items()}
    return pl.concat(whole_slices(found, partial(per_slice, values), purpose))
