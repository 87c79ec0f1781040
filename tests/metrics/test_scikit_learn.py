"""Agreement with scikit-learn on thousands of rows with ties, with and without weights."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import plframe_eval as pe

rng = np.random.default_rng(1)
N = 3000
CLASSES = ["ant", "bee", "cat", "dog"]
SHARES = rng.multinomial(20, [0.1, 0.2, 0.3, 0.4], N) / 20
SCORE = rng.random(N).round(2)
ROWS = pl.DataFrame(
    {
        "y": (rng.random(N) < SCORE).astype(int),
        "score": SCORE,
        "label": (SCORE >= 0.4).astype(int),
        "actual": rng.normal(5, 1, N),
        "forecast": rng.normal(5, 1, N),
        "animal": [rng.choice(CLASSES, p=shares) for shares in SHARES],
        "guess": np.array(CLASSES)[SHARES.argmax(axis=1)],
        "w": rng.exponential(size=N),
    }
).with_columns(shares=pl.DataFrame(SHARES, schema=CLASSES).select(CLASSES[::-1]).to_struct())
weights = pytest.mark.parametrize("weight", [None, "w"])

OF_LABELS = [
    (pe.accuracy, sk.accuracy_score),
    (pe.balanced_accuracy, sk.balanced_accuracy_score),
    (pe.mcc, sk.matthews_corrcoef),
    (pe.cohen_kappa, sk.cohen_kappa_score),
    (pe.hamming_loss, sk.hamming_loss),
]
AVERAGED = [(pe.precision, sk.precision_score), (pe.recall, sk.recall_score), (pe.f1, sk.f1_score)]
AVERAGED += [(pe.jaccard, sk.jaccard_score)]
OF_SCORES = [
    (pe.roc_auc, sk.roc_auc_score),
    (pe.average_precision, sk.average_precision_score),
    (pe.log_loss, sk.log_loss),
    (pe.brier, sk.brier_score_loss),
    (pe.d2_log_loss, sk.d2_log_loss_score),
    (pe.d2_brier, sk.d2_brier_score),
]
OF_NUMBERS = [
    (pe.mse, sk.mean_squared_error),
    (pe.rmse, sk.root_mean_squared_error),
    (pe.mae, sk.mean_absolute_error),
    (pe.median_absolute_error, sk.median_absolute_error),
    (pe.mape, sk.mean_absolute_percentage_error),
    (pe.r2, sk.r2_score),
    (pe.pinball, sk.mean_pinball_loss),
]
PAIRS = [
    *((ours, theirs, "y", "label", {}, {}) for ours, theirs in OF_LABELS + AVERAGED),
    *((ours, theirs, "y", "score", {}, {}) for ours, theirs in OF_SCORES),
    *((ours, theirs, "actual", "forecast", {}, {}) for ours, theirs in OF_NUMBERS),
    *((ours, theirs, "animal", "guess", {"average": "weighted"}, {}) for ours, theirs in OF_LABELS),
    *(
        (ours, theirs, "animal", "guess", {"average": average}, {"average": average})
        for ours, theirs in AVERAGED
        for average in ("macro", "micro", "weighted")
    ),
    *((ours, theirs, "animal", "shares", {}, {}) for ours, theirs in OF_SCORES[1:]),
    (pe.roc_auc, sk.roc_auc_score, "animal", "shares", {}, {"multi_class": "ovr"}),
    (pe.roc_auc, sk.roc_auc_score, "y", "score", {"max_fpr": 0.13}, {"max_fpr": 0.13}),
    (pe.hinge_loss, sk.hinge_loss, "y", "score", {}, {}),
    (pe.fbeta, sk.fbeta_score, "y", "label", {"beta": 0.5}, {"beta": 0.5}),
    (pe.pinball, sk.mean_pinball_loss, "actual", "forecast", {"quantile": 0.8}, {"alpha": 0.8}),
]


def value(expr):
    return ROWS.lazy().select(expr).collect().item()


def close(expected):
    return pytest.approx(expected, rel=1e-11)


@weights
@pytest.mark.parametrize(("ours", "theirs", "truth", "prediction", "options", "their_options"), PAIRS)
def test_a_metric_agrees(ours, theirs, truth, prediction, options, their_options, weight):
    predicted = SHARES if prediction == "shares" else ROWS[prediction].to_numpy()
    expected = theirs(ROWS[truth].to_numpy(), predicted, sample_weight=weight and ROWS[weight], **their_options)
    assert value(ours(truth, prediction, sample_weight=weight, **options)) == close(expected)


def test_the_metrics_that_the_peer_has_without_weights_agree():
    assert value(pe.roc_auc("animal", "shares", multiclass="ovo")) == close(
        sk.roc_auc_score(ROWS["animal"], SHARES, multi_class="ovo")
    )
    assert value(pe.max_error("actual", "forecast")) == close(sk.max_error(ROWS["actual"], ROWS["forecast"]))
    assert value(pe.ks("y", "score")) == close(ks_2samp(SCORE[ROWS["y"] == 1], SCORE[ROWS["y"] == 0]).statistic)
    assert value(pe.f1("animal", "shares")) == close(sk.f1_score(ROWS["animal"], ROWS["guess"], average="macro"))


@weights
def test_the_likelihood_ratios_agree(weight):
    found = [
        value(one("y", "label", sample_weight=weight))
        for one in (pe.positive_likelihood_ratio, pe.negative_likelihood_ratio)
    ]
    assert found == close(sk.class_likelihood_ratios(ROWS["y"], ROWS["label"], sample_weight=weight and ROWS[weight]))


@pytest.mark.parametrize("weights", ["linear", "quadratic"])
def test_weighted_kappa_of_an_enum_agrees(weights):
    order = ["bee", "dog", "ant", "cat"]
    expected = sk.cohen_kappa_score(ROWS["animal"], ROWS["guess"], labels=order, weights=weights)
    for prediction in ("guess", "shares"):
        assert value(pe.cohen_kappa(pl.col("animal").cast(pl.Enum(order)), prediction, weights=weights)) == close(
            expected
        )
    with pytest.raises(pe.InputError, match="has no order"):
        value(pe.cohen_kappa("animal", "guess", weights=weights))


def test_grades_that_skip_a_value_keep_their_distance():
    grades = pl.DataFrame({"y": [1, 2, 5, 5], "p": [2, 1, 5, 2]})
    assert grades.select(pe.cohen_kappa("y", "p", weights="quadratic")).item() == close(13 / 24)


@pytest.mark.parametrize("k", [1, 10, 100, None])
def test_ndcg_agrees_with_ties(k):
    assert value(pe.ndcg("w", "score", k=k)) == close(sk.ndcg_score([ROWS["w"].to_numpy()], [SCORE], k=k))


@weights
def test_the_curves_agree(weight):
    options = {"sample_weight": weight and ROWS[weight]}
    fpr, tpr, thresholds = sk.roc_curve(ROWS["y"], SCORE, drop_intermediate=False, **options)
    roc = ROWS.select(pe.roc_curve("y", "score", sample_weight=weight)).unnest("roc_curve")
    np.testing.assert_allclose(roc.to_numpy().T, [thresholds, fpr, tpr], rtol=1e-11)
    precision, recall, thresholds = sk.precision_recall_curve(ROWS["y"], SCORE, **options)
    pr = ROWS.select(pe.pr_curve("y", "score", sample_weight=weight)).unnest("pr_curve")
    np.testing.assert_allclose(pr.reverse().to_numpy().T, [thresholds, recall[:-1], precision[:-1]], rtol=1e-11)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_the_calibration_curve_agrees(strategy):
    observed, predicted = calibration_curve(ROWS["y"], SCORE, n_bins=10, strategy=strategy)
    curve = ROWS.select(pe.calibration_curve("y", "score", strategy=strategy)).unnest("calibration_curve")
    np.testing.assert_allclose(curve["predicted", "observed"].to_numpy().T, [predicted, observed], rtol=1e-11)
