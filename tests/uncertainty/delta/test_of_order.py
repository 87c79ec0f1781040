import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plframe_eval as pe
from plframe_eval.engine.ranking import ranked_rows
from tests.uncertainty.delta.widths import assert_as_wide_as_the_bootstrap, drawn

MICRO = [pe.metric(name, average="micro") for name in ("roc_auc", "average_precision")]


@pytest.mark.parametrize(
    ("labels", "options"), [("one", {}), ("several", {"sample_weight": "w", "cluster": "user"})], ids=["one", "several"]
)
def test_micro_averages_are_exact_and_have_one_interval_on_every_path(run, monkeypatch, labels, options):
    monkeypatch.setattr(ranked_rows, "_ENTRIES_AT_ONCE", 150)
    rows = drawn(200).with_columns(pl.col("kind a").arr.to_list().list.eval(pl.element().round(2) - 0.2))
    if labels == "several":
        rows = rows.with_columns(kind=pl.concat_list("kind", pl.col("user") % 3).list.head(pl.col("user") % 5))
    kept, options = rows.filter(g=1), {"metrics": MICRO, "ci": 0.9, **options}
    rows = pl.concat([rows, rows.head(9).with_columns(kind=None)])
    found = run(pe.evaluate, rows, "kind", "kind a", by="g", missing="drop", **options).filter(g=1).drop("g")

    flags = np.array([np.isin(range(4), one) for one in kept["kind"].to_list()])
    weight = kept["w"].to_numpy() if labels == "several" else None
    expected = [
        score(flags, kept["kind a"].to_list(), average="micro", sample_weight=weight)
        for score in (sk.roc_auc_score, sk.average_precision_score)
    ]
    assert found["value"].to_list() == pytest.approx(expected, rel=1e-12)
    assert set(found["method"]) == {"delta"}
    assert_frame_equal(found, pe.evaluate(kept.reverse(), "kind", "kind a", **options), rel_tol=1e-8)


@pytest.mark.parametrize("options", [{}, {"sample_weight": "w", "cluster": "user"}])
def test_a_micro_average_has_the_bootstraps_width(options):
    assert_as_wide_as_the_bootstrap(drawn(400), "kind", MICRO, **options)
