"""Values that other tools have published for real data."""

import polars as pl
import pytest

import plframe_eval as pe


@pytest.mark.parametrize(
    ("score", "expected"),
    [(pl.col("wfns").to_physical(), 0.823678861788618), ("s100b", 0.731368563685637), ("ndka", 0.611957994579946)],
)
def test_proc_on_asah(published, engine, score, expected):
    query = published("asah").lazy().select(pe.roc_auc("outcome", score, pos_label="Poor"))
    assert query.collect(engine=engine).item() == pytest.approx(expected, abs=1e-14)


def test_an_enum_of_grades_is_not_a_score(published):
    with pytest.raises(pe.InputError, match='"wfns" must hold numbers'):
        published("asah").select(pe.roc_auc("outcome", "wfns", pos_label="Poor"))


@pytest.mark.parametrize(
    ("metric", "column", "options", "expected"),
    [
        (pe.confusion_matrix, "predicted", {}, {"tp": 227, "fp": 50, "fn": 31, "tn": 192}),
        (pe.accuracy, "predicted", {}, 0.838),
        (pe.precision, "predicted", {}, 0.8194945848375451),
        (pe.recall, "predicted", {}, 0.8798449612403101),
        (pe.f1, "predicted", {}, 0.8485981308411216),
        (pe.cohen_kappa, "predicted", {}, 0.674876372744204),
        (pe.mcc, "predicted", {}, 0.6768475603492129),
        (pe.roc_auc, "Class1", {}, 0.939313857389967),
        (pe.average_precision, "Class1", {}, 0.9465570239988341),
        (pe.pr_auc, "Class1", {"method": "trapezoid"}, 0.9464467),
        (pe.log_loss, "Class1", {}, 0.3283096498853139),
        (pe.brier, "Class1", {}, 0.10561859),
    ],
)
def test_yardstick_on_two_class_example(published, engine, metric, column, options, expected):
    query = published("two_class_example").lazy().select(metric("truth", column, pos_label="Class1", **options))
    printed_short = metric in (pe.pr_auc, pe.brier)
    assert query.collect(engine=engine).item() == pytest.approx(expected, abs=5e-8 if printed_short else 1e-14)


@pytest.mark.parametrize(
    ("model", "pooled", "mean"), [("svm", 0.9034605781235, 0.9036492845482), ("nn", 0.8627967444540, 0.8624915970422)]
)
def test_rocr_hiv_pooled_and_by_fold(published, engine, model, pooled, mean):
    rows, auc = (
        published("rocr_hiv").lazy().filter(model=f"hiv.{model}"),
        pe.roc_auc("labels", "predictions"),
    )
    assert rows.select(auc).collect(engine=engine).item() == pytest.approx(pooled, abs=1e-12)
    assert rows.group_by("fold").agg(auc).collect(engine=engine)["roc_auc"].mean() == pytest.approx(mean, abs=1e-12)


def test_r_on_mtcars(published):
    weight, mpg = pl.col("wt"), pl.col("mpg")
    fitted = mpg.mean() + pl.cov(weight, mpg) / weight.var() * (weight - weight.mean())
    likelihood = pe.gaussian_log_likelihood("mpg", fitted)
    found = published("mtcars").select(
        pe.r2("mpg", fitted), likelihood, pe.aic(likelihood, 3), pe.bic(likelihood, 3, n=pl.len())
    )
    assert found.row(0) == pytest.approx((0.7528328, -80.01471, 166.0294, 170.4266), rel=3e-7)
