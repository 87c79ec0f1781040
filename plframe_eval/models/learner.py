"""The base of the library's own models: one public `fit`, over five private hooks.

| Hook | Gives |
|---|---|
| `_needs()` | what to load: which columns, and whether they may be streamed |
| `_outputs()` | what kinds of prediction it may make, which decide the metrics that can judge it |
| `_check(rows)` | before any fitting, the error for columns that it cannot learn from |
| `_count_fits(rows)` | before any fitting, the number of fits to come, or the `Shortage` of folds that prevents them |
| `_fit(rows)` | the `Predictor` |

A model that holds others is a `Wrapper`, which derives all but `_fit` from the models that it holds.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Literal, Self, TypeVar

from plframe_eval.errors import InputError, concerning, counted, opened, show, suggestion, warn
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Arguments, Needs, load
from plframe_eval.models.predictor import Predictor
from plframe_eval.runtime.progress import announced
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.splits.plans.shortage import Shortage, enough

F = TypeVar("F", bound=Predictor, covariant=True)
# The number of candidates of a search that only its time budget ends.
ENDLESS = 10**15


@dataclasses.dataclass(frozen=True)
class Output:
    """One kind of prediction."""

    # Whether a multiclass target gives a struct with a field per class, rather than a number.
    by_class: bool
    # A number or a probability ("value"), a score that only ranks, or a hard label as 0 and 1.
    scale: Literal["value", "score", "label"] = "value"
    # The columns that a wrapper adds beside `prediction`.
    extras: tuple[str, ...] = ()


class Learner(ABC, Generic[F]):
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
            The splits on which a wrapper such as `Tuned` chooses. With train/dev/test names, every model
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
        needs = self._needs()
        with concerning(f"{type(self).__name__}.fit"):
            require_features(features, needs)
            rows = load(frame, Arguments({"": features}, target, folds, sample_weight, pos_label), needs)[""]
            self._check(rows)
            with announcing(enough(self._count_fits(rows.counting()))):
                fitted = self._fit(rows)
            warn_each(rows.call.notes)
        if rows.task.categories:
            fitted._note_categories(rows.task.categories)
        return fitted

    @abstractmethod
    def _needs(self) -> Needs: ...

    def _outputs(self) -> list[Output]:
        return [Output(by_class=True)]

    def _check(self, rows: FitRows) -> None:
        """By default any target will do."""

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        return 1

    @abstractmethod
    def _fit(self, rows: FitRows) -> F: ...

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with these parameters, for a search."""
        assert dataclasses.is_dataclass(self)
        require_params(self, params, [field.name for field in dataclasses.fields(self) if field.init])
        return dataclasses.replace(self, **params)


def require_features(features: Columns | None, needs: Needs) -> None:
    if features is None and needs.features:
        raise InputError("features= is needed: the names of the columns to learn from.")


def announcing(n_fits: int) -> AbstractContextManager[None]:
    """Say how many fits are to come. Shared predictions, racing and a time budget may save some."""
    fits = "as many fits as time_budget allows" if n_fits >= ENDLESS else f"up to {counted(n_fits, 'fit')}"
    return announced(opened(fits) if n_fits > 1 else None)


def require_params(owner: object, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{type(owner).__name__} has no parameter {show(name)}. {suggestion(name, known)}")


@contextmanager
def blamed(where: str) -> Iterator[None]:
    """As `concerning`, around other people's code: any failure becomes an `InputError` that says where it was."""
    with concerning(where):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(described(error)) from error


def described(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def warn_each(notes: Iterable[str]) -> None:
    for note in sorted(set(notes)):
        warn(note)
