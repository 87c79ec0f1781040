"""What `cross_validate` returns, and the error that it raises when a fit fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args, overload

import polars as pl

from plframe_eval.errors import InputError, public, require_choice, require_level, show, suggestion
from plframe_eval.inputs.frames import EagerFrame, Frame
from plframe_eval.metrics.catalogue import MetricLike
from plframe_eval.metrics.declaration import Metric, require_direction
from plframe_eval.models.adapter import as_given
from plframe_eval.models.predictor import table_text
from plframe_eval.runtime.display import as_html
from plframe_eval.uncertainty.p_values import ADJUSTMENTS, Adjust
from plframe_eval.uncertainty.rank_ranges import ranking_metric
from plframe_eval.validation.dependence import Dependence
from plframe_eval.validation.importance import FeatureGroups, importance
from plframe_eval.validation.runs.kept_models import KeptModels
from plframe_eval.validation.runs.model_columns import out_of_fold_table, with_mean_predictions
from plframe_eval.validation.setting import Setting
from plframe_eval.validation.split_intervals import SplitMethod, Splitting, comparison, migrated, ranking

# The columns that say which fit a row of a table is about.
JOB_COLUMNS = {"model": pl.String, "split": pl.Int32}
TIMINGS = pl.Schema(JOB_COLUMNS | {"fit_seconds": pl.Float64, "predict_seconds": pl.Float64})


class FitError(InputError):
    """A model's fit failed. The message names the model and the split, and the cause is the model's own error.

    It is a kind of `InputError`. From `cross_validate`, its `partial` is the `CrossValidation` of the fits that had
    finished, if any had. After Ctrl-C, the `KeyboardInterrupt` has a `partial` too. At a prompt or in a notebook, that
    is `sys.last_value.partial`.
    """

    partial: CrossValidation | None = None


class Summarised(NamedTuple):
    """A result's `summary`, and what the out-of-fold rows say about the error of each model's scores."""

    summary: pl.DataFrame
    # None with `method="nadeau_bengio"`.
    evidence: pl.DataFrame | None


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """What `cross_validate` returns: the models' scores and out-of-fold predictions.

    Attributes
    ----------
    scores
        `model, split, metric, value, n`. The value is null where the metric is undefined. `split` counts from 0. Where
        the splits have values of their own, such as sites or the starts of periods, a last column `fold` has those.
    predictions
        `row, split, model`, the target and `prediction`, sorted by model, row and split. `row` is the row's number in
        the input. Then come any `predicted_label`, `lower, upper` or `labels`, the `keep=` columns, and the columns
        that the metrics read. With `forward_splits(horizon=)` there are also `origin` and `horizon`, the number of
        steps ahead.
    params
        `model, split`, and what a wrapper such as `Tuned` chose there.
    timings
        `model, split, fit_seconds, predict_seconds`, by the clock. Work that several splits share, as in the linear
        models, counts for the first of them.
    train_scores
        As `scores`, on each split's training rows. None without `train_scores=True`.

    See Also
    --------
    cv_report : A page of these results.
    combine : Joins the results of several calls.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> cv = pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")
    >>> cv.scores.rows()
    [('Baseline', 0, 'mae', 10.0, 2), ('Baseline', 1, 'mae', 10.0, 2)]
    """

    scores: pl.DataFrame
    # The intervals can take longer than the fits, so this works them out when it is first called.
    _summarised: Callable[[], Summarised]
    predictions: pl.DataFrame
    params: pl.DataFrame
    # The call's target, features, metrics, options and splits.
    _setting: Setting
    timings: pl.DataFrame = field(default_factory=TIMINGS.to_frame)
    train_scores: pl.DataFrame | None = None
    # The fitted models, with `keep_models=True`.
    _kept: KeptModels | None = None
    # For each input row, its `cluster` and its `time`, as far as it has them. None where that is not known.
    _together: pl.DataFrame | None = None
    # What `combine` needs to score the predictions again: which rows belong together, and the columns that each model
    # made. Older releases kept neither, and `method="nadeau_bengio"` has no dependence.
    _dependence: Dependence | None = None
    _made: Mapping[str, Sequence[str]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"summary": self.summary, "_evidence": self._evidence}
        del state["_summarised"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of release 0.1.0 has no timings.
        state = {"timings": TIMINGS.to_frame()} | state
        evidence = state.pop("_evidence", None)
        # One of release 89a1ecb has its evidence in an earlier form.
        if evidence is not None and "deviation" in evidence:
            evidence = migrated(evidence, state["_setting"])
        summarised = Summarised(state.pop("summary"), evidence)
        vars(self).update(state, _summarised=lambda: summarised)

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each model and metric: `mean, std, lower, upper, method, pooled, n_splits, n_undefined`.

        `mean` is over the splits where the metric is defined, and `n_undefined` counts the others. Each split counts
        alike, so a small one widens the interval; a warning says when one tests ten times the rows of another. `lower`
        and `upper` are the confidence interval. Where no interval would be reliable they are null, and `method` says
        why.

        `pooled` is the metric of all the predictions together. A pooled ROC AUC ranks one split's rows against
        another's, whose models may be calibrated differently, so it can be well below the mean. Use it only when the
        splits are too small to score.

        The table is worked out when it is first needed, from the result's own copy of the rows.

        Examples
        --------
        >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
        >>> cv = pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")
        >>> cv.summary.select("model", "metric", "mean", "pooled", "n_splits").rows()
        [('Baseline', 'mae', 10.0, 10.0, 2)]
        """
        return self._summarised().summary

    @property
    def _evidence(self) -> pl.DataFrame | None:
        return self._summarised().evidence

    @property
    def models(self) -> dict[tuple[str, int], Any] | None:
        """The fitted models as `{(model, split): fitted}`, or None without `keep_models=True`.

        They do not compute features that were expressions, so add those columns before you call their `predict`.
        """
        return None if self._kept is None else {job: as_given(fitted) for job, fitted in self._kept.fitted.items()}

    @property
    def oof(self) -> pl.DataFrame:
        """`row`, the target, and a column of out-of-fold predictions for each model, in the order of the rows.

        A row that no split tested is left out, so join on `row`. A row that several splits tested has their mean, which
        scores better than one fit does. More than two classes are a struct with a field for each. A model has null
        where its fit failed. Labels and ranges are in `predictions`. A model named "row", or named like the target, is
        refused.

        Examples
        --------
        >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
        >>> pe.cross_validate(frame, {"mean": pe.Baseline()}, target="y", folds="fold", metrics="mae").oof.rows()
        [(0, 10, 30.0), (1, 20, 20.0), (2, 30, 30.0), (3, 40, 20.0)]
        """
        return out_of_fold_table(self.predictions, self._setting)

    @overload
    def predict(self, frame: pl.LazyFrame, *, prefix: str = ...) -> pl.LazyFrame: ...
    @overload
    def predict(self, frame: EagerFrame, *, prefix: str = ...) -> pl.DataFrame: ...
    @public
    def predict(self, frame: Frame, *, prefix: str = "") -> pl.DataFrame | pl.LazyFrame:
        """Add a column for each model to new rows: the mean of its fits on the splits. Needs `keep_models`.

        A model that makes labels also adds `{model}_label`, the one that most fits give; a tie goes to the negative or
        first class. `Conformal` adds `{model}_lower` and `{model}_upper`, the means of the fits' ends, or
        `{model}_labels`, those in at least half of their sets. Only a single fit's range or set has the promised level.

        Most fits have seen each row that was cross-validated, so never score these predictions on those rows: use
        `oof`.

        Parameters
        ----------
        frame
            Needs the features, or the columns that they were computed from, but no target. Lazy in, lazy out.
        prefix
            Goes before each new column's name. No column is ever overwritten.

        Returns
        -------
        DataFrame or LazyFrame
            The frame's own columns, and then each model's, of the same name and type as in `oof`.

        See Also
        --------
        oof : The same columns for the rows that were cross-validated.

        Notes
        -----
        - A fit that failed is left out of the mean.
        - For a forecast, which should know the latest rows, call the model's own `fit` on all the rows instead. Do the
          same for a range that must hold its level.
        - Features that were expressions are computed for you. A pickle of this result keeps them only for the same
          version of Polars, and not if they call Python. Without them, and for a pickle of version 0.1.0, `predict`
          is refused; the fits are still in `models`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": range(20)}).with_columns(y=2 * pl.col("x"))
        >>> models = {"mean": pe.Baseline(), "line": pe.Linear()}
        >>> options = {"features": ["x"], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
        >>> cv = pe.cross_validate(frame, models, keep_models=True, **options)
        >>> cv.predict(pl.DataFrame({"x": [100]})).select(pl.all().round(9)).to_dicts()
        [{'x': 100, 'mean': 19.0, 'line': 200.0}]
        """
        return with_mean_predictions(frame, self._kept_models(), self._setting, prefix)

    @public
    def importance(
        self,
        frame: Frame,
        *,
        metric: MetricLike | None = None,
        n_repeats: int = 5,
        groups: FeatureGroups | None = None,
        seed: int = 0,
    ) -> pl.DataFrame:
        """Permutation importance: how much worse the metric gets when a feature is shuffled across the test sets.

        It needs `keep_models=True`, and fits nothing. The importance is in the metric's units, and is the mean over
        shuffles and then splits. Its interval is over the splits, at the summary's level, so one split gives none.

        Parameters
        ----------
        frame
            The frame that was cross-validated. One with other outcomes, or other predictions, is refused.
        metric
            Any one metric that suits the models. The default is the first of the result's metrics for which higher or
            lower is better.
        n_repeats
            How often each feature is shuffled in each split.
        groups
            `{name: features}` to shuffle together, such as those that can stand in for each other. Any other feature
            is shuffled alone.
        seed
            Decides the shuffles.

        Returns
        -------
        DataFrame
            `model, feature, importance, lower, upper`, with each model's most important feature first.

        Notes
        -----
        - Importance describes the model, and not what causes the target. Features that can stand in for each other each
          look unimportant, and shuffling one of them alone makes rows that never occur. Use `groups` for those.
        - The target, weights and query stay with their rows, even if a column is both a weight and a feature.
        - A feature that varies only outside the test rows cannot be shuffled, and its importance is null.
        - The keys of a `Baseline` and the columns of an expression count as features.
        - With one split, it equals scikit-learn's `permutation_importance(random_state=seed)` on the test rows.
        - If a pickle has lost the expressions of the features or the target, add those columns to the frame.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": range(40)}).with_columns(z=pl.col("x") % 3, y=2 * pl.col("x"))
        >>> options = {"features": ["z", "x"], "target": "y", "folds": pe.kfold(4), "metrics": "mae"}
        >>> cv = pe.cross_validate(frame, pe.Linear(), keep_models=True, **options)
        >>> cv.importance(frame).select("feature", pl.col("importance") > 1).rows()
        [('x', True), ('z', False)]
        """
        return importance(frame, self._kept_models(), self.predictions, self._setting, metric, n_repeats, groups, seed)

    @public
    def compare(
        self,
        *,
        baseline: str | None = None,
        metric: str | Metric | Sequence[str | Metric] | None = None,
        ci: float | None = None,
        adjust: Adjust = "holm",
        method: SplitMethod = "auto",
    ) -> pl.DataFrame:
        """Test each model against the baseline, paired over splits and corrected for their shared training rows.

        Parameters
        ----------
        baseline
            A model's name. By default the first.
        metric
            Which of the computed metrics to test. By default each.
        ci
            The interval's level. By default the summary's.
        adjust
            The correction for multiple comparisons among the tests of each metric: "holm", "bonferroni", "bh"
            (Benjamini-Hochberg) or "none".
        method
            "auto" is the method that the summary used. "nadeau_bengio" uses the splits' scores alone.

        Returns
        -------
        DataFrame
            `model, baseline, metric, value, baseline_value, difference, lower, upper, statistic, p_value, p_adjusted,
            n_splits, method, lower_adjusted, upper_adjusted`. The difference is the model's mean minus the baseline's,
            over the `n_splits` splits where both have a value, and `statistic` has its sign.

        See Also
        --------
        plframe_eval.compare : The same for predictions that are columns of one frame.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": range(100)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
        >>> models = {"mean": pe.Baseline(), "line": pe.Linear()}
        >>> cv = pe.cross_validate(frame, models, features=["x"], target="y", folds=pe.kfold(5), metrics="mae")
        >>> cv.compare().select("model", "baseline", pl.col("upper") < 0, pl.col("p_value") < 0.01).rows()
        [('line', 'mean', True, True)]
        """
        models = self._rivals()
        asked = self._setting.metrics if metric is None else [metric] if isinstance(metric, str | Metric) else metric
        wanted = [self._computed(each).name for each in asked]
        baseline = models[0] if baseline is None else baseline
        ci = self._setting.ci if ci is None else ci
        require_level(ci)
        require_choice("method", method, get_args(SplitMethod))
        require_choice("adjust", adjust, ADJUSTMENTS)
        _require_known("model", baseline, models)
        scores = self.scores.filter(pl.col("metric").is_in(wanted))
        splitting = Splitting.of(self._setting, self._evidence if method == "auto" else None)
        return comparison(scores, baseline, splitting, ci, adjust)

    @public
    def leaderboard(self, *, metric: str | Metric | None = None) -> pl.DataFrame:
        """Rank the models by their mean scores, with ranges that hold all their true ranks at once.

        The ranges come from the tests that `CrossValidation.compare` makes, for all pairs, at the summary's level. A
        model that lacks a score where another has one, as after a failed fit, has no `rank`, comes last and beats no
        other.

        Parameters
        ----------
        metric
            One of the computed metrics. By default the first for which higher or lower is better.

        Returns
        -------
        DataFrame
            `rank, model, value, lower, upper, best_rank, worst_rank, n`, the best first. The value and its interval
            are the summary's, and `n` counts the predictions that were scored.

        See Also
        --------
        plframe_eval.leaderboard : The same for predictions that are columns of one frame.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": range(100)}).with_columns(y=pl.col("x") + pl.col("x") % 7)
        >>> models = {"mean": pe.Baseline(), "line": pe.Linear(), "ridge": pe.Ridge()}
        >>> cv = pe.cross_validate(frame, models, features=["x"], target="y", folds=pe.kfold(5), metrics="mae")
        >>> cv.leaderboard().select("model", "best_rank", "worst_rank").sort("model").rows()
        [('line', 1, 2), ('mean', 3, 3), ('ridge', 1, 2)]
        """
        self._rivals()
        chosen = ranking_metric(self._setting.metrics) if metric is None else self._computed(metric)
        return ranking(
            self.scores.filter(metric=chosen.name),
            self.summary.filter(metric=chosen.name),
            Splitting.of(self._setting, self._evidence),
            self._setting.ci,
            higher_is_better=require_direction(chosen),
        )

    def _rivals(self) -> list[str]:
        """The models' names. One alone is refused."""
        if len(self._setting.features) < 2:
            raise InputError("there is only one model. Pass cross_validate {name: model} with two or more.")
        return list(self._setting.features)

    def _computed(self, metric: str | Metric) -> Metric:
        """The metric of that name. One that was not computed is refused."""
        names = [computed.name for computed in self._setting.metrics]
        name = metric.name if isinstance(metric, Metric) else metric
        _require_known("metric", name, names)
        return self._setting.metrics[names.index(name)]

    def _kept_models(self) -> KeptModels:
        if self._kept is None:
            raise InputError("the fitted models are needed. Pass keep_models=True to cross_validate.")
        return self._kept

    def __repr__(self) -> str:
        return f"CrossValidation: {self._contents}\n{table_text(self._in_brief)}"

    def _repr_html_(self) -> str:
        parts = {
            "Target": self._setting.task.target,
            "Rows": f"{self._setting.plan.height:,}",
            "Splits": f"{len(self._setting.plan):,}",
            "Holds": self._contents,
            "Summary": self._in_brief,
            "Chosen parameters": self.params if self.params.width > len(JOB_COLUMNS) else None,
        }
        return as_html("Cross-validation", parts)

    @property
    def _contents(self) -> str:
        """The attributes and methods that this result has something for."""
        contents = "scores, summary, predictions, oof, params, compare(), leaderboard(), timings"
        contents += "" if self.train_scores is None else ", train_scores"
        return contents + (", models, predict(), importance()" if self._kept else "")

    @property
    def _in_brief(self) -> pl.DataFrame:
        return self.summary.select("model", "metric", "mean", "lower", "upper", "pooled", "n_splits", "n_undefined")


def _require_known(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(f"no {kind} {show(name)} was cross-validated. {suggestion(str(name), known)}")
