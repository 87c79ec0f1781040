"""What `proxy=` takes, and what it refuses."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from benchmarks.proxies import Judged

ROWS = Judged(n_rows=600, n_labels=200, cluster_rows=5).draw(1)
JUDGE = {"label": "judge"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"proxy": "judge"}, "maps the name of a scarce column to its stand-in"),
        ({"proxy": {}}, "maps the name of a scarce column to its stand-in"),
        ({"proxy": {"judge": "label"}}, '"judge", which is neither the truth nor a score'),
        ({"proxy": {"label": "jugde"}}, 'no column "jugde"'),
        ({"proxy": {"label": pl.coalesce("label", "judge")}}, "reads the scarce column"),
        ({"proxy": {"label": "b"}}, r'probabilities, cut them .* pl.col\("b"\) > 0.5'),
        ({"proxy": {"label": "b"}, "pos_label": True}, "probabilities, cut them"),
        ({"proxy": {"label": (pl.col("b") * 2).round() / 2}}, "probabilities, cut them"),
        ({"y_true": pl.col("label").fill_null(False)}, "computed from the scarce column"),
        ({"y_true": "y", "y_score": {"m": {False: "a", True: "b"}}, "proxy": {"a": "judge"}}, "among scores by class"),
        ({"metrics": pe.metric(lambda y, p: (y - p).median(), name="own", higher_is_better=False)}, '"own" has none'),
        ({"metrics": "bernoulli_log_likelihood"}, "is a total over the rows"),
        ({"method": "bootstrap", "ci": 0.95}, "does not apply with proxy="),
        ({"method": "delong", "ci": 0.95}, "does not apply with proxy="),
        ({"metrics": "brier", "within": "cluster"}, "too few in 80 of them, as for cluster=40"),
        ({"within": "cluster"}, "each stratum of within= needs enough labelled rows"),
        ({"metrics": "ndcg@3", "query": pl.col("cluster") % 7}, "only some items in 7 of the ranked lists"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    arguments = {"y_true": "label", "y_score": "a", "metrics": "roc_auc", "proxy": JUDGE} | changes
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(ROWS, **arguments)


def test_the_labels_follow_the_input_rules():
    rows = ROWS.with_columns(label=pl.col("label") + pl.col("cluster") % 3)
    with pytest.raises(pe.InputError, match='"label"'):
        pe.evaluate(rows, "label", "a", metrics="roc_auc", proxy=JUDGE)


def test_columns_may_be_expressions_and_have_any_name():
    expected = pe.evaluate(ROWS, "label", "a", metrics="roc_auc", proxy=JUDGE, ci=0.95)
    rows = ROWS.select("a", pl.col("label").alias("^.*$"), slice=pl.col("judge") * 0.8)
    proxy = {"^.*$": pl.col("slice") > 0.5}
    assert_frame_equal(pe.evaluate(rows, "^.*$", "a", metrics="roc_auc", proxy=proxy, ci=0.95), expected)
    as_pandas = ROWS.with_columns(pl.col("label").cast(pl.Float64)).to_pandas()
    assert_frame_equal(pe.evaluate(as_pandas, pl.col("label"), "a", metrics="roc_auc", proxy=JUDGE, ci=0.95), expected)
