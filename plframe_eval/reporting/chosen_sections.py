"""`sections=`: which of a report's sections are made, and what the page says of the others.

The verdict on the models and the warnings about their values are no section, and are on every page. Some sections make
a search of their own and add its findings to the top. Without such a section, silence there would read as "nothing
found", so the top says that nobody looked.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import ParamSpec

from plframe_eval.errors import InputError, keyword, listing, show, warn
from plframe_eval.reporting.page import Section
from plframe_eval.reporting.sentences import joined

P = ParamSpec("P")

_SEARCHES = {
    "leaks": "leaks",
    "time": "a trend or drift over time",
    "weak_slices": "weak slices",
    "slices": "the weakest of the named slices",
    "classes": "weak classes",
    "counts": "negative predictions of counts",
}


class ChosenSections:
    """The user's `sections=` among a report's `names`, and what became of each section that the page could have."""

    def __init__(self, sections: str | Iterable[str] | None, names: Sequence[str]) -> None:
        self._are_named = sections is not None
        if sections is None:
            sections = names
        self._wanted = (
            list(sections) if isinstance(sections, Iterable) and not isinstance(sections, str) else [sections]
        )
        for name in self._wanted:
            if not isinstance(name, str) or name not in names:
                choices = listing(names, most=len(names))
                raise InputError(f"{keyword('sections')} has no section {show(name)}. Choose among {choices}.")
        self._made: list[str] = []
        self._left_out: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self._wanted

    def make(self, name: str, section_of: Callable[P, Section], *args: P.args, **kwargs: P.kwargs) -> Section:
        """The section if it is wanted. Otherwise an empty one, and `section_of` is not called."""
        return self.show(name, section_of(*args, **kwargs) if name in self else Section())

    def show(self, name: str, section: Section) -> Section:
        """The section if it is wanted. Otherwise only what it adds to the top and the end of the page."""
        if name not in self:
            self._left_out.append(name)
            return replace(section, parts=(), tables={})
        if section.parts or section.summary or section.notes:
            self._made.append(name)
        return section

    def closing(self) -> Section:
        """What the page says of the sections that were left out. It warns of any that were named in vain."""
        if self._are_named and (lacking := [name for name in self._wanted if name not in self._made]):
            warn(
                f"{keyword('sections')} names {listing(lacking)}, for which this report has nothing to show. "
                "Its documentation says what each section needs."
            )
        if not self._left_out:
            return Section()
        summary = []
        if searches := [_SEARCHES[name] for name in self._left_out if name in _SEARCHES]:
            summary.append(f"This shortened report did not look for {joined(searches, len(searches))}.")
        names = [name.replace("_", " ") for name in self._left_out]
        return Section(summary=summary, notes=[f"Sections left out on request: {joined(names, len(names))}."])
