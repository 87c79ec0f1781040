"""Short type names in the signatures that `help` prints. Python would spell out every alias with its modules."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

from plframe_eval.engine.request import Folder, Models
from plframe_eval.inputs.class_scores import Prediction
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.metrics.catalogue import MetricLike

# An alias comes before those that are part of it.
_ALIASES = {
    "Frame": Frame,
    "Models": Models,
    "Prediction": Prediction,
    "Columns": Columns,
    "Column": Column,
    "MetricLike": MetricLike,
    "Label": Label,
    "Folder": Folder,
}
_SPELLINGS = {inspect.formatannotation(alias): name for name, alias in _ALIASES.items()}


class _Spelled(str):
    """An annotation that prints without quotes."""

    __slots__ = ()
    __repr__ = str.__str__


def shorten_signatures(exported: Iterable[Any]) -> None:
    """Give these functions and classes signatures that name the aliases. Their `__annotations__` stay as they are."""
    for one in exported:
        function = vars(one).get("__init__") if inspect.isclass(one) else one
        if inspect.isfunction(function):
            signature = inspect.signature(function)
            parameters = [each.replace(annotation=_short(each.annotation)) for each in signature.parameters.values()]
            short = signature.replace(parameters=parameters, return_annotation=_short(signature.return_annotation))
            vars(function)["__signature__"] = short


def _short(annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    for spelling, name in _SPELLINGS.items():
        text = text.replace(spelling, name)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", re.sub(r"^\*<class '(.*)'>$", r"Unpack[\1]", text))
    return _Spelled(re.sub(r"\b(?:[a-z_]\w*\.)+(?=[A-Z])", "", text))
