"""How well each feature alone predicts the target, and what the best ones explain together.

A feature predicts the mean outcome of the training rows in the same bin of its values, with a bin for missing ones. It
is judged on the test rows of the user's own splits. So any shape of effect counts, but not one that the splits keep
from a model. An *outcome* is the target as a matrix, with a column for each class or one for its rank.
"""

from functools import cached_property
from math import isqrt

import numpy as np

from plframe_eval.diagnosis.leaks.leak_sample import MANY_LEVELS, LeakSample, Variable
from plframe_eval.splits.codes import Floats, Ints, Mask

# Only this many features, the best alone, are fitted together.
_MOST_FITTED_TOGETHER = 30


class SingleFeatures:
    """The predictions of the sample's features, one at a time, for the rows that are tested."""

    def __init__(self, sample: LeakSample, outcome: Floats) -> None:
        self.sample = sample
        self._all_outcomes = outcome
        self.is_tested: Mask = np.logical_or.reduce([sides.test for sides in sample.sides])
        self._tested_rows = [np.flatnonzero(sides.test) for sides in sample.sides]
        self._training_rows = [np.flatnonzero(sides.train) for sides in sample.sides]
        # Each split is centred by itself, so that a drift from one to the next counts neither way.
        self.outcome = np.zeros_like(outcome)
        for rows in self._tested_rows:
            self.outcome[rows] = outcome[rows] - outcome[rows].mean(axis=0)
        self._total = float(np.sum(self.outcome**2)) or 1.0

    def prediction(self, feature: Variable) -> Floats:
        """The feature's prediction of the centred outcome, which is 0 for rows that are not tested."""
        bins = binned(feature)
        n_bins = int(bins.max()) + 1
        prediction = np.zeros_like(self.outcome)
        for train, test in zip(self._training_rows, self._tested_rows, strict=True):
            training_bins = bins[train]
            # One more row, at the overall mean, stands in for a bin without training rows.
            sizes = np.bincount(training_bins, minlength=n_bins) + 1
            for at, column in enumerate(self._all_outcomes.T):
                known = column[train]
                means = (np.bincount(training_bins, known - known.mean(), n_bins) / sizes)[bins[test]]
                prediction[test, at] = means - means.mean()
        return prediction

    @cached_property
    def explained(self) -> dict[Variable, float]:
        """The share of the outcome's variance that each feature explains, best first."""
        shares = {feature: self._explained_by(self.prediction(feature)) for feature in self.sample.features}
        return dict(sorted(shares.items(), key=lambda pair: -pair[1]))

    @cached_property
    def best(self) -> dict[Variable, Floats]:
        """The predictions of the best features that explain anything, best first."""
        useful = [feature for feature, share in self.explained.items() if share > 0]
        return {feature: self.prediction(feature) for feature in useful[:_MOST_FITTED_TOGETHER]}

    def explained_together(self, features: list[Variable]) -> float:
        """The share of the outcome's variance that the least-squares blend of some of the `best` features explains."""
        positions = list(map(list(self.best).index, features))
        with_outcome = self._products[positions, -1]
        weights = np.linalg.lstsq(self._products[np.ix_(positions, positions)], with_outcome)[0]
        return float(weights @ with_outcome) / self._total

    def auc(self, feature: Variable) -> float:
        """The feature's ROC AUC: by its bins or, for two classes, by its values in either order if that is higher."""
        by_bins = self._auc_of(self.prediction(feature))
        if self.outcome.shape[1] > 1:
            return by_bins
        by_values = self._auc_of(feature.quantiles[:, None])
        return max(by_bins, by_values, 1 - by_values)

    def balanced_accuracy(self, feature: Variable) -> float:
        """The mean of sensitivity and specificity, if a bin above the base rate predicts the class. For two classes."""
        is_flagged = self.prediction(feature)[self.is_tested, 0] > 0
        is_positive = self._all_outcomes[self.is_tested, 0] > 0
        return float(is_flagged[is_positive].mean() + 1 - is_flagged[~is_positive].mean()) / 2

    def _auc_of(self, prediction: Floats) -> float:
        """The ROC AUC of each class against the rest, over the pairs of test rows within a split."""
        n_ordered = 0.0
        n_pairs = 0
        for rows in self._tested_rows:
            for scores, outcome in zip(prediction[rows].T, self._all_outcomes[rows].T, strict=True):
                negatives = np.sort(scores[outcome <= 0])
                positives = scores[outcome > 0]
                below = np.searchsorted(negatives, positives, "left")
                up_to = np.searchsorted(negatives, positives, "right")
                n_ordered += (below.sum() + up_to.sum()) / 2
                n_pairs += len(negatives) * len(positives)
        return n_ordered / n_pairs if n_pairs else 0.5

    def _explained_by(self, prediction: Floats) -> float:
        """The squared correlation with the outcome, or 0 if the prediction points the wrong way."""
        product = float(np.vdot(prediction, self.outcome))
        return product**2 / (float(np.vdot(prediction, prediction)) * self._total) if product > 0 else 0.0

    @cached_property
    def _products(self) -> Floats:
        """The inner products of the `best` predictions and, last, the outcome."""
        stacked = np.array([matrix.ravel() for matrix in [*self.best.values(), self.outcome]])
        return stacked @ stacked.T


def less_bin_means(matrix: Floats, feature: Variable, most_bins: int | None = None) -> Floats:
    """Each column of the matrix, less its mean in the row's bin of the feature."""
    bins = binned(feature, most_bins)
    sizes = np.maximum(np.bincount(bins), 1)
    return np.column_stack([column - (np.bincount(bins, column) / sizes)[bins] for column in matrix.T])


def binned(feature: Variable, most_bins: int | None = None) -> Ints:
    """Each row's bin: 0 if it is missing, else one for each value, or for many values one of √n of equal size.

    Text is binned in its sorted order, which shows what an id's prefix tells.
    """
    n_bins = most_bins or isqrt(len(feature.codes))
    if feature.n_levels <= (n_bins if feature.is_number or most_bins else max(n_bins, MANY_LEVELS)):
        return feature.codes + 1
    return np.where(feature.codes < 0, 0, feature.quantiles * n_bins + 1).astype(np.int64)
