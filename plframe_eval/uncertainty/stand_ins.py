"""`proxy=`: columns that are known on a sample only, and the stand-ins that take their place in a call.

A *scarce* column, the truth or a model's scores, is null outside the *labelled* rows. Its *stand-in* is known on all
rows. A `Request`, which is a checked call with its rows, judges the stand-ins and carries the scarce columns along. So
the input rules, the pairing of models and the weights of strata all see complete columns, and only the estimates
differ. A `Measure` is one metric of one model.
"""

from collections.abc import Mapping
from typing import TypeAlias

from plframe_eval.engine.request import Models, Request, by_name
from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.class_scores import Prediction, score_columns
from plframe_eval.inputs.columns import Column, as_expr, name_of

Proxy: TypeAlias = Mapping[str, Column]
"""The stand-in for each scarce column, by that column's name."""

_SCARCE = "proxy"


def scarce_key(model: str | None) -> str:
    """The key in `Request.carried` of a model's scarce scores, or with None that of the scarce truth."""
    return _SCARCE if model is None else f"{_SCARCE} of {model}"


def has_stand_ins(request: Request) -> bool:
    """Whether the call has a scarce column."""
    return any(key.startswith(_SCARCE) for key in request.carried)


def with_stand_ins(
    proxy: Proxy | None, y_true: Column | None, y_score: Models
) -> tuple[Column | None, Models, dict[str, Column]]:
    """The truth and the models with a stand-in for each scarce column, and those columns for `Request.carried`."""
    if proxy is None:
        return y_true, y_score, {}
    if not isinstance(proxy, Mapping) or not proxy or not all(isinstance(name, str) for name in proxy):
        raise InputError(
            f'proxy= maps the name of a scarce column to its stand-in, as in {{"label": "judge"}}; got {show(proxy)}.'
        )
    for name, stand_in in proxy.items():
        if scarce_read := proxy.keys() & as_expr(stand_in).meta.root_names():
            raise InputError(
                f"the stand-in for {show(name)} reads the scarce column {listing(sorted(scarce_read))}. It must be "
                "made in the same way on labelled and unlabelled rows, so pass the judge's own answers for all."
            )
    models = by_name(y_score)
    scarce: dict[str, Column] = {}

    def replaced(model: str | None, prediction: Prediction) -> Column | None:
        """The stand-in for the truth or a model's scores, if that is scarce."""
        if (name := _scarce_name(proxy, prediction)) is None:
            return None
        scarce[scarce_key(model)] = name
        return proxy[name]

    if y_true is not None and (stand_in_truth := replaced(None, y_true)) is not None:
        y_true = stand_in_truth
    for model, scores in models.items():
        if (stand_in_scores := replaced(model, scores)) is not None:
            models[model] = stand_in_scores
    if unused := [name for name in proxy if name not in scarce.values()]:
        raise InputError(
            f"proxy= names {listing(unused)}, which is neither the truth nor a score column here. "
            "Its keys are the scarce columns, and its values their stand-ins."
        )
    return y_true, models, scarce


def _scarce_name(proxy: Proxy, prediction: Prediction) -> str | None:
    """The name of the scarce column that the truth or a model's scores are, if any."""
    for column in score_columns(prediction):
        meta = as_expr(column).meta
        names = [column] if isinstance(column, str) else meta.root_names()
        for name in filter(proxy.__contains__, names):
            if isinstance(prediction, Mapping):
                raise InputError(
                    f"proxy= takes one column of scores for a model, and {show(name)} is among scores by class. "
                    "Pass the predicted class instead, with a stand-in for that."
                )
            if not isinstance(column, str) and not meta.undo_aliases().meta.is_column():
                raise InputError(
                    f"{show(name_of(column))} is computed from the scarce column {show(name)}, and its stand-in would "
                    "not be. Compute both with with_columns first, keeping the nulls, and pass their names."
                )
            return name
    return None
