"""Every listed metric, with the options that it needs, by the columns that it takes."""

import plframe_eval as pe

OPTIONS = {"fbeta": {"beta": 2}, "top_k_accuracy": {"k": 2}, "mase": {"scale": "scale"}, "rmsse": {"scale": "scale"}}
OPTIONS |= {"interval_score": {"level": 0.8}, "d2_tweedie": {"power": 1.5}, "tweedie_deviance": {"power": 1.5}}


def family_of(metric):
    if metric["metric"] == "pass_at_k":
        return "samples"
    if metric["per_query"]:
        return "lists"
    if metric["metric"].startswith("interval_"):
        return "ranges"
    return "classes" if metric["metric"] == "top_k_accuracy" else "numbers" if metric["takes"] == "number" else "binary"


def listed(family):
    names = [one["metric"] for one in pe.list_metrics().iter_rows(named=True) if family_of(one) == family]
    cutoff = {"k": 2} if family == "lists" else {}
    return [pe.metric(name, **OPTIONS.get(name, cutoff)) for name in names]
