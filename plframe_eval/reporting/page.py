"""A report: its sections, and the one HTML file that the templates beside this file make of them.

A section holds only text, tables of text and charts' specifications. So a report can be pickled, and holds no rows.
"""

from __future__ import annotations

import json
import math
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import altair as alt
import jinja2
import polars as pl
import vl_convert
from jinja2.utils import htmlsafe_json_dumps

from plframe_eval.errors import InputError, counted, public, show, warn
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.plot.parts.wording import number, value_name
from plframe_eval.runtime.version import __version__

_MOST_ROWS = 200
# So many columns fit a sheet beside the first.
_MOST_COLUMNS = 8
# A browser would not show a page under any other ending, and the program for that ending could not open it.
_ENDINGS = (".html", ".htm", "")
_NO_CHARTS = (
    "Left out: the charts. Preparing their scripts takes more address space than this process may use. "
    "Raise its limit (ulimit -v) to get them."
)
_VEGA_LITE = alt.SCHEMA_VERSION.rpartition(".")[0]
_BUNDLER = (
    "import sys; sys.path.insert(0, sys.argv[1]); import vl_convert; "
    "sys.stdout.buffer.write(vl_convert.javascript_bundle(vl_version=sys.argv[2]).encode())"
)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("plframe_eval.reporting", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Entry(NamedTuple):
    """One entry of a table on the page."""

    text: str
    detail: str = ""
    """Smaller text, on a line below."""
    color: str = ""
    """A model's colour, for a dot before the text."""
    style: str = ""
    """Classes in page.css: "best", "bad", "faint", "code", or "words" for text that is set flush left."""


class PageTable(NamedTuple):
    """A table on the page. Its first row and its first column are headings."""

    columns: Sequence[Sequence[Entry]]
    caption: str = ""

    @property
    def rows(self) -> list[tuple[Entry, ...]]:
        return list(zip(*self.columns, strict=True)) or [()]


class Bullets(NamedTuple):
    """A list of sentences."""

    points: Sequence[str]


class Figures(NamedTuple):
    """Charts that stand side by side as far as they fit, as Vega-Lite specifications."""

    specs: Sequence[dict[str, Any]]
    in_pairs: bool
    """Whether they stand two to a row, shrinking if their legends are wide."""


SectionPart: TypeAlias = str | Bullets | PageTable | Figures


@dataclass(frozen=True, eq=False)
class Section:
    """A part of the page, and what it adds to the top and the end of it. Without `parts`, only those additions show."""

    title: str = ""
    lead: str = ""
    """The paragraph under the title."""
    parts: Sequence[SectionPart] = ()
    summary: Sequence[str] = ()
    """Sentences for a paragraph at the top of the page."""
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    """Sentences for the list at the end of the page."""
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
    # Releases up to 0.2.0 pickled a finished page and its tables. Only such a report has `_html` and `_tables`.
    _html: str = field(default="", compare=False)
    _tables: Sequence[tuple[str, pl.DataFrame]] = field(default=(), compare=False)
    _facts: Sequence[str] = field(default=(), compare=False)
    _sections: Sequence[Section] = field(default=(), compare=False)
    # When and by which version the numbers were computed, which need not be those that write the page.
    _origin: str = field(default="", compare=False)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return dict([*self._tables, *(named for section in self._sections for named in section.tables.items())])

    @public
    def add(self, title: str, *parts: str | Frame | alt.TopLevelMixin) -> Report:
        """A new report with one more section, before the notes. This report stays as it is.

        Parameters
        ----------
        title
            The section's heading.
        *parts
            Text, Altair charts and frames, in the order in which to show them. Text stays text, whatever markup it
            holds, and an empty line starts a paragraph. A frame shows its first 200 rows, and joins `tables` whole,
            under the title. One of more than nine columns shows in several parts, each with its first column.

        Returns
        -------
        Report
            The report with that section.

        Examples
        --------
        >>> report = pe.report(pl.DataFrame({"y": [1.5, 2.5, 4.0], "p": [1.0, 2.0, 3.0]}), "y", "p")
        >>> "Fit &lt;b&gt;to ship" in report.add("Opinion", "Fit <b>to ship").to_html()
        True
        """
        if not isinstance(title, str) or not parts:
            raise InputError("expected a title, and then text, charts or frames to show under it.")
        shown: list[SectionPart] = []
        tables: dict[str, pl.DataFrame] = {}
        for part in parts:
            if isinstance(part, str):
                shown += re.split(r"\n\s*\n", part.strip())
            elif isinstance(part, alt.TopLevelMixin):
                shown.append(figures(part))
            elif hasattr(part, "__arrow_c_stream__") or isinstance(part, pl.LazyFrame):
                tables[unused_name(title, self.tables | tables)] = table = as_lazy(part).collect()
                shown += _first_rows(table)
            else:
                raise InputError(f"expected text, an Altair chart or a frame; got {type(part).__name__}.")
        return replace(self, _sections=[*self._sections, Section(title, parts=shown, tables=tables)])

    @public
    def to_html(self) -> str:
        """The whole page, with its scripts and the charts' data.

        Returns
        -------
        str
            HTML that needs no network.
        """
        sections = self._sections
        shown = [section for section in sections if section.parts]
        specs = [
            spec for section in shown for part in section.parts if isinstance(part, Figures) for spec in part.specs
        ]
        if self._html:
            return _extended(self._html, shown, specs) if shown else self._html
        notes = [note for section in sections for note in section.notes]
        if (scripts := _chart_scripts()) is None:
            warn(_NO_CHARTS)
            notes.append(_NO_CHARTS)
        return _TEMPLATES.get_template("page.html").render(
            title=self.title,
            facts=self._facts,
            origin=self._origin,
            summary=[" ".join(section.summary) for section in sections if section.summary],
            warnings=self.warnings,
            sections=shown,
            notes=notes,
            specs=specs,
            scripts=scripts,
        )

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to one HTML file that needs no network. If that fails, an earlier file stays as it was."""
        target = Path(os.path.realpath(os.path.expanduser(path)))
        name = show(os.fspath(path))
        if target.exists() and not target.is_file():
            raise InputError(f"{name} is not a file. Pass a file's name, such as report.html.")
        if not target.parent.is_dir():
            raise InputError(f"the folder of {name} does not exist. Create it first.")
        if (ending := Path(path).suffix.lower()) not in _ENDINGS:
            raise InputError(
                f"a report is an HTML page, and cannot be written as {show(ending)}. Save it as "
                f"{show(os.fspath(Path(path).with_suffix('.html')))}. For a PDF, open that in a browser and print it."
            )
        # The page is written beside its target and then renamed, so that a reader never finds half of it.
        draft = target.with_name(f".report-{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                file.write(self.to_html().encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            raise InputError(f"cannot write {name}: {error.strerror}.") from error
        finally:
            draft.unlink(missing_ok=True)

    def __repr__(self) -> str:
        return f"<Report {show(self.title)} with {counted(len(self.warnings), 'warning')}; write it with .save(path)>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        attributes = f'title="{escape(self.title)}" sandbox="allow-scripts" style="width:100%;height:80vh;border:0"'
        return f'<iframe {attributes} srcdoc="{escape(self.to_html())}"></iframe>'


def report_of(title: str, facts: Sequence[str], sections: Sequence[Section]) -> Report:
    """The report of these sections. `facts` are a few short phrases for the line under the title."""
    warnings = tuple(warning for section in sections for warning in section.warnings)
    origin = f"Made on {date.today()} with plframe_eval {__version__}"
    return Report(title, warnings, _facts=facts, _sections=sections, _origin=origin)


def figures(*charts: alt.TopLevelMixin, in_pairs: bool = False) -> Figures:
    """The charts as a part of a section."""
    # The user's own transformer could put the data in files beside the page.
    with alt.data_transformers.enable("default", max_rows=None):
        specs = [chart.to_dict(validate=False) for chart in charts]
    for spec in specs:
        # Altair names its active theme here. The page has light colours of its own, which a dark theme would hide.
        spec.pop("usermeta", None)
    return Figures(specs, in_pairs)


def narrow_tables(repeated: list[list[Entry]], columns: list[list[Entry]], most: int) -> list[PageTable]:
    """Tables narrow enough to print. Each has the `repeated` columns and an even share, at most `most`, of the rest."""
    n_tables = math.ceil(len(columns) / most)
    width = math.ceil(len(columns) / n_tables)
    return [PageTable(repeated + columns[start : start + width]) for start in range(0, len(columns), width)]


def _first_rows(frame: pl.DataFrame) -> list[PageTable]:
    """The first rows of a user's frame as tables on the page."""
    columns = []
    for values in frame.head(_MOST_ROWS):
        texts = [number(value) if isinstance(value, float) else value_name(value) for value in values.to_list()]
        # A line may break at the hyphens and the space of a date, which would read as two values.
        style = "" if values.dtype.is_numeric() or values.dtype.is_temporal() else "words"
        columns.append([Entry(text, style=style) for text in [values.name, *texts]])
    caption = f"The first {_MOST_ROWS} of {frame.height:,} rows" if frame.height > _MOST_ROWS else ""
    tables = narrow_tables(columns[:1], columns[1:], _MOST_COLUMNS) if frame.width > 1 else [PageTable(columns)]
    return [table._replace(caption=caption) for table in tables]


def _extended(page: str, sections: Sequence[Section], specs: list[dict[str, Any]]) -> str:
    """A finished page of an earlier release, with these sections before its notes and their charts after its own.

    Users' text is escaped, so it never looks like the tags that are searched for here.
    """
    notes = '<section id="notes">'
    place = page.index(notes if notes in page else "<footer>")
    ending, opening_tag, rest = page[place:].partition('id="charts">')
    old_specs, closing_tag, scripts = rest.partition("</script>")
    added = [_TEMPLATES.get_template("section.html").render(section=section) for section in sections]
    all_specs = htmlsafe_json_dumps(json.loads(old_specs) + specs, sort_keys=True)
    return "".join([page[:place], *added, ending, opening_tag, all_specs, closing_tag, scripts])


@cache
def _chart_scripts() -> str | None:
    """Vega, the Vega-Lite that Altair writes for, and Vega-Embed. None if `ulimit -v` leaves no room to bundle them.

    The bundler starts V8, which reserves tens of gigabytes of address space and aborts its process if it cannot. So
    under a limit it gets a process of its own.
    """
    if not _is_address_space_limited():
        return vl_convert.javascript_bundle(vl_version=_VEGA_LITE)  # type: ignore[call-arg]
    command = [sys.executable, "-c", _BUNDLER, str(Path(vl_convert.__file__).parents[1]), _VEGA_LITE]
    # An abort may leave a core file in the working folder.
    with tempfile.TemporaryDirectory() as folder:
        bundler = subprocess.run(command, capture_output=True, cwd=folder, check=False)
    return bundler.stdout.decode() if bundler.returncode == 0 else None


def _is_address_space_limited() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
