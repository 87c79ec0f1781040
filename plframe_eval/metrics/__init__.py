"""Metrics and curves as Polars expressions."""

from plframe_eval.metrics.catalogue import list_metrics, metric
from plframe_eval.metrics.confusion import fbeta
from plframe_eval.metrics.declaration import Metric
from plframe_eval.metrics.regression import mae, r2
from plframe_eval.metrics.score_order import roc_auc

__all__ = ["Metric", "fbeta", "list_metrics", "mae", "metric", "r2", "roc_auc"]
