"""How the models and their predictions change from period to period."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import NormalDist
from typing import Any

import polars as pl

from plframe_eval.diagnosis.scored import PANEL
from plframe_eval.errors import counted
from plframe_eval.inputs.columns import unused_name
from plframe_eval.metrics.declaration import title_of
from plframe_eval.plot.drift_chart import PSI_LEVELS
from plframe_eval.plot.metric_chart import metric_lines
from plframe_eval.plot.parts.palette import INK, Palette
from plframe_eval.plot.parts.panels import Chart, arranged
from plframe_eval.plot.parts.wording import in_sentence, level, number
from plframe_eval.reporting.measuring.breakdowns import FEW_ROWS, Breakdown
from plframe_eval.reporting.measuring.evidence import Evidence
from plframe_eval.reporting.page import CellTable, Figures, Section
from plframe_eval.reporting.sections.slice_section import breakdown_tables
from plframe_eval.reporting.sentences import joined, period_noun, quoted

_MOST_TABLED = 13
_FORMATS = {"1mo": "%B %Y", "1q": "Q%q %Y", "3mo": "Q%q %Y", "1y": "%Y"}
# Below this many rows, chance alone can give an index of a moderate shift.
_ROWS_FOR_DRIFT = 200


def time_section(found: Evidence, palette: Palette) -> Section:
    """The first metric, the mean prediction against the truth, and the drift of the predictions, in time order."""
    if (periods := found.periods) is None:
        return Section("Over time")
    (along,), metric, noun = periods.keys.columns, found.first, period_noun(found.every)

    def chart(rows: pl.DataFrame, title: str, axis: str, lines: Sequence[str], colors: Palette, **looks: Any) -> Chart:
        notes: list[str] = looks.pop("notes", [])
        placed = rows.with_columns(at=periods.keys.to_series().gather(rows[PANEL]), metric=pl.lit(""))
        return arranged(metric_lines(placed, {"": axis}, lines, colors, along, notes=notes, **looks), title, notes)

    title, tables = title_of(metric.name), {"periods": periods.tidy(periods.values)}
    first = chart(periods.values, f"{title} by {noun}", title, found.drawn, palette, size=(780, 230))
    parts: list[Figures | CellTable] = [Figures([first])]
    pair = []
    if (means := found.levels) is not None:
        tables["levels"], actual = periods.tidy(means), unused_name("actual", found.drawn)
        truth = means.filter(pl.col("model") == found.leader).select(PANEL, model=pl.lit(actual), value="actual")
        rows = pl.concat([truth, means.select(PANEL, "model", value="predicted")])
        inked = Palette({**palette.places, actual: 0}, {actual: INK})
        axis = "Share positive" if found.choice.task == "binary" else f"Mean {found.target}"
        pair.append(
            chart(rows, "Predicted against actual", axis, [actual, *found.drawn], inked, size=(320, 190), each="Mean")
        )
    if (moved := found.drift) is not None:
        tables["score_drift"] = periods.tidy(moved)
        notes = [f"From the first whole {noun}. Dashed lines: a moderate and a large shift"]
        looks = {"size": (320, 190), "rules": PSI_LEVELS, "notes": notes}
        pair.append(
            chart(
                moved.rename({"psi": "value"}),
                "Drift of the predictions",
                "Population stability index",
                found.drawn,
                palette,
                **looks,
            )
        )
    parts += [Figures(pair, in_pairs=True)] if pair else []
    names = period_names(periods, found)
    whole = set(found.trend.whole if found.trend else ())
    marked = [name if at in whole else f"{name} (incomplete)" for at, name in enumerate(names)]
    parts += breakdown_tables(periods, marked, noun.capitalize(), found.drawn, palette) * (len(names) <= _MOST_TABLED)
    lead = f"{counted(len(names), noun)} of {quoted(along)}, each drawn at its start."
    lead += "" if found.ci is None else f" Bands are {level(found.ci)} intervals for each {noun} on its own."
    if scraps := [name for at, name in enumerate(names) if at not in whole]:
        lead += f" Incomplete for {quoted(found.leader)}, and so left out of its trend: {joined(scraps, 4)}."
    return Section(
        "Over time", lead, parts, list(_trend(found, periods, names)), list(_moved(found, names)), tables=tables
    )


def period_names(periods: Breakdown, found: Evidence) -> list[str]:
    """Each period as people would name it."""
    starts, every = periods.keys.to_series(), found.every
    if isinstance(every, str) and every in _FORMATS:
        return starts.dt.strftime(_FORMATS[every]).to_list()
    if isinstance(every, int | float):
        return [f"{starts.name} {start:,.14g}\u2013{start + every:,.14g}" for start in starts]
    if every is None or every == "1d":
        return [f"{starts.name} {name}" if starts.dtype.is_numeric() else name for name in periods.names]
    return [f"the {period_noun(every)} from {name}" for name in periods.names]


def _trend(found: Evidence, periods: Breakdown, names: Sequence[str]) -> Iterator[str]:
    """Over the best model's whole periods: a clear change from first to last, a clear range, or that neither shows."""
    if found.trend is None or found.trend.ends is None or found.trend.ends["value"].count() < 2:
        return
    is_whole = pl.col(PANEL).is_in(found.trend.whole)
    whole = periods.values.filter(pl.col("model") == found.leader, is_whole).drop_nulls("value")
    subject, noun = f"the {in_sentence(found.first.name)} of {quoted(found.leader)}", period_noun(found.every)

    def from_to(*rows: dict[str, Any]) -> str:
        start, end = (f"{number(row['value'])} ({names[row[PANEL]]})" for row in rows)
        return f"from {start} to {end}"

    first, last = found.trend.ends.iter_rows(named=True)
    if change := _clear_change(found.trend.ends):
        yield f"Over time, {subject} {change} {from_to(first, last)}."
    elif (thirds := found.trend.thirds) is not None and (change := _clear_change(thirds)):
        (early, late), span = map(number, thirds["value"]), counted(thirds["periods"][0], noun)
        yield f"Over time, {subject} {change} from {early} in the first {span} to {late} in the last {span}."
    elif found.ci is None or whole["lower"].count() < 2:
        yield f"Over time, {subject} went {from_to(first, last)}. Whether that is more than chance was not tested."
    elif extremes := _clear_extremes(whole, found.ci):
        yield f"Over time, {subject} varies by more than each {noun}'s own rows explain, {from_to(*extremes)}."
    else:
        yield f"Over time, {subject} shows no clear change: it went {from_to(first, last)}."


