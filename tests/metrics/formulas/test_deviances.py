from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import plframe_eval as pe


@pytest.mark.parametrize("power", [-1, 0, 1, 1.3, 2, 3])
def test_every_power_agrees_with_scikit_learn(power):
    y, noise, w = np.random.default_rng(0).gamma(2, size=(3, 200))
    y, p = (y - 0.5 if power <= 0 else y.round() if power < 2 else y), y + noise
    rows = pl.DataFrame({"y": y, "p": p, "w": w})
    pairs = [(pe.tweedie_deviance, metrics.mean_tweedie_deviance), (pe.d2_tweedie, metrics.d2_tweedie_score)]
    for ours, theirs in pairs:
        found = rows.select(ours("y", "p", power=power, sample_weight="w")).item()
        assert found == pytest.approx(theirs(y, p, power=power, sample_weight=w), rel=1e-12)
    assert rows.select(pe.tweedie_deviance("p", "p", power=power)).item() == 0


@pytest.mark.parametrize(
    ("metric", "y", "p", "message"),
    [
        (pe.poisson_deviance, -1, 1, '"y" must hold numbers that are not negative; found -1'),
        (pe.poisson_deviance, 0, 0, '"p" must hold numbers above 0; found 0'),
        (pe.gamma_deviance, 0, 1, '"y" must hold numbers above 0; found 0'),
        (partial(pe.d2_tweedie, power=-1), -1, -1, '"p" must hold numbers above 0'),
        (partial(pe.tweedie_deviance, power=0.5), 1, 1, "between 0 and 1"),
        (pe.msle, -1, 1, '"y" must hold numbers above -1'),
        (pe.rmsle, 1, -2, '"p" must hold numbers above -1'),
    ],
)
def test_a_value_outside_the_domain_is_refused(metric, y, p, message):
    with pytest.raises(pe.InputError, match=message):
        pl.DataFrame({"y": [y, 2], "p": [p, 2]}).select(metric("y", "p"))


@pytest.mark.parametrize(("y", "power"), [([0, 0], 1), ([3, 3], 2), ([1e9, 1e9 + 1], 1), ([-5, 1], -1)])
def test_d2_is_null_where_the_mean_gives_nothing_to_beat(y, power):
    assert pl.DataFrame({"y": y, "p": [1, 2]}).select(pe.d2_tweedie("y", "p", power=power)).item() is None
