"""How the models and their predictions change from period to period."""

from collections.abc import Iterator, Sequence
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
from plframe_eval.reporting.sentences import period_noun, quoted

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
        notes = [f"From the first {noun}. Dashed lines: a moderate and a large shift"]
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
    names = _names(periods, found)
    parts += breakdown_tables(periods, names, noun.capitalize(), found.drawn, palette) * (len(names) <= _MOST_TABLED)
    lead = f"{counted(len(names), noun)} of {quoted(along)}, each drawn at its start."
    lead += "" if found.ci is None else f" Bands are {level(found.ci)} intervals."
    return Section(
        "Over time", lead, parts, list(_trend(found, periods, names)), list(_moved(found, names)), tables=tables
    )


def _names(periods: Breakdown, found: Evidence) -> list[str]:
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
    """The best model's first and latest value if their intervals are apart, and otherwise its least and greatest."""
    own = periods.values.filter(pl.col("model") == found.leader).drop_nulls("value")
    own = own.filter(pl.col("n") >= FEW_ROWS) if (own["n"] >= FEW_ROWS).sum() > 1 else own
    if own["value"].n_unique() < 2:
        return
    first, last = own.row(0, named=True), own.row(-1, named=True)
    has_bounds = first["lower"] is not None and last["lower"] is not None
    if has_bounds and (last["lower"] > first["upper"] or last["upper"] < first["lower"]):
        verb = "rose" if last["value"] > first["value"] else "fell"
    else:
        verb, (first, *_, last) = "ranges", own.sort("value").iter_rows(named=True)
    one, other = (f"{number(row['value'])} ({names[row[PANEL]]})" for row in (first, last))
    yield f"Over time, the {in_sentence(found.first.name)} of {quoted(found.leader)} {verb} from {one} to {other}."


def _moved(found: Evidence, names: Sequence[str]) -> Iterator[str]:
    """A warning if the best model's latest predictions are far from its first."""
    if found.drift is None:
        return
    own = found.drift.filter(pl.col("model") == found.leader).drop_nulls("psi")
    sizeable = own.filter(pl.col("n") >= _ROWS_FOR_DRIFT)
    if sizeable.height > 1 and sizeable[PANEL][0] == 0 and sizeable["psi"][-1] >= PSI_LEVELS[-1]:
        yield (
            f"The predictions of {quoted(found.leader)} have shifted: from {names[0]} to {names[sizeable[PANEL][-1]]}, "
            f"their population stability index is {sizeable['psi'][-1]:.2f}, and {PSI_LEVELS[-1]} counts as large."
        )
