"""Metrics and curves as Polars expressions."""

from plframe_eval.metrics.catalogue import list_metrics, metric
from plframe_eval.metrics.declaration import Metric
from plframe_eval.metrics.formulas.acting import (
    expected_cost,
    flag_rate,
    negative_likelihood_ratio,
    net_benefit,
    npv,
    positive_likelihood_ratio,
)
from plframe_eval.metrics.formulas.best_threshold import best_threshold
from plframe_eval.metrics.formulas.confusion import (
    accuracy,
    balanced_accuracy,
    class_confusion,
    cohen_kappa,
    confusion_matrix,
    f1,
    false_positive_rate,
    fbeta,
    jaccard,
    mcc,
    precision,
    recall,
    specificity,
)
from plframe_eval.metrics.formulas.curve_expressions import (
    calibration_curve,
    gain_curve,
    pr_curve,
    roc_curve,
    threshold_counts,
)
from plframe_eval.metrics.formulas.information import aic, aicc, bernoulli_log_likelihood, bic, gaussian_log_likelihood
from plframe_eval.metrics.formulas.probability import brier, calibration_error, log_loss
from plframe_eval.metrics.formulas.regression import mae, mape, max_error, median_absolute_error, mse, pinball, r2, rmse
from plframe_eval.metrics.formulas.score_order import average_precision, ks, pr_auc, roc_auc
from plframe_eval.metrics.formulas.top_k import hit_rate_at_k, ndcg, precision_at_k, recall_at_k, reciprocal_rank

__all__ = [
    "Metric",
    "accuracy",
    "aic",
    "aicc",
    "average_precision",
    "balanced_accuracy",
    "bernoulli_log_likelihood",
    "best_threshold",
    "bic",
    "brier",
    "calibration_curve",
    "calibration_error",
    "class_confusion",
    "cohen_kappa",
    "confusion_matrix",
    "expected_cost",
    "f1",
    "false_positive_rate",
    "fbeta",
    "flag_rate",
    "gain_curve",
    "gaussian_log_likelihood",
    "hit_rate_at_k",
    "jaccard",
    "ks",
    "list_metrics",
    "log_loss",
    "mae",
    "mape",
    "max_error",
    "mcc",
    "median_absolute_error",
    "metric",
    "mse",
    "ndcg",
    "negative_likelihood_ratio",
    "net_benefit",
    "npv",
    "pinball",
    "positive_likelihood_ratio",
    "pr_auc",
    "pr_curve",
    "precision",
    "precision_at_k",
    "r2",
    "recall",
    "recall_at_k",
    "reciprocal_rank",
    "rmse",
    "roc_auc",
    "roc_curve",
    "specificity",
    "threshold_counts",
]
