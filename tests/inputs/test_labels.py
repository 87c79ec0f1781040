import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.inputs.labels import positive_label


@pytest.mark.parametrize(
    ("found", "pos_label", "expected"),
    [([0, 1], None, 1), ([-1.0, 1.0], None, 1), ([False], None, True), ([1, 2], 2, 2), (["ok"], "fraud", "fraud")],
)
def test_the_positive_label_is_standard_or_given(found, pos_label, expected):
    assert positive_label("y", found, pos_label) == expected


@pytest.mark.parametrize(
    ("found", "pos_label", "message"),
    [
        ([2, 1], None, "found 1 and 2. Pass pos_label=1 or pos_label=2"),
        (["ok", "fraud"], "Fraud", 'pos_label="Fraud" is not a label of "y"; found "fraud" and "ok"'),
        ([-1, 0, 1], None, "two labels at most; found -1, 0 and 1"),
    ],
)
def test_other_labels_are_refused(found, pos_label, message):
    with pytest.raises(pe.InputError, match=message):
        positive_label("y", found, pos_label)


def test_text_labels_with_gaps_need_a_positive_label_too():
    rows = pl.DataFrame({"y": ["ham", None, "spam"], "s": [0.1, 0.2, 0.3]})
    with pytest.raises(pe.InputError, match=r'found "ham" and "spam"\. Pass pos_label='):
        pe.evaluate(rows, "y", "s", metrics="roc_auc", missing="drop")
