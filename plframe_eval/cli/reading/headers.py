"""Finding the columns that the user named among those of a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from plframe_eval.errors import InputError, show, suggestion


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named, by their use."""

    target: str | None
    scores: Sequence[str]
    weights: Sequence[str]
    keys: Sequence[str]
    """The columns of slices, clusters and queries, whose values keep their spelling."""
    features: Sequence[str] = ()
    """Columns that may hold numbers or text."""

    @property
    def names(self) -> list[str]:
        named = [self.target, *self.scores, *self.weights, *self.keys, *self.features]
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
