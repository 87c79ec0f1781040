"""What a call adds to the memory of a new process."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")]
LIMIT_MIB = 300
PROGRAM = """
import re, polars as pl, plframe_eval as pe
def memory(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
pl.Config.set_engine_affinity("in-memory")
before = memory("VmRSS")
metric = pe.metric({metric})
result = pe.evaluate(pl.scan_parquet({path!r}), "y", "p", metrics=metric, memory_limit="{limit}MiB").collect()
print(result["value"].item(), memory("VmHWM") - before)
"""


def value_and_growth(path, metric):
    program = PROGRAM.format(path=str(path), metric=metric, limit=LIMIT_MIB)
    return map(float, subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_a_preference_for_the_in_memory_engine_loads_no_file(tmp_path):
    rows = pl.select(y=pl.int_range(2**20) % 2.0, p=0.25)
    pl.concat([rows.lazy()] * 32).sink_parquet(tmp_path / "rows.parquet", row_group_size=2**17)  # 512 MiB when read.
    value, growth = value_and_growth(tmp_path / "rows.parquet", "'mae'")
    assert value == 0.5
    assert growth < LIMIT_MIB


def test_the_pairs_of_many_classes_keep_the_limit(tmp_path):
    random = np.random.default_rng(0)
    y, p = np.arange(360) % 36, random.dirichlet(np.ones(36), 360)
    pl.DataFrame({"y": y, "p": p}).write_parquet(tmp_path / "rows.parquet")
    value, growth = value_and_growth(tmp_path / "rows.parquet", "'roc_auc', multiclass='ovo'")
    assert value == pytest.approx(roc_auc_score(y, p, multi_class="ovo"), rel=1e-12)
    assert growth < LIMIT_MIB
