import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from plframe_eval.models.data.loading import MOST_COLLECTED_VALUES
from tests.hosts.client_program import CALLS

N_FEATURES = 14


def rows(height, seed, *, n_features=0):
    random = np.random.default_rng(seed)
    y = random.random(height) < 0.3
    scores = {name: 1 / (1 + np.exp(-random.normal(y * skill - 1))) for name, skill in [("old", 1.0), ("new", 1.2)]}
    features = {f"x{at}": random.integers(0, 9, height, np.int8) for at in range(n_features)}
    return pl.DataFrame({"y": y.astype(float), **scores, **features})


@pytest.mark.parametrize("mishap", ["file lands", "worker lost"])
@pytest.mark.parametrize("call", CALLS)
def test_the_values_are_those_of_one_machine(hosts, monkeypatch, call, mishap):
    # `cross_validate` sends a smaller input to the workers itself, and they would read no file.
    height, n_features = (MOST_COLLECTED_VALUES // 32, N_FEATURES) if call == "cross_validate" else (10_000, 0)
    home = hosts.folder("client")
    for day in 1, 2:
        part = rows(height, day, n_features=n_features)
        part.write_parquet(home / f"rows/day={day}/1.parquet", mkdir=True, row_group_size=height // 8)
    other_rows = rows(1000, 0, n_features=n_features).with_columns(y=1 - pl.col("y"))
    other_rows.write_parquet(home / "late.parquet")
    other_rows.write_parquet(hosts.folder("first") / "rows/day=1/1.parquet", mkdir=True)

    hosts.start_cluster()
    monkeypatch.chdir(home)
    expected = CALLS[call](None)
    hosts.run_client("tests.hosts.client_program", call, mishap)

    tables, n_workers = pickle.loads((home / "result.pickle").read_bytes())
    assert (home / "struck").exists()
    assert n_workers == (1 if mishap == "worker lost" else 2)
    assert tables.keys() == expected.keys()
    for name, table in tables.items():
        assert_frame_equal(table, expected[name], rel_tol=1e-9, abs_tol=1e-12)
