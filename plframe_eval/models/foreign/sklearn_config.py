"""scikit-learn's settings, which belong to one thread, carried to the threads and workers that act for it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

R = TypeVar("R")


def current_settings() -> dict[str, Any]:
    """What `sklearn.set_config` has set on this thread. Empty if the program has not imported scikit-learn."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}


def with_current_settings(work: Callable[..., R]) -> Callable[..., R]:
    """`work`, to be run anywhere under the settings of the thread that calls this."""
    settings = current_settings()
    return partial(_under, settings, work) if settings else work


def _under(settings: dict[str, Any], work: Callable[..., R], *arguments: Any) -> R:
    """Call `work` under these settings. It is a function of the module so that it can be pickled for a worker."""
    import sklearn

    with sklearn.config_context(**settings):
        return work(*arguments)
