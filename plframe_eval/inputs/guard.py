"""Checks that run inside a lazy query and still raise `InputError`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from plframe_eval.errors import InputError


@dataclass(frozen=True, eq=False)
class Check:
    """Where the aggregate `failed` is true, the error is `message(**evidence)`. A null passes."""

    failed: pl.Expr
    message: Callable[..., str]
    evidence: Mapping[str, pl.Expr]
    of_evidence: bool = False
    """Whether `failed` reads the evidence as columns. An eager query then computes that once, and not twice."""


def finite(value: pl.Expr, message: str) -> Check:
    """Fails where the aggregate is infinite or NaN."""
    return Check(~pl.col("value").is_finite(), lambda value: message, {"value": value}, of_evidence=True)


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
    fields: dict[Hashable, tuple[int, pl.Expr]] = {}

    def place(aggregate: pl.Expr) -> int:
        return fields.setdefault(aggregate.meta, (len(fields), aggregate))[0]

    flags = [None if check.of_evidence else place(check.failed) for check in checks]
    places = [{name: place(one) for name, one in check.evidence.items()} for check in checks]
    given = None if result is None else place(result)

    def raise_first(findings: pl.Series) -> pl.Series:
        columns = findings.struct.unnest().get_columns()
        for check, flag, named in zip(checks, flags, places, strict=True):
            evidence = {name: columns[at] for name, at in named.items()}
            failed = pl.DataFrame(evidence).select(check.failed).to_series() if flag is None else columns[flag]
            if failed.any():
                raise InputError(check.message(**{name: one.filter(failed)[0] for name, one in evidence.items()}))
        return pl.repeat(True, len(findings), eager=True) if given is None else columns[given]

    findings = pl.struct(aggregate.alias(str(at)) for at, aggregate in fields.values())
    return findings.map_batches(raise_first, pl.Boolean if result is None else pl.dtype_of(result), is_elementwise=True)


def with_dtypes(build: Callable[..., pl.Expr], *columns: pl.Expr) -> pl.Expr:
    """The expression `build(*dtypes)`, built when the query is planned and the columns' types are known."""
    return pl.pipe_with_dtype(list(columns), lambda typed: build(*(dtype for _, dtype in typed)))
