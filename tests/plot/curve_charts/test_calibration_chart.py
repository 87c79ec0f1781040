import polars as pl

import plframe_eval as pe


def test_calibration_has_the_bins_and_zooms_in_on_a_rare_class(draw, data):
    frame = pl.DataFrame({"y": [1] + [0] * 199, "s": [0.008] * 100 + [0.002] * 100})
    chart = pe.plot.calibration(frame, "y", "s", n_bins=2, strategy="quantile")
    assert data(chart, "count").select("predicted", "observed", "count").rows() == [(0.002, 0, 100), (0.008, 0.01, 100)]
    assert [point["y"] for point in draw(chart).lines()[0]] == [300, 0]
