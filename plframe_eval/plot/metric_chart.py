"""Values with their intervals."""

from collections.abc import Mapping, Sequence

import altair as alt
import polars as pl

from plframe_eval.diagnosis.naming import slice_names
from plframe_eval.errors import InputError, counted, listing, public, require_count, show, warn_unused
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.parts.dots import dot_panel
from plframe_eval.plot.parts.ordered_lines import has_order, line_panel
from plframe_eval.plot.parts.palette import Palette
from plframe_eval.plot.parts.panels import (
    MOST_VALUES,
    Chart,
    across,
    arranged,
    evenly,
    first_of,
    panel,
)
from plframe_eval.plot.parts.wording import in_sentence, labels

_MOST_DOTS = 600
_MOST_METRICS = 12
_MOST_LINES = 24


@public
def metrics(
    table: Frame, *, along: str | None = None, max_slices: int | None = None, colors: Mapping[str, str] | None = None
) -> Chart:
    """A dot for each value and a bar for its interval, in a panel for each metric. Ordered slices give lines instead.

    Parameters
    ----------
    table
        A result of `evaluate`, `compare`, `cv.summary` or `cv.compare()`, filtered and sorted as you like: models and
        slices keep its order. Comparisons are drawn as differences from the baseline. The columns before `metric`,
        other than `model` and `baseline`, name the slices.
    along
        The column of numbers, times or an Enum along which to draw lines, which must be the only one that names
        slices. By default it is that column if it holds times or is called "horizon", and `max_slices` is not given.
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
    given = as_lazy(table).collect()
    measure = next((name for name in ("difference", "value", "mean") if name in _results(given)), None)
    if measure is None or "model" not in given.columns:
        raise InputError(
            f"expected a result of evaluate or compare, or a cross-validation's summary, with the columns "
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
    palette = Palette.with_colors([*models, *baselines], colors)
    notes: list[str] = []
    names = first_of(names, _MOST_METRICS, "metrics", notes)

    prefix = {"difference": "Difference in", "mean": "Mean"}.get(measure)
    titles = {name: f"{prefix} {in_sentence(name)}" if prefix else title_of(name) for name in names}
    title = f"Difference from {', '.join(map(show, baselines))}" if baselines else "Metrics"
    rules, has_bounds = [0] * is_difference, bool(rows["lower"].count())
    if _is_ordered(given.schema, by, along, max_slices):
        points = rows.with_columns(at=given[by[0]]).filter(pl.col("metric").is_in(names))
        panels = metric_lines(
            points, titles, first_of(models, _MOST_LINES, "models", notes), palette, by[0], notes=notes, rules=rules
        )
        return arranged(panels, title, ["Bands are confidence intervals"] * has_bounds + notes, columns=2)

    if max_slices is not None:
        require_count("max_slices", max_slices, least=1)
        warn_unused("without slices", max_slices=not by)
    room = _MOST_DOTS // max(len(names), 1)
    most = max_slices or max(min(30, min(room, 120) // max(len(models), 1)), 1) if by else room
    keys = first_of(rows["key"].unique(maintain_order=True), most, "slices" if by else "models", notes)
    shown = labels(slice_names(keys.struct.unnest()) if by else keys.struct.field("model"), 32)
    lanes = pl.DataFrame([keys, pl.Series("lane", shown, pl.String)])
    rows = rows.join(lanes, on="key", nulls_equal=True, maintain_order="left")
    columns = across(len(names))
    panels = [
        dot_panel(
            rows.filter(pl.col("metric") == name),
            shown,
            palette,
            titles[name],
            each="Slice" if by else "Model",
            lane_title=", ".join(map(str.strip, by)),
            grouped=models if by and len(models) > 1 else [],
            rules=rules,
            has_labels=at % columns == 0,
            has_legend=bool(by) and at == columns - 1,
            width=380 if len(names) == 1 else 260 if columns == 2 else 190,
        )
        for at, name in enumerate(names)
    ]
    notes = ["Bars are confidence intervals"] * has_bounds + notes
    return arranged(panels or [panel([], 300, 100, remark="No rows")], title, notes)


def metric_lines(
    rows: pl.DataFrame,
    titles: Mapping[str, str],
    models: Sequence[str],
    palette: Palette,
    along: str,
    *,
    notes: list[str],
    rules: Sequence[float] = (),
    each: str = "Model",
    size: tuple[int, int] | None = None,
) -> list[alt.LayerChart]:
    """A panel of `model, metric, at, value` for each metric in `titles`. A note says if the places were thinned."""
    if lacking := rows["at"].null_count():
        notes.append(f"Left out for having no {along}: {counted(lacking, 'value')}")
    places = rows["at"].drop_nulls().unique().sort()
    shown = places.gather(evenly(len(places), MOST_VALUES // 8 // max(len(models) * len(titles), 1)))
    if len(shown) < len(places):
        notes.append(f"An even selection of {len(shown):,} of {len(places):,} points")
    rows = rows.filter(pl.col("model").is_in(models), pl.col("at").is_in(shown.implode()))
    size, last = size or ((560, 240) if len(titles) == 1 else (320, 190)), min(len(titles), 2) - 1
    panels = [
        line_panel(
            rows.filter(metric=pl.lit(name)),
            models,
            palette,
            (along, title),
            size,
            each=each,
            has_legend=at == last,
            rules=rules,
        )
        for at, (name, title) in enumerate(titles.items())
    ]
    return panels or [panel([], 300, 100, remark="No rows")]


def _is_ordered(schema: pl.Schema, by: Sequence[str], along: str | None, max_slices: int | None) -> bool:
    """Whether to draw lines. An `along` that cannot be heeded is refused."""
    if along is None:
        is_possible = len(by) == 1 and has_order(schema[by[0]]) and max_slices is None
        return is_possible and (schema[by[0]].is_temporal() or by[0] == "horizon")
    if [along] != list(by) or not has_order(schema[along]):
        found = ", ".join(f"{show(name)} ({schema[name]})" for name in by) or "none"
        raise InputError(
            f"along= must be the only column that names slices, and hold numbers, times or an Enum; "
            f"got {show(along)}, and found {found}. Filter the table to one value of any others, and drop them."
        )
    if max_slices is not None:
        raise InputError("max_slices= is for dots, and along= draws lines. Leave one out.")
    return True


def _results(table: pl.DataFrame) -> list[str]:
    """The columns after `metric`. One before it is a slice, whatever it is called."""
    return table.columns[table.columns.index("metric") :] if "metric" in table.columns else []
