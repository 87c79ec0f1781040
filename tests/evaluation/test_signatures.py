import inspect
import typing

import polars as pl

import plframe_eval as pe


def test_help_names_aliases_and_no_modules():
    assert str(inspect.signature(pe.evaluate)).startswith("(frame: Frame, y_true: Column, y_score: Models, *, metrics")
    public = [getattr(module, name) for module in (pe, pe.plot) for name in module.__all__]
    shown = [
        str(inspect.signature(one))
        for one in public
        if callable(one) and one not in (pe.InputError, pe.FitError, pe.InputWarning)
    ]
    assert [text for text in shown if "polars." in text or "collections." in text] == []
    assert typing.get_type_hints(pe.mae)["y_true"] == str | pl.Expr
