"""Progress bars for long work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from plframe_eval.errors import opened

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(description: str, *, total: int | None, unit: str) -> "tqdm[NoReturn]":
    """A bar on standard error that appears only on a terminal, and only once the work has lasted two seconds."""
    from tqdm import tqdm

    large = total is None or total >= 10_000
    return tqdm(
        desc=opened(description), total=total, unit=f" {unit}", unit_scale=large, delay=2, leave=False, disable=None
    )


@contextmanager
def announced(message: str | None) -> Iterator[None]:
    """Show a line at once, above any bars, for as long as the work lasts. Like them, it appears only on a terminal."""
    if message is None:
        yield
        return
    from tqdm import tqdm

    with tqdm(desc=message, bar_format="{desc}", leave=False, disable=None):
        yield
