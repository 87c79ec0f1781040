"""Values with their intervals."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import polars as pl

from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.errors import InputError, listing, require_count, show, warn_unused
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.lines import legend
from plframe_eval.plot.parts.palette import GREY, Palette
from plframe_eval.plot.parts.panels import Chart, across, arranged, dashed_rule, first_of, packed, panel
from plframe_eval.plot.parts.wording import in_sentence, inert, labels, with_interval

_CALLER = "plot.metrics"
_MOST_DOTS = 600
_MOST_METRICS = 12


def metrics(table: Frame, *, max_slices: int | None = None, colors: Mapping[str, str] | None = None) -> Chart:
    """A dot for each value and a bar for its interval, in a panel for each metric.

    Parameters
    ----------
    table
        A result of `evaluate`, `compare`, `cv.summary` or `cv.compare()`, filtered and sorted as you like: models and
        slices keep its order. Comparisons are drawn as differences from the baseline. The columns before `metric`,
        other than `model` and `baseline`, name the slices.
    max_slices
        How many slices to draw, from the top. By default 30, or fewer where many models leave no room.
    colors
        `{model: CSS colour}`, in place of the palette's.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    >>> pe.plot.metrics(pe.evaluate(scored, "y", "s", metrics="roc_auc")).title.text
    'Metrics'
    """
    given = as_lazy(_CALLER, table).collect()
    measure = next((name for name in ("difference", "value", "mean") if name in _results(given)), None)
    if measure is None or "model" not in given.columns:
        raise InputError(
            f"{_CALLER}: expected a result of evaluate or compare, or a cross-validation's summary, with the columns "
            f'"model", "metric" and "value"; found {listing(given.columns) or "none"}.'
        )
    is_difference = measure == "difference"
    own = ("model", "baseline") if is_difference else ("model",)
    by = [name for name in given.columns[: given.columns.index("metric")] if name not in own]
    bounds = [name if name in _results(given) else None for name in ("lower", "upper")]
    rows = given.select(
        pl.col("model", "metric").cast(pl.String).fill_null("null"),
        pl.struct([*(as_expr(name).alias(str(at)) for at, name in enumerate(by))] or "model").alias("key"),
        *(
            (pl.col(name) if name else pl.lit(None)).cast(pl.Float64).alias(to)
            for name, to in zip([measure, *bounds], ["value", "lower", "upper"], strict=True)
        ),
    )
    models, names = (rows[name].unique(maintain_order=True).to_list() for name in ("model", "metric"))
    baselines = given["baseline"].unique(maintain_order=True).to_list() if "baseline" in own else []
    palette = Palette.with_colors(_CALLER, [*models, *baselines], colors)
    notes: list[str] = []
    names = first_of(names, _MOST_METRICS, "metrics", notes)

    if max_slices is not None:
        require_count(_CALLER, "max_slices", max_slices, least=1)
        warn_unused(_CALLER, "without slices", max_slices=not by)
    room = _MOST_DOTS // max(len(names), 1)
    most = max_slices or max(min(30, min(room, 120) // max(len(models), 1)), 1) if by else room
    keys = first_of(rows["key"].unique(maintain_order=True), most, "slices" if by else "models", notes)
    shown = labels(slice_names(keys.struct.unnest()) if by else keys.struct.field("model"), 32)
    lanes = pl.DataFrame([keys, pl.Series("lane", shown, pl.String)])
    rows = rows.join(lanes, on="key", nulls_equal=True, maintain_order="left")

    columns, panels = across(len(names)), []
    for at, name in enumerate(names):
        prefix = {"difference": "Difference in", "mean": "Mean"}.get(measure)
        title = f"{prefix} {in_sentence(name)}" if prefix else title_of(name)
        is_first = at % columns == 0
        axis = alt.Axis(labels=is_first, labelLimit=0, labelPadding=6, ticks=False, grid=bool(by), tickBand="extent")
        axis.title = inert(", ".join(map(str.strip, by)), 32) if by and is_first else None
        y = alt.Y("lane:N", title="Slice" if by else "Model", scale=alt.Scale(domain=shown), axis=axis)
        grouped = models if by and len(models) > 1 else []
        has_legend = bool(by) and at == columns - 1
        layers = _layers(rows.filter(pl.col("metric") == name), title, y, palette, grouped, has_legend, is_difference)
        width = 380 if len(names) == 1 else 260 if columns == 2 else 190
        panels.append(panel(layers, width, len(shown) * max(24, 9 * len(grouped) + 14)))
    if rows["lower"].count():
        notes.insert(0, "Bars are confidence intervals")
    title = f"Difference from {', '.join(map(show, baselines))}" if baselines else "Metrics"
    return arranged(panels or [panel([], 300, 100, remark="No rows")], title, notes)


def _results(table: pl.DataFrame) -> list[str]:
    """The columns after `metric`. One before it is a slice, whatever it is called."""
    return table.columns[table.columns.index("metric") :] if "metric" in table.columns else []


def _layers(
    rows: pl.DataFrame, title: str, y: alt.Y, palette: Palette, grouped: list[str], has_legend: bool, has_zero: bool
) -> list[alt.Chart]:
    models = grouped or rows["model"].unique(maintain_order=True).to_list()
    entries = dict(zip(models, labels(models, 32), strict=True))
    texts = [with_interval(*row) for row in rows.select("value", "lower", "upper").iter_rows()]
    dots = rows.select(
        pl.col("model").replace_strict(entries, return_dtype=pl.String),
        "lane",
        "value",
        "lower",
        "upper",
        text=pl.Series(texts, dtype=pl.String),
    )
    tips = [alt.Tooltip("model:N", title="Model"), alt.Tooltip("text:N", title="Value")]
    if y["title"] == "Slice":
        tips.insert(0, alt.Tooltip("lane:N", title="Slice"))
    base = packed(dots, ["model"], digits=6).encode(y, tooltip=tips)
    if grouped:
        base = base.encode(alt.YOffset("model:N", scale=alt.Scale(domain=list(entries.values()), padding=0.7)))
        y["scale"].paddingInner, y["scale"].paddingOuter = 0, 0
    place: dict[str, Any] = {
        "scale": alt.Scale(zero=has_zero, padding=10),
        "axis": alt.Axis(title=inert(title, 40), tickCount=4),
    }
    key, colors = legend("Model") if has_legend else None, palette.scale("color", entries)
    bars = base.mark_rule(strokeWidth=2, aria=False).encode(
        alt.X("lower:Q", title="Value", **place), alt.Color("model:N", scale=colors, legend=None), alt.X2("upper:Q")
    )
    points = base.mark_point(filled=True, size=36 if grouped else 60, opacity=1).encode(
        alt.X("value:Q", title="Value", **place),
        alt.Color("model:N", scale=colors, legend=key),
        alt.Shape("model:N", scale=palette.scale("shape", entries), legend=key),
    )
    layers = [bars, points] if dots["lower"].count() else [points]
    if has_zero:
        layers.insert(0, dashed_rule(alt.X("value:Q", title="Value", **place), [0]))
    if not dots["value"].is_finite().fill_null(False).all():
        lacking = base.transform_filter("!isValid(datum.value)").mark_text(x=4, align="left", color=GREY, fontSize=9)
        layers.append(lacking.encode(alt.Text("text:N")))
    return layers
