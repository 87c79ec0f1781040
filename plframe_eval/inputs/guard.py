"""Checks that run inside a lazy query and still raise `InputError`."""

from collections.abc import Callable
from typing import Any

import polars as pl

from plframe_eval.errors import InputError


def guarded(result: pl.Expr, failed: pl.Expr, message: Callable[..., str], **evidence: pl.Expr) -> pl.Expr:
    """`result`, unless `failed` is true for some group; then raise `message(**evidence)` for the first such group.

    `failed` and the evidence are aggregates, so Python sees a few values per group and never the rows. Apply this
    outermost: Polars drops a check that the result does not depend on. A null `failed` passes.
    """

    def check(findings: pl.Series) -> pl.Series:
        passed = ~findings.struct.field("failed").fill_null(False)
        if not passed.all():
            first: dict[str, Any] = findings.filter(~passed)[0]
            raise InputError(message(**{name: first[name] for name in evidence}))
        return passed

    findings = pl.struct(failed.alias("failed"), *(value.alias(name) for name, value in evidence.items()))
    passed = findings.map_batches(check, pl.Boolean, is_elementwise=True)
    return pl.when(passed).then(result)


def with_dtypes(build: Callable[..., pl.Expr], *columns: pl.Expr) -> pl.Expr:
    """The expression `build(*dtypes)`, built when the query is planned and the columns' types are known."""
    return pl.pipe_with_dtype(list(columns), lambda typed: build(*(dtype for _, dtype in typed)))
