"""A report's parts, and the one HTML file that they make."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import vl_convert

from plframe_eval.errors import InputError, counted, show
from plframe_eval.plot.parts.panels import Chart


@dataclass(frozen=True)
class Cell:
    """A cell of a table on the page."""

    text: str
    detail: str = ""
    """Smaller text, on a line below."""
    color: str = ""
    """A model's colour, for a dot before the text."""
    style: str = ""
    """"best", "bad", "faint" or "words"."""


@dataclass(frozen=True)
class CellTable:
    """A table on the page. The first cell of each row is its heading."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    points: Sequence[str] = ()
    tables: Sequence[CellTable] = ()
    charts: Sequence[Chart] = ()
    in_pairs: bool = False
    """Whether the charts stand two to a row, shrinking if their legends are wide."""


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` and `cv_report` return. It shows itself in a notebook, and holds none of the frame's rows.

    Attributes
    ----------
    title
        The heading of the page.
    warnings
        The sentences that say where a number misleads.

    Examples
    --------
    >>> pe.report(pl.DataFrame({"y": [1.5, 2.5, 4.0], "p": [3.0, 2.0, 1.0]}), "y", "p").warnings[-1]
    '“p” is no better than always predicting the mean of “y”: its R² is 0 or less.'
    """

    title: str
    warnings: tuple[str, ...]
    _html: str = field(compare=False)

    def to_html(self) -> str:
        """The whole page, with its scripts and the charts' data."""
        return self._html

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to one file that needs no network. If that fails, a file already there stays as it was."""
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.exists() and not target.is_file():
            raise InputError(f"save: {show(os.fspath(path))} is not a file. Pass a file's name, such as report.html.")
        if not target.parent.is_dir():
            raise InputError(f"save: the folder of {show(os.fspath(path))} does not exist. Create it first.")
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
            raise InputError(f"save: cannot write {show(os.fspath(path))}: {error.strerror}.") from error
        finally:
            draft.unlink(missing_ok=True)

    def __repr__(self) -> str:
        return f"<Report {show(self.title)} with {counted(len(self.warnings), 'warning')}; write it with .save(path)>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        attributes = f'title="{escape(self.title)}" sandbox="allow-scripts" style="width:100%;height:80vh;border:0"'
        return f'<iframe {attributes} srcdoc="{escape(self._html)}"></iframe>'


def written(
    title: str, facts: Sequence[str], summary: Sequence[str], warnings: Sequence[str], sections: Sequence[Section]
) -> Report:
    """The finished report. Sections with nothing in them are left out."""
    filled = [one for one in sections if one.points or one.tables or one.charts]
    specs = [_spec(chart) for section in filled for chart in section.charts]
    parts = {"title": title, "facts": facts, "summary": summary, "warnings": warnings, "sections": filled}
    return Report(title, tuple(warnings), _template().render(**parts, specs=specs, scripts=_scripts()))


def _spec(chart: Chart) -> dict[str, Any]:
    # The user's own transformer could put the data in files beside the page.
    with alt.data_transformers.enable("default"):
        return chart.to_dict(validate=False)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("plframe_eval.reporting", ".")
    options: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    return jinja2.Environment(loader=loader, autoescape=True, **options).get_template("page.html")


@cache
def _scripts() -> str:
    """Vega, the Vega-Lite that Altair writes for, and Vega-Embed."""
    return vl_convert.javascript_bundle(vl_version=alt.SCHEMA_VERSION.rpartition(".")[0])  # type: ignore[call-arg]
