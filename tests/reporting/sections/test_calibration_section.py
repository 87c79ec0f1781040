import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.reporting.sections.calibration_section import _most_p_value


@pytest.mark.parametrize("shape", [(1, 200), (1, 9), (2, 2), (9, 1)])
def test_the_bound_that_spares_the_test_is_never_below_its_p_value(shape):
    random = np.random.default_rng(0)
    group = np.arange(40).repeat(500)
    p = random.beta(*shape, len(group))
    rows = pl.DataFrame({"group": group, "p": p, "y": random.random(len(p)) < p * group / 15})
    tests = pe.calibration_test(rows, "y", "p", by="group")
    bounds = np.array([_most_p_value(*sums) for sums in tests["expected", "observed"].iter_rows()])
    assert (bounds >= tests["p_value"].to_numpy()).all()
    assert (bounds < 0.2).any()
