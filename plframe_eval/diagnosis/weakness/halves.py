"""The rows in two random halves: one to search, and one on which to measure what was found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import polars as pl

from plframe_eval.diagnosis.scored import Scored, one_draw
from plframe_eval.diagnosis.weakness.contrasts import against_rest, excess_p_value, p_value
from plframe_eval.diagnosis.weakness.excess import Excess, Fault, excess_of
from plframe_eval.engine.checksums import row_hashes
from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request, Resources
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.totals import Totals
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Columns
from plframe_eval.metrics.declaration import Metric, require_direction, shared_options
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.delta_method import Delta

# A sample of a half has at most this many rows and values.
_MOST_ROWS, _MOST_VALUES = 2**18, 2**22
_EVERY_ROW = Totals({}, [pl.all()], [pl.all()])
MEASURED = pl.Schema(
    {"n": pl.Int64, "rest": pl.Int64, "fault": pl.String}
    | dict.fromkeys(["value", "rest_value", "difference", "lower", "upper", "excess", "p_value"], pl.Float64)
)


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows in memory, with their excess loss if the predictions allow one."""

    rows: pl.DataFrame
    excess: Excess | None


@dataclass(frozen=True, eq=False)
class Halves:
    """`given` is sliced by the rows' numbers, the columns to search and any time, which makes them working columns."""

    given: Request
    query: pl.LazyFrame
    resources: Resources
    options: Mapping[str, Any]
    confidence: Confidence
    height: int
    has_time: bool

    @classmethod
    def of(cls, given: Request, options: Mapping[str, Any], confidence: Confidence, *, has_time: bool = False) -> Self:
        query = one_draw(given, given.resources.spill_dir)
        resources = given.resources if query is given.query else replace(given.resources, client=None)
        halves = cls(given, query, resources, options, confidence, 0, has_time)
        request = halves._request(query)
        halves._measure(Measures(request, options), request)
        found = request.survey.run(request.start())  # It checks every row, sampled or not.
        return replace(halves, height=int(found.overall(found.size)))

    @classmethod
    def of_scored(
        cls, scored: Scored, columns: Sequence[pl.Expr], metric: Metric, options: Mapping[str, Any], ci: float
    ) -> Self:
        """The halves of a report's rows of one model, to be told apart by these `columns`."""
        reading, cluster, time = scored.reading, scored.intervals.get("cluster"), list(scored.timed.values())
        keys = [column.alias(str(at)) for at, column in enumerate([pl.col("row"), *columns, *time])]
        request = Request.of(
            scored.query.with_row_index("row"),
            scored.truth,
            scored.scores,
            reading.get("sample_weight"),
            reading.get("missing", "raise"),
            Resources(reading.get("memory_limit"), reading.get("spill_dir"), reading.get("client")),
            keys,
            metrics=[metric],
            query=scored.carried.get("query") if metric.per_query else None,
            cluster=cluster,
        )
        confidence = Confidence.of(ci, "auto", cluster, 1000, scored.intervals.get("seed", 0))
        return cls.of(request, {**options, "pos_label": reading.get("pos_label")}, confidence, has_time=bool(time))

    @property
    def over(self) -> list[str]:
        """The working names of the columns to search."""
        keys = list(self.given.by)
        return keys[1 : len(keys) - self.has_time]

    @property
    def sign(self) -> int:
        """1 if a higher value of the metric is worse, and otherwise -1."""
        return -1 if require_direction(self.given.metrics[0]) else 1

    def rows(self, half: Literal["searched", "measured", "both"]) -> pl.LazyFrame:
        if half == "both":
            return self.query
        return self.query.filter(self._is_searched if half == "searched" else ~self._is_searched)

    def sample(self, half: Literal["searched", "measured", "both"]) -> Sample:
        """As many of the half's rows or lists as may be held."""
        (scores,) = self.given.models.values()
        width = len(self.over) + (len(scores) if isinstance(scores, Mapping) else 0)
        share = min(_MOST_ROWS, _MOST_VALUES // width) / max(self.height / (1 if half == "both" else 2), 1)
        is_sampled = self._draw(self.given.units["query"], 1) <= pl.lit(min(int(share * 2**64), 2**64 - 1), pl.UInt64)
        rows = self._collected(self.rows(half).filter(is_sampled)).sort(self._row)
        return Sample(rows, excess_of(self._request(rows), self.options, lambda: self._row_losses(rows)))

    def losses(self, rows: pl.DataFrame, names: Sequence[str]) -> tuple[pl.DataFrame, Array]:
        """The rows, or one for each list, and how far each makes the metric worse. `names` are the user's."""
        if not (lists := self.given.units["query"]):
            return rows, self._row_losses(rows)
        for name, working in zip(names, self.over, strict=True):
            if rows.n_unique([*lists, working]) > rows.n_unique(lists):
                raise InputError(
                    f"top-k metrics score whole lists, so {show(name)} must be the same in all "
                    "rows of a query. Search columns that describe the user or the query."
                )
        return rows.unique(lists, keep="first").sort(lists, nulls_last=True), self.sign * self._own_values(rows, lists)

    def measured(self, rows: pl.LazyFrame, sample: Sample, condition: pl.Expr, fault: Fault | None) -> pl.DataFrame:
        """A row of `MEASURED` for the slice of these rows and of their sample; or none, if a side has no rows.

        `p_value` is that of a weak slice: one that has any `fault`, and is worse than the rest by the metric.
        """
        given, inside, level = self.given, condition.fill_null(False), self.confidence.level
        options = shared_options(given.metrics, by_class=given.by_class, **self.options) | vars(self.resources)
        options |= {"sample_weight": given.weight, "missing": given.missing, "seed": self.confidence.seed}
        options |= {"query": given.named(given.units["query"]) or None, **self._dependence}
        gap = against_rest(rows, given.truth, given.models, inside, metrics=given.metrics, ci=level, **options)
        if gap is None:
            return MEASURED.to_frame()
        p_worse, excess = p_value(gap, "difference", self.sign, level), None
        p_values = [p_worse]
        if sample.excess is not None and fault in sample.excess.faults:
            assert fault is not None
            intervals = self._dependence | {"memory_limit": self.resources.memory_limit}
            excess, p_excess = excess_p_value(sample.rows, sample.excess, inside, fault, level, intervals)
            # Where the metric judges probabilities, showing them wrong shows that it could be better.
            is_worse = fault == "more loss" or self.sign * (gap["difference"] or 0) > 0
            p_values = [p_excess] if given.metrics[0].takes == "probability" and is_worse else [p_excess, p_worse]
        return pl.DataFrame([gap | {"fault": fault, "excess": excess, "p_value": max(p_values)}], MEASURED)

    @property
    def _dependence(self) -> dict[str, Any]:
        """The options of an interval that say which rows move together."""
        time = {"time": pl.col(list(self.given.by)[-1])} if self.has_time else {}
        return {"cluster": self.given.named(self.given.units["cluster"]) or None, **time}

    def _row_losses(self, rows: pl.DataFrame) -> Array:
        if (influence := self._influence(rows)) is None:
            return self.sign * self._own_values(rows, [self._row])
        return (self.sign * influence.fill_nan(0).fill_null(0)).to_numpy()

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
        return Request.of(rows, *columns, resources, by, given.metrics, **units)

    def _measure(self, plan: Measures, request: Request) -> Measure:
        return plan.add(next(iter(request.models)), request.metrics[0])

    def _collected(self, query: pl.LazyFrame) -> pl.DataFrame:
        """The query's rows, read where the call's work runs."""
        rows: pl.DataFrame = (
            replace(self.given, query=query, resources=self.resources).start().summarise([_EVERY_ROW])[0]
        )
        return rows

    def _influence(self, rows: pl.DataFrame) -> pl.Series | None:
        """Each row's influence on the metric, where its recipe tells that."""
        request = self._request(rows)
        plan = Measures(request, self.options)
        measure, delta = self._measure(plan, request), Delta(request, plan, self.confidence)
        if not delta.want(measure):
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
                f"the search needs each row's part in {show(measure.metric.name)}, which has no "
                'value for a single row. Use a metric such as "log_loss", "roc_auc" or "mae".'
            )
        mean = (weight * value).sum() / weight.filter(value.is_not_null()).sum()
        return table.select((weight * (value - mean)).fill_nan(0).fill_null(0)).to_series().to_numpy()
