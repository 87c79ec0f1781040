"""Fits our docstrings to the manual's reference. mkdocs.yml hands this to Griffe, which reads them for mkdocstrings."""

import inspect
import re
from itertools import groupby

import griffe

import plframe_eval as pe

NAME_IN_CODE = re.compile(r"(?<![\[`])`((?:pe\.)?([\w.]+))`")
SEE_ALSO = re.compile(r"^([\w., ]+) : ", re.MULTILINE)
# Every model inherits these methods. They are described in full under one class, to which the others link.
DESCRIBED_UNDER = {"fit": "Linear", "predict": "FittedLinear"}


class Reference(griffe.Extension):
    def on_package(self, *, pkg, **kwargs):
        public = {}
        for module, prefix in [(pkg, ""), (pkg["plot"], "plot.")]:
            for name in _public_names(module):
                public[prefix + name] = _definition(module, name)
        for name, definition in public.items():
            if definition.is_class:
                _fit_class(definition)
            elif hasattr(function := getattr(pe, name, None), "__signature__"):
                _spell_out(definition, function)
        for definition in public.values():
            for documented in [definition, *(member for member in definition.members.values() if not member.is_alias)]:
                _show_defaults(documented)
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


def _spell_out(definition, function):
    """A metric's source has `**options`. Its true signature and docstring, which list them, are made on import."""
    definition.docstring = _with_text(definition.docstring, function.__doc__, definition)
    definition.parameters = griffe.Parameters(*map(_parameter, inspect.signature(function).parameters.values()))


def _parameter(parameter):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return griffe.Parameter(parameter.name, kind=griffe.ParameterKind[parameter.kind.name.lower()], default=default)


def _with_text(docstring, text, parent):
    return griffe.Docstring(text, parent=parent, parser=docstring.parser, parser_options=docstring.parser_options)


def _fit_class(definition):
    """Show what users call, inherited or not, and nothing else."""
    if "Parameters\n" not in definition.docstring.value:
        # Users get such a class as a result, and never call its constructor.
        for ancestor in [definition, *definition.mro()]:
            ancestor.members.pop("__init__", None)
    if definition.name == "Metric":
        # Its methods serve the library, and its docstring lists its fields.
        definition.members.clear()
    for name, member in definition.inherited_members.items():
        if not name.startswith("_") and member.docstring:
            definition.set_member(name, _inherited(member.final_target, definition))


def _inherited(member, heir):
    if member.is_function:
        copy = griffe.Function(member.name, parameters=member.parameters, lineno=member.lineno)
    else:
        copy = griffe.Attribute(member.name, lineno=member.lineno)
    text = member.docstring.value
    owner = DESCRIBED_UNDER.get(member.name, heir.name)
    if owner != heir.name:
        summary = text.partition("\n\n")[0]
        method = f"{owner}.{member.name}"
        text = f"{summary} The parameters are those of [`{method}`][plframe_eval.{method}]."
    copy.docstring = _with_text(member.docstring, text, copy)
    return copy


def _show_defaults(documented):
    """Show the value of a default that is a named constant, since readers cannot look the name up."""
    for parameter in [] if documented.is_attribute else documented.parameters:
        if isinstance(parameter.default, griffe.ExprName) and parameter.default.canonical_path.startswith(pe.__name__):
            parameter.default = documented.modules_collection[parameter.default.canonical_path].value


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
        elif isinstance(section, griffe.DocstringSectionAttributes | griffe.DocstringSectionReturns):
            for entry in section.value:
                entry.description = with_links(entry.description)
                if isinstance(section, griffe.DocstringSectionAttributes):
                    # The types of fields are often the library's private aliases.
                    entry.annotation = None


def _list_item(match):
    return "- " + ", ".join(f"`{name}`" for name in match[1].split(", ")) + ": "
