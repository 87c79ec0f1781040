import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


def by_interpolation(rows, score, weight, n_bins):
    """Each bin's rows, positives, lift and recall, read off the gain curve."""
    weights = rows[weight] if weight else pl.repeat(1.0, rows.height, eager=True)
    ties = rows.with_columns(w=weights).group_by(score).agg(n=pl.sum("w"), found=(pl.col("w") * pl.col("y")).sum())
    n, found = (np.append(0, ties.sort(score, descending=True)[name].cum_sum()) for name in ("n", "found"))
    reached = np.interp(np.linspace(0, n[-1], n_bins + 1), n, found)
    everywhere = found[-1] or np.nan
    bins = [np.full(n_bins, n[-1] / n_bins), np.diff(reached), np.diff(reached) * n_bins / everywhere]
    return np.stack([*bins, reached[1:] / everywhere], axis=1)


@pytest.mark.parametrize("weight", [None, "w"])
def test_bins_share_ties_and_cut_rows(run, scored, weight):
    table = run(pe.lift_table, scored, "y", ["p", "tied"], by="g", n_bins=7, sample_weight=weight)
    assert table.columns == ["g", "model", "bin", "n", "positives", "rate", "lift", "recall"]
    assert table["bin"].to_list() == list(range(1, 8)) * 10
    for (group, model), bins in table.partition_by("g", "model", as_dict=True).items():
        expected = by_interpolation(scored.filter(pl.col("g").eq_missing(group)), model, weight, 7)
        np.testing.assert_allclose(bins["n", "positives", "lift", "recall"].to_numpy(), expected, 1e-9, 1e-9)
        np.testing.assert_allclose(bins["rate"], expected[:, 1] / expected[:, 0], atol=1e-9)


def test_whole_rows_give_whole_counts():
    rows = pl.DataFrame({"y": np.arange(490) % 7 == 0, "s": np.arange(490)})
    table = pe.lift_table(rows, "y", "s", n_bins=70)
    assert table.columns == ["bin", "n", "positives", "rate", "lift", "recall"]
    assert table.select("n", "positives", "lift").unique().rows() == [(7, 1, 1)]
    assert pe.lift_table(rows.clear(), "y", "s").equals(table.clear())


def test_scores_by_class_are_refused(scored):
    with pytest.raises(pe.InputError, match="lift is binary"):
        pe.lift_table(scored, "y", pl.struct("p", "tied"))
