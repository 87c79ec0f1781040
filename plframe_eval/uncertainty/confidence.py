"""The arguments that ask for an interval, and the one place that chooses its method."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, Self, TypeAlias, get_args

import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.errors import InputError, keyword, require_choice, require_count, require_level, show, warn_unused
from plframe_eval.uncertainty.stand_ins import has_stand_ins

Method: TypeAlias = Literal["auto", "delong", "wilson", "delta", "bootstrap"]

FIELDS = {"lower": pl.Float64(), "upper": pl.Float64(), "method": pl.String(), "n_undefined": pl.Int64()}
"""What an interval or a band adds to a result."""

TITLES = {
    "delong": "DeLong's method",
    "delong-t": "DeLong's method with Student's t",
    "wilson": "Wilson's method",
    "delta": "the delta method",
    "ppi++": "the delta method with a stand-in's correction",
    "bootstrap": "a bootstrap",
    "strata": "the spread between strata",
    "out_of_fold": "the out-of-fold rows",
}
"""Each method that a result can name, as a sentence would."""
NO_METHOD = "none: "
"""In place of a method, this comes before the reason why none would be honest."""

# With fewer resamples, a tail of 5% holds none of them.
_LEAST_RESAMPLES = 20
# Each value keeps all its resamples. A million are good to a thousandth of an interval's width.
_MOST_RESAMPLES = 1_000_000
_USES = {
    "delta": "the library's metrics that need no slice in memory, and for bands",
    "delong": "the whole binary ROC AUC, without sample_weight=, cluster=, time= or within=",
    "wilson": (
        "one model's shares of rows, such as recall, and for bands, without sample_weight=, cluster=, time= or within="
    ),
}


@dataclass(frozen=True)
class Confidence:
    """The checked arguments of an interval. The defaults are those of the public functions."""

    level: float
    method: Method = "auto"
    n_resamples: int = 1000
    seed: int = 0

    @classmethod
    def of(cls, ci: object, method: Method, cluster: object, n_resamples: int, seed: int) -> Self:
        """Check the arguments of a call that gives an interval."""
        level = require_level(ci)
        require_choice("method", method, get_args(Method))
        require_count("n_resamples", n_resamples, least=_LEAST_RESAMPLES)
        if n_resamples > _MOST_RESAMPLES:
            raise InputError(
                f"{keyword('n_resamples', n_resamples)} is above the limit of {_MOST_RESAMPLES:,}. "
                "A few thousand are enough for most intervals."
            )
        require_count("seed", seed, least=0)
        if isinstance(cluster, list | tuple) and not cluster:
            raise InputError("cluster= names no column. Leave it out to resample rows.")
        return cls(level, method, int(n_resamples), int(seed))

    @classmethod
    def if_asked(
        cls, ci: object, method: Method, cluster: object, n_resamples: int, seed: int, time: object = None
    ) -> Self | None:
        """As `of`; None without `ci`, in which case the other arguments are refused or warned of."""
        if ci is not None:
            return cls.of(ci, method, cluster, n_resamples, seed)
        was_passed = {"cluster": cluster is not None, "time": time is not None, "method": method != "auto"}
        if argument := next(filter(was_passed.get, was_passed), None):
            raise InputError(
                f"{keyword(argument)} is for intervals, and none was asked for. Pass {keyword('ci', 0.95)} as well."
            )
        warn_unused(f"without {keyword('ci')}", n_resamples=n_resamples != cls.n_resamples, seed=seed != cls.seed)
        return None

    @property
    def tail(self) -> float:
        """The chance of a miss on each side."""
        return (1 - self.level) / 2

    @property
    def z(self) -> float:
        """The normal critical value: 1.96 at 95%."""
        return -NormalDist().inv_cdf(self.tail)

    def method_for(self, request: Request, subject: str, formula: Method | None, *, linear: bool) -> Method:
        """The best method for a metric or curve called `subject`, or the one that the call names if that applies.

        `formula` is the closed formula, if any, that the subject has for unweighted, independent rows. `linear` says
        that each row's influence on it is known, as the delta method needs.
        """
        is_plain = request.weight is None and not any(map(request.units.get, ["cluster", "time", "within"]))
        is_plain &= not has_stand_ins(request)
        fitting: list[Method] = ["delta", "bootstrap"] if linear else ["bootstrap"]
        if formula is not None and is_plain:
            fitting.insert(0, formula)
        if self.method == "auto":
            return fitting[0]
        if self.method != "delta" and has_stand_ins(request):
            raise InputError(
                f"method={show(self.method)} does not apply with proxy=, which needs the delta method. Leave it out."
            )
        if self.method not in fitting:
            raise InputError(
                f"method={show(self.method)} does not apply to {show(subject)} here; "
                f"it is for {_USES[self.method]}. Leave method= out to get {show(fitting[0])}."
            )
        return self.method

    def named(self, method: pl.Expr, reason: pl.Expr) -> pl.Expr:
        """The `method` column of a result. Under "auto", a `reason` for having no bounds takes the method's place."""
        return pl.coalesce(NO_METHOD + reason, method) if self.method == "auto" else method
