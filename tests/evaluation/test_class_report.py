import numpy as np
import polars as pl
import pytest
from sklearn.metrics import precision_recall_fscore_support

import plframe_eval as pe


def test_it_is_scikit_learns_table_in_each_slice(run):
    random = np.random.default_rng(0)
    columns = {"y": random.choice([2, 10, 1], 300), "p": random.choice([2, 10, 1], 300), "w": random.random(300)}
    frame = pl.DataFrame(columns).with_columns(g=pl.int_range(300) % 2)
    found = run(pe.class_report, frame, "y", "p", by="g", sample_weight="w")
    assert found.columns == ["g", "class", "support", "precision", "recall", "f1"]
    assert found["class"].to_list() == ["1", "2", "10"] * 2
    for g in (0, 1):
        rows = frame.filter(g=g)
        wanted = np.transpose(
            precision_recall_fscore_support(rows["y"], rows["p"], sample_weight=rows["w"], average=None)
        )
        assert found.filter(g=g)["precision", "recall", "f1", "support"].to_numpy() == pytest.approx(wanted)


def test_it_takes_arrays_label_sets_and_no_rows():
    frame = pl.DataFrame({"y": [0, 1], "tags": [[0, 1], []], "s": [[0.9, 0.1], [0.6, 0.4]]})
    assert pe.class_report(frame, "y", "s")["class", "support", "precision"].rows() == [("0", 1, 0.5), ("1", 1, None)]
    assert pe.class_report(frame, "tags", "s", threshold=0.7)["recall"].to_list() == [1, 0]
    assert pe.class_report(frame.clear(), "y", "s").shape == (0, 5)
