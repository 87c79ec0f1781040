"""`scorer` and `to_sklearn`. scikit-learn is no dependency, so it is imported only when an estimator is asked for."""

from __future__ import annotations

from typing import Any

from plframe_eval.bridges.metric_scorer import MetricScorer
from plframe_eval.errors import public, warn_unused
from plframe_eval.inputs.columns import Columns
from plframe_eval.inputs.labels import Label
from plframe_eval.metrics import catalogue
from plframe_eval.metrics.catalogue import MetricLike
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.predictor import Predictor
from plframe_eval.splits.plans.schemes import Folds


@public
def scorer(metric: MetricLike, *, threshold: float | None = None, pos_label: Label | None = None) -> MetricScorer:
    """A metric as a scikit-learn scorer, for `scoring=`.

    Scorers are maximised, so a metric for which lower is better is negated. An undefined value is NaN. A metric of
    scores gets `predict_proba`, or failing that `decision_function`, as in `cross_validate`; so does a function of your
    own that does not say what it `takes`. Any other gets `predict`. Label metrics of several classes are macro
    averages, unless the metric sets `average`.

    Parameters
    ----------
    metric
        A name from `list_metrics`, or a result of `metric`. A scorer sees only the truth, the predictions and any
        weights, so metrics of ranked lists or ranges, and those with a column as an option, are refused.
    threshold
        For a label metric: cut the scores here, in place of calling `predict`.
    pos_label
        The positive one of two classes, unless they are Booleans, 0/1 or -1/+1, or the metric treats both alike.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None)`. It pickles if the metric does.

    See Also
    --------
    to_sklearn : One of our models as a scikit-learn estimator.
    metric : With `arrays=True`, one of scikit-learn's metric functions as ours.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.model_selection import cross_val_score
    >>> x, y = [[1], [2], [3], [4]], [2, 4, 7, 9]
    >>> cross_val_score(LinearRegression(), x, y, cv=2, scoring=pe.scorer("wape")).round(3).tolist()
    [-0.333, -0.125]
    """
    return MetricScorer(catalogue.metric(metric), threshold, pos_label)


@public
def to_sklearn(
    model: ModelLike, *, features: Columns | None = None, folds: Folds | None = None, pos_label: Label | None = None
) -> Any:
    """One of our models, fitted or not, as a scikit-learn estimator: for partial dependence, SHAP or a pipeline.

    It takes a Polars or pandas frame, or an array with the columns in the order of `feature_names_in_`. A classifier
    has `classes_` in sorted order and `predict_proba`, or `decision_function` if its scores are no probabilities. Its
    `predict` gives the label that the model chose, as `Thresholded` does, and otherwise the likelier class.

    A fitted model refuses `fit`, so that scikit-learn cannot cross-validate it on rows that it has learnt from. It
    stores its classes as text, so a label that reads as a number or a Boolean comes back as one. A `Baseline` of two
    classes counts as a regressor, which predicts the positive class's share.

    Parameters
    ----------
    model
        A model, or what its `fit` returned. In a search, `model__alpha` names its parameter `alpha`.
    features, folds, pos_label
        For a model that is still to be fitted, as for its `fit`. By default every column but one of folds is a
        feature; those of an array are called x0, x1 and so on. A wrapper such as `Tuned` needs `folds`, such as 5.

    Returns
    -------
    sklearn.base.BaseEstimator
        Once it is fitted, `fitted_` is our fitted model.

    See Also
    --------
    scorer : One of our metrics as a scikit-learn scorer.
    Estimator : The other way round.

    Examples
    --------
    >>> from sklearn.inspection import partial_dependence
    >>> frame = pl.DataFrame({"x": [0.0, 1.0, 2.0], "y": [1, 3, 5]})
    >>> fitted = pe.Linear().fit(frame, features="x", target="y")
    >>> partial_dependence(pe.to_sklearn(fitted), frame.select("x").to_numpy(), [0])["average"].round(9).tolist()
    [[1.0, 3.0, 5.0]]
    """
    from plframe_eval.bridges.model_estimator import ModelEstimator

    if not isinstance(model, Predictor):
        as_learner(model)
        return ModelEstimator(model, features=features, folds=folds, pos_label=pos_label)
    warn_unused("on a fitted model", features=features is not None, folds=folds is not None)
    warn_unused("on a fitted model", pos_label=pos_label is not None)
    return ModelEstimator(model).adopt(model)
