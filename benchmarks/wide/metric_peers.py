"""For each metric: the columns that it is timed on, its options, and the fastest way to it without us."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
from scipy import optimize, special, stats
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

LIST_LENGTH = 50


@dataclass(frozen=True)
class Peer:
    """`function` takes the `columns` that are not None, as arrays. `bare` is the formula without a check."""

    columns: tuple[str | None, str]
    name: str
    function: Callable
    options: dict = field(default_factory=dict)
    bare: pl.Expr | None = None
    tolerance: float | None = 1e-7


def metric_rows(n, seed=0):
    """Every column that the peers name. `group` has 100 values, and `list` a value for each 50 rows."""
    random = np.random.default_rng(seed)
    y = random.random(n) < 0.1
    margin = random.normal(size=n) + y - 2.7
    amount = random.gamma(2.0, 5.0, n) + 0.1
    forecast = amount * random.lognormal(0, 0.3, n)
    label = random.integers(5, size=n)
    odds = np.exp(random.normal(size=(n, 5)) + np.eye(5)[label])
    columns = {
        "y": y.astype(np.int64),
        "is_positive": y,
        "margin": margin,
        "score": 1 / (1 + np.exp(-margin)),
        "called": (margin > -1.5).astype(np.int64),
        "amount": amount,
        "forecast": forecast,
        "label": label,
        "predicted": odds.argmax(axis=1),
        "probabilities": odds / odds.sum(axis=1, keepdims=True),
        "weight": random.uniform(0.5, 2.0, n),
        "group": random.integers(100, size=n),
        "list": np.arange(n) // LIST_LENGTH,
    }
    ranges = pl.struct(lower=0.7 * pl.col("forecast"), upper=1.4 * pl.col("forecast"))
    return pl.DataFrame(columns).with_columns(range=ranges)


def _library(columns, function, bare=None, **options):
    """scikit-learn's function, where it takes the same options as ours."""
    return Peer(columns, "scikit-learn", partial(function, **options), options, bare)


def _by_hand(columns, function, bare=None, **options):
    return Peer(columns, "NumPy by hand", function, options, bare)


def _of_counts(formula, **options):
    """A metric that scikit-learn's users work out from its confusion matrix."""
    return Peer(CALLS, "scikit-learn", lambda y, called: formula(*sk.confusion_matrix(y, called).ravel()), options)


def _of_lists(formula, **options):
    """A mean over the lists that hold something relevant. `formula` takes their top ten and their relevant counts."""

    def function(y, score):
        whole = len(y) - len(y) % LIST_LENGTH
        y = y[:whole].reshape(-1, LIST_LENGTH)
        top = np.argsort(-score[:whole].reshape(-1, LIST_LENGTH), axis=1)[:, :10]
        relevant = y.sum(axis=1)
        return formula(np.take_along_axis(y, top, axis=1)[relevant > 0], relevant[relevant > 0]).mean()

    return Peer(SCORES, "NumPy by hand, on lists of one length", function, {"k": 10, **options})


def _calibration_error(y, score):
    bins = np.minimum((score * 10).astype(int), 9)
    return np.abs(np.bincount(bins, score - y)).sum() / len(y)


def _calibration_slope(y, score):
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(special.logit(score)[:, None], y)
    return fit.coef_.item()


def _calibration_intercept(y, score):
    log_odds = special.logit(score)
    return optimize.newton(lambda shift: np.mean(special.expit(log_odds + shift) - y), 0.0)


def _excess_log_loss(y, score):
    return sk.log_loss(y, score) - np.mean(special.entr(score) + special.entr(1 - score))


def _pass_at_5(passed):
    failures = LIST_LENGTH - passed.reshape(-1, LIST_LENGTH).sum(axis=1)
    return np.mean(1 - special.comb(failures, 5) / special.comb(LIST_LENGTH, 5))


def _normalized_gini(y, prediction):
    return np.cov(y, stats.rankdata(prediction))[0, 1] / np.cov(y, stats.rankdata(y))[0, 1]


def _ks(y, score):
    fpr, tpr, _ = sk.roc_curve(y, score)
    return np.abs(tpr - fpr).max()


def _interval_score(y, ends):
    missed = np.maximum(ends[:, 0] - y, 0) + np.maximum(y - ends[:, 1], 0)
    return np.mean(ends[:, 1] - ends[:, 0] + 20 * missed)


