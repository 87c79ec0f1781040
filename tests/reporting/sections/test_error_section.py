import polars as pl

from plframe_eval.plot.tables.lineup import Lineup
from plframe_eval.reporting.sections.error_section import count_bins


def test_counts_by_the_size_of_their_prediction():
    frame = pl.DataFrame({"y": [0, 0, 4, 7], "p": [-1.0, 1, 1.5, 5], "w": [1, 3, 1, 1]})
    assert count_bins(Lineup.of(frame, "y", "p", None, {"sample_weight": "w"})).drop("model").rows() == [
        (None, 0, 1, -1, 0, 1, None),
        (1, 2, 2, 4.5 / 4, 1, 0.75, (3 + 6.25) / 4.5),
        (5, 10, 1, 5, 7, 0, 0.8),
    ]
