"""The page for scikit-learn's users covers its installed metrics, and each recipe there gives scikit-learn's value."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import plframe_eval as pe

PAGE = (Path(__file__).parent.parent / "docs" / "from-scikit-learn.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^\| `([a-z]\w+\([^`]+)` \| `([^`]+)` \|$", PAGE, re.MULTILINE))


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(0)
    truth = random.permuted(np.tile([0, 0, 0, 1, 1], (12, 1)), axis=1)
    s, t = random.random(60), random.gamma(2, size=60)
    return {
        "list": np.arange(60) // 5,
        "y": truth.ravel(),
        "s": s,
        "called": (s > 0.4).astype(int),
        "kind": random.integers(4, size=60),
        "scores": random.dirichlet(np.ones(4), 60),
        "t": t,
        "p": t / 2 + s,
    }


def test_every_metric_of_scikit_learn_is_there_or_out_of_scope():
    def home(name):
        return getattr(getattr(metrics, name), "__module__", name)

    wanted = [name for name in metrics.__all__ if not re.search("cluster|pairwise|_dist_metrics", home(name))]
    theirs = " ".join(re.findall(r"^\| (.*?) \|", PAGE, re.MULTILINE))
    assert len(wanted) > 50
    assert [name for name in wanted if not re.search(rf"`{name}\b", theirs)] == []


def test_every_name_of_ours_exists():
    for path in re.findall(r"`pe\.([\w.]*\w)", PAGE):
        assert callable(eval(f"pe.{path}"))


@pytest.mark.parametrize("theirs", RECIPES)
def test_a_recipe_gives_scikit_learns_value(theirs, columns):
    matrices = {"Y": columns["y"].reshape(12, 5), "S": columns["s"].reshape(12, 5)}
    ours = eval(RECIPES[theirs], {"pe": pe, "pl": pl}).alias("value")
    frame = pl.DataFrame(columns)
    found = frame.group_by("list").agg(ours).mean() if "(Y, S" in theirs else frame.select(ours)
    assert found["value"].item() == pytest.approx(eval(theirs, vars(metrics) | columns | matrices), rel=1e-12)
