"""The influence of rows on a formula of sums by key: each term, times the formula's slope in that sum of its key."""

from functools import reduce
from operator import add

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.key_tables import KeyTable
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.metrics.keyed_sums import KEY, SHARE, FromKeyedSums
from plframe_eval.uncertainty.delta.influence import Influence, Linearise
from plframe_eval.uncertainty.delta.of_sums import SumInfluence, gaps_of, usual_stake
from plframe_eval.uncertainty.delta.slopes import evaluated, slopes_of


def of_keyed_sums(survey: Survey, keys: KeyTable, name: str) -> Linearise:
    """`name` is free for a column of the rows."""
    recipe, terms = keys.recipe, keys.recipe.weighted_terms(keys.rows)
    gaps, cost_of_row = gaps_of(survey, recipe, keys.rows), usual_stake(survey, recipe, keys.rows)

    def linearise(found: Findings) -> Influence | None:
        if (cells := keys.cells(found)) is None:
            return None
        (table, locator), n_slices = cells, len(found.slices)
        slice_of = table[SLICE].cast(pl.Int64).to_numpy()
        total = np.bincount(slice_of, table[SHARE], n_slices)[slice_of]
        shares = table.select(recipe.blurred(pl.col(KEY)).alias(KEY), pl.col(*terms) / pl.Series(total))
        slopes = _slopes(recipe, shares, slice_of, n_slices)
        # A row also adds to the total, which takes from every share.
        centre = np.bincount(slice_of, np.sum([slopes[one] * shares[one].to_numpy() for one in terms], 0), n_slices)
        slopes[SHARE] -= centre[slice_of]
        parts = (term * pl.lit(pl.Series(slopes[one] / total)).gather(pl.col(name)) for one, term in terms.items())
        value, cost = evaluated([keys.value, cost_of_row], found.per_slice)[:, None]
        return SumInfluence(
            value, [reduce(add, parts)], np.array(False), *gaps(found), locators={name: locator}, cost_of_row=cost
        )

    return linearise


def _slopes(recipe: FromKeyedSums, shares: pl.DataFrame, slice_of: Array, n_slices: int) -> dict[str, Array]:
    """By key, the value's slope in each of the key's sums: that in each total, times the slope of the total's term."""
    terms: dict[str, pl.Expr] = {}

    def total(term: pl.Expr) -> pl.Expr:
        terms[name := f"total {len(terms)}"] = term
        return pl.col(name)

    formula = recipe.formula({name: pl.col(name) for name in shares.columns}, total)
    values = np.nan_to_num(evaluated(list(terms.values()), shares))
    totals = {name: np.bincount(slice_of, one, n_slices) for name, one in zip(terms, values, strict=True)}
    slopes = {name: np.zeros(shares.height) for name in shares.columns if name != KEY}
    for name, outer in slopes_of(formula, pl.DataFrame(totals), list(terms)).items():
        read = [one for one in slopes if one in terms[name].meta.root_names()]
        for one, inner in slopes_of(terms[name], shares, read).items():
            slopes[one] += np.nan_to_num(outer[slice_of] * inner)
    return slopes
