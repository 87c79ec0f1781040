"""Fits our docstrings to the manual's reference. mkdocs.yml hands this to Griffe, which reads them for mkdocstrings."""

import re
from itertools import groupby

import griffe

NAME_IN_CODE = re.compile(r"(?<![\[`])`((?:pe\.)?([\w.]+))`")
SEE_ALSO = re.compile(r"^([\w., ]+) : ", re.MULTILINE)


class Reference(griffe.Extension):
    def on_package(self, *, pkg, **kwargs):
        public = {}
        for module, prefix in [(pkg, ""), (pkg["plot"], "plot.")]:
            for name in _public_names(module):
                public[prefix + name] = _definition(module, name)
        for definition in public.values():
            for documented in [definition, *(member for member in definition.members.values() if not member.is_alias)]:
                if documented.docstring:
                    _rewrite(documented, public.keys() - _own_names(documented))


def _public_names(module):
    return [name for name in map(str, module.exports) if name != "plot"]


def _definition(module, name):
    """The function or class of that name. `evaluate` is also its module's name, and Griffe would take the module."""
    member = module[name]
    target = member.final_target if member.is_alias else member
    if target.is_module:
        target = target[name]
        module.set_member(name, griffe.Alias(name, target, parent=module))
    return target


def _own_names(documented):
    """Names that mean something else in this docstring, such as the parameter `metric`, and so get no link."""
    parameters = [] if documented.is_attribute else documented.parameters
    return {documented.name, *(parameter.name for parameter in parameters)}


def _rewrite(documented, linked_names):
    def link(match):
        text, name = match.groups()
        return f"[`{text}`][plframe_eval.{name}]" if name in linked_names else match[0]

    def with_links(text):
        return NAME_IN_CODE.sub(link, text)

    for section in documented.docstring.parsed:
        if isinstance(section, griffe.DocstringSectionText):
            section.value = with_links(section.value)
        elif isinstance(section, griffe.DocstringSectionAdmonition):
            section.value.description = with_links(SEE_ALSO.sub(_list_item, section.value.description))
        elif isinstance(section, griffe.DocstringSectionParameters):
            # Griffe repeats the text of "threshold, inclusive" for each name, with the first one's type and default.
            section.value = [
                griffe.DocstringParameter(", ".join(entry.name for entry in entries), description=with_links(text))
                for text, entries in groupby(section.value, lambda entry: entry.description)
            ]


def _list_item(match):
    return "- " + ", ".join(f"`{name}`" for name in match[1].split(", ")) + ": "
