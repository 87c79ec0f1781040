"""The rows in two random halves: one to search, and one on which to measure what was found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from plframe_eval.diagnosis.gaps import gaps_of
from plframe_eval.diagnosis.scored import one_draw
from plframe_eval.engine.checksums import row_hashes
from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request, Resources, starter
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.totals import Totals
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Columns
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.estimates import Delta

# The search holds a sample of its half, of at most this many rows and values.
_MOST_ROWS, _MOST_VALUES = 2**18, 2**22
_EVERY_ROW = Totals({}, [pl.all()], [pl.all()])


@dataclass(frozen=True, eq=False)
class Halves:
    """`given` is sliced by the rows' numbers and then by the columns to search, which makes them working columns."""

    given: Request
    query: pl.LazyFrame
    resources: Resources
    options: Mapping[str, Any]
    confidence: Confidence

    @classmethod
    def of(cls, given: Request, options: Mapping[str, Any], confidence: Confidence) -> Self:
        query = one_draw(given, given.resources.spill_dir)
        resources = given.resources if query is given.query else replace(given.resources, client=None)
        return cls(given, query, resources, options, confidence)

    @property
    def over(self) -> list[str]:
        """The working names of the columns to search."""
        return list(self.given.by)[1:]

    def searched(self, names: Sequence[str]) -> tuple[pl.DataFrame, Array]:
        """A sample of the first half's rows or lists, and how far each raises the metric. `names` are the user's."""
        request = self._request(self.query)
        self._measure(Measures(request, self.options), request)
        found = request.survey.run(request.start())  # It checks every row, sampled or not.
        share = min(_MOST_ROWS, _MOST_VALUES // len(self.over)) / max(found.overall(found.size) / 2, 1)
        lists = self.given.units["query"]
        is_sampled = self._draw(lists, 1) <= pl.lit(min(int(share * 2**64), 2**64 - 1), pl.UInt64)
        rows = self._collected(self.query.filter(self._is_searched & is_sampled)).sort(self._row)
        if not lists and (influence := self._influence(rows)) is not None:
            return rows, influence.fill_nan(0).fill_null(0).to_numpy()
        units = lists or [self._row]
        for name, working in zip(names, self.over, strict=True) if lists else ():
            if rows.n_unique([*lists, working]) > rows.n_unique(lists):
                raise InputError(
                    f"{self.given.caller}: top-k metrics score whole lists, so {show(name)} must be the same in all "
                    "rows of a query. Search columns that describe the user or the query."
                )
        return rows.unique(units, keep="first").sort(units, nulls_last=True), self._own_values(rows, units)

    def measured(self, condition: pl.Expr) -> pl.DataFrame:
        """In the second half: `n, rest, value, rest_value, difference, lower, upper`. No row if a side has none."""
        request = self._request(self.query.filter(~self._is_searched), condition.fill_null(False).alias("inside"))
        table = gaps_of(request, self.options, self.confidence, None).lazy().collect()
        both = table.filter("inside").join(table.filter(~pl.col("inside")), how="cross", suffix=" rest")
        # The larger side was the reference, whose own gap is 0.
        return both.select(
            "n",
            "value",
            rest="n rest",
            rest_value="value rest",
            difference=pl.col("difference") - pl.col("difference rest"),
            lower=pl.col("lower") - pl.col("upper rest"),
            upper=pl.col("upper") - pl.col("lower rest"),
        )

    @property
    def _row(self) -> str:
        return next(iter(self.given.by))

    @property
    def _is_searched(self) -> pl.Expr:
        return self._draw(self.given.units["cluster"] or self.given.units["query"], 0) < pl.lit(2**63, pl.UInt64)

    def _draw(self, keys: Sequence[str], stream: int) -> pl.Expr:
        """A random UInt64 for each value of the keys, or without keys for each row."""
        return row_hashes(*keys or [self._row]).hash((2 * self.confidence.seed + stream) % 2**64)

    def _request(self, rows: pl.LazyFrame | pl.DataFrame, by: Columns | None = None) -> Request:
        """The call's request for some of its rows."""
        given = self.given
        resources = self.resources if isinstance(rows, pl.LazyFrame) else replace(self.resources, client=None)
        units: dict[str, Any] = {argument: given.named(keys) or None for argument, keys in given.units.items()}
        columns = given.truth, given.models, given.weight, given.missing
        return Request.of(given.caller, rows, *columns, resources, by, given.metrics, **units)

    def _measure(self, plan: Measures, request: Request) -> Measure:
        return plan.add(next(iter(request.models)), request.metrics[0])

    def _collected(self, query: pl.LazyFrame) -> pl.DataFrame:
        """The query's rows, read where the call's work runs."""
        rows: pl.DataFrame = starter(self.given.caller, query, self.resources, is_lazy=True)().summarise([_EVERY_ROW])[
            0
        ]
        return rows

    def _influence(self, rows: pl.DataFrame) -> pl.Series | None:
        """Each row's influence on the metric, where its recipe tells that."""
        request = self._request(rows)
        plan = Measures(request, self.options)
        measure, delta = self._measure(plan, request), Delta(request, plan, self.confidence)
        if delta.want(measure) is None:
            return None
        return delta.of_rows(plan.complete(request.survey.run(request.start())), measure, request.query.collect())

    def _own_values(self, rows: pl.DataFrame, units: Sequence[str]) -> Array:
        """In the order of their keys, the metric of each unit on its own less their mean, times the unit's weight."""
        request = self._request(rows, [pl.col(unit).name.suffix(" key") for unit in units])
        plan = Measures(request, self.options)
        measure = self._measure(plan, request)
        weight = pl.lit(1.0) if request.weight is None else request.survey.recorder.max(request.weight)
        request.survey.want(weight)
        table = plan.complete(request.survey.run(request.start())).select(value=measure.value, weight=weight)
        value, weight = pl.col("value"), pl.col("weight").cast(pl.Float64).fill_nan(None)
        if table.height and table["value"].is_null().all() and not measure.metric.per_query:
            raise InputError(
                f"{request.caller}: the search needs each row's part in {show(measure.metric.name)}, which has no "
                'value for a single row. Use a metric such as "log_loss", "roc_auc" or "mae".'
            )
        mean = (weight * value).sum() / weight.filter(value.is_not_null()).sum()
        return table.select((weight * (value - mean)).fill_nan(0).fill_null(0)).to_series().to_numpy()
