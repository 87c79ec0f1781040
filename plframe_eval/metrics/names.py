"""What a metric's name stands for: an alias, a cutoff after `@`, or a hint at what was meant.

`DECLARED` holds the library's metrics by name, and `ALIASES` gives some of them a short name too.
"""

import difflib
import re
from dataclasses import replace

from plframe_eval.errors import InputError, show, worded
from plframe_eval.metrics.declaration import ALIASES, DECLARED, Metric, accepted_options

# What other libraries call ours, once `neg_` and `_score` are taken off.
_OTHERS = {
    "roc_auc": "auc auroc area_under_roc c_statistic",
    "average_precision": "ap aucpr auprc label_ranking_average_precision",
    "log_loss": "logloss binary_logloss mlogloss cross_entropy binary_crossentropy nll",
    "brier": "brier_score_loss",
    "d2_brier": "brier_skill",
    "calibration_error": "ece expected_calibration_error",
    "calibration_intercept": "calibration_in_the_large citl",
    "normalized_entropy": "normalised_entropy normalized_cross_entropy",
    "mcc": "matthews_corrcoef matthews",
    "cohen_kappa": "kappa qwk",
    "recall": "sensitivity tpr true_positive_rate",
    "precision": "ppv",
    "specificity": "tnr true_negative_rate",
    "false_positive_rate": "fpr fall_out",
    "jaccard": "iou",
    "hamming_loss": "zero_one_loss error_rate",
    "positive_likelihood_ratio": "class_likelihood_ratios",
    "mse": "mean_squared_error l2",
    "rmse": "root_mean_squared_error",
    "mae": "mean_absolute_error l1",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_log_error",
    "rmsle": "root_mean_squared_log_error",
    "r2": "r_squared rsq",
    "pinball": "mean_pinball_loss quantile_loss",
    "fbeta": "f2 f_beta",
    "poisson_deviance": "mean_poisson_deviance",
    "gamma_deviance": "mean_gamma_deviance",
    "tweedie_deviance": "mean_tweedie_deviance",
    "hit_rate_at_k": "hit_rate hit hits hr success",
}
_OURS = {other: name for name, others in _OTHERS.items() for other in others.split()}
_CLUSTERING = re.compile("rand$|mutual_info|silhouette|homogeneity|completeness|v_measure|fowlkes|calinski|davies")
_NOT_ONE_NUMBER = """
    best_threshold calibration_curve class_confusion confusion_matrix det_curve gain_curve pr_curve roc_curve
    threshold_counts
"""
# scikit-learn's scorers carry their options in their names, as "roc_auc_ovo_weighted" does.
_WITH_AVERAGE = re.compile(r"(?s)^(.*?)(?:_(ovr|ovo))?(?:_(macro|micro|weighted|samples))?\Z")
# A misspelt name gets a hint if it is this much like a known one, and is held to a stricter rule up to this length.
_LEAST_LIKENESS = 0.75
_SHORT_NAME = 5


def named(name: str) -> Metric:
    """The library's metric of this name, under this name. "ndcg@10" sets `k`, and "precision@2%" sets `top`."""
    base, at, cutoff = name.partition("@")
    base = ALIASES.get(base, base)
    spellings = [base, f"{base}_at_k", f"top_k_{base}"] if at else [base]
    candidates = [DECLARED[spelling] for spelling in spellings if spelling in DECLARED]
    if not candidates:
        raise InputError(f"there is no metric {show(name)}. {_hint(base, at + cutoff)}")
    if not at:
        return replace(candidates[0], name=name)
    option = "top" if cutoff.endswith("%") else "k"
    for metric in candidates:
        if option in accepted_options(metric) and re.fullmatch(r"\d{1,9}|\d{1,3}(\.\d{1,9})?%", cutoff):
            # Parsing "0.7e-2" rounds once, where 0.7 / 100 would round twice.
            value = float(f"{cutoff[:-1]}e-2") if option == "top" else int(cutoff)
            return replace(metric, name=name, options={option: value})
    raise InputError(
        f'cannot use the cutoff of {show(name)}. A top-k metric takes a whole number, as in "ndcg@10", '
        'and a label metric a share of the rows, as in "precision@2%".'
    )


def _hint(name: str, cutoff: str) -> str:
    """A sentence on what an unknown name may have meant. `cutoff` is what followed it, such as "@10"."""
    plain = re.sub(r"^neg_|_score$", "", re.sub(r"[ -]", "_", name.casefold()))
    stem, multiclass, average = _WITH_AVERAGE.findall(plain)[0]
    meant = _OURS.get(stem, stem)
    if meant in DECLARED or meant in ALIASES:
        options = [(option, value) for option, value in [("multiclass", multiclass), ("average", average)] if value]
        in_python = "".join(f", {option}={show(value)}" for option, value in options)
        as_flag = "".join(f",{option}={value}" for option, value in options)
        call = worded(f"pe.metric({show(meant)}{in_python})", command=meant + as_flag)
        about_sign = " It keeps its own sign and direction." if name.startswith("neg_") else ""
        return f"Did you mean {call if options else show(meant + cutoff)}?{about_sign}"
    if plain in _NOT_ONE_NUMBER.split():
        return f"It is not one number, so use the expression pe.{plain} in select."
    if _CLUSTERING.search(plain):
        return "Metrics of clustering are not offered."
    for near in difflib.get_close_matches(plain, _OURS | DECLARED, cutoff=_LEAST_LIKENESS):
        # A short name is near many that mean something else, so it may differ only in the order of its letters.
        if len(plain) > _SHORT_NAME or sorted(near) == sorted(plain):
            return f"Did you mean {show(_OURS.get(near, near) + cutoff)}?"
    return worded("pe.list_metrics() shows the choices.", command=f"Choose from {', '.join(sorted(DECLARED))}.")
