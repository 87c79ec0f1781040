"""The columns that the user named, and where a file has them: in its header, or in the names of its folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import polars as pl

from plframe_eval.cli.reading.temporary_copies import PipedPath
from plframe_eval.errors import InputError, show, suggestion

Place: TypeAlias = int | str | None
"""A column's position in a file's header. Or else its value, from a folder such as `year=2013`, which may be null."""

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named, by their use. The use decides how a column of text is read."""

    target: str | None
    scores: Sequence[str]
    numbers: Sequence[str]
    """The weights, and the columns that a metric's options name."""
    keys: Sequence[str]
    """The columns of slices, clusters and queries, whose values keep their spelling."""
    features: Sequence[str] = ()
    """Columns that may hold numbers, times or text."""
    times: Sequence[str] = ()
    """Columns that must hold times or numbers."""
    types: Mapping[str, pl.DataType] = field(default_factory=dict)
    """What the text of some features or keys is to be read as, whatever it looks like."""
    optional: Sequence[str] = ()
    """Those of the columns that a file may lack. They are then null."""
    needs_rows: bool = True
    """Whether it is an error if text files hold only a header, or no row meets the conditions."""
    compared: Sequence[str] = ()
    """The columns that `--where` reads."""
    has_worded_results: bool = False
    """Whether the scores may be words, such as yes and no, although there is no target."""

    @property
    def names(self) -> list[str]:
        """Each column's name, once."""
        named = [self.target, *self.scores, *self.numbers, *self.keys, *self.features, *self.times]
        named += self.compared
        return [name for name in dict.fromkeys(named) if name is not None]

    @property
    def measured(self) -> list[str]:
        """The columns by which a file of rows is known: the target and the scores, or without those the features."""
        return [name for name in (self.target, *self.scores) if name is not None] or list(self.features)

    def places(self, path: Path, header: Sequence[str]) -> dict[str, Place]:
        """Where the file has each of the columns. One that it lacks, or has twice, is an error."""
        folders = folder_columns(path)
        names = [*header, *(name for name in folders if name not in map(str.strip, header))]
        places: dict[str, Place] = {}
        for name in self.names:
            positions = matches(name, names)
            if not positions and name in self.optional:
                places[name] = None
                continue
            if not positions:
                advice = suggestion(name, map(str.strip, names))
                if name in self.compared:
                    advice += f" In --where, a value goes in single quotes: '{name}'."
                raise InputError(f"{quoted(path)} has no column {show(name)}. {advice}")
            position, *others = positions
            if others:
                raise InputError(f"{quoted(path)} has {len(positions)} columns called {show(name)}. Rename the others.")
            places[name] = position if position < len(header) else folders[names[position]]
        return places


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The positions of the columns with exactly this name, or else with it in other letter case or spacing."""
    exact = [at for at, column in enumerate(header) if column == name]
    return exact or [at for at, column in enumerate(header) if column.strip().casefold() == name.strip().casefold()]


def folder_columns(path: Path) -> dict[str, str | None]:
    """The columns and values in the names of the file's folders, as in `year=2013`.

    Polars' own reading of folders would make one value of `v=1.1` and `v=1.10`, and overwrite the files' columns.
    """
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part)
    return {name: None if value == _NULL_FOLDER else value for name, value in pairs}


def quoted(path: Path) -> str:
    """A path as messages show it."""
    return "standard input" if isinstance(path, PipedPath) else f'"{path}"'
