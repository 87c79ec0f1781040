"""A line for each model, with its band, its tooltips and its entry in the legend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import altair as alt
import polars as pl

from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import packed
from plframe_eval.plot.parts.wording import inert, threshold_names

Interpolation = Literal["linear", "step-before", "step-after"]


@dataclass(frozen=True)
class Lines:
    """Draws points, which have `model`, their fields and maybe `lower, upper`. `entries` has each model's label."""

    x: alt.X
    y: alt.Y
    palette: Palette
    entries: Mapping[str, str]
    legend: alt.Legend | None
    interpolate: Interpolation = "linear"
    digits: int = 6
    each: str = "Model"
    """What a line stands for."""

    def layers(self, points: pl.DataFrame, tooltips: Mapping[str, str], *, dots: Any = None) -> list[alt.Chart]:
        """Any band, the lines and their tooltips, whose fields have these titles. `dots` sizes a dot on each point."""
        if "threshold" in tooltips:
            named = [
                name for one in points.partition_by("model") for name in threshold_names(one["threshold"].to_list())
            ]
            points = points.with_columns(threshold=pl.Series(named, dtype=pl.String))
        base = self._base(points, []).encode(self.x, self.y)
        line = base.mark_line(order=False, interpolate=self.interpolate, strokeJoin="round", strokeWidth=1.75).encode(
            self._color(self.legend),
            alt.StrokeDash("entry:N", scale=self.palette.scale("dash", self.entries), legend=self.legend),
            alt.Description("entry:N"),
        )
        tips = [alt.Tooltip("model:N", title=self.each)]
        for field, title in tooltips.items():
            tip = alt.Tooltip(f"{field}:Q", title=title, format=",")
            tips.append(tip if points.schema[field].is_numeric() else alt.Tooltip(f"{field}:N", title=title))
        if dots is None:
            targets = base.mark_circle(size=90, opacity=0, aria=False).encode(tooltip=tips)
        else:
            targets = base.mark_circle(opacity=1).encode(self._color(None), size=dots, tooltip=tips)
        return [self.band(points), line, targets] if "lower" in points.columns else [line, targets]

    def band(self, points: pl.DataFrame) -> alt.Chart:
        """The area from `lower` to `upper`."""
        lower = self.y.stack(None)
        lower.shorthand = "lower:Q"
        area = self._base(points, []).mark_area(order=False, interpolate=self.interpolate, opacity=0.16, aria=False)
        chart: alt.Chart = area.encode(self.x, lower, self._color(None), alt.Y2("upper:Q"))
        return chart

    def faint(self, points: pl.DataFrame, *, opacity: float = 0.4) -> alt.Chart:
        """A thin line for each model and `fold`."""
        line = self._base(points, ["fold"]).mark_line(
            order=False, interpolate=self.interpolate, strokeWidth=0.75, opacity=opacity, aria=False
        )
        chart: alt.Chart = line.encode(self.x, self.y, self._color(None), alt.Detail("fold:N"))
        return chart

    def _base(self, points: pl.DataFrame, keys: Sequence[str]) -> alt.Chart:
        model = pl.col("model")
        names = {name: inert(name, 100) for name in self.entries}
        named = points.with_columns(
            model.replace_strict(names, return_dtype=pl.String),
            entry=model.replace_strict(self.entries, return_dtype=pl.String),
        )
        return packed(named, ["model", "entry", *keys], digits=self.digits)

    def _color(self, legend: alt.Legend | None) -> alt.Color:
        return alt.Color("entry:N", scale=self.palette.scale("color", self.entries), legend=legend)


def spread(points: pl.DataFrame, line: Sequence[str], x: str, most: int) -> pl.DataFrame:
    """At most `most` of each line's ascending points, with both ends: half spread along `x`, half over the points."""
    along, steps = pl.col(x), most // 2 - 1
    places = (along - along.min()) / (along.max() - along.min()), pl.int_range(pl.len()) / (pl.len() - 1)
    starts = [(place * steps).floor().is_first_distinct() for place in places]
    return points.filter(
        pl.any_horizontal(pl.len() <= most, pl.int_range(pl.len()) == pl.len() - 1, *starts).over(line)
    )


def legend(title: str, *, below: bool = False) -> alt.Legend:
    """A legend that cuts no label. They are shortened beforehand, in the middle, as names differ at their ends."""
    return alt.Legend(
        title=title, orient="bottom" if below else "right", direction="vertical", labelLimit=0, symbolLimit=0
    )


def share_axis(top: float = 1) -> dict[str, Any]:
    """The scale and axis of a rate."""
    return {"scale": alt.Scale(domain=[0, top]), "axis": alt.Axis(tickCount=5, format="~g")}
