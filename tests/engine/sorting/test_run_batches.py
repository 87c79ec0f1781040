import numpy as np
import polars as pl
import pytest

from plframe_eval.engine.sorting.run_batches import RunBatches


@pytest.mark.parametrize("kind", [dict, pl.DataFrame])
@pytest.mark.parametrize(
    ("room", "n_rows", "heights"), [(800, 12, [12]), (40, 12, [5, 6, 1]), (0, 12, [2, 3, 6, 1]), (800, 11, [11, 1])]
)
def test_runs_keep_every_row_in_order_even_beyond_the_number_expected(kind, room, n_rows, heights):
    chunks = [kind({"word": words}) for words in np.split(np.arange(12), [2, 5, 11])]
    batches, runs = RunBatches(chunks, room, threads=1), []
    while batches.remain:
        runs.append(batches.as_run(n_rows)["word"])
    assert list(map(len, runs)) == heights
    assert np.concatenate(runs).tolist() == list(range(12))
    assert batches.is_single == (len(heights) == 1)
