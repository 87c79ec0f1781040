import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=60), "y": RNG.integers(0, 2, 60), "q": np.arange(60) % 6})
TASK = {"features": ["x"], "target": "y", "folds": pe.kfold(3)}
NDCG = pe.metric("ndcg", k=3)
OWN = pe.metric(lambda y, p: ((y - p) ** 2).mean(), name="own", higher_is_better=False)


def test_an_option_without_effect_warns():
    with pytest.warns(UserWarning, match="cross_validate: threshold= has no effect"):
        pe.cross_validate(FRAME, pe.Logistic(), metrics="roc_auc", threshold=0.5, **TASK)
    with pytest.warns(UserWarning, match="cross_validate: threshold= has no effect"):
        pe.cross_validate(FRAME, pe.Thresholded(pe.Logistic(), metric="f1"), metrics="f1", threshold=0.5, **TASK)
    for option, value in [("threshold", 0.5), ("query", "q")]:
        with pytest.warns(UserWarning, match=f"Tuned: {option}= has no effect"):
            pe.Tuned([pe.Logistic()], metric="log_loss", **{option: value})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("metric", "option"), [("f1", {"threshold": 0.5}), (NDCG, {"query": "q"})])
def test_an_option_that_only_the_search_uses_is_used(metric, option):
    inherits, has = (pe.Tuned(pe.Logistic(), {"alpha": [1000, 1]}, metric=metric, **own) for own in ({}, option))
    expected = pe.cross_validate(FRAME, has, metrics="log_loss", **TASK).params
    assert pe.cross_validate(FRAME, inherits, metrics="log_loss", **option, **TASK).params.equals(expected)


def test_a_pooled_metric_beside_lists_warns():
    for metric in ("average_precision", OWN):
        with pytest.warns(UserWarning, match="not for each list of query="):
            pe.cross_validate(FRAME, pe.Logistic(), metrics=[metric, NDCG], query="q", **TASK)
        with pytest.warns(UserWarning, match="not for each list of query="):
            pe.cross_validate(FRAME, pe.Tuned([pe.Logistic()], metric=metric), metrics=NDCG, query="q", **TASK)


def test_a_label_metric_does_not_change_an_own_one():
    alone = pe.cross_validate(FRAME, pe.Logistic(), metrics=OWN, **TASK).summary
    with pytest.warns(UserWarning, match="takes="):
        beside = pe.cross_validate(FRAME, pe.Logistic(), metrics=[OWN, "f1"], threshold=0.5, **TASK).summary
    assert beside.row(0) == alone.row(0)
