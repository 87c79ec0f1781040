"""Thinning curves to their ends, corners and the points that matter most to their shape.

A long curve first keeps four points in each short stretch of its length: the first, the last and the farthest to
either side. That can be done part by part with the same outcome, so no more than those are ever held. Douglas and
Peucker's method then picks among them.

A table of points holds one curve after another, numbered by `slice`. Each point has the counts `tp, fp` at its
threshold, and its curve's `positives, negatives`.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE

_LONG = "long"
"""The column that marks the points of a long curve, so that the rest of it is pruned too, however short."""
# A round keeps every point whose distance is within this factor of the greatest, so that few rounds are needed.
_MOST_BEHIND = 3
# Far below any distance that can be seen, and far above rounding.
_TIE_BREAK = 1e-9
# The coordinates in which each kind of curve is seen, and so in which its shape is kept.
_AXES = {
    "roc": ["fpr", "tpr"],
    "det": ["fpr", "tpr"],
    "pr": ["tpr", "precision"],
    "gain": ["share", "tpr"],
    "counts": ["fpr", "tpr", "precision"],
}


def thin_part(points: pl.DataFrame, kind: str, max_points: int) -> pl.DataFrame:
    """Consecutive points, less those that `thin` cannot pick. Only the outer two slices may have points elsewhere."""
    points = _pruned(points.with_columns(pl.lit(False).alias(_LONG)), max_points)
    slices = pl.col(SLICE)
    points = _simplify(points, kind, max_points, complete=slices.is_between(slices.min(), slices.max(), "none"))
    # Copied, because a constant column that Polars has filtered keeps all its memory.
    return pl.DataFrame({column.name: column.to_numpy(writable=True) for column in points})


def thin(points: pl.DataFrame, kind: str, max_points: int) -> pl.DataFrame:
    """At most `max_points` per slice, from the concatenated results of `thin_part`."""
    return _simplify(_pruned(points, max_points), kind, max_points, complete=pl.lit(True)).drop(_LONG)


def _pruned(points: pl.DataFrame, max_points: int) -> pl.DataFrame:
    """The points, with at most four in each stretch of a long curve."""
    if points.is_empty():
        return points
    # With this many stretches, pruning changes a curve far less than thinning it to `max_points` does.
    stretches = max(4 * max_points, 512)
    starts, sizes = _groups(points[SLICE].to_numpy())
    long = np.logical_or.reduceat(points[_LONG].to_numpy(), starts) | (sizes > 4 * stretches)
    if not long.any():
        return points
    # Most parts of a long curve hold one slice, whose totals then need no array.
    totals = points if len(starts) > 1 else points.head(1)
    fpr = _share(points["fp"], totals["negatives"])
    tpr = _share(points["tp"], totals["positives"])
    # Along an ROC curve fpr + tpr rises from 0 to 2, and tpr - fpr is the distance to one side.
    stretch = ((fpr + tpr) * (stretches / 2)).astype(np.int64)
    if len(starts) > 1:
        stretch += np.repeat(np.arange(len(starts)) * 2 * stretches, sizes)
    firsts, lengths = _groups(stretch)
    kept = np.repeat(~long, sizes)
    points = points.with_columns(pl.Series(_LONG, ~kept))
    gap = tpr - fpr
    for chosen in firsts, firsts + lengths - 1, _first_max(gap, firsts), _first_max(-gap, firsts):
        kept[chosen] = True
    return points.filter(kept)


def _simplify(points: pl.DataFrame, kind: str, max_points: int, *, complete: pl.Expr) -> pl.DataFrame:
    """The points, with at most `max_points` in each slice that is `complete`."""
    _, sizes = _groups(points[SLICE].to_numpy())
    crowded = np.repeat(sizes > max_points, sizes) & points.select(complete).to_series().to_numpy()
    kept = ~crowded
    if crowded.any():
        kept[crowded] = _pick(points.filter(crowded), kind, max_points)
    # A finished slice must not be pruned again.
    return points.with_columns(pl.col(_LONG) & pl.Series(~crowded)).filter(kept)


def _pick(points: pl.DataFrame, kind: str, max_points: int) -> Array:
    """Which points to keep, of slices that all have too many. Every slice advances in the same rounds."""
    starts, sizes = _groups(points[SLICE].to_numpy())
    curve = np.repeat(np.arange(len(starts)), sizes)
    kept = np.zeros(points.height, bool)
    kept[starts] = kept[starts + sizes - 1] = True
    tp, fp, positives, negatives = points["tp", "fp", "positives", "negatives"]
    axes = {
        "tpr": _share(tp, positives),
        "fpr": _share(fp, negatives),
        "precision": _share(tp, tp + fp),
        "share": _share(tp + fp, positives + negatives),
    }
    # A curve keeps all its corners if they fit.
    corners = kept | _turns(axes["fpr"], axes["tpr"])
    kept |= corners & (np.bincount(curve, corners) <= max_points)[curve]

    place = np.stack([axes[axis] for axis in _AXES[kind]])
    position = np.arange(points.height)
    while (room := max_points - np.bincount(curve[kept])).any():
        anchors = np.flatnonzero(kept)
        lengths = np.diff(anchors, append=len(kept))
        left = np.repeat(anchors, lengths)
        right = np.repeat(np.append(anchors[1:], anchors[-1]), lengths)
        # Along a straight stretch, the point nearest its middle wins.
        middle = np.minimum(position - left, right - position) / sizes[curve]
        error = np.where(kept, -1.0, _distance(place, place[:, left], place[:, right]) + _TIE_BREAK * middle)
        # Each segment offers its farthest point. Those not far behind the curve's worst are kept, while there is room.
        best = _first_max(error, anchors)
        worst_of_curve = np.maximum.reduceat(error, starts)
        best = best[(error[best] >= worst_of_curve[curve[best]] / _MOST_BEHIND) & ~kept[best]]
        best = best[np.lexsort([-error[best], curve[best]])]
        rank = np.arange(len(best)) - np.searchsorted(curve[best], curve[best])
        kept[best[rank < room[curve[best]]]] = True
    return kept


def _share(part: pl.Series, whole: pl.Series) -> Array:
    """The part over the whole. A share of nothing is 0."""
    divisor = whole.to_numpy()
    share: Array = part.to_numpy() / np.where(divisor > 0, divisor, 1)
    return share


def _turns(x: Array, y: Array) -> Array:
    """Whether the line changes direction at each point."""
    across = np.diff(x)
    up = np.diff(y)
    turns = np.zeros(len(x), bool)
    turns[1:-1] = ~np.isclose(across[1:] * up[:-1], across[:-1] * up[1:], rtol=1e-6, atol=0)
    return turns


def _distance(points: Array, starts: Array, ends: Array) -> Array:
    """The distance from each point to the segment from its start to its end. The arrays have a row for each axis."""
    along = ends - starts
    offset = points - starts
    share = (along * offset).sum(axis=0) / np.maximum((along * along).sum(axis=0), np.finfo(float).tiny)
    distances: Array = np.sqrt(((offset - share.clip(0, 1) * along) ** 2).sum(axis=0))
    return distances


def _groups(values: Array) -> tuple[Array, Array]:
    """The start and length of each group of equal neighbours."""
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return starts, np.diff(starts, append=len(values))


def _first_max(values: Array, starts: Array) -> Array:
    """The position of the first greatest value from each start to the next."""
    greatest = np.repeat(np.maximum.reduceat(values, starts), np.diff(starts, append=len(values)))
    hits = np.flatnonzero(values == greatest)
    return hits[np.searchsorted(hits, starts)]
