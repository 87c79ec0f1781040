"""One colour for each model, the same in every chart of those models."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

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
    """The models' looks. They go by the order of the names, whatever the order in which a call lists them."""

    places: Mapping[str, int]
    chosen: Mapping[str, str]

    @classmethod
    def of(cls, models: Iterable[str]) -> Self:
        return cls({name: place for place, name in enumerate(sorted(set(models), key=natural_order))}, {})

    @classmethod
    def with_colors(cls, models: Iterable[str], colors: Mapping[str, str] | None) -> Self:
        """The palette with the user's `colors`, which may also name the models of other charts."""
        palette = cls.of(models)
        if not isinstance(chosen := colors or {}, Mapping):
            raise InputError(f"colors= must be {{model: CSS colour}}; got {type(colors).__name__}.")
        is_foreign = bool(chosen and palette.places) and palette.places.keys().isdisjoint(chosen)
        warn_unused("when it names none of the models", colors=is_foreign)
        return replace(palette, chosen=chosen)

    def color(self, model: str) -> str:
        return inert(self.chosen.get(model, COLORS[self.places[model] % len(COLORS)]))

    def scale(self, look: Literal["color", "dash", "shape"], entries: Mapping[str, str]) -> alt.Scale:
        """The scale that gives the models their look. `entries` has each model's label."""
        looks = {"dash": _DASHES, "shape": _SHAPES}.get(look)
        chosen: list[Any] = [looks[self.places[one] // 6 % len(looks)] if looks else self.color(one) for one in entries]
        return alt.Scale(domain=list(entries.values()), range=chosen)
