import polars as pl
import pytest

import plframe_eval as pe

FRAME = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4], "z": [0, 1, 0, 1, 1]})
LINE = pe.Linear().fit(FRAME, features=["x"], target="y")


def test_differences_are_from_the_best():
    table = pe.information_criteria({"mean": pe.Linear().fit(FRAME, features=[], target="y"), "line": LINE})
    assert table["aic"].to_list() == pytest.approx([21.6551, 18.5469], abs=1e-4)
    assert table["delta_aic"].to_list() == pytest.approx([3.1083, 0], abs=1e-4)
    assert table["delta_bic"].to_list() == pytest.approx([3.4988, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pe.Linear().fit(FRAME.head(4), features=["x"], target="y"), 'on 5 rows and "other" on 4'),
        (pe.Logistic().fit(FRAME, features=["x"], target="z"), "different kinds of target"),
        (pe.Linear(), "is a Linear, which has no likelihood"),
    ],
)
def test_fits_that_cannot_be_compared(other, message):
    with pytest.raises(pe.InputError, match=message):
        pe.information_criteria({"line": LINE, "other": other})
