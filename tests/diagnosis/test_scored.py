import datetime as dt
import decimal
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import plframe_eval as pe
from plframe_eval.diagnosis.scored import Scored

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
        largest = Scored.of("plot", given, "y", "s", "k", {}).largest(2, 2)
        assert (largest.titles, largest.evaluate(auc)["n"].to_list()) == ([f"k: {name}" for name in names], [8, 6])
    lines = Scored.of("plot", frame, "y", "s", pl.col("k").alias("model"), {})
    sizes = dict(lines.evaluate(auc).select("model", "n").rows())
    assert sorted(sizes[model] for model in lines.models) == [4, 6, 8]


def test_float32_scores_meet_thresholds_and_bin_edges_in_their_own_type(data):
    frame = pl.DataFrame({"y": [0, 0, 1, 1], "s": pl.Series([0.1, 0.15, 0.7, 0.7], dtype=pl.Float32)})
    assert data(pe.plot.confusion(frame, "y", "s", threshold=0.7), "actual")["count"].to_list() == [2, 0, 0, 2]
    above = pe.plot.confusion(frame, "y", "s", threshold=0.1, inclusive=False)
    assert data(above, "actual")["count"].to_list() == [1, 1, 0, 2]
    assert data(pe.plot.calibration(frame, "y", "s"), "count")["count"].to_list() == [1, 1, 2]


@pytest.mark.parametrize("is_lazy", [True, False])
def test_a_random_query_is_drawn_once(is_lazy, scored, data, tmp_path):
    runs = []

    def drawn(scores):
        runs.append(len(scores))
        return scores.shuffle()

    frame, score = scored.head(200), pl.col("new").map_batches(drawn, pl.Float64)
    chart = pe.plot.roc(frame.lazy() if is_lazy else frame, "y", score, by="w", max_slices=1, spill_dir=tmp_path)
    points = data(chart, "threshold")
    assert float(points["entry"][0].split()[0]) == pytest.approx(np.trapezoid(points["tpr"], points["fpr"]), abs=1e-3)
    assert (runs, os.listdir(tmp_path)) == ([200], [])


@pytest.mark.parametrize(
    ("chart", "options"),
    [
        (pe.plot.roc, {"seed": 1}),
        (pe.plot.thresholds, {"n_resamples": 50}),
        (pe.plot.gain, {"max_slices": 3}),
        (pe.plot.residuals, {"colors": {"S": "red"}}),
        (pe.plot.confusion, {"inclusive": False}),
    ],
)
def test_an_option_without_effect_is_warned_of(chart, options):
    with pytest.raises(UserWarning, match=f"plot.{chart.__name__}: {next(iter(options))}= has no effect"):
        chart(SMALL, "y", "s", **options)


@pytest.mark.parametrize("chart", [pe.plot.roc, pe.plot.calibration, pe.plot.confusion])
def test_scores_by_class_have_no_positive_label(chart):
    with pytest.raises(pe.InputError, match="pos_label= does not apply to scores by class"):
        chart(SMALL, "y", {"m": {0: 1 - pl.col("s"), 1: "s"}}, pos_label=0)


def test_too_many_models():
    with pytest.raises(pe.InputError, match="room for 48 models; got 49"):
        pe.plot.roc(SMALL, "y", dict.fromkeys(map(str, range(49)), "s"))