def _clear_change(ends: pl.DataFrame) -> str | None:
    """The verb for a change from the first of two rows to the second, if their intervals are apart."""
    if ends["lower"].count() < 2:
        return None
    first, last = ends.iter_rows(named=True)
    return "rose" if last["lower"] > first["upper"] else "fell" if last["upper"] < first["lower"] else None


def _clear_extremes(values: pl.DataFrame, ci: float) -> list[dict[str, Any]]:
    """The surely lowest and highest row in time order, if their intervals are apart when widened to hold for all."""
    bounded = values.drop_nulls("lower").filter(pl.col("n") >= FEW_ROWS)
    if bounded.height < 2:
        return []
    tail, normal = (1 - ci) / 2, NormalDist()
    widening = normal.inv_cdf(tail / bounded.height) / normal.inv_cdf(tail)
    wide = bounded.with_columns((pl.col("lower", "upper") - pl.col("value")) * widening + pl.col("value"))
    low, high = wide.sort("upper").row(0, named=True), wide.sort("lower").row(-1, named=True)
    return sorted([low, high], key=itemgetter(PANEL)) if low["upper"] < high["lower"] else []


def _moved(found: Evidence, names: Sequence[str]) -> Iterator[str]:
    """A warning if the best model's predictions in its last whole period are far from those in its first."""
    if found.drift is None:
        return
    own = found.drift.filter(pl.col("model") == found.leader).drop_nulls("psi")
    sizeable = own.filter(pl.col("n") >= _ROWS_FOR_DRIFT)
    if sizeable.height > 1 and sizeable[PANEL][0] == own[PANEL][0] and sizeable["psi"][-1] >= PSI_LEVELS[-1]:
        start, end = names[sizeable[PANEL][0]], names[sizeable[PANEL][-1]]
        yield (
            f"The predictions of {quoted(found.leader)} have shifted: from {start} to {end}, "
            f"their population stability index is {sizeable['psi'][-1]:.2f}, and {PSI_LEVELS[-1]} counts as large."
        )
