import inspect
import pickle

import polars as pl
import pytest

import plframe_eval as pe


@pytest.mark.parametrize("name", pe.list_metrics()["metric"])
def test_a_metric_is_exported_names_its_result_and_describes_every_parameter(name):
    function = getattr(pe, name)
    parameters = inspect.signature(function).parameters
    needed = dict.fromkeys(["k", "beta", "power", "scale"], 2) | {"level": 0.9}
    assert function("y", "s", **{one: needed[one] for one in needed if one in parameters}).meta.output_name() == name
    described = {word for line in function.__doc__.splitlines() for word in line.split(", ")}
    assert {*parameters} <= described


def test_a_metric_with_options_pickles():
    f2 = pe.metric("fbeta", beta=2, name="f2")
    assert pickle.loads(pickle.dumps(f2)) == f2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.metric("auc_roc"), "there is no metric"),
        (lambda: pe.metric("fbeta"), "needs beta="),
        (lambda: pe.metric("fbeta", bta=2), 'Did you mean "beta"'),
        (lambda: pe.metric("f1", average="per_class"), "would not be one number"),
        (lambda: pe.metric("f1", sample_weight="w"), "describes the data"),
        (lambda: pe.metric("f1", higher_is_better=False), "declares higher_is_better itself"),
        (lambda: pe.metric("roc_auc", average="per_class"), "would not be one number"),
        (lambda: pe.roc_auc("y", "s", multiclass="ovo", average="micro"), "a mean over pairs"),
        (lambda: pe.metric(lambda y, p: p.sum(), name="own"), "which way"),
        (lambda: pe.fbeta("y", "p", beta=-1), "beta must be a finite number of at least 0"),
        (lambda: pe.f1("y", "p", average="binary"), 'average must be "macro"'),
        (lambda: pe.f1("y", "p", threshold="0.5"), "threshold must be a number"),
        (lambda: pe.roc_auc("y", "s", max_fpr=0), "max_fpr must be above 0"),
        (lambda: pe.roc_auc("y", "s", missing="skip"), 'missing must be "raise" or "drop"'),
        (lambda: pe.roc_auc([0, 1], [0.2, 0.8]), "a column is a name or a Polars expression"),
        (lambda: pe.pinball("y", "p", quantile=90), "from 0 to 1"),
        (lambda: pe.ndcg("y", "s", k=0), "k must be a whole number of at least 1"),
        (lambda: pe.calibration_error("y", "s", n_bins=10**6), "1,000 at most"),
        (lambda: pe.aic(-10, -1), "n_params must be"),
    ],
)
def test_a_wrong_option_is_refused_before_any_data(make, message):
    with pytest.raises(pe.InputError, match=message):
        make()


def test_criteria_are_null_where_they_are_undefined():
    fits = pl.DataFrame({"logl": [-10.0, -10.0, None], "k": [2, 2, 2], "n": [3, 0, 9]})
    assert fits.select(pe.aicc("logl", "k", n="n")).to_series().to_list() == [None] * 3
    assert fits.select(pe.bic("logl", "k", n="n")).to_series().is_null().to_list() == [False, True, True]
