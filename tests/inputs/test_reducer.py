import polars as pl
import pytest

from plframe_eval.inputs.reducer import Recorder


@pytest.mark.skipif(pl.get_index_type() != pl.UInt32, reason="only 32-bit counts can wrap")
def test_a_count_of_faults_never_wraps_to_zero_unseen():
    rows = pl.concat([pl.select(fault=pl.repeat(True, 2**26)).lazy()] * 64)
    reduce = Recorder()
    faults, size = reduce.faults(pl.col("fault")), reduce.size(pl.col("fault"))
    assert rows.select(reduce.aggregates([faults])).collect().item() > 0
    with pytest.raises(pl.exceptions.PolarsError):
        rows.select(reduce.aggregates([faults, size])).collect()


def test_equal_aggregates_share_a_column_and_formulas_read_only_theirs():
    recorder = Recorder()
    mean = recorder.sum(pl.col("x") * 2) / recorder.size(pl.col("x"))
    again = recorder.sum(pl.col("x") * 2) / recorder.size(pl.col("y"))
    greatest = recorder.max(pl.col("x") * 2)
    assert mean.meta.eq(again)
    assert [total.kind for total in recorder.read_by([mean, again]).values()] == ["sum", "size"]
    totals = pl.DataFrame({"x": [1, 2]}).select(recorder.aggregates([mean, greatest]))
    assert totals.select(mean=mean, greatest=greatest).row(0) == (3, 4)
