"""What a metric's name stands for: an alias, a cutoff after `@`, or a hint at what was meant."""

import difflib
import re
from dataclasses import replace

from plframe_eval.errors import InputError, show, worded
from plframe_eval.metrics.declaration import ALIASES, DECLARED, EXPRESSIONS, Metric, accepted_options

# What other libraries call ours, once `neg_` and `_score` are taken off.
_OTHERS = {
    "roc_auc": "auc auroc area_under_roc c_statistic",
    "average_precision": "ap aucpr auprc label_ranking_average_precision",
    "log_loss": "logloss binary_logloss mlogloss cross_entropy binary_crossentropy nll",
    "brier": "brier_score_loss",
    "d2_brier": "brier_skill",
    "calibration_error": "ece expected_calibration_error",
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


def named(name: str) -> Metric:
    """The library's metric of this name, under this name. "ndcg@10" sets `k`, and "precision@2%" sets `top`."""
    base, has_cutoff, cutoff = name.partition("@")
    base = ALIASES.get(base, base)
    if not has_cutoff and base in DECLARED:
        return replace(DECLARED[base], name=name)
    option = "top" if cutoff.endswith("%") else "k"
    known = [DECLARED[one] for one in (base, f"{base}_at_k", f"top_k_{base}") if has_cutoff and one in DECLARED]
    if not known:
        raise InputError(f"there is no metric {show(name)}. {_hint(base, has_cutoff + cutoff)}")
    metric = next((one for one in known if option in accepted_options(one)), None)
    if metric is None or not re.fullmatch(r"\d{1,9}|\d{1,3}(\.\d{1,9})?%", cutoff):
        raise InputError(
            f'cannot use the cutoff of {show(name)}. A top-k metric takes a whole number, as in "ndcg@10", '
            'and a label metric a share of the rows, as in "precision@2%".'
        )
    return replace(metric, name=name, options={option: float(f"{cutoff[:-1]}e-2") if option == "top" else int(cutoff)})


def _hint(name: str, cutoff: str) -> str:
    plain = re.sub(r"^neg_|_score$", "", re.sub(r"[ -]", "_", name.casefold()))
    stem, multiclass, average = re.fullmatch(
        r"(.*?)(?:_(ovr|ovo))?(?:_(macro|micro|weighted|samples))?", plain, re.S
    ).groups()  # type: ignore[union-attr]
    meant = _OURS.get(stem, stem)
    if meant in DECLARED or meant in ALIASES:
        options = {key: value for key, value in (("multiclass", multiclass), ("average", average)) if value}
        in_python = "".join(f", {key}={show(value)}" for key, value in options.items())
        as_flag = "".join(f",{key}={value}" for key, value in options.items())
        call = (
            worded(f"pe.metric({show(meant)}{in_python})", command=meant + as_flag) if options else show(meant + cutoff)
        )
        return f"Did you mean {call}?" + " It keeps its own sign and direction." * name.startswith("neg_")
    if plain in EXPRESSIONS:
        return f"It is not one number, so use the expression pe.{plain} in select."
    if _CLUSTERING.search(plain):
        return "Metrics of clustering are not offered."
    spellings = {**_OURS, **{one: one for one in DECLARED}}
    # A short name is near many that mean something else, so it may differ only in the order of its letters.
    near = [
        one
        for one in difflib.get_close_matches(plain, spellings, cutoff=0.75)
        if len(plain) > 5 or sorted(one) == sorted(plain)
    ]
    everything = worded("pe.list_metrics() shows the choices.", command=f"Choose from {', '.join(sorted(DECLARED))}.")
    return f"Did you mean {show(spellings[near[0]] + cutoff)}?" if near else everything
