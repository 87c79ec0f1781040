"""The result of a search: the refitted winner, and how every candidate did."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.models.predictor import restored
from plframe_eval.validation.tuning.contest import means_of, standard_errors
from plframe_eval.validation.wrappers.wrapper import FittedWrapper


@dataclass(frozen=True)
class FittedTuned(FittedWrapper):
    """What `Tuned.fit` returns. It predicts with `model`, the winner refitted on all rows.

    Attributes
    ----------
    best_params
        The winner's parameters. Where several models were compared, `candidate` names it.
    selection_score
        The winner's mean over the splits. Having been picked for being high, it is optimistic.
    corrected_score
        That score less the luck of winning, estimated by choosing on resamples of the out-of-fold predictions and
        scoring on the rest. None where there is too little to resample. To measure how well the tuned model does, pass
        it to `cross_validate`.
    metric, higher_is_better
        The name and the direction of the metric that chose.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(6), "y": [0, 2, 4, 6, 8, 10], "fold": [0, 1] * 3})
    >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [0, 8]}, metric="mae")
    >>> tuned.fit(frame, features=["x"], target="y", folds="fold").scores.with_columns(pl.col("value").round(6)).rows()
    [(0, 0, 0.0), (0, 1, 0.0), (8, 0, 1.666667), (8, 1, 1.666667)]
    """

    best_params: dict[str, Any]
    selection_score: float
    metric: str
    higher_is_better: bool
    _scores: bytes = field(repr=False)
    _n_splits: int = field(repr=False)
    # The winner's position among the candidates of `scores`.
    _best: int = field(repr=False)
    _repeats: int = field(default=1, repr=False)
    corrected_score: float | None = None
    # By those positions: the seconds of each setting, at the first place where it is listed, and who lost a race.
    _seconds: dict[int, float] | None = field(default=None, repr=False, compare=False)
    _dropped: tuple[int, ...] = field(default=(), repr=False)

    @property
    def scores(self) -> pl.DataFrame:
        """The parameters, `split, value`, candidate by candidate; null where a fit failed or was not made."""
        return restored(self._scores)

    @property
    def leaderboard(self) -> pl.DataFrame:
        """A row per setting, best first: the parameters, `mean, std_error, n_splits, seconds, rank`.

        A candidate that a race dropped has the mean of its own `n_splits`, and ranks below all that finished. One that
        failed comes last, with a null mean and rank. `seconds` is the time to fit and predict on all of its splits.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": range(6), "y": [0, 2, 4, 6, 8, 10], "fold": [0, 1] * 3})
        >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [8, 0]}, metric="mae")
        >>> tuned.fit(frame, features=["x"], target="y", folds="fold").leaderboard.select("alpha", "rank").rows()
        [(0, 1), (8, 2)]
        """
        params, standings = self._standings()
        shown = standings.drop("won", "dropped", "gap")
        named = [one.alias(f"param_{one.name}") if one.name in shown.columns else one for one in params]
        return pl.DataFrame([*named, *shown]).sort("rank", nulls_last=True, maintain_order=True)

    @np.errstate(invalid="ignore")
    def _standings(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """For each setting in the order tried: its parameters; and the leaderboard's columns, `won, dropped, gap`.

        `gap` is its mean less the winner's, on its own splits.
        """
        table = self.scores
        values = table[:, -1].to_numpy().reshape(-1, self._n_splits)
        seconds = self._seconds or dict.fromkeys(range(len(values)))
        places = np.array(list(seconds))
        # The winner has a score on every split on which any candidate has.
        values = values[places][:, ~np.isnan(values[self._best])]
        counts, dropped = (~np.isnan(values)).sum(axis=1), np.isin(places, self._dropped)
        values[(counts < values.shape[1]) & ~dropped] = np.nan
        means = means_of(values)
        losses = -means if self.higher_is_better else means
        # A near tie goes to the winner.
        leads = (places == self._best) & np.isclose(losses, np.nanmin(losses[~dropped]), rtol=1e-11, atol=0)
        order = np.lexsort((losses, ~leads, -counts, dropped, np.isnan(means)))
        standings = {
            "mean": means,
            "std_error": standard_errors(values, self._repeats),
            "n_splits": counts,
            "seconds": pl.Series(list(seconds.values()), dtype=pl.Float64),
            "rank": pl.Series(np.argsort(order) + 1).set(pl.Series(np.isnan(means)), None),
            "won": places == self._best,
            "dropped": dropped,
            "gap": means_of(values - values[places == self._best]),
        }
        params = [column.gather(places * self._n_splits) for column in table.get_columns()[:-2]]
        return pl.DataFrame(params, height=len(places)), pl.DataFrame(standings, nan_to_null=True)

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | self.best_params

    def _shown(self) -> dict[str, object]:
        own = {"Metric": self.metric, "Selection score": self.selection_score, "Corrected score": self.corrected_score}
        return own | {"Leaderboard": self.leaderboard} | super()._shown()
