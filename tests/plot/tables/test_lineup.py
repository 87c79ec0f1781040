import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.plot.tables.lineup import Lineup

SMALL = pl.DataFrame({"y": [1, 0, 1], "s": [1.0, 0.6, 0.3]})


def keyed(values, dtype=None):
    """Slices of 8, 6 and 4 rows."""
    keys = pd.Series(values, dtype=dtype).repeat([8, 6, 4]).reset_index(drop=True)
    return pd.DataFrame({"y": np.arange(18) % 2, "s": np.linspace(0, 1, 18), "k": keys})


@pytest.mark.parametrize(
    ("values", "dtype", "names"),
    [
        (["a", None, "b"], "category", ["a", "null"]),
        ([1, 2, 3], "category", ["1", "2"]),
        (pd.cut([1, 5, 20], [0, 2, 10, 30]), None, ["(0, 2]", "(2, 10]"]),
        (["2020-01", "2020-02", None], "period[M]", ["2020-01-01", "2020-02-01"]),
        ([0.1, 0.3, None], "float32", ["0.1", "0.3"]),
        ([True, None, False], "boolean", ["true", "null"]),
        ([2**64 - 2, 2**64 - 1, 1], "uint64", [str(2**64 - 2), str(2**64 - 1)]),
        ([dt.timedelta(hours=1), None, dt.timedelta(0)], None, ["1:00:00", "null"]),
        ([decimal.Decimal("1.10"), None, decimal.Decimal(2)], None, ["1.10", "null"]),
        (["a", "null", None], pd.ArrowDtype(pa.large_string()), ["a", '"null"']),
    ],
)
def test_pandas_and_arrow_types_as_slices_and_as_models(values, dtype, names):
    frame, auc = keyed(values, dtype), [pe.metric("roc_auc")]
    for given in (frame, pa.Table.from_pandas(frame)):
        largest = Lineup.of(given, "y", "s", "k", {}).largest(2, 2)
        assert ([*largest.titles.values()], largest.evaluate(auc)["n"].to_list()) == (
            [f"k: {name}" for name in names],
            [8, 6],
        )
    lines = Lineup.of(frame, "y", "s", pl.col("k").alias("model"), {})
    sizes = dict(lines.evaluate(auc).select("model", "n").rows())
    assert sorted(sizes[model] for model in lines.models) == [4, 6, 8]


@pytest.mark.parametrize("height", [0, 3])
def test_a_copy_on_disk_keeps_every_type(height):
    numbers = pl.Series([1, None, 0])
    dtypes = [pl.Int128, pl.UInt64, pl.Float16, pl.Decimal(9, 2), pl.Time, pl.Duration("ns"), pl.Boolean, pl.Null]
    dtypes += [pl.Datetime("ms", "Asia/Tokyo"), pl.Date]
    columns = [numbers.cast(dtype, strict=False) for dtype in dtypes]
    columns += [numbers.cast(pl.String).cast(dtype) for dtype in (pl.Categorical, pl.Enum(["1", "9", "0"]))]
    columns += [
        pl.Series([[1.0, None], None, [2.0, 3.0]], dtype=one) for one in (pl.Array(pl.Float32, 2), pl.List(pl.Float64))
    ]
    frame = SMALL.with_columns(one.alias(str(at)) for at, one in enumerate(columns)).head(height)
    copy = Lineup.of(frame.lazy(), "y", "s", None, {"memory_limit": "1GiB"}, copied=True, over=frame.columns)
    assert_frame_equal(copy.request.query.select(copy.carried("over")).collect(), frame)
