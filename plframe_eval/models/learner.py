"""The base of the library's own models: one public `fit`, over six private hooks.

A `Learner` is a model before fitting, and a `Predictor` is one after. A hook gets `FitRows`: the rows that it may learn
from, with the folds that remain for splitting them further. If too few remain, the answer is a `Shortage`, which
`enough` turns into an error. A model that holds others is a `Wrapper`, which derives what it needs but `_fit`.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from plframe_eval.errors import (
    CheckedKeywords,
    InputError,
    bare,
    checking_keywords,
    concerning,
    counted,
    opened,
    show,
    suggestion,
    warn,
    warn_unused,
)
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits, load
from plframe_eval.models.predictor import Predictor, note_inputs
from plframe_eval.runtime.display import announced
from plframe_eval.runtime.old_paths import moved_class
from plframe_eval.splits.plans.plan import Shortage, enough
from plframe_eval.splits.plans.schemes import Folds

if not TYPE_CHECKING:
    __getattr__ = moved_class

F = TypeVar("F", bound=Predictor, covariant=True)
# The number of candidates of a search that only its time budget ends.
ENDLESS = 10**15
# The metadata of a model's field that a released version lacked. At its default, it is left out of stored digests.
ADDED = {"added": True}


class Learner(CheckedKeywords, ABC, Generic[F]):
    """An immutable description of how to learn, whose `fit` returns an `F`. A subclass is a frozen dataclass."""

    @checking_keywords
    def fit(
        self,
        frame: Frame,
        *,
        features: Columns | None = None,
        target: Column,
        folds: Folds | None = None,
        sample_weight: Column | None = None,
        pos_label: Label | None = None,
        query: Columns | None = None,
    ) -> F:
        """Learn `target` from `features`. The model itself does not change.

        Parameters
        ----------
        frame
            Eager or lazy. The linear models, tuned or not, stream a large LazyFrame; the others collect the columns
            that they use.
        features
            Column names, selectors or row-wise expressions. The fitted model computes the expressions when it predicts,
            and its pickle then needs the same version of Polars.
        target
            Numbers or class labels, without nulls.
        folds
            The splits on which a wrapper such as `Tuned` makes its choice. If they are "train", "dev" and "test" names,
            every model leaves out the test rows, so that you can still judge it on them. Rows without a name are left
            out too.
        sample_weight
            A row of weight 3 counts as three rows, and one of weight 0 as none.
        pos_label
            The positive one of two classes, unless they are Booleans, 0/1 or -1/+1.
        query
            The column that says which list each row is in, such as a user or a search. It is for a ranker such as
            `LGBMRanker`, or a model that chooses by a top-k metric.

        Returns
        -------
        Fitted
            The fitted model, such as a `FittedLinear`. Its `predict` adds a `prediction` column to a frame.

        See Also
        --------
        cross_validate : Scores a model on rows that it did not learn from.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
        >>> round(pe.Linear().fit(frame, features=["x"], target="y").aic, 4)
        18.5469
        """
        with concerning(f"{type(self).__name__}.fit"):
            traits = self._traits()
            require_features(features, traits)
            is_unused = query is not None and "query" not in traits.defaults
            warn_unused("unless the model is a ranker or chooses by a top-k metric", query=is_unused)
            [rows] = load(frame, traits, {"": features}, target, folds, sample_weight, pos_label, query=query).values()
            self._check(rows)
            with announcing(enough(self._count_fits(rows.counting()))):
                fitted = self._fit(rows)
            note_inputs(fitted, rows.table)
            warn_each(rows.notes)
        return fitted

    @abstractmethod
    def _traits(self) -> Traits:
        """What it reads and what kinds of prediction it makes, which is known before any row is loaded."""

    def _check(self, rows: FitRows) -> None:
        """Before any fitting, refuse columns that it cannot learn from. By default any will do."""

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """Before any fitting, the number of fits that these rows will take, or why they cannot be split for it."""
        return 1

    @abstractmethod
    def _fit(self, rows: FitRows) -> F:
        """The model fitted on these rows."""

    def _fit_to_test(self, training: FitRows, test: FitRows) -> Predictor:
        """A fit that will predict the test rows and then be dropped, so it may leave out whatever else a fit has."""
        return self._fit(training)

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with these parameters, for a search."""
        assert dataclasses.is_dataclass(self)
        require_params(self, params, [field.name for field in dataclasses.fields(self) if field.init])
        return dataclasses.replace(self, **params)


def require_features(features: Columns | None, traits: Traits) -> None:
    """Refuse a call without `features=` for a model that learns from features."""
    if features is None and traits.features:
        raise InputError("features= is needed: the names of the columns to learn from.")


def require_params(owner: object, names: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a name that is none of the model's `known` parameters."""
    for name in names:
        if name not in known:
            raise InputError(f"{type(owner).__name__} has no parameter {show(name)}. {suggestion(name, known)}")


def announcing(n_fits: int) -> AbstractContextManager[None]:
    """Show how many fits are to come while a `with` block runs. Shared work, racing and a time budget may save some."""
    fits = "as many fits as time_budget allows" if n_fits >= ENDLESS else f"up to {counted(n_fits, 'fit')}"
    return announced(opened(fits) if n_fits > 1 else None)


@contextmanager
def blamed(where: str) -> Iterator[None]:
    """Turn any failure in a `with` block, in other people's code too, into an `InputError` that says `where` it was."""
    with concerning(where):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(described(error)) from error


def described(error: Exception) -> str:
    """An error's message, to quote in another. Unless the error is ours, its class comes first."""
    return bare(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def warn_each(notes: Iterable[str]) -> None:
    """Issue each distinct note as a warning, in an order that does not depend on which fit finished first."""
    for note in sorted(set(notes)):
        warn(note)
