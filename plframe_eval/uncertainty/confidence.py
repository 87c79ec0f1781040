"""The arguments that ask for an interval."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self, TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, keyword, require_choice, require_count, require_level, show, warn_unused

Method: TypeAlias = Literal["auto", "delong", "wilson", "bootstrap"]

FIELDS = {"lower": pl.Float64(), "upper": pl.Float64(), "method": pl.String(), "n_undefined": pl.Int64()}
"""What an interval or a band adds to a result."""

_USES = {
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

    def method_for(self, subject: str, formula: Method | None, *, weighted: bool) -> Method:
        """The method to use for a subject that, on plain rows, has this `formula` or none."""
        usual = "bootstrap" if formula is None or weighted or self.clustered else formula
        if self.method == "auto":
            return usual
        if self.method not in (usual, "bootstrap"):
            raise InputError(
                f"{self.caller}: method={show(self.method)} does not apply to {show(subject)} here; "
                f"it is for {_USES[self.method]}. Leave method= out to get {show(usual)}."
            )
        return self.method
