"""The bases of the models that hold others, and of what they fit.

A `Learner` is a model before fitting, and a `Predictor` after. `FitRows` are the rows of one fit: `rows.sides(split)`
are the training and the test rows of one of their inner splits, so a wrapper can only ever see the rows that it was
given. Where too few folds remain for inner splits, the answer is a `Shortage` with the reason.
"""

import dataclasses
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import polars as pl

from plframe_eval.errors import concerning, require_choice
from plframe_eval.inputs.columns import as_expr
from plframe_eval.models.adapter import as_given, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits, joint
from plframe_eval.models.learner import F, Learner, require_params
from plframe_eval.models.predictor import PREDICTION, Predictor
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Shortage, Split, combined
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.jobs import require_jobs
from plframe_eval.validation.wrappers.thin_splits import with_sound_dev

Inner: TypeAlias = Literal["cv", "dev"]
# Some rows with their inner folds settled, and the inner splits to use, each with the number of fits that it takes.
InnerSplits: TypeAlias = tuple[FitRows, dict[Split, int]]


class Wrapper(Learner[F]):
    """A model that tries the models in `_held` on inner splits. Every hook but `_fit` follows from that list.

    A subclass is a dataclass with the three options below. It extends a hook, through `super()`, only for what it
    adds itself.
    """

    if TYPE_CHECKING:
        inner: Inner
        inner_folds: Folds | None
        n_jobs: int

    def __post_init__(self) -> None:
        with concerning(type(self).__name__):
            require_choice("inner", self.inner, ["cv", "dev"])
            require_jobs(self.n_jobs)
            self._check_arguments()

    @abstractmethod
    def _check_arguments(self) -> None:
        """Refuse a bad value of the subclass's own arguments, the held models among them."""

    @property
    @abstractmethod
    def _held(self) -> Sequence[Learner[Any]]:
        """The models inside. It raises an `InputError` if one of them is no model."""

    def _traits(self) -> Traits:
        """What it reads and predicts: all that the held models do, and the columns of its inner folds."""
        folds = Traits(streams=True, features=False, folds=(self.inner_folds,))
        return joint([folds, *(learner._traits() for learner in self._held)])

    def _check(self, rows: FitRows) -> None:
        """Before any fitting, refuse columns that a held model cannot learn from."""
        for learner in self._held:
            learner._check(rows)

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """Those on the inner splits, and then one model on all the rows."""
        if isinstance(inner := self._split(rows), Shortage):
            return inner
        rows, n_fits = inner
        return combined(sum, [*n_fits.values(), self._most_fits(rows)])

    def _most_fits(self, rows: FitRows) -> int | Shortage:
        """The most fits that one of the held models takes on these rows."""
        return combined(max, (learner._count_fits(rows) for learner in self._held))

    def _split(self, rows: FitRows) -> InnerSplits | Shortage:
        """The rows with their inner folds settled, be they `inner_folds` or the folds that remain, and the splits."""
        if isinstance(settled := rows.refolded(self.inner_folds, type(self).__name__), Shortage):
            return settled
        n_fits = inner_splits(settled, self._held, self.inner)
        return n_fits if isinstance(n_fits, Shortage) else (settled, n_fits)

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with these parameters. `model__alpha` is the `alpha` of the `model`."""
        return type(self)(**self._changed(self._arguments(), params))

    def _arguments(self: Any) -> dict[str, Any]:
        """What it was made with."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _path(self, name: str) -> str:
        """The full path of a parameter, for a wrapper that lets a search leave out the prefix."""
        return name

    def _changed(self, values: dict[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
        """`values`, changed in place: a parameter `name` replaces one, and `name__alpha` changes that model."""
        nested: dict[str, dict[str, Any]] = defaultdict(dict)
        for path, value in params.items():
            name, _, rest = self._path(path).partition("__")
            require_params(self, [name], values)
            (nested[name] if rest else values)[rest or name] = value
        for name, inner in nested.items():
            values[name] = as_learner(values[name])._with(inner)
        return values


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

    def _choices(self) -> dict[str, Any]:
        """What was chosen on inner splits, for `cv.params`."""
        return self._fitted._choices()

    def _shown(self) -> dict[str, object]:
        """What a notebook shows of it."""
        return self._fitted._shown()

    def _columns(self) -> Sequence[str] | None:
        """The columns that it reads; None if they may be any."""
        return self._fitted._columns()

    def _schema(self) -> dict[str, pl.DataType]:
        """The columns that it makes, with their types."""
        schema = self._fitted._schema()
        added = self._added(pl.col(PREDICTION))
        return dict(pl.LazyFrame(schema=schema).with_columns(**added).collect_schema()) if added else schema

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Those columns, for these rows."""
        made = self._fitted._predict(frame)
        added = self._added(pl.col(PREDICTION))
        return made.with_columns(**added) if added else made

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        """The query with the model's columns, each under its entry in `names`."""
        query = self._fitted._attach(query, {made: names[made] for made in self._fitted._schema()})
        added = self._added(as_expr(names[PREDICTION]))
        return query.with_columns(column.alias(names[made]) for made, column in added.items())


def inner_splits(rows: FitRows, learners: Collection[Learner[Any]], inner: Inner) -> dict[Split, int] | Shortage:
    """The splits of `rows.plan` on which all of `learners` can be fitted, and how many fits that takes on each.

    In time order the first splits never have periods to spare for a wrapper inside, so they are passed over.
    """
    splits = with_sound_dev(rows).splits(only_dev=True) if inner == "dev" else rows.splits()
    if isinstance(splits, Shortage):
        return splits
    wrappers = [learner for learner in learners if isinstance(learner, Wrapper)]
    n_fits = {}
    for split in splits:
        nested = _nested_fits(rows, split, wrappers)
        if not isinstance(nested, Shortage):
            n_fits[split] = 0 if _is_counted(rows, split, learners) else nested + len(learners) - len(wrappers)
        elif not isinstance(split.layout, Forward) or (split is splits[-1] and not n_fits):
            return nested
    return n_fits


def _nested_fits(rows: FitRows, split: Split, wrappers: Sequence[Wrapper[Any]]) -> int | Shortage:
    """How many fits the wrappers take on the split's training rows, unless they or a pipeline's steps lack folds."""
    if not wrappers and rows.preparation is None:
        return 0
    if isinstance(training := rows.planned(split), Shortage):
        return training
    return combined(sum, (wrapper._count_fits(training) for wrapper in wrappers))


def _is_counted(rows: FitRows, split: Split, learners: Collection[object]) -> bool:
    """Whether an earlier outer split has counted these fits, and will share them. If not, they are noted now."""
    if rows.counted is None or not rows.splits_recur or rows.preparation is not None:
        return False
    fits = rows.table, split.cells, split.roles.tobytes(), *map(id, learners)
    is_counted = fits in rows.counted
    rows.counted.add(fits)
    return is_counted
