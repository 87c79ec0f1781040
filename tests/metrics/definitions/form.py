"""What the definitions share. They work in exact fractions and with no thought for speed.

A definition takes a list of `(truth, prediction, weight)` with weights above zero. Dividing by zero means undefined.
Each family's file has its definitions and its `FORMS`.
"""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import plframe_eval as pe


@dataclass(frozen=True)
class Form:
    """A metric with its columns of `forms.make_rows` and its options.

    With several predictions, or options that name columns, a definition's prediction is a tuple: the predictions in the
    order of their columns' names, then those options. `nested` makes the metric's two arguments of the columns.
    """

    name: str
    truth: str
    prediction: str | dict
    definition: Callable
    options: dict = field(default_factory=dict)
    nested: Callable | None = None

    def __str__(self):
        prediction = self.prediction if isinstance(self.prediction, str) else "by_class"
        shape = [self.nested.__name__] if self.nested else []
        return "-".join([self.name, prediction, *shape, *map(str, self.options.values())])

    def accepts(self, option):
        return option in inspect.signature(getattr(pe, self.name)).parameters

    def expr(self, weight=None, **options):
        if weight is not None and self.accepts("sample_weight"):
            options["sample_weight"] = weight
        columns = self.nested(self.truth, self.prediction) if self.nested else (self.truth, self.prediction)
        return getattr(pe, self.name)(*columns, **self.options, **options).alias("result")

    def expected(self, frame, weight=None):
        weights = frame[weight] if weight and self.accepts("sample_weight") else [1] * frame.height
        names = [self.prediction] if isinstance(self.prediction, str) else sorted(self.prediction.values())
        names += [value for value in self.options.values() if isinstance(value, str) and value in frame.columns]
        predictions = frame[names[0]].to_list() if len(names) == 1 else zip(*map(frame.get_column, names), strict=True)
        rows = [row for row in zip(frame[self.truth].to_list(), predictions, weights, strict=True) if row[2] > 0]
        return defined(self.definition, rows, **self.options)

    @property
    def is_curve(self):
        return self.name.endswith(("_curve", "_counts", "_confusion")) or self.options.get("average") == "per_class"


def total(rows, term=lambda y, p: 1):
    return sum((Fraction(w) * Fraction(term(y, p)) for y, p, w in rows), Fraction(0))


def weighted_mean(rows, term):
    return total(rows, term) / total(rows)


def defined(definition, *args, **options):
    try:
        return definition(*args, **options)
    except ZeroDivisionError:
        return None


def thresholds(rows):
    return sorted({s for _, s, _ in rows}, reverse=True)


def cells(rows):
    kinds = [(True, True), (False, True), (True, False), (False, False)]
    return [total([row for row in rows if (row[0], row[1]) == kind]) for kind in kinds]


def cells_at(rows, threshold):
    return cells([(y, s >= threshold, w) for y, s, w in rows])


def log_of(probability):
    return math.log(min(max(probability, sys.float_info.epsilon), 1 - sys.float_info.epsilon))
