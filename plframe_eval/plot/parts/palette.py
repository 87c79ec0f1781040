"""One colour for each model, the same in every chart of those models, and the colours that follow the theme.

A theme is applied only when a chart is shown, so no colour can be chosen by it here. A colour is either a middle tone
that shows on light and dark alike, or is left to Vega to choose by the background.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import altair as alt

from plframe_eval.errors import InputError, warn_unused
from plframe_eval.plot.parts.wording import inert, natural_order

# Black and white contrast equally with a background of this luminance.
_MIDDLE_LUMINANCE = 0.18


def by_background(on_light: str | float, on_dark: str | float) -> Any:
    """A colour or an opacity that Vega chooses as it draws. A transparent background counts as light."""
    return {"expr": f"luminance(background) < {_MIDDLE_LUMINANCE} ? {on_dark!r} : {on_light!r}"}


INK = "#222222"
GREY = "#6b6b6b"
"""`INK` and `GREY` are for a light page, such as a report. Charts use `STRONG` and `MUTED`."""
STRONG = by_background(INK, "#ffffff")
MUTED = by_background(GREY, "#cccccc")
BACKGROUND: Any = {"expr": "background"}
COLORS = [
    *("#1380c4", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),  # Okabe and Ito's, with a lighter blue
    *("#8f7be0", "#e0506e", "#999933", "#b07a4a", "#c55fc5", "#8c8c8c"),
]
DASHES = ([1, 0], [6, 2], [2, 2], [8, 2, 2, 2])
SHAPES = ("circle", "square", "diamond", "triangle-up")
# No twelve hues are distinct to every eye, so after this many models the dashes and shapes change as well.
_DISTINCT_HUES = 6


@dataclass(frozen=True)
class Palette:
    """The models' looks. They go by the order of the names, whatever the order in which a call lists them."""

    places: Mapping[str, int]
    """Each model's place in that order."""
    chosen: Mapping[str, str]
    """The colours that the user chose."""

    @classmethod
    def of(cls, models: Iterable[str], colors: Mapping[str, str] | None = None) -> Self:
        """The palette of these models. The user's `colors` may also name the models of other charts."""
        places = {name: place for place, name in enumerate(sorted(set(models), key=natural_order))}
        chosen = colors or {}
        if not isinstance(chosen, Mapping):
            raise InputError(f"colors= must be {{model: CSS colour}}; got {type(colors).__name__}.")
        if chosen and places:
            warn_unused("when it names none of the models", colors=places.keys().isdisjoint(chosen))
        return cls(places, chosen)

    def color(self, model: str) -> str:
        return inert(self.chosen.get(model, COLORS[self.places[model] % len(COLORS)]))

    def scale(self, labels: Mapping[str, str], looks: Sequence[Any] = ()) -> alt.Scale:
        """The scale from each model's label to its colour, or to its look among the `DASHES` or `SHAPES`."""
        values = [
            looks[self.places[model] // _DISTINCT_HUES % len(looks)] if looks else self.color(model) for model in labels
        ]
        return alt.Scale(domain=list(labels.values()), range=values)
