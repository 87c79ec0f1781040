"""What the library's own models share: one public `fit`, over a private one that works on some rows of a table."""

import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

from plframe_eval.errors import InputError, show, suggestion
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.models.data.fit_rows import Call, Rows
from plframe_eval.models.data.loading import Needs, Request, load
from plframe_eval.models.predictor import Predictor
from plframe_eval.splits.plans.schemes import Folds

F = TypeVar("F", bound=Predictor, covariant=True)
# What a prediction is: a number or a probability ("value"), a score that only ranks, or a hard label as 0 and 1.
Output: TypeAlias = Literal["value", "score", "label"]


class Learner(ABC, Generic[F]):
    # Whether it splits its training rows further.
    _nests: ClassVar[bool] = False

    def fit(
        self,
        frame: Frame,
        *,
        features: Columns | None = None,
        target: Column,
        folds: "Folds | None" = None,
        sample_weight: Column | None = None,
        pos_label: Label | None = None,
    ) -> F:
        """Learn `target` from `features`. The model itself does not change.

        Parameters
        ----------
        frame
            Eager or lazy. The linear models, tuned or not, stream a large LazyFrame; the others collect the columns
            that they use.
        features
            Column names or selectors. A fitted model stores no expression, so add derived features as columns first.
        target
            Numbers or class labels, without nulls.
        folds
            The splits on which `Tuned`, `Thresholded` and `Stack` choose. With train/dev/test names, every model
            leaves out the test rows, which stay fit to judge it; rows without a name are left out too.
        sample_weight
            A row of weight 3 counts as three rows, and one of weight 0 as none.
        pos_label
            The positive one of two classes, unless they are Booleans, 0/1 or -1/+1.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
        >>> round(pe.Linear().fit(frame, features=["x"], target="y").aic, 4)
        18.5469
        """
        caller, needs = f"{type(self).__name__}.fit", self._needs()
        with blamed(caller):
            require_features(features, needs)
            loaded = load(frame, Request(caller, {"": features}, target, folds, sample_weight, pos_label), needs)
            rows = loaded.rows(Call(caller, loaded.source), "")
            self._check(rows)
            self._check_splits(rows)
            fitted = self._fit(rows)
        if rows.task.categories:
            fitted._note_categories(rows.task.categories)
        warn(caller, rows.call.notes)
        return fitted

    @abstractmethod
    def _fit(self, rows: Rows) -> F: ...

    @abstractmethod
    def _needs(self) -> Needs: ...

    @abstractmethod
    def _check(self, rows: Rows) -> None:
        """Before any fitting, refuse columns that this model cannot learn from."""

    def _check_splits(self, rows: Rows) -> None:
        """Before any fitting, walk the nesting that `_fit` would, to find where too few folds remain."""

    def _finals(self) -> "list[Learner[Any]]":
        """The plain models whose prediction this one may pass on. What holds of predictions is asked of them."""
        return [self]

    def _predicts_classes(self) -> bool:
        """Whether a multiclass target gives a struct with a field per class rather than a number."""
        return all(final is not self and final._predicts_classes() for final in self._finals())

    def _output(self) -> Output:
        """Of a plain model."""
        return "value"

    def _chooses_threshold(self) -> bool:
        return False

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with these parameters. `model__alpha` is the `alpha` of the `model`."""
        from plframe_eval.models.adapter import as_learner  # It subclasses this class.

        assert dataclasses.is_dataclass(self)
        known = [field.name for field in dataclasses.fields(self) if field.init]
        own, nested = split_params(type(self).__name__, params, known)
        for name, inner in nested.items():
            own[name] = as_learner(own.get(name, getattr(self, name)))._with(inner)
        return dataclasses.replace(self, **own)


def require_features(features: Columns | None, needs: Needs) -> None:
    if features is None and needs.features:
        raise InputError("features= is needed: the names of the columns to learn from.")


def split_params(
    owner: str, params: Mapping[str, Any], known: Iterable[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The owner's own parameters, and those of each of its parts."""
    own: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for path, value in params.items():
        name, _, rest = path.partition("__")
        if name not in known:
            raise InputError(f"{owner} has no parameter {show(name)}. {suggestion(name, known)}")
        (nested.setdefault(name, {}) if rest else own)[rest or name] = value
    return own, nested


@contextmanager
def blamed(caller: str, where: str = "") -> Iterator[None]:
    """Start an error's message with the caller, once, and then `where`. Given `where`, any failure is caught."""
    try:
        yield
    except InputError as error:
        raise error.restated(caller, where) from error.__cause__
    except Exception as error:
        if not where:
            raise
        raise InputError(": ".join(filter(None, [caller, where, described(error)]))) from error


def described(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def warn(caller: str, notes: Iterable[str], stacklevel: int = 3) -> None:
    for note in sorted(set(notes)):
        warnings.warn(f"{caller}: {note}", stacklevel=stacklevel)
