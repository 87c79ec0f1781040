import math
import pickle

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import plframe_eval as pe
from plframe_eval.inputs.queries.steadiness import is_steady

INF = math.inf
FORMS = {
    "array": lambda lists: lists.list.to_array(3),
    "list": lambda lists: lists,
    "struct": lambda lists: lists.list.to_array(3).arr.to_struct(["0", "1", "2"]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int32])
def test_it_is_scipys_and_serves_as_a_score(form, dtype, tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.integers(-4, 5, (30_000, 3)) + rng.integers(-5000, 5000, (30_000, 1))
    truth = rng.integers(0, 3, len(logits))
    rows = pl.DataFrame({"y": truth, "*": FORMS[form](pl.Series(logits).cast(pl.List(dtype)))})
    expected = pytest.approx(log_loss(truth, softmax(logits, axis=1)))
    probabilities = pickle.loads(pickle.dumps(pe.softmax("*")))
    assert rows.select(pe.log_loss("y", probabilities)).item() == expected
    rows.write_parquet(tmp_path / "rows.parquet")
    scan = pl.scan_parquet(tmp_path / "rows.parquet")
    assert is_steady(scan.select(probabilities))
    table = pe.evaluate(scan, "y", probabilities, metrics="log_loss", memory_limit="256MiB").collect()
    assert table["model", "value"].row(0) == ("*", expected)


@pytest.mark.parametrize("form", FORMS)
def test_infinite_and_missing_logits(form):
    cases = [
        ([1e308, 1e308, -1e308], [0.5, 0.5, 0]),
        ([-INF, 0, -INF], [0, 1, 0]),
        ([INF, 5, -INF], [1, 0, 0]),
        *((row, None) for row in ([-INF] * 3, [INF, INF, 0], [math.nan, 0, 0], [INF, None, 0], [None, 0, 0], None)),
    ]
    rows = pl.DataFrame({"s": FORMS[form](pl.Series([case[0] for case in cases], dtype=pl.List(pl.Float64)))})
    for part in slice(None), slice(-1, None), slice(0):
        values = rows[part].select(pe.softmax("s"))["s"].to_list()
        assert [list(row.values()) if isinstance(row, dict) else row for row in values] == [
            case[1] for case in cases[part]
        ]


def test_wrong_columns_are_refused_and_raw_logits_point_here():
    rows = pl.DataFrame({"y": [0, 2], "one": [1.0, 2], "uneven": [[1.0], [1.0, 2]], "logits": [[1.0, 2, -3]] * 2})
    with pytest.raises(pe.InputError, match="a logit for each class"):
        rows.select(pe.softmax("one"))
    with pytest.raises(pe.InputError, match="lists of 1 and of 2"):
        rows.select(pe.softmax("uneven"))
    with pytest.raises(pe.InputError, match=r"pe\.softmax"):
        rows.select(pe.log_loss("y", "logits"))


@pytest.mark.parametrize("logits", [[[2.0], [-3.0]], np.array([[2.0], [-3.0]]), [{"yes": 2.0}]])
def test_a_lone_logit_is_refused(logits):
    with pytest.raises(pe.InputError, match="one logit a row"):
        pl.DataFrame({"logits": logits}).select(pe.softmax("logits"))
