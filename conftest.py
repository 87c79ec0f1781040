"""Fixtures for the tests and for the examples in docstrings."""

import gc
import os
from pathlib import Path

# Idle OpenMP and BLAS threads spin, on the cores that other tests need. They read this when they are first imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A Dask cluster that only waits takes an eighth of a core to watch itself, and ours last to the end of the run.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL", "2s")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "1s")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__CYCLE", "10s")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "10s")

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import plframe_eval as pe

pytest.register_assert_rewrite("tests.metrics.forms")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PUBLISHED_DATA = Path(__file__).parent.parent / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run each test's first case; omit slow tests and Dask's")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        firsts = {}
        for item in items:
            if not item.get_closest_marker("slow") and "client" not in item.fixturenames:
                firsts.setdefault(item.nodeid.partition("[")[0], item)
        items[:] = firsts.values()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests loaded here live to the end, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        # Expressions and charts are many small objects, nearly all of which die without the collector's help.
        gc.set_threshold(50_000)
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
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


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A real Dask cluster: two worker processes on this machine."""
    from distributed import Client, LocalCluster

    folder = tmp_path_factory.mktemp("dask")
    # Even without a dashboard the scheduler opens an HTTP port, so it is told to take a free one.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    options |= {"local_directory": str(folder)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client
