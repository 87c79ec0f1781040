"""Temporary files: for parsed text, and for standard input, since the readers go over their input several times."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from plframe_eval.errors import InputError, show


# Before Python 3.12, only the platform's own class of paths can be subclassed.
class PipedPath(type(Path())):  # type: ignore[misc]
    """The path of a copy of standard input. It has no suffix, and messages do not show it."""


@contextmanager
def standard_input(spill_dir: str | None) -> Iterator[Path]:
    """The path of a copy of standard input, which is valid in the `with` block."""
    if sys.stdin is None:
        raise InputError("standard input is closed. Pipe the rows in, or pass a file in place of -.")
    with temporary_copy(lambda file: shutil.copyfileobj(sys.stdin.buffer, file), spill_dir) as path:
        yield PipedPath(path)


@contextmanager
def temporary_copy(write: Callable[[IO[bytes]], None], folder: str | None) -> Iterator[str]:
    """A path that opens a temporary file which `write` has filled.

    The file has no name in any folder, so even a killed process leaves nothing.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            write(file)
            file.flush()
        except OSError as error:
            with suppress(OSError):  # Closing tries the failed write again.
                stack.close()
            raise InputError(
                f"cannot write a temporary copy of the text in the folder {show(folder or tempfile.gettempdir())}: "
                f"{error.strerror or error}. Pass another --spill-dir, or see that this one exists and has room."
            ) from None
        # Given the open file itself, Polars would map all of it into memory. Only Windows gives it a name.
        yield f"/dev/fd/{file.name}" if isinstance(file.name, int) else file.name
