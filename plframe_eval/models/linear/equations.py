"""A fitted linear model's equations as arrays, for frames in memory.

A term is `(feature, mean, None)` for a number and `(feature, None, level)` for a level of a text. A row's prediction
must not depend on its place in the frame, or equal rows would not tie. A single equation is also worked out step by
step as the model's expression is, so that a threshold falls between the same rows in a lazy query.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import on_threads
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.values import is_number
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Term
from plframe_eval.runtime.machine import usable_cores
from plframe_eval.splits.codes import Ints

T = TypeVar("T", pl.Expr, Floats)

# A chunk of rows has about this many values, which stay in the processor's cache, and at least this many rows.
_CHUNK_VALUES, _LEAST_CHUNK_ROWS = 2**17, 1024
# A single equation on this many rows reads each column in place, in longer chunks, and is then over twice as fast.
_TALL, _TALL_CHUNK_ROWS = 2**12, 2**16
# Fewer chunks than this do not repay starting a thread.
_CHUNKS_PER_THREAD = 4
# BLAS's digits depend on a product's shape, so several equations are always multiplied by this many rows at a time.
_TILE_ROWS = 64


class Equations:
    """`coefficients` has a column for each equation: its value at the terms' means, and a slope for each term."""

    def __init__(
        self, terms: Sequence[Term], texts: Sequence[str], coefficients: Floats, imputes: bool, is_classifier: bool
    ) -> None:
        slopes = coefficients[1:]
        self.imputes = imputes
        self.is_classifier = is_classifier
        self.at_means = coefficients[0, :, None]
        numbers = [at for at, (_, mean, _) in enumerate(terms) if mean is not None]
        self.numbers = [terms[at][0] for at in numbers]
        self.means = np.array([terms[at][1] for at in numbers])[:, None]
        self.slopes = slopes[numbers]
        # For each text, its levels, and the effects of those, of any other level and of a null.
        self.texts: dict[str, tuple[pl.Enum, Floats]] = {}
        no_effect = np.zeros(len(self.at_means))
        for name in texts:
            by_level = {level: slopes[at] for at, (feature, _, level) in enumerate(terms) if feature == name}
            of_null = by_level.pop(None, no_effect) if imputes else no_effect * np.nan
            effects = np.array([*by_level.values(), no_effect, of_null]).T.copy()
            self.texts[name] = pl.Enum(list(map(str, by_level))), effects

    def predictions(self, frame: pl.DataFrame) -> Floats | None:
        """A row of predictions for each equation, or None if a feature has no term, a wrong type or a bad value."""
        numbers = pick(frame, self.numbers)
        width = numbers.width + len(self.texts)
        if not width or width != frame.width or not all(is_text(frame[name].dtype) for name in self.texts):
            return None
        if dtypes := set(numbers.dtypes) - {pl.Float64}:
            if not all(map(is_number, dtypes)):
                return None
            numbers = pl.DataFrame({column.name: column.cast(pl.Float64) for column in numbers})
        texts = [(effects, _positions(frame[name], levels)) for name, (levels, effects) in self.texts.items()]
        predictions = np.empty((len(self.at_means), frame.height))
        step = max(_CHUNK_VALUES // (width + len(predictions)), _LEAST_CHUNK_ROWS)
        parts_of: Callable[[pl.DataFrame], Sequence[Floats | Callable[[], Floats]]] = self._parts
        if len(predictions) == 1 and frame.height >= _TALL:
            step = _TALL_CHUNK_ROWS
            parts_of = self._parts_to_come

        def fill(start: int) -> bool:
            """Predict one chunk, and say whether all its scores were finite."""
            rows = slice(start, start + step)
            with np.errstate(all="ignore"):
                parts = [*parts_of(numbers.slice(start, step))] if self.numbers else []
                parts += [effects.take(positions[rows], axis=1) for effects, positions in texts]
                scores = np.add(total(parts), self.at_means, out=predictions[:, rows])
                is_finite = bool(np.isfinite(scores.sum()))
                if self.is_classifier:
                    _to_probabilities(scores)
            return is_finite

        starts = range(0, frame.height, step)
        n_threads = len(starts) // _CHUNKS_PER_THREAD
        return predictions if all(on_threads(fill, starts, n_threads and min(n_threads, usable_cores()))) else None

    def _parts_to_come(self, numbers: pl.DataFrame) -> Sequence[Callable[[], Floats]]:
        """Each number's part in the one equation, to be worked out when the sum gets to it."""

        def part(column: pl.Series, mean: float, slope: float) -> Floats:
            values = self._imputed(column.to_numpy() - mean)
            values *= slope
            return values[None]

        return [partial(part, *term) for term in zip(numbers, self.means[:, 0], self.slopes[:, 0], strict=True)]

    def _imputed(self, centred: Floats) -> Floats:
        """Centred numbers, overwritten with 0 where they are missing if the model imputes."""
        if self.imputes:
            centred[np.isnan(centred)] = 0
        return centred

    def _parts(self, numbers: pl.DataFrame) -> Sequence[Floats]:
        """What the numbers add to each row's scores: each number's part in one equation, or their sum in several."""
        centred = numbers.to_numpy(writable=True).T
        centred -= self.means
        centred = self._imputed(centred)
        if len(self.at_means) == 1:
            centred *= self.slopes
            return list(centred[:, None])
        padded = np.zeros((len(centred), numbers.height + -numbers.height % _TILE_ROWS))
        padded[:, : numbers.height] = centred
        tiles = self.slopes.T @ padded.reshape(len(padded), -1, _TILE_ROWS).swapaxes(0, 1)
        return [tiles.swapaxes(0, 1).reshape(len(self.at_means), -1)[:, : numbers.height]]


def total(parts: Sequence[T | Callable[[], T]]) -> T:
    """The sum of expressions or arrays, or of what functions return. The arrays are overwritten.

    They are added in pairs, which keeps an expression shallow and few columns in memory at once.
    """
    if half := len(parts) // 2:
        running = total(parts[:half])
        running += total(parts[half:])
        return running
    return parts[0]() if callable(parts[0]) else parts[0]


def _to_probabilities(scores: Floats) -> None:
    """Overwrite one row of scores with its logistic function, or several with their softmax."""
    if len(scores) == 1:
        # Unlike NumPy's, SciPy's exponential has the digits of Polars'.
        from scipy.special import expit

        expit(scores, out=scores)
        return
    scores -= scores.max(axis=0)
    np.exp(scores, out=scores)
    # `sum` would add in another order for a single row.
    scores /= total(list(scores.copy()))


def _positions(text: pl.Series, levels: pl.Enum) -> Ints:
    """Each row's position among the levels. Any other level comes after them, and a null after that."""
    codes = text.cast(pl.String).cast(levels, strict=False).to_physical().cast(pl.Int32)
    positions = np.nan_to_num(codes.to_numpy(), nan=len(levels.categories)).astype(np.intp)
    if text.has_nulls():
        positions += text.is_null().to_numpy()
    return np.asarray(positions)
