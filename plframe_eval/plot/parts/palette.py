"""One colour for each model, the same in every chart of those models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import altair as alt

from plframe_eval.diagnosis.naming import natural_order
from plframe_eval.errors import InputError, warn_unused
from plframe_eval.plot.parts.wording import inert

INK, GREY = "#222222", "#6b6b6b"
# Six of Okabe and Ito's colours, then six of Paul Tol's. No twelve hues are distinct to every eye, so the later ones
# are dashed as well.
COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#aa4499", "#555555"),
)
_DASHES = ([1, 0], [6, 2], [2, 2], [8, 2, 2, 2])
_SHAPES = ("circle", "square", "diamond", "triangle-up")


@dataclass(frozen=True)
class Palette:
    """Colours go by the order of the names, so the order in which a call lists the models makes no difference."""

    places: Mapping[str, int]
    chosen: Mapping[str, str]

    @classmethod
    def of(cls, models: Iterable[str]) -> Self:
        return cls({name: place for place, name in enumerate(sorted(set(models), key=natural_order))}, {})

    @classmethod
    def with_colors(cls, caller: str, models: Iterable[str], colors: Mapping[str, str] | None) -> Self:
        """With the user's `colors`, which may also name the models of other charts."""
        palette = cls.of(models)
        if not isinstance(chosen := colors or {}, Mapping):
            raise InputError(f"{caller}: colors= must be {{model: CSS colour}}; got {type(colors).__name__}.")
        is_foreign = bool(chosen and palette.places) and palette.places.keys().isdisjoint(chosen)
        warn_unused(caller, "when it names none of the models", colors=is_foreign)
        return replace(palette, chosen=chosen)

    def color(self, model: str) -> str:
        return inert(self.chosen.get(model, COLORS[self.places[model] % len(COLORS)]))

    def colors(self, models: Sequence[str], labels: Sequence[str]) -> alt.Scale:
        return alt.Scale(domain=list(labels), range=[self.color(model) for model in models])

    def dashes(self, models: Sequence[str], labels: Sequence[str]) -> alt.Scale:
        return alt.Scale(domain=list(labels), range=[_DASHES[self._round(model)] for model in models])

    def shapes(self, models: Sequence[str], labels: Sequence[str]) -> alt.Scale:
        return alt.Scale(domain=list(labels), range=[_SHAPES[self._round(model)] for model in models])

    def _round(self, model: str) -> int:
        return (self.places[model] // 6) % len(_DASHES)
