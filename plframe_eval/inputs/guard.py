"""Checks that run inside a lazy query and still raise `InputError`, and expressions that depend on a column's type.

A check reduces the rows to a few aggregates, which pass through a Python callback that raises. So Python sees a few
values per group and never the rows. The query's result must depend on that callback, or Polars drops it.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import polars as pl

from plframe_eval.errors import InputError, in_this_call, opening, opening_with
from plframe_eval.inputs.frames import selected
from plframe_eval.inputs.reducer import OnePass, columns_read


@dataclass(frozen=True, eq=False)
class Check:
    """Where the aggregate `failed` is true, the error is `message(**evidence)`. A null passes."""

    failed: pl.Expr | Callable[..., pl.Expr]
    """As a function of the evidence, it spares an eager query from computing that twice."""
    message: Callable[..., str]
    evidence: Mapping[str, pl.Expr]
    """The aggregates whose values the message shows."""
    subject: str = field(default_factory=opening)
    """What the error opens with: the call and the metric that were being planned when the check was made."""
    screen: Callable[[], pl.Expr] | None = None
    """Makes the `suspect`, if there is one that costs less than the flag."""

    @property
    def aggregates(self) -> list[pl.Expr]:
        """All that it reads."""
        return [*([self.failed] if isinstance(self.failed, pl.Expr) else []), *self.evidence.values()]

    @cached_property
    def flag(self) -> pl.Expr:
        """`failed` as an aggregate."""
        return self.failed if isinstance(self.failed, pl.Expr) else self.failed(**self.evidence)

    @cached_property
    def suspect(self) -> pl.Expr:
        """An aggregate that is true wherever the check fails, and rarely elsewhere.

        Whoever can read the rows again needs the flag and the evidence only if it is true.
        """
        return self.flag if self.screen is None else self.screen()


def finite(value: pl.Expr, message: str) -> Check:
    """Fails where the aggregate is infinite or NaN."""
    return Check(lambda value: ~value.is_finite(), lambda value: message, {"value": value})


def guarded(result: pl.Expr, failed: pl.Expr, message: Callable[..., str], **evidence: pl.Expr) -> pl.Expr:
    """`result`, unless `failed` is true for some group; then raise `message(**evidence)` for the first such group."""
    return if_all_pass([Check(failed, message, evidence)], result)


def if_all_pass(checks: Sequence[Check], result: pl.Expr) -> pl.Expr:
    """`result`, or the error of the first check that fails."""
    if any(result is aggregate for check in checks for aggregate in check.evidence.values()):
        return _checked_once(checks, result)
    return pl.when(all_pass(checks)).then(result)


def all_pass(checks: Sequence[Check]) -> pl.Expr:
    """True for each group, or the error of the first check that fails. The result must depend on this, outermost."""
    return _checked_once(checks, pl.lit(True)) if checks else pl.lit(True)


def in_one_pass(recorder: OnePass, checks: Sequence[Check], formula: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The formula's value, or the error of the first check that fails. They read the recorder's totals.

    Each aggregate is mentioned once. Polars would compute it at each mention or, in a lazy query, broadcast it to all
    the rows in a pass of its own.
    """
    # The value comes first: its arithmetic hides the wait for memory, and the checks find the rows in the cache.
    totals = recorder.aggregates([formula, *(aggregate for check in checks for aggregate in check.aggregates)])
    flags = [check.flag for check in checks if set(columns_read(check.aggregates)) - set(recorder.tallies)]
    flags += [pl.col(tally) > 0 for tally in recorder.tallies]
    return _callback(pl.struct(totals), checks, flags, formula, dtype)


def failures(checks: Sequence[Check], totals: pl.DataFrame) -> pl.DataFrame:
    """Whether each check fails in each row of `totals`, whose columns its aggregates stand for."""
    return selected(totals, [check.flag.alias(str(at)) for at, check in enumerate(checks)])


def raise_first(checks: Sequence[Check], totals: pl.DataFrame) -> None:
    """Raise the error of the first check that fails in a row of `totals`."""
    for check, failed in zip(checks, failures(checks, totals), strict=True):
        if failed.any():
            evidence = {
                name: totals.select(aggregate).to_series().filter(failed)[0]
                for name, aggregate in check.evidence.items()
            }
            with opening_with(check.subject):
                raise InputError(check.message(**evidence))


def with_dtypes(build: Callable[..., pl.Expr], *columns: pl.Expr) -> pl.Expr:
    """The expression `build(*dtypes)`, built when the query is planned and the columns' types are known."""
    return pl.pipe_with_dtype(list(columns), _BuiltOnce(in_this_call(build)))


def _checked_once(checks: Sequence[Check], result: pl.Expr) -> pl.Expr:
    """Run the checks, and give the `result`, which is a constant or among their evidence."""
    # Polars would compute an aggregate at each mention, so equal ones share a field.
    fields: dict[Hashable, pl.Expr] = {}

    def as_field(aggregate: pl.Expr) -> pl.Expr:
        return pl.col(fields.setdefault(aggregate.meta, aggregate.alias(str(len(fields)))).meta.output_name())

    def of_fields(check: Check) -> Check:
        failed = as_field(check.failed) if isinstance(check.failed, pl.Expr) else check.failed
        evidence = {name: as_field(aggregate) for name, aggregate in check.evidence.items()}
        return replace(check, failed=failed, evidence=evidence)

    checks = list(map(of_fields, checks))
    value = as_field(result)
    return _callback(pl.struct(fields.values()), checks, [check.flag for check in checks], value, pl.dtype_of(result))


def _callback(
    totals: pl.Expr,
    checks: Sequence[Check],
    flags: Sequence[pl.Expr],
    value: pl.Expr,
    dtype: pl.DataType | pl.DataTypeExpr,
) -> pl.Expr:
    """The `value` of the fields of the struct `totals`, computed in Python, which raises if a check of them fails.

    No check can fail unless one of the `flags` is true.
    """
    wanted = [value.alias("value"), pl.any_horizontal(flags or False).alias("failed")]

    def compute(structs: pl.Series) -> pl.Series:
        table = structs.struct.unnest()
        values, failed = selected(table, wanted)
        if failed.any():
            raise_first(checks, table)
        return values

    return totals.map_batches(compute, dtype, is_elementwise=True)


class _BuiltOnce:
    """Keeps the expression for the last types, since Polars asks for it each time that it plans."""

    def __init__(self, build: Callable[..., pl.Expr]) -> None:
        self._build = lru_cache(1)(build)

    def __call__(self, typed: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        return self._build(*(dtype for _, dtype in typed))

    def __reduce__(self) -> tuple[type[Self], tuple[Callable[..., pl.Expr]]]:
        # The cache cannot be pickled, so a copy starts without it.
        return type(self), (self._build.__wrapped__,)
