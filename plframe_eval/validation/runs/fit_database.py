"""The file behind `cross_validate(storage=)`: a SQLite database with a record for each finished fit.

Each fit is written in one transaction, so a killed process leaves it whole or absent, and several processes can share
the file. The tables' names let an Optuna study be in it too.

Every later release must read this format, which the manual's page on cross-validation describes. A new column needs a
default, and any other change a new `_VERSION`.
"""

import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from plframe_eval.errors import InputError, show

if TYPE_CHECKING:
    import sqlite3

_VERSION = 1
_TABLES = (
    "CREATE TABLE IF NOT EXISTS plframe_eval_format (version INTEGER PRIMARY KEY)",
    """CREATE TABLE IF NOT EXISTS plframe_eval_fits (
        digest TEXT PRIMARY KEY, model TEXT, split INTEGER, run TEXT, library TEXT,
        fit_seconds REAL, predict_seconds REAL, reads TEXT, choices TEXT, notes TEXT
    )""",
    """CREATE TABLE IF NOT EXISTS plframe_eval_parts (
        digest TEXT, part TEXT, position INTEGER, crc32 INTEGER, data BLOB, PRIMARY KEY (digest, part, position)
    )""",
)
# The file's name, if `storage=` is a folder.
_IN_FOLDER = "fits.db"
# SQLite holds no value above a gigabyte, so a part is cut into pieces of this many bytes.
_PIECE_BYTES = 2**26
# How long to wait for another process to finish writing.
_PATIENCE_SECONDS = 120


class Record(NamedTuple):
    """One fit. Its `parts` are its predictions and any pickled model, as bytes by name."""

    # These two are only for whoever reads the file. A fit is found by its digest.
    model: str
    split: int
    # Which call stored it, and a digest of the code that this library then had.
    run: str
    library: str
    fit_seconds: float
    predict_seconds: float
    # By name, the digests of the values that the user's code reads.
    reads: dict[str, str]
    choices: dict[str, Any]
    notes: list[str]
    parts: dict[str, bytes]


_PLAIN_COLUMNS = ("model", "split", "run", "library", "fit_seconds", "predict_seconds")
_JSON_COLUMNS = ("reads", "choices", "notes")
_COLUMNS = ", ".join([*_PLAIN_COLUMNS, *_JSON_COLUMNS])


def is_path(storage: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether it names a file or a folder, and is neither a database's URL nor any other object."""
    return isinstance(storage, str | os.PathLike) and storage != "" and "://" not in str(storage)


class FitDatabase:
    """The storage at a path, which is made if there is none. It holds no connection, so any thread may use it."""

    def __init__(self, storage: object) -> None:
        if not is_path(storage):
            raise InputError(f'storage= is the path of a file, such as "fits.db"; got {show(storage)}.')
        path = Path(storage).expanduser().absolute()
        if not path.parent.is_dir():
            raise InputError(f"the folder of storage={show(os.fspath(storage))} does not exist. Create it first.")
        self._path = path / _IN_FOLDER if path.is_dir() else path
        if self._version() is None:
            with self._transaction("IMMEDIATE") as connection:
                for table in _TABLES:
                    connection.execute(table)
                connection.execute("INSERT OR IGNORE INTO plframe_eval_format VALUES (?)", [_VERSION])
        if (version := self._version()) != _VERSION:
            raise InputError(
                f"storage={show(str(self._path))} is in format {version}, and this release reads format {_VERSION}. "
                "Upgrade plframe_eval, or pass another path."
            )

    def read(self, digest: str, parts: Collection[str]) -> Record | None:
        """The fit with these of its parts. None if there is no such fit, or one of them is missing or damaged."""
        with self._transaction("DEFERRED") as connection:
            row = connection.execute(f"SELECT {_COLUMNS} FROM plframe_eval_fits WHERE digest = ?", [digest]).fetchone()
            if row is None:
                return None
            query = "SELECT crc32, data FROM plframe_eval_parts WHERE digest = ? AND part = ? ORDER BY position"
            pieces = {part: connection.execute(query, [digest, part]).fetchall() for part in parts}
        fields = dict(zip([*_PLAIN_COLUMNS, *_JSON_COLUMNS], row, strict=True))
        try:
            fields |= {name: json.loads(fields[name]) for name in _JSON_COLUMNS}
            whole = {part: b"".join(data for _, data in pieces[part]) for part in parts}
        except (TypeError, ValueError):
            # Damage can change a value's type as well as its text.
            return None
        is_intact = all(pieces[part] and pieces[part][0][0] == zlib.crc32(whole[part]) for part in parts)
        return Record(**fields, parts=whole) if is_intact else None

    def write(self, digest: str, record: Record) -> None:
        """Store a fit, in place of any other with this digest."""
        values = [getattr(record, name) for name in _PLAIN_COLUMNS]
        values += [json.dumps(getattr(record, name)) for name in _JSON_COLUMNS]
        with self._transaction("IMMEDIATE") as connection:
            _delete(connection, digest)
            places = ", ?" * len(values)
            connection.execute(
                f"INSERT INTO plframe_eval_fits (digest, {_COLUMNS}) VALUES (?{places})", [digest, *values]
            )
            for part, data in record.parts.items():
                checksum = zlib.crc32(data)
                for position, start in enumerate(range(0, len(data), _PIECE_BYTES)):
                    connection.execute(
                        "INSERT INTO plframe_eval_parts (digest, part, position, crc32, data) VALUES (?, ?, ?, ?, ?)",
                        [digest, part, position, checksum, memoryview(data)[start : start + _PIECE_BYTES]],
                    )

    def remove(self, digests: Iterable[str]) -> None:
        """Delete these fits, all or none."""
        with self._transaction("IMMEDIATE") as connection:
            for digest in digests:
                _delete(connection, digest)

    def _version(self) -> int | None:
        """The file's format, or None if it has none of our tables yet."""
        with self._transaction("DEFERRED") as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'plframe_eval_format'").fetchone():
                return None
            version: int | None = connection.execute("SELECT max(version) FROM plframe_eval_format").fetchone()[0]
            return version

    @contextmanager
    def _transaction(self, kind: str) -> Iterator["sqlite3.Connection"]:
        """A connection whose changes all take effect when the block ends, or none does. IMMEDIATE is for writing."""
        # Some builds of Python lack this module, and the rest of the library works without it.
        import sqlite3

        try:
            with closing(sqlite3.connect(self._path, timeout=_PATIENCE_SECONDS, isolation_level=None)) as connection:
                connection.execute(f"BEGIN {kind}")
                yield connection
                connection.execute("COMMIT")
        except (sqlite3.Error, UnicodeDecodeError) as error:
            # SQLite's message may quote the damaged bytes, which Python then fails to decode.
            raise InputError(f"storage={show(str(self._path))} cannot be used: {error}. Pass another path.") from error


def _delete(connection: "sqlite3.Connection", digest: str) -> None:
    connection.execute("DELETE FROM plframe_eval_fits WHERE digest = ?", [digest])
    connection.execute("DELETE FROM plframe_eval_parts WHERE digest = ?", [digest])
