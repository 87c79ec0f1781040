"""What `help` shows of a public function."""

import inspect
import typing

import polars as pl
import pytest

import plframe_eval as pe


def test_help_names_aliases_and_no_modules():
    shown = str(inspect.signature(pe.evaluate))
    assert shown.startswith("(frame: 'Frame', y_true: 'Column | None', y_score: 'Models', *, metrics")
    public = {name: getattr(module, name) for module in (pe, pe.plot) for name in module.__all__}
    signatures = {
        name: str(inspect.signature(member))
        for name, member in public.items()
        if callable(member) and member not in (pe.InputError, pe.FitError, pe.InputWarning)
    }
    assert [name for name, text in signatures.items() if "polars." in text or "collections." in text] == []
    assert typing.get_type_hints(pe.mae)["y_true"] == str | pl.Expr


def test_shared_options_are_spelled_out():
    assert str(inspect.signature(pe.mae)) == (
        "(y_true: 'Column', y_pred: 'Column', *, sample_weight: 'Column | None' = None, missing: 'Missing' = 'raise')"
        " -> 'pl.Expr'"
    )


@pytest.mark.parametrize("name", sorted(set(pe.metrics.__all__) - {"Metric"}))
def test_a_docstring_says_what_is_returned_and_points_to_names_that_exist(name):
    text = inspect.getdoc(getattr(pe, name))
    assert text.count("\nReturns\n-------\n") == 1
    assert text.find("\nParameters\n") < text.index("\nReturns\n") < text.index("\nExamples\n")
    see_also = text.partition("See Also\n--------\n")[2].partition("\n\n")[0]
    others = {other for line in see_also.splitlines() if " : " in line for other in line.split(" : ")[0].split(", ")}
    assert others <= set(pe.__all__)
