"""Finding the columns that the user named among those of a file and of its folders."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from plframe_eval.errors import InputError, show, suggestion

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named, by their use."""

    target: str | None
    scores: Sequence[str]
    weights: Sequence[str]
    keys: Sequence[str]
    """The columns of slices, clusters and queries, whose values keep their spelling."""
    features: Sequence[str] = ()
    """Columns that may hold numbers, times or text."""
    times: Sequence[str] = ()
    """Columns that must hold times or numbers."""
    types: Mapping[str, pl.DataType] = field(default_factory=dict)
    """What the text of some features is to be read as, whatever it looks like."""

    @property
    def names(self) -> list[str]:
        named = [self.target, *self.scores, *self.weights, *self.keys, *self.features, *self.times]
        return [name for name in dict.fromkeys(named) if name is not None]

    def positions(self, path: Path, header: Sequence[str]) -> list[int]:
        """Where each of `names` is in the header."""
        positions = []
        for name in self.names:
            found = matches(name, header)
            if not found:
                offer = suggestion(name, (column.strip() for column in header))
                raise InputError(f"{show(str(path))} has no column {show(name)}. {offer}")
            if len(found) > 1:
                raise InputError(f"{show(str(path))} has {len(found)} columns called {show(name)}. Rename the others.")
            positions.append(found[0])
        return positions


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The positions of the columns with exactly this name, or else with it in other letter case or spacing."""
    exact = [at for at, column in enumerate(header) if column == name]
    return exact or [at for at, column in enumerate(header) if column.strip().casefold() == name.strip().casefold()]


def folder_columns(path: Path, header: Collection[str]) -> dict[str, str | None]:
    """The values in the names of the file's folders, as in `year=2013`, for the columns that it lacks."""
    pairs = [part.split("=", 1) for part in path.parent.parts if "=" in part]
    named = {unquote(name): unquote(value) for name, value in pairs}
    return {name: None if value == _NULL_FOLDER else value for name, value in named.items() if name not in header}