CALLS = ("y", "called")
SCORES = ("y", "score")
NUMBERS = ("amount", "forecast")
RANGES = ("amount", "range")
_ERROR = pl.col("amount") - pl.col("forecast")
_LIKELIHOOD = pl.when(pl.col("y") == 1).then("score").otherwise(1 - pl.col("score"))
_RANKS = np.arange(1, 11)
_DISCOUNTS = 1 / np.log2(_RANKS + 1)

PEERS = {
    "accuracy": _library(CALLS, sk.accuracy_score, (pl.col("y") == pl.col("called")).mean()),
    "balanced_accuracy": _library(CALLS, sk.balanced_accuracy_score),
    "cohen_kappa": _library(CALLS, sk.cohen_kappa_score),
    "expected_cost": _of_counts(lambda tn, fp, fn, tp: (fp + fn) / (tn + fp + fn + tp)),
    "f1": _library(CALLS, sk.f1_score),
    "false_positive_rate": _of_counts(lambda tn, fp, fn, tp: fp / (fp + tn)),
    "fbeta": _library(CALLS, sk.fbeta_score, beta=2),
    "flag_rate": _by_hand(CALLS, lambda y, called: called.mean()),
    "hamming_loss": _library(CALLS, sk.hamming_loss),
    "jaccard": _library(CALLS, sk.jaccard_score),
    "mcc": _library(CALLS, sk.matthews_corrcoef),
    "negative_likelihood_ratio": _library(CALLS, lambda y, called: sk.class_likelihood_ratios(y, called)[1]),
    "net_benefit": _of_counts(lambda tn, fp, fn, tp: (tp - fp / 4) / (tn + fp + fn + tp), risk=0.2),
    "npv": _of_counts(lambda tn, fp, fn, tp: tn / (tn + fn)),
    "positive_likelihood_ratio": _library(CALLS, lambda y, called: sk.class_likelihood_ratios(y, called)[0]),
    "precision": _library(CALLS, sk.precision_score),
    "recall": _library(CALLS, sk.recall_score),
    "specificity": _of_counts(lambda tn, fp, fn, tp: tn / (tn + fp)),
    "bias": _by_hand(NUMBERS, lambda y, p: np.mean(p - y), (-_ERROR).mean()),
    "d2_absolute_error": _library(NUMBERS, sk.d2_absolute_error_score),
    "d2_pinball": Peer(NUMBERS, "scikit-learn", partial(sk.d2_pinball_score, alpha=0.8), {"quantile": 0.8}),
    "d2_tweedie": _library(NUMBERS, sk.d2_tweedie_score, power=1.5),
    "explained_variance": _library(NUMBERS, sk.explained_variance_score, 1 - _ERROR.var() / pl.col("amount").var()),
    "gamma_deviance": _library(NUMBERS, sk.mean_gamma_deviance),
    "gaussian_log_likelihood": _by_hand(
        NUMBERS, lambda y, p: -len(y) / 2 * (np.log(2 * np.pi * np.mean((y - p) ** 2)) + 1)
    ),
    "mae": _library(NUMBERS, sk.mean_absolute_error, _ERROR.abs().mean()),
    "mape": _library(NUMBERS, sk.mean_absolute_percentage_error, (_ERROR / pl.col("amount")).abs().mean()),
    "mase": _by_hand(NUMBERS, lambda y, p: np.mean(np.abs(y - p)) / 2, scale=2),
    "max_error": _library(NUMBERS, sk.max_error, _ERROR.abs().max()),
    "median_absolute_error": _library(NUMBERS, sk.median_absolute_error, _ERROR.abs().median()),
    "mse": _library(NUMBERS, sk.mean_squared_error, _ERROR.pow(2).mean()),
    "msle": _library(NUMBERS, sk.mean_squared_log_error),
    "normalized_gini": Peer(NUMBERS, "SciPy by hand", _normalized_gini),
    "pinball": Peer(NUMBERS, "scikit-learn", partial(sk.mean_pinball_loss, alpha=0.8), {"quantile": 0.8}),
    "poisson_deviance": _library(NUMBERS, sk.mean_poisson_deviance),
    "r2": _library(NUMBERS, sk.r2_score, 1 - _ERROR.pow(2).mean() / pl.col("amount").var(ddof=0)),
    "rmse": _library(NUMBERS, sk.root_mean_squared_error, _ERROR.pow(2).mean().sqrt()),
    "rmsle": _library(NUMBERS, sk.root_mean_squared_log_error),
    "rmsse": _by_hand(NUMBERS, lambda y, p: np.sqrt(np.mean((y - p) ** 2) / 2), scale=2),
    "smape": _by_hand(NUMBERS, lambda y, p: np.mean(2 * np.abs(y - p) / (np.abs(y) + np.abs(p)))),
    "spearman": Peer(
        NUMBERS, "SciPy", lambda y, p: stats.spearmanr(y, p).statistic, bare=pl.corr(*NUMBERS, method="spearman")
    ),
    "tweedie_deviance": _library(NUMBERS, sk.mean_tweedie_deviance, power=1.5),
    "wape": _by_hand(NUMBERS, lambda y, p: np.abs(y - p).sum() / np.abs(y).sum()),
    "interval_coverage": _by_hand(RANGES, lambda y, ends: np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))),
    "interval_score": _by_hand(RANGES, _interval_score, level=0.9),
    "interval_width": _by_hand(RANGES, lambda y, ends: np.mean(ends[:, 1] - ends[:, 0])),
    "bernoulli_log_likelihood": _library(SCORES, lambda y, p: -sk.log_loss(y, p, normalize=False)),
    "brier": _library(SCORES, sk.brier_score_loss, (pl.col("y") - pl.col("score")).pow(2).mean()),
    "calibration_error": _by_hand(SCORES, _calibration_error),
    "calibration_intercept": Peer(SCORES, "SciPy by hand", _calibration_intercept),
    "calibration_ratio": _by_hand(SCORES, lambda y, p: p.sum() / y.sum()),
    "calibration_slope": _library(SCORES, _calibration_slope),
    "excess_log_loss": _library(SCORES, _excess_log_loss),
    "normalized_entropy": _library(SCORES, lambda y, p: 1 - sk.d2_log_loss_score(y, p)),
    "mean": _by_hand((None, "amount"), np.mean, pl.col("amount").mean()),
    "pass_at_k": Peer((None, "y"), "SciPy by hand, on lists of one length", _pass_at_5, {"k": 5}),
    "d2_brier": _library(SCORES, sk.d2_brier_score),
    "d2_log_loss": _library(SCORES, sk.d2_log_loss_score),
    "log_loss": _library(SCORES, sk.log_loss, -_LIKELIHOOD.log().mean()),
    "average_precision": _library(SCORES, sk.average_precision_score),
    "gini": _library(SCORES, lambda y, score: 2 * sk.roc_auc_score(y, score) - 1),
    "hinge_loss": _library(("y", "margin"), sk.hinge_loss),
    "ks": _library(SCORES, _ks),
    "pr_auc": _library(SCORES, sk.average_precision_score),
    "roc_auc": _library(SCORES, sk.roc_auc_score),
    "top_k_accuracy": _library(("label", "probabilities"), sk.top_k_accuracy_score, k=2),
    "average_precision_at_k": _of_lists(lambda top, relevant: (top * top.cumsum(1) / _RANKS).sum(1) / relevant),
    "dcg": _of_lists(lambda top, relevant: top @ _DISCOUNTS),
    "hit_rate_at_k": _of_lists(lambda top, relevant: top.any(axis=1)),
    "ndcg": _of_lists(lambda top, relevant: top @ _DISCOUNTS / _DISCOUNTS.cumsum()[np.minimum(relevant, 10) - 1]),
    "precision_at_k": _of_lists(lambda top, relevant: top.mean(axis=1)),
    "recall_at_k": _of_lists(lambda top, relevant: top.sum(axis=1) / relevant),
    "reciprocal_rank": _of_lists(lambda top, relevant: (top / _RANKS).max(axis=1)),
}

CLASSES = ("label", "predicted")
PROBABILITIES = ("label", "probabilities")

OF_FIVE_CLASSES = {
    "accuracy": Peer(CLASSES, "scikit-learn", sk.accuracy_score, {"average": "micro"}),
    "f1": _library(CLASSES, sk.f1_score, average="macro"),
    "mcc": Peer(CLASSES, "scikit-learn", sk.matthews_corrcoef, {"average": "micro"}),
    "log_loss": _library(PROBABILITIES, sk.log_loss),
    "roc_auc": Peer(PROBABILITIES, "scikit-learn", partial(sk.roc_auc_score, multi_class="ovr"), {"average": "macro"}),
}
