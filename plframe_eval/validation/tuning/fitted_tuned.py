"""The result of a search: the refitted winner, and how every candidate did.

The base class `FittedWrapper` predicts with the winner. Tables are kept as Arrow bytes, which load in any version.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.models.predictor import restored
from plframe_eval.validation.tuning.scoreboard import means_of, standard_errors
from plframe_eval.validation.wrappers.wrapper import FittedWrapper

# Means this close, relatively, are a tie. It is looser than the search's own limit, so the winner of a tie ranks first.
_NEAR_TIE = 1e-11


@dataclass(frozen=True)
class FittedTuned(FittedWrapper):
    """What `Tuned.fit` returns. It predicts with `model`, the winner refitted on all rows.

    Attributes
    ----------
    best_params
        The winner's parameters. Where several models were compared, `candidate` names it.
    selection_score
        The winner's mean over the splits. It is optimistic, because the winner was picked for it.
    corrected_score
        That score less its selection bias, estimated by choosing on resamples of the out-of-fold predictions and
        scoring on the rest. None where there is too little to resample. To measure how well the tuned model does, pass
        it to `cross_validate`.
    metric, higher_is_better
        The name and the direction of the metric that chose.

    Notes
    -----
    `corrected_score` is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018), and fits
    nothing. It chooses a winner on a resample of the out-of-fold predictions and scores it on the rest, many times. The
    real winner's mean lead over those winners is put down to luck. A clear winner has no such lead. What is resampled
    depends on the splits:

    - For folds or periods, whole test sets are resampled, and each repeat on its own.
    - In a race over those, each split instead scores the leader of the splits raced before it.
    - For holdouts, bootstrap draws or overlapping test sets, five blocks of the test rows are resampled. Each is made
      of runs of neighbouring rows, or of whole queries. Inside `cross_validate` or another wrapper, `corrected_score`
      is then None.

    Where candidates really differ it is a little pessimistic, since each choice sees only some of the rows. Some
    optimism remains in these cases:

    - There are few rows, because one split's test rows train the others.
    - The search is "tpe", whose proposals have seen every split.
    - A race ran over repeats or overlapping splits, where only the finishers are resampled.
    - Blocks are resampled, and the rows of a group lie scattered in the frame.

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
    # How many times over the splits divide the rows.
    _repeats: int = field(default=1, repr=False)
    corrected_score: float | None = None
    # By those positions: the seconds of each setting, at the first place where it is listed, and who lost a race.
    _seconds: dict[int, float] | None = field(default=None, repr=False, compare=False)
    _dropped: tuple[int, ...] = field(default=(), repr=False)

    @property
    def scores(self) -> pl.DataFrame:
        """A row per candidate and split: the parameters, `split, value`. A fit that failed or was not made has null."""
        return restored(self._scores)

    @property
    def leaderboard(self) -> pl.DataFrame:
        """A row per setting, best first: the parameters, `mean, std_error, n_splits, seconds, rank`.

        A candidate that a race dropped has the mean of its own `n_splits`, and ranks below all that finished. One that
        failed comes last, with a null mean and rank. `seconds` is the time to fit and predict on all of its splits.

        Returns
        -------
        polars.DataFrame
            A parameter that has the name of another column is `param_<name>`. One with both 1 and 1.0 among its values
            is shown as text.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": range(6), "y": [0, 2, 4, 6, 8, 10], "fold": [0, 1] * 3})
        >>> tuned = pe.Tuned(pe.Ridge(), {"alpha": [8, 0]}, metric="mae")
        >>> tuned.fit(frame, features=["x"], target="y", folds="fold").leaderboard.select("alpha", "rank").rows()
        [(0, 1), (8, 2)]
        """
        params, standings = self._standings()
        shown = standings.drop("won", "dropped", "gap")
        params = params.rename(lambda name: f"param_{name}" if name in shown.columns else name)
        return pl.DataFrame([*params, *shown]).sort("rank", nulls_last=True, maintain_order=True)

    @np.errstate(invalid="ignore")
    def _standings(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """For each setting in the order tried: its parameters; and the leaderboard's columns, `won, dropped, gap`.

        `gap` is its mean less the winner's, on its own splits.
        """
        table = self.scores
        values = table[:, -1].to_numpy().reshape(-1, self._n_splits)
        seconds = self._seconds or dict.fromkeys(range(len(values)))
        places = np.array(list(seconds))
        won = places == self._best
        dropped = np.isin(places, self._dropped)
        # The winner has a score on every split on which any candidate has.
        values = values[places][:, ~np.isnan(values[self._best])]
        counts = (~np.isnan(values)).sum(axis=1)
        # One that lacks a score and did not lose a race has failed.
        values[(counts < values.shape[1]) & ~dropped] = np.nan
        means = means_of(values)
        losses = -means if self.higher_is_better else means
        leads = won & np.isclose(losses, np.nanmin(losses[~dropped]), rtol=_NEAR_TIE, atol=0)
        # The last key counts most.
        order = np.lexsort((losses, ~leads, -counts, dropped, np.isnan(means)))
        standings = {
            "mean": means,
            "std_error": standard_errors(values, self._repeats),
            "n_splits": counts,
            "seconds": pl.Series(list(seconds.values()), dtype=pl.Float64),
            "rank": pl.Series(np.argsort(order) + 1).set(pl.Series(np.isnan(means)), None),
            "won": won,
            "dropped": dropped,
            "gap": means_of(values - values[won]),
        }
        params = [column.gather(places * self._n_splits) for column in table.get_columns()[:-2]]
        return pl.DataFrame(params, height=len(places)), pl.DataFrame(standings, nan_to_null=True)

    def _choices(self) -> dict[str, Any]:
        """What was chosen on inner splits, for `cv.params`."""
        return super()._choices() | self.best_params

    def _shown(self) -> dict[str, object]:
        """What a notebook shows of it."""
        return {
            "Metric": self.metric,
            "Selection score": self.selection_score,
            "Corrected score": self.corrected_score,
            "Leaderboard": self.leaderboard,
            **super()._shown(),
        }
