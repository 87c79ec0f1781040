"""The bases of the models that hold others, and of what they fit."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import polars as pl

from plframe_eval.errors import concerning, require_choice
from plframe_eval.inputs.columns import as_expr
from plframe_eval.models.adapter import as_given, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs, joint
from plframe_eval.models.learner import F, Learner, Output, require_params
from plframe_eval.models.predictor import PREDICTION, Predictor
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import Shortage, combined
from plframe_eval.validation.jobs import require_jobs
from plframe_eval.validation.nesting import recur
from plframe_eval.validation.wrappers.scraps import past_scraps

Inner: TypeAlias = Literal["cv", "dev"]


class Wrapper(Learner[F]):
    """A model that tries the models in `_held` on inner splits. Every hook but `_fit` follows from that list.

    A subclass is a dataclass with the three options below. It extends a hook, through `super()`, only for what it
    adds itself.
    """

    if TYPE_CHECKING:
        inner: Inner
        inner_folds: "Folds | None"
        n_jobs: int

    def __post_init__(self) -> None:
        with concerning(type(self).__name__):
            require_choice("inner", self.inner, ["cv", "dev"])
            require_jobs(self.n_jobs)

    @property
    @abstractmethod
    def _held(self) -> Sequence[Learner[Predictor]]: ...

    def _needs(self) -> Needs:
        own = Needs(streams=True, features=False, folds=(self.inner_folds,))
        return joint([own, *(learner._needs() for learner in self._held)])

    def _outputs(self) -> list[Output]:
        return list(dict.fromkeys(output for learner in self._held for output in learner._outputs()))

    def _check(self, rows: FitRows) -> None:
        for learner in self._held:
            learner._check(rows)

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """Those on the inner splits, and then one model on all the rows."""
        if isinstance(found := self._split(rows), Shortage):
            return found
        rows, splits = found
        return combined(sum, [*splits.values(), self._dearest(rows)])

    def _dearest(self, rows: FitRows) -> int | Shortage:
        """The most fits that one of the held models takes on these rows."""
        return combined(max, (learner._count_fits(rows) for learner in self._held))

    def _split(self, rows: FitRows) -> tuple[FitRows, dict[Split, int]] | Shortage:
        """The rows with their inner folds settled, and the splits to use, each with its number of fits."""
        if isinstance(settled := rows.refolded(self.inner_folds, type(self).__name__), Shortage):
            return settled
        splits = inner_splits(settled, self._held, self.inner)
        return splits if isinstance(splits, Shortage) else (settled, splits)

    def _with(self, params: Mapping[str, Any]) -> Self:
        """`model__alpha` is the `alpha` of the `model`."""
        assert dataclasses.is_dataclass(self)
        own, nested = split_params(self, params, [field.name for field in dataclasses.fields(self) if field.init])
        for name, inner in nested.items():
            own[name] = as_learner(own.get(name, getattr(self, name)))._with(inner)
        return dataclasses.replace(self, **own)


@dataclasses.dataclass(frozen=True)
class FittedWrapper(Predictor):
    """A fitted model that predicts with another, and may compute more columns from that prediction."""

    _fitted: Predictor = dataclasses.field(repr=False)

    @property
    def model(self) -> Any:
        """The fitted model that makes the predictions."""
        return as_given(self._fitted)

    def _added(self, prediction: pl.Expr) -> dict[str, pl.Expr]:
        """The columns that it adds to the inner model's, or puts in their place."""
        return {}

    def _parts(self) -> Sequence[Predictor]:
        return [self._fitted]

    def _choices(self) -> dict[str, Any]:
        return self._fitted._choices()

    def _shown(self) -> dict[str, object]:
        return self._fitted._shown()

    def _columns(self) -> Sequence[str] | None:
        return self._fitted._columns()

    def _schema(self) -> dict[str, pl.DataType]:
        inner, added = self._fitted._schema(), self._added(pl.col(PREDICTION))
        return dict(pl.LazyFrame(schema=inner).with_columns(**added).collect_schema()) if added else inner

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        made, added = self._fitted._predict(frame), self._added(pl.col(PREDICTION))
        return made.with_columns(**added) if added else made

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        query = self._fitted._attach(query, {made: names[made] for made in self._fitted._schema()})
        added = self._added(as_expr(names[PREDICTION]))
        return query.with_columns(column.alias(names[made]) for made, column in added.items())


def inner_splits(rows: FitRows, learners: Sequence[Learner[Predictor]], inner: Inner) -> dict[Split, int] | Shortage:
    """The splits of `rows.plan` on which all of `learners` can be fitted, and how many fits that takes on each.

    In time order the first splits never have periods to spare, whatever `min_train` is, so they are passed over.
    """
    splits = past_scraps(rows).splits(only_dev=True) if inner == "dev" else rows.splits()
    if isinstance(splits, Shortage):
        return splits
    wrappers, usable = [learner for learner in learners if isinstance(learner, Wrapper)], {}
    for split in splits:
        nested = combined(sum, (wrapper._count_fits(rows.part(split, "fit")) for wrapper in wrappers))
        if not isinstance(nested, Shortage):
            usable[split] = 0 if _is_counted(rows, split, learners) else nested + len(learners) - len(wrappers)
        elif not isinstance(split.layout, Forward) or (split is splits[-1] and not usable):
            return nested
    return usable


def _is_counted(rows: FitRows, split: Split, learners: Sequence[Learner[Predictor]]) -> bool:
    """Whether an earlier outer split has counted these fits, and will share them."""
    if (counted := rows.call.counted) is None or not recur(rows):
        return False
    before = len(counted)
    counted.add((rows.table, split.cells, split.roles.tobytes(), *map(id, learners)))
    return len(counted) == before


def split_params(
    owner: object, params: Mapping[str, Any], known: Iterable[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The owner's own parameters, and those of each of its parts."""
    own: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for path, value in params.items():
        name, _, rest = path.partition("__")
        require_params(owner, [name], known)
        (nested.setdefault(name, {}) if rest else own)[rest or name] = value
    return own, nested
