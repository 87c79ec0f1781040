"""Checks that run inside a lazy query and still raise `InputError`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

import polars as pl

from plframe_eval.errors import InputError, in_this_call, opening, opening_with
from plframe_eval.inputs.frames import selected


@dataclass(frozen=True, eq=False)
class Check:
    """Where the aggregate `failed` is true, the error is `message(**evidence)`. A null passes."""

    failed: pl.Expr | Callable[..., pl.Expr]
    """As a function of the evidence, it spares an eager query from computing that twice."""
    message: Callable[..., str]
    evidence: Mapping[str, pl.Expr]
    subject: str = field(default_factory=opening)
    """What the error opens with: the call and the metric that were being planned when the check was made."""

    @cached_property
    def flag(self) -> pl.Expr:
        """`failed` as an aggregate."""
        return self.failed if isinstance(self.failed, pl.Expr) else self.failed(**self.evidence)


def finite(value: pl.Expr, message: str) -> Check:
    """Fails where the aggregate is infinite or NaN."""
    return Check(lambda value: ~value.is_finite(), lambda value: message, {"value": value})


def failures(checks: Sequence[Check], totals: pl.DataFrame) -> pl.DataFrame:
    """Whether each check fails in each row of `totals`, whose columns its aggregates stand for."""
    return selected(totals, [check.flag.alias(str(at)) for at, check in enumerate(checks)])


def raise_first(checks: Sequence[Check], totals: pl.DataFrame) -> None:
    """Raise the error of the first check that fails in a row of `totals`."""
    for check, failed in zip(checks, failures(checks, totals), strict=True):
        if failed.any():
            evidence = {name: totals.select(one).to_series().filter(failed)[0] for name, one in check.evidence.items()}
            with opening_with(check.subject):
                raise InputError(check.message(**evidence))


def of_aggregates(aggregates: Sequence[pl.Expr], checks: Sequence[Check], formula: pl.Expr) -> pl.Expr:
    """The formula's value, or the error of the first check that fails. They read the aggregates as named columns.

    Each aggregate is mentioned once. Polars would compute it at each mention or, in a lazy query, spread it over
    all the rows in a pass of its own. Python sees a few aggregates per group and never the rows.
    """

    wanted = [formula.alias("value"), pl.any_horizontal(False, *(check.flag for check in checks)).alias("failed")]

    def compute(findings: pl.Series) -> pl.Series:
        value, failed = selected(findings.struct.unnest(), wanted)
        if failed.any():
            raise_first(checks, findings.struct.unnest())
        return value

    def build(fields: pl.Struct) -> pl.Expr:
        (dtype,) = pl.LazyFrame(schema=fields.to_schema()).select(formula).collect_schema().dtypes()
        return pl.struct(aggregates).map_batches(compute, dtype, is_elementwise=True)

    return with_dtypes(build, pl.struct(aggregates))


def guarded(result: pl.Expr, failed: pl.Expr, message: Callable[..., str], **evidence: pl.Expr) -> pl.Expr:
    """`result`, unless `failed` is true for some group; then raise `message(**evidence)` for the first such group."""
    return if_all_pass([Check(failed, message, evidence)], result)


def all_pass(checks: Sequence[Check]) -> pl.Expr:
    """True for each group, or the error of the first check that fails.

    Python sees a few aggregates per group and never the rows. The result must depend on this, outermost, or Polars
    drops the check.
    """
    return _checking(checks, None) if checks else pl.lit(True)


def if_all_pass(checks: Sequence[Check], result: pl.Expr) -> pl.Expr:
    """`result`, or the error of the first check that fails."""
    if any(result is one for check in checks for one in check.evidence.values()):
        return _checking(checks, result)
    return pl.when(all_pass(checks)).then(result)


def _checking(checks: Sequence[Check], result: pl.Expr | None) -> pl.Expr:
    """Runs the checks, and gives True or the `result` that is among their evidence."""
    # Polars would compute an aggregate at each mention, so equal ones share a field.
    fields: dict[Hashable, tuple[str, pl.Expr]] = {}

    def column(aggregate: pl.Expr) -> pl.Expr:
        return pl.col(fields.setdefault(aggregate.meta, (str(len(fields)), aggregate))[0])

    def of_columns(check: Check) -> Check:
        failed = column(check.failed) if isinstance(check.failed, pl.Expr) else check.failed
        return Check(failed, check.message, {name: column(one) for name, one in check.evidence.items()}, check.subject)

    noted = list(map(of_columns, checks))
    given = None if result is None else column(result).meta.output_name()

    def compute(findings: pl.Series) -> pl.Series:
        totals = findings.struct.unnest()
        raise_first(noted, totals)
        return pl.repeat(True, len(findings), eager=True) if given is None else totals[given]

    findings = pl.struct(aggregate.alias(name) for name, aggregate in fields.values())
    return findings.map_batches(compute, pl.Boolean if result is None else pl.dtype_of(result), is_elementwise=True)


def with_dtypes(build: Callable[..., pl.Expr], *columns: pl.Expr) -> pl.Expr:
    """The expression `build(*dtypes)`, built when the query is planned and the columns' types are known."""
    return pl.pipe_with_dtype(list(columns), _BuiltOnce(in_this_call(build)))


class _BuiltOnce:
    """Keeps the expression for the last types, since Polars asks for it each time that it plans."""

    def __init__(self, build: Callable[..., pl.Expr]) -> None:
        self._build = lru_cache(1)(build)

    def __call__(self, typed: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        return self._build(*(dtype for _, dtype in typed))

    def __reduce__(self) -> tuple[type[Self], tuple[Callable[..., pl.Expr]]]:
        return type(self), (self._build.__wrapped__,)
