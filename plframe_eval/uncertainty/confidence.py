"""The arguments that ask for an interval."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, keyword, require_choice, require_count, require_level, show, warn_unused

Method: TypeAlias = Literal["auto", "delong", "wilson", "delta", "bootstrap"]

FIELDS = {"lower": pl.Float64(), "upper": pl.Float64(), "method": pl.String(), "n_undefined": pl.Int64()}
"""What an interval or a band adds to a result."""

TITLES = {
    "delong": "DeLong's method",
    "delong-t": "DeLong's method with Student's t",
    "wilson": "Wilson's method",
    "delta": "the delta method",
    "bootstrap": "a bootstrap",
    "strata": "the spread between strata",
    "out_of_fold": "the out-of-fold rows",
}
"""Each method that a result can name, as a sentence would."""
NO_METHOD = "none: "
"""In place of a method, this comes before the reason why none would be honest."""
NO_SPREAD = "the sample shows no spread"
ONE_OF_A_CLASS = "fewer than 2 rows of a class"
LEAST_UNITS = 5
ROUNDING = 1e-12

_USES = {
    "delta": "the library's metrics that need no slice in memory, and for bands",
    "delong": "the whole binary ROC AUC, without sample_weight= or cluster=",
    "wilson": "one model's shares of rows, such as recall, and for bands, without sample_weight= or cluster=",
}


@dataclass(frozen=True)
class Confidence:
    """The checked arguments of an interval."""

    caller: str
    level: float
    method: Method
    clustered: bool
    n_resamples: int
    seed: int

    @classmethod
    def of(cls, caller: str, ci: object, method: Method, cluster: object, n_resamples: int, seed: int) -> Self:
        level = require_level(caller, ci)
        require_choice(caller, "method", method, get_args(Method))
        require_count(caller, "n_resamples", n_resamples, least=20)
        require_count(caller, "seed", seed, least=0)
        if isinstance(cluster, list | tuple) and not cluster:
            raise InputError(f"{caller}: cluster= names no column. Leave it out to resample rows.")
        return cls(caller, level, method, cluster is not None, int(n_resamples), int(seed))

    @classmethod
    def if_asked(
        cls, caller: str, ci: object, method: Method, cluster: object, n_resamples: int, seed: int
    ) -> Self | None:
        if ci is not None:
            return cls.of(caller, ci, method, cluster, n_resamples, seed)
        if cluster is not None or method != "auto":
            argument = "method" if cluster is None else "cluster"
            raise InputError(
                f"{caller}: {keyword(argument)} is for intervals, and none was asked for. "
                f"Pass {keyword('ci', 0.95)} as well."
            )
        warn_unused(caller, f"without {keyword('ci')}", n_resamples=n_resamples != 1000, seed=seed != 0)
        return None

    @property
    def tail(self) -> float:
        """The chance left on each side."""
        return (1 - self.level) / 2

    @property
    def z(self) -> float:
        return -NormalDist().inv_cdf(self.tail)

    def method_for(self, subject: str, formula: Method | None, *, weighted: bool, linear: bool) -> Method:
        """The method for a subject that has this `formula` on plain rows or none, and may be `linear` in its rows."""
        formulas = [] if formula is None or weighted or self.clustered else [formula]
        fitting: list[Method] = [*formulas, "delta", "bootstrap"] if linear else [*formulas, "bootstrap"]
        if self.method == "auto":
            return fitting[0]
        if self.method not in fitting:
            raise InputError(
                f"{self.caller}: method={show(self.method)} does not apply to {show(subject)} here; "
                f"it is for {_USES[self.method]}. Leave method= out to get {show(fitting[0])}."
            )
        return self.method

    def named(self, method: str, reason: pl.Expr) -> pl.Expr:
        """The `method` column. Under "auto", a `reason` for having no bounds takes the method's place."""
        return pl.coalesce(NO_METHOD + reason, pl.lit(method)) if self.method == "auto" else pl.lit(method)
