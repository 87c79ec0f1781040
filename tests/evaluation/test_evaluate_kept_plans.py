import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import plframe_eval as pe
from plframe_eval.engine.measures import Measures
from plframe_eval.errors import naming_flags


def drawn(seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame({"y": random.integers(0, 2, 50 + seed), "s": random.normal(seed - 4, 2, 50 + seed)})


def auc(rows, **options):
    return pe.evaluate(rows, "y", "s", metrics="roc_auc", **options)["value"].item()


def test_one_plan_serves_other_rows_on_any_thread(monkeypatch):
    auc(drawn(0))
    monkeypatch.setattr(Measures, "add", None)
    frames = list(map(drawn, range(12)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(auc, frames)) == pytest.approx([roc_auc_score(one["y"], one["s"]) for one in frames])
    with pytest.raises(pe.InputError, match='"s" has 1 missing value'):
        auc(pl.DataFrame({"y": [0, 1], "s": [0.5, None]}))


def test_lazy_results_of_one_plan_keep_their_own_rows():
    frames = [drawn(1), drawn(2)]
    queries = [pe.evaluate(one.lazy(), "y", "s", metrics="roc_auc") for one in frames]
    assert pl.concat(queries).collect()["value"].to_list() == pytest.approx(list(map(auc, frames)))


def test_calls_that_differ_get_plans_of_their_own():
    rows = pl.DataFrame({"y": [1, 0, 1, 0], "s": [2**53, 2**53, 2**53 + 1, 0]})

    def recall(frame, **options):
        return pe.evaluate(frame, "y", "s", metrics="recall", **options)["value"].item()

    assert [recall(rows, threshold=cut) for cut in (2**53, 2**53 + 1, 1)] == [1, 0.5, 1]
    assert recall(rows.cast({"s": pl.Float64}), threshold=2**53 + 1) == 1
    assert recall(rows, threshold=1, pos_label=0) == 0.5
    with pytest.raises(pe.InputError, match="threshold must be a number"):
        recall(rows, threshold=True)


def test_a_users_function_is_called_anew():
    factor = 1
    own = pe.metric(lambda y, s: y.sum() * factor, higher_is_better=True)
    rows = pl.DataFrame({"y": [1, 2], "s": [0, 0]})
    assert pe.evaluate(rows, "y", "s", metrics=own)["value"].item() == 3
    factor = 2
    assert pe.evaluate(rows, "y", "s", metrics=own)["value"].item() == 6


def test_messages_are_worded_for_each_reader():
    rows = pl.DataFrame({"y": [1.0], "s": [-1.0]}).select(s="y", y="s", q=0)
    with naming_flags({"pos_label": "--pos-label"}), pytest.raises(pe.InputError, match="pass --pos-label"):
        pe.evaluate(rows, "y", "s", metrics="ndcg", query="q")
    with pytest.raises(pe.InputError, match="pass pos_label="):
        pe.evaluate(rows, "y", "s", metrics="ndcg", query="q")


def test_a_kept_plan_lets_the_rows_go():
    scores = np.linspace(0, 1, 10)
    alive = weakref.ref(scores)
    rows = pl.DataFrame({"a name of this test alone": scores, "y": scores > 0.5})
    del scores
    assert alive() is not None
    assert pe.evaluate(rows, "y", rows.columns[0], metrics="roc_auc")["value"].item() == 1
    del rows
    gc.collect()
    assert alive() is None
