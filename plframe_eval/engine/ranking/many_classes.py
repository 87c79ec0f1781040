"""Metrics of the order of many classes' scores. Their route is chosen once the number of rows is known."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.whole_groups import whole_slices
from plframe_eval.engine.workers.budget import row_bytes
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.order.class_orders import SORTS_AT_ONCE, OneVsRest

# Below this many rows, planning a sort for each class takes longer than ranking all their scores in one expression.
_MOST_ROWS_AT_ONCE = 100_000
_BYTES_PER_SCORE = 48


class ManyClasses:
    """Ranks all classes at once where the rows are few and fit in memory, and otherwise sorts for each class."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._wanted: dict[str, OneVsRest] = {}

    def want(self, recipe: OneVsRest) -> pl.Expr:
        """The column among `values` that will hold the recipe's value."""
        name = f"wide value {len(self._wanted)}"
        self._wanted[name] = recipe
        return pl.col(name)

    def values(self, found: Findings) -> list[pl.Series]:
        """The wanted columns, with a row per slice."""
        if not self._wanted:
            return []
        rows = {name: self._survey.plain_rows(recipe.reader) for name, recipe in self._wanted.items()}
        recipes = dict(self._wanted.items())
        height, extra = found.overall(found.size), _BYTES_PER_SCORE * sum(len(one.classes) for one in rows.values())
        fits = height * (4 * row_bytes(found.schema) + extra) <= found.workers.budget.working
        if height > _MOST_ROWS_AT_ONCE or not fits or not all(recipe.ranks_at_once for recipe in recipes.values()):
            return self._sorted_in_turn(found, recipes, rows)
        values = {name: recipe.at_once(rows[name]) for name, recipe in recipes.items()}
        parts = whole_slices(found, partial(per_slice, values), "the classes' rankings", bytes_per_row=extra)
        return found.aligned(pl.concat(parts)).drop(SLICE).get_columns()

    def _sorted_in_turn(
        self, found: Findings, recipes: Mapping[str, OneVsRest], rows: Mapping[str, Rows]
    ) -> list[pl.Series]:
        rankings = {name: recipe.rankings(rows[name]) for name, recipe in recipes.items()}
        entries: dict[str, list[pl.Series]] = {name: [] for name in recipes}
        budget = found.workers.budget
        # Metrics of the same scores are planned together, so that they share each class's sort.
        for start in range(0, max(map(len, rankings.values())), SORTS_AT_ONCE):
            survey = Survey(self._survey.schema, self._survey.by)
            sorts, wanted = Sorts(survey), {}
            for name, recipe in recipes.items():
                for position, plain in enumerate(rankings[name][start : start + SORTS_AT_ONCE], start):
                    ranking = replace(plain, reduce=survey.recorder)
                    value, size = sorts.want(ranking, recipe.formula), recipe.size(ranking).cast(pl.Float64)
                    survey.want(size)
                    wanted[name, position] = pl.struct(value=value, size=size, position=pl.lit(position, pl.UInt32))
            table = sorts.run(survey.run(found.workers)).values(**{str(key): entry for key, entry in wanted.items()})
            found.workers.budget = budget
            for (name, _), column in zip(wanted, table, strict=True):
                entries[name].append(column)
        return [
            pl.DataFrame(entries[name])
            .select(recipe.of_table(pl.concat_list(pl.all()), rows[name].classes).alias(name))
            .to_series()
            for name, recipe in recipes.items()
        ]


def per_slice(values: Mapping[str, pl.Expr], rows: pl.DataFrame) -> pl.DataFrame:
    """`slice` and the aggregates of each slice's rows."""
    if rows[SLICE].min() == rows[SLICE].max() and not rows.is_empty():
        # Polars is much quicker without a group-by around a single group.
        return rows.lazy().select(pl.col(SLICE).first(), **values).collect()
    return rows.lazy().group_by(SLICE).agg(**values).collect()
