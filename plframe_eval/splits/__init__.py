"""Splits as fold-id columns."""

from plframe_eval.splits.audit import audit_split
from plframe_eval.splits.folding import hash_fold, kfold, quantile_bins
from plframe_eval.splits.holdouts import bootstrap_weight, holdout
from plframe_eval.splits.item_candidates import candidates
from plframe_eval.splits.loops import expand, indices, train_test
from plframe_eval.splits.plans.cold_start import cold_start_splits
from plframe_eval.splits.plans.forward import forward_splits
from plframe_eval.splits.plans.purged import purged_splits
from plframe_eval.splits.plans.repeats import bootstrap_splits, repeated_splits
from plframe_eval.splits.plans.splitters import from_splitter
from plframe_eval.splits.temporal import leave_last, time_fold, time_holdout

__all__ = [
    "audit_split",
    "bootstrap_splits",
    "bootstrap_weight",
    "candidates",
    "cold_start_splits",
    "expand",
    "forward_splits",
    "from_splitter",
    "hash_fold",
    "holdout",
    "indices",
    "kfold",
    "leave_last",
    "purged_splits",
    "quantile_bins",
    "repeated_splits",
    "time_fold",
    "time_holdout",
    "train_test",
]
