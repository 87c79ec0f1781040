"""A report's parts, and the one HTML file that they make."""

import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import polars as pl
from jinja2.utils import htmlsafe_json_dumps

from plframe_eval.diagnosis.naming import value_name
from plframe_eval.errors import InputError, counted, public, show, warn
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.plot.parts.wording import number
from plframe_eval.reporting.chart_scripts import chart_scripts

_MOST_ROWS = 200
_NOTES = '<section id="notes">'
# A browser would not show a page under any other ending, and the program for that ending could not open it.
_ENDINGS = (".html", ".htm", "")
_NO_CHARTS = (
    "Left out: the charts. Preparing their scripts takes more address space than this process may use. "
    "Raise its limit (ulimit -v) to get them."
)


@dataclass(frozen=True)
class Cell:
    """A cell of a table on the page."""

    text: str
    detail: str = ""
    """Smaller text, on a line below."""
    color: str = ""
    """A model's colour, for a dot before the text."""
    style: str = ""
    """"best", "bad", "faint", "code" or "words"."""


@dataclass(frozen=True)
class CellTable:
    """A table on the page. The first cell of each row is its heading."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


@dataclass(frozen=True)
class Points:
    """A list of sentences."""

    points: Sequence[str]


@dataclass(frozen=True)
class Figures:
    """Charts that stand side by side as far as they fit."""

    charts: Sequence[alt.TopLevelMixin]
    in_pairs: bool = False
    """Whether they stand two to a row, shrinking if their legends are wide."""


@dataclass(frozen=True, eq=False)
class Section:
    """A part of the page, and what it adds to the top and the end of it. Without `parts`, only those additions show."""

    title: str
    lead: str = ""
    parts: Sequence[str | Points | CellTable | Figures] = ()
    summary: Sequence[str] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Its numbers, for `Report.tables`."""


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` and `cv_report` return. It shows itself in a notebook, and holds none of the frame's rows.

    Attributes
    ----------
    title
        The heading of the page.
    warnings
        The sentences that say where a number misleads.
    tables
        `{name: frame}`: the numbers on the page, unrounded.

    Examples
    --------
    >>> pe.report(pl.DataFrame({"y": [1.5, 2.5, 4.0], "p": [3.0, 2.0, 1.0]}), "y", "p").warnings[-1]
    '“p” is no better than always predicting the mean of “y”: its R² is 0 or less.'
    """

    title: str
    warnings: tuple[str, ...]
    _html: str = field(compare=False)
    _tables: tuple[tuple[str, pl.DataFrame], ...] = field(default=(), compare=False)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return dict(self._tables)

    @public
    def add(self, title: str, *parts: "str | Frame | alt.TopLevelMixin") -> "Report":
        """A new report with one more section, before the notes. This report stays as it is.

        Parameters
        ----------
        title
            The section's heading.
        *parts
            Text, Altair charts and frames, in the order in which to show them. Text stays text, whatever markup it
            holds, and an empty line starts a paragraph. A frame shows its first 200 rows, and joins `tables` whole,
            under the title.

        Examples
        --------
        >>> report = pe.report(pl.DataFrame({"y": [1.5, 2.5, 4.0], "p": [1.0, 2.0, 3.0]}), "y", "p")
        >>> "Fit &lt;b&gt;to ship" in report.add("Opinion", "Fit <b>to ship").to_html()
        True
        """
        if not isinstance(title, str) or not parts:
            raise InputError("expected a title, and then text, charts or frames to show under it.")
        shown: list[str | CellTable | Figures] = []
        tables = self.tables
        for part in parts:
            if isinstance(part, str):
                shown += re.split(r"\n\s*\n", part.strip())
            elif isinstance(part, alt.TopLevelMixin):
                shown.append(Figures([part]))
            elif hasattr(part, "__arrow_c_stream__") or isinstance(part, pl.LazyFrame):
                tables[unused_name(title, tables)] = table = as_lazy(part).collect()
                shown.append(_cells(table))
            else:
                raise InputError(f"expected text, an Altair chart or a frame; got {type(part).__name__}.")
        return Report(self.title, self.warnings, _inserted(self._html, Section(title, parts=shown)), (*tables.items(),))

    def to_html(self) -> str:
        """The whole page, with its scripts and the charts' data."""
        return self._html

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to one HTML file that needs no network. If that fails, an earlier file stays as it was."""
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.exists() and not target.is_file():
            raise InputError(f"{show(os.fspath(path))} is not a file. Pass a file's name, such as report.html.")
        if not target.parent.is_dir():
            raise InputError(f"the folder of {show(os.fspath(path))} does not exist. Create it first.")
        if (ending := Path(path).suffix.lower()) not in _ENDINGS:
            raise InputError(
                f"a report is an HTML page, and cannot be written as {show(ending)}. Save it as "
                f"{show(os.fspath(Path(path).with_suffix('.html')))}. For a PDF, open that in a browser and print it."
            )
        draft = target.with_name(f".report-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                file.write(self._html.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            raise InputError(f"cannot write {show(os.fspath(path))}: {error.strerror}.") from error
        finally:
            draft.unlink(missing_ok=True)

    def __repr__(self) -> str:
        return f"<Report {show(self.title)} with {counted(len(self.warnings), 'warning')}; write it with .save(path)>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        attributes = f'title="{escape(self.title)}" sandbox="allow-scripts" style="width:100%;height:80vh;border:0"'
        return f'<iframe {attributes} srcdoc="{escape(self._html)}"></iframe>'


def written(title: str, facts: Sequence[str], sections: Iterable[Section], notes: Sequence[str] = ()) -> Report:
    """The finished report. The sections' own notes come before `notes`, in a last section."""
    sections = list(sections)
    summary = [" ".join(one.summary) for one in sections if one.summary]
    warnings = tuple(warning for one in sections for warning in one.warnings)
    notes = [*(note for one in sections for note in one.notes), *notes]
    shown = [one for one in sections if one.parts]
    top = {"title": title, "facts": facts, "summary": summary, "warnings": warnings}
    if (scripts := chart_scripts()) is None:
        warn(_NO_CHARTS)
        notes.append(_NO_CHARTS)
    html = _template("page.html").render(**top, sections=shown, notes=notes, specs=_specs(shown), scripts=scripts)
    return Report(title, warnings, html, tuple(pair for one in sections for pair in one.tables.items()))


def _inserted(html: str, section: Section) -> str:
    """The page with the section before its notes. Users' text is escaped, so it never looks like these landmarks."""
    top, specs, rest = re.split('(?<=id="charts">)(.*?)(?=</script>)', html, maxsplit=1)
    place = top.index(_NOTES if _NOTES in top else "<footer>")
    text = _template("section.html").render(section=section)
    # The page draws its charts in order, and the notes have none.
    return "".join(
        [top[:place], text, top[place:], htmlsafe_json_dumps([*json.loads(specs), *_specs([section])]), rest]
    )


def _cells(table: pl.DataFrame) -> CellTable:
    """A user's frame as a table on the page."""

    def cell(value: object, dtype: pl.DataType) -> Cell:
        text = number(value) if isinstance(value, float) else value_name(value)
        return Cell(text, style="" if dtype.is_numeric() else "words")

    header = [Cell(name, style="" if dtype.is_numeric() else "words") for name, dtype in table.schema.items()]
    rows = [list(map(cell, row, table.dtypes)) for row in table.head(_MOST_ROWS).iter_rows()] if table.width else []
    return CellTable(header, rows, f"The first {_MOST_ROWS} of {table.height:,} rows" * (table.height > _MOST_ROWS))


def _specs(sections: Sequence[Section]) -> list[dict[str, Any]]:
    charts = [chart for one in sections for part in one.parts if isinstance(part, Figures) for chart in part.charts]
    # The user's own transformer could put the data in files beside the page.
    with alt.data_transformers.enable("default", max_rows=None):
        return [chart.to_dict(validate=False) for chart in charts]


@cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("plframe_eval.reporting", ".")
    options: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    return jinja2.Environment(loader=loader, autoescape=True, **options).get_template(name)
