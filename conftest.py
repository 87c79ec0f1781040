"""Fixtures for the tests and for the examples in docstrings."""

from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import plframe_eval as pe

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PUBLISHED_DATA = Path(__file__).parent.parent / "shared" / "data"


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update(pl=pl, pe=pe)


@pytest.fixture(params=["in-memory", "streaming"], scope="session")
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def published():
    """Reads a published data set. Their licences keep them out of this repository."""

    def read(name):
        path = PUBLISHED_DATA / f"{name}.parquet"
        if not path.exists():
            pytest.skip(f"{path.name} is not in ../shared/data; its licence keeps it out of the repository")
        return pl.read_parquet(path)

    return read
