"""The options that every chart takes: its `title`, and the `width` and `height` of each of its panels."""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, show

Width: TypeAlias = int | Literal["container"]

# In pixels. Less has no room for two ticks, and is probably meant as inches. More is too large for a browser to draw.
_LEAST_SIZE = 50
_MOST_SIZE = 4000
# What the page of a phone leaves for a line of text.
_NARROW_CONTAINER = 250


@dataclass(frozen=True)
class Canvas:
    """The title and the panels' size that the user asked for. None leaves the choice to the chart."""

    title: str | None = None
    width: int | None = None
    height: int | None = None
    fills_container: bool = False
    """Whether the page sets the width. Ticks and tiles are then laid out for the chart's usual width."""

    @classmethod
    def of(cls, title: str | None, width: Width | None, height: int | None) -> Self:
        """Check a call's options, before any rows are read."""
        if title is not None and not isinstance(title, str):
            raise InputError(f'title= must be text, or "" for no title; got {type(title).__name__}.')
        fills_container = isinstance(width, str) and width == "container"
        pixels = None if fills_container else _pixels("width", width, ', or "container"')
        return cls(title, pixels, _pixels("height", height), fills_container)

    def size(self, usual_width: int, usual_height: int, *, least: tuple[int, int] = (0, 0)) -> tuple[int, int]:
        """A panel's width and height: as asked or else as usual, but the `least` that its labels need."""
        least_width, least_height = least
        return max(self.width or usual_width, least_width), max(self.height or usual_height, least_height)

    def text_room(self, width: int) -> int:
        """The pixels for a line of text over this width. A container may be narrow, and cuts off what is longer."""
        return min(width, _NARROW_CONTAINER) if self.fills_container else width


USUAL = Canvas()
"""The chart's own title and size."""


def _pixels(name: str, size: object, alternative: str = "") -> int | None:
    """The size in whole pixels, so that a computed one such as `700 / 3` will do."""
    if size is None:
        return None
    if not isinstance(size, int | float | np.integer | np.floating) or not _LEAST_SIZE <= size <= _MOST_SIZE:
        raise InputError(
            f"{name}= is each panel's {name} in pixels: a number from {_LEAST_SIZE} to {_MOST_SIZE}{alternative}; "
            f"got {show(size)}."
        )
    return round(float(size))
