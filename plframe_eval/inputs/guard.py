"""Checks that run inside a lazy query and still raise `InputError`."""

from collections.abc import Callable, Mapping, Sequence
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


def guarded(result: pl.Expr, failed: pl.Expr, message: Callable[..., str], **evidence: pl.Expr) -> pl.Expr:
    """`result`, unless `failed` is true for some group; then raise `message(**evidence)` for the first such group."""
    return pl.when(all_pass([Check(failed, message, evidence)])).then(result)


def all_pass(checks: Sequence[Check]) -> pl.Expr:
    """True for each group, or the error of the first check that fails.

    Python sees a few aggregates per group and never the rows. The result must depend on this, outermost, or Polars
    drops the check.
    """

    def raise_first(findings: pl.Series) -> pl.Series:
        table = findings.struct.unnest()
        for position, check in enumerate(checks):
            evidence = pl.DataFrame({name: table[f"{position} {name}"] for name in check.evidence})
            failed = evidence.select(check.failed).to_series() if check.of_evidence else table[f"{position}"]
            if failed.any():
                raise InputError(check.message(**{one.name: one.filter(failed)[0] for one in evidence}))
        return pl.repeat(True, len(findings), eager=True)

    fields = [check.failed.alias(f"{position}") for position, check in enumerate(checks) if not check.of_evidence]
    for position, check in enumerate(checks):
        fields += [value.alias(f"{position} {name}") for name, value in check.evidence.items()]
    return pl.struct(fields).map_batches(raise_first, pl.Boolean, is_elementwise=True)


def with_dtypes(build: Callable[..., pl.Expr], *columns: pl.Expr) -> pl.Expr:
    """The expression `build(*dtypes)`, built when the query is planned and the columns' types are known."""
    return pl.pipe_with_dtype(list(columns), lambda typed: build(*(dtype for _, dtype in typed)))
