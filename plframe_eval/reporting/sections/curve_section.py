"""How well the scores put the rows in order: their curves, the lift table, and ranked lists read to several depths.

A `Lineup` is some models with their rows. The `Analysis` has the models in the charts as `drawn`, and the best model's
name as `leader` and its rows as `best`. The ROC, precision and gain curves all come from one table of the counts at
each threshold. Asking `curves` for each would sort every model's scores three more times, which makes a report of five
million rows take about half as long again.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from plframe_eval.engine.passes import whole_queries
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.evaluation import lift_table
from plframe_eval.inputs.class_scores import score_columns
from plframe_eval.metrics.declaration import title_of
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.plot.curve_panels import CALIBRATION, GAIN, MOST_POINTS, PR, ROC, CurvePanel, CurveStyle, draw_curves
from plframe_eval.plot.parts.lines import line_chart, thinned
from plframe_eval.plot.parts.panels import untitled
from plframe_eval.plot.parts.wording import level, percent
from plframe_eval.plot.tables.calibration_lines import binned_errors, suitable_strategy
from plframe_eval.plot.tables.lineup import PANEL, Lineup
from plframe_eval.reporting.analysis import Analysis
from plframe_eval.reporting.breakdowns import are_known
from plframe_eval.reporting.page import PageTable, Section, figures
from plframe_eval.reporting.page_tables import column
from plframe_eval.reporting.sentences import quoted
from plframe_eval.uncertainty.bands.heights import COUNTS
from plframe_eval.uncertainty.bands.wilson_bands import TYPICAL, wilson_band

_MOST_CLASSES = 6
# Bands hide the lines of more models than this.
_MOST_BANDS = 3
_POINTS_OF_ALL_CLASSES = 1200
_CUTOFFS = (1, 2, 3, 5, 10, 20, 50)
_TP = pl.col("tp")
_FP = pl.col("fp")


def curve_section(analysis: Analysis) -> Section:
    """ROC, precision, gain and calibration, as far as the predictions allow."""
    drawn = analysis.drawn
    is_binary = analysis.choice.task == "binary"
    has_bands = is_binary and len(drawn.models) <= _MOST_BANDS
    if not has_bands:
        drawn = drawn.without_intervals()
    styles = [ROC, PR]
    lead = "Each class against the rest. The dashed line is chance."
    if is_binary:
        styles.append(GAIN)
        lead = "ROC, precision and gain show how well the scores put the rows in order. The dashed line is chance."
    if analysis.choice.predictions == "probability":
        styles.append(CALIBRATION)
        lead += " Calibration is on its diagonal where probabilities can be taken at face value."
    notes = []
    if analysis.ci and has_bands:
        lead += f" Bands are {level(analysis.ci)} intervals at each point."
    elif analysis.ci:
        notes.append(f"Left out: bands around the curves, which a report draws for up to {_MOST_BANDS} binary models.")

    tables = {}
    if is_binary:
        usual = [metric.name for metric in analysis.choice.metrics if metric.is_usual]
        known = analysis.values.filter(pl.col("metric").is_in(usual))
        panels = [_curve_panels(drawn, "", styles, analysis.threshold_counts, known, MOST_POINTS)]
        if CALIBRATION in styles:
            tables["calibration"] = panels[0][CALIBRATION].points.drop(PANEL)
    elif max(map(len, drawn.scores.values())) > _MOST_CLASSES:
        return Section(
            notes=[f"Left out: each class's curves, which a report draws for up to {_MOST_CLASSES} classes."]
        )
    else:
        problems = drawn.each_class()
        most = min(_POINTS_OF_ALL_CLASSES // (len(problems) * drawn.n_models), MOST_POINTS // 2)
        panels = []
        for title, problem in problems.items():
            counts = problem.curves(kind="counts", max_points=4 * most)
            panels.append(_curve_panels(problem, title, styles, counts, analysis.values.clear(), most))
    charts = [
        draw_curves(style, [panel[style] for panel in panels], drawn.models, analysis.palette) for style in styles
    ]
    return Section("Curves", lead, [figures(*charts, in_pairs=is_binary)], notes=notes, tables=tables)


def lift_section(analysis: Analysis) -> Section:
    """The best model's rows in tenths, from the highest scores down."""
    lift = analysis.best.without_intervals().table(lift_table, pos_label=analysis.best.pos_label).drop(PANEL)
    if not lift["lift"].count():
        return Section()

    def size(rows: float) -> str:
        return f"{rows:,.0f}" if rows >= 10 else f"{rows:.2g}"

    columns = [
        column("Tenth", lift["bin"], lambda tenth: "1 (highest)" if tenth == 1 else str(tenth)),
        column("Rows", lift["n"], size),
        column("Positives", lift["positives"], size),
        column("Share positive", lift["rate"], percent),
        column("Lift", lift["lift"], "{:.2f}".format),
        column("Positives found so far", lift["recall"], percent),
    ]
    lead = (
        f"The tenth of the rows that {quoted(analysis.leader)} scores highest holds {percent(lift['recall'][0])} of "
        f"the positives, {lift['lift'][0]:.1f} times its share."
    )
    return Section("Lift", lead, [PageTable(columns)], tables={"lift": lift})


