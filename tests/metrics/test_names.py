import re

import pytest

import plframe_eval as pe
from plframe_eval.metrics.declaration import title_of


@pytest.mark.parametrize(
    ("name", "function", "options", "title"),
    [
        ("ndcg@10", pe.ndcg, {"k": 10}, "NDCG@10"),
        ("precision@5", pe.precision_at_k, {"k": 5}, "Precision@5"),
        ("precision@0.7%", pe.precision, {"top": 0.007}, "Precision@0.7%"),
        ("accuracy@3", pe.top_k_accuracy, {"k": 3}, "Accuracy@3"),
        ("mrr", pe.reciprocal_rank, {}, "MRR"),
        ("mrr@2", pe.reciprocal_rank, {"k": 2}, "MRR@2"),
    ],
)
def test_a_name_may_be_an_alias_and_have_a_cutoff(name, function, options, title):
    metric = pe.metric(name)
    assert (metric.name, metric.function, metric.options, title_of(name)) == (name, function, options, title)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("auc", 'Did you mean "roc_auc"?'),
        ("ROC AUC", 'Did you mean "roc_auc"?'),
        ("neg_mean_squared_error", 'Did you mean "mse"? It keeps its own sign'),
        ("neg_brier_score", 'Did you mean "brier"?'),
        ("f1_macro", 'pe.metric("f1", average="macro")'),
        ("roc_auc_ovo_weighted", 'pe.metric("roc_auc", multiclass="ovo", average="weighted")'),
        ("acuracy", 'Did you mean "accuracy"?'),
        ("ndgc@10", 'Did you mean "ndcg@10"?'),
        ("roc_curve", "use the expression pe.roc_curve"),
        ("adjusted_rand_score", "clustering"),
        ("psi", "pe.list_metrics()"),
        ("mde", "pe.list_metrics()"),
        ("rmse@3", "cannot use the cutoff"),
        ("ndcg@ten", "cannot use the cutoff"),
        ("ndcg@0", "k must be a whole number of at least 1"),
    ],
)
def test_a_wrong_name_gets_a_hint_that_fits(name, hint):
    with pytest.raises(pe.InputError, match=re.escape(hint)):
        pe.metric(name)


def test_each_expression_that_is_no_metric_is_pointed_to():
    made_of_recipes = {name for name in pe.metrics.__all__ if "__signature__" in vars(getattr(pe, name))}
    others = made_of_recipes - set(pe.list_metrics()["metric"])
    assert "roc_curve" in others
    for name in others:
        with pytest.raises(pe.InputError, match=f"use the expression pe.{name} in"):
            pe.metric(name)