def cutoff_section(analysis: Analysis) -> Section:
    """The ranking metric of ranked lists at several cutoffs k, up to the length of the longest list."""
    metric = analysis.metric
    longest = max(_longest_list(analysis.drawn), 1)
    cutoffs = sorted({min(k, longest) for k in (*_CUTOFFS, metric.options["k"]) if k is not None})
    values = analysis.drawn.evaluate(
        [replace(metric, name=str(k), options={**metric.options, "k": k}) for k in cutoffs]
    )
    table = values.select(pl.col("metric").cast(pl.Int64).alias("k"), pl.exclude(PANEL, "metric"))
    if not table["value"].count():
        return Section()
    title = title_of(metric.function.__name__)
    points = table.rename({"k": "at"}).drop("n")
    chart = line_chart(points, f"{title} by cutoff", "Cutoff k", {"": title}, analysis.drawn.models, analysis.palette)
    lead = f"{title} when only the first k items of each list are read. Where lines cross, the best model depends on k."
    return Section("Ranked lists", lead, [figures(untitled(chart))], tables={"cutoffs": table})


def _longest_list(lineup: Lineup) -> int:
    """The most items that any model scored in one ranked list."""
    request = lineup.request.grouped(query=lineup.carried("query")).sliced(lineup.model_key)
    keys = request.units["query"]
    lengths = {
        f"length {position}": are_known(lineup, score_columns(scores)).sum()
        for position, scores in enumerate(request.models.values())
    }

    def longest_of(rows: pl.DataFrame) -> int:
        lists = rows.group_by(SLICE, *keys).agg(**lengths)
        return lists.select(pl.max_horizontal(*lengths).max()).item() or 0

    return max(whole_queries(request.run(), longest_of, keys, "the lengths of the lists"), default=0)


def _curve_panels(
    problem: Lineup,
    title: str,
    styles: list[CurveStyle],
    counts: pl.DataFrame,
    known: pl.DataFrame,
    most: int,
) -> dict[CurveStyle, CurvePanel]:
    """The tables of one binary problem in each style, with `most` points on a curve.

    `counts` has its `model, threshold, tp, fp, fn, tn`, and `known` any values that need not be computed again.
    """
    counts = counts.with_columns(positives=_TP + pl.col("fn"), negatives=_FP + pl.col("tn"))
    positives = pl.first("positives")
    shares = counts.group_by("model").agg(prevalence=positives / (positives + pl.first("negatives")))
    lacking = [style.summary for style in (ROC, PR) if style.summary.name not in known["metric"]]
    if lacking:
        known = pl.concat([known, problem.without_intervals().evaluate(lacking)], how="diagonal")
    known = known.filter(pl.col("model").is_in(problem.models)).join(shares, on="model", how="left")
    # Weights, clusters and time widen a band in ways that the counts do not tell.
    has_plain_rows = problem.request.weight is None and not any(problem.request.units.values())

    panels = {}
    for style in styles:
        summary = known.filter(metric=style.summary.name)
        if style is CALIBRATION:
            strategy = suitable_strategy(shares["prevalence"])
            points = _curves(problem, kind=style.kind, strategy=strategy)
            # The legend's error is over the chart's own bins, whatever those of the table of metrics are.
            sizes = known.filter(metric=ROC.summary.name).select("model", "n", "prevalence")
            summary = sizes.join(binned_errors(points), on="model", how="left", maintain_order="left")
            panels[style] = CurvePanel(title, points, summary, is_balanced=strategy == "balanced")
            continue
        if style is GAIN:
            # The gain curve is drawn without a band, and so its area has no interval.
            summary = summary.drop("lower", "upper")
        if style is GAIN or not problem.confidence:
            points = _points_of_counts(counts, style)
        elif has_plain_rows:
            points = _with_wilson_band(_points_of_counts(counts, style), style, problem.confidence.z)
        else:
            points = _curves(problem, kind=style.kind, max_points=most)
        points = thinned(points.drop_nulls(style.axes), ["model"], style.axes[0], most)
        panels[style] = CurvePanel(title, points, summary)
    return panels


def _curves(problem: Lineup, **arguments: Any) -> pl.DataFrame:
    """The table of `curves`. Bands that allow for time take much memory, so each model's are made on their own."""
    if problem.confidence and problem.request.units["time"] and problem.models:
        return pl.concat(problem.among([model]).curves(**arguments) for model in problem.models)
    return problem.curves(**arguments)


def _points_of_counts(counts: pl.DataFrame, style: CurveStyle) -> pl.DataFrame:
    """The counts with the fields of the style's curve, and with `slice`, which numbers the models."""
    counts = counts.with_columns(pl.col("model").rle_id().alias(SLICE))
    curve = CURVES[style.kind]
    if curve.sentinel:
        # The curve starts at a threshold above every score.
        starts = counts.unique(SLICE, keep="first").with_columns(_TP * 0, _FP * 0, threshold=float("inf"))
        counts = pl.concat([starts, counts]).sort(SLICE, maintain_order=True)
    return counts.with_columns(**curve.fields(COUNTS))


def _with_wilson_band(points: pl.DataFrame, style: CurveStyle, z: float) -> pl.DataFrame:
    """The points with `lower, upper`, as `curves` gives them for independent rows of equal weight.

    `z` is the normal critical value of the level.
    """
    if points.is_empty():
        return points
    x, y = map(pl.col, style.axes)
    unit_weights = dict.fromkeys(["effect", *TYPICAL], 1.0)
    bounds = wilson_band(points.with_columns(x=x, **unit_weights), style.kind, z)
    lower, upper = (pl.lit(pl.Series(bound, nan_to_null=True)) for bound in bounds)
    # Calling no row positive has the same outcome in any sample.
    upper = pl.when(_TP + _FP > 0).then(upper).otherwise(0)
    if_enough = pl.when(pl.min_horizontal("positives", "negatives") > 1)
    return points.with_columns(lower=if_enough.then(lower.clip(0, y)), upper=if_enough.then(upper.clip(y, 1)))
