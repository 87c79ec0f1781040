import pickle

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.errors import InputError, MemoryLimitError, keyword, naming_flags, without_caller


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_an_error_keeps_its_class_and_text_through_polars_and_pickle(engine):
    def refuse(_):
        raise MemoryLimitError("evaluate: too little.")

    with pytest.raises(MemoryLimitError) as caught:
        pl.LazyFrame({"a": [1]}).select(pl.first().map_batches(refuse, pl.Int64)).collect(engine=engine)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (MemoryLimitError, "evaluate: too little.")


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_lazy_error_names_flags_and_leaves_the_users_text_alone(engine):
    rows = pl.LazyFrame({"y": ['a" pos_label=', "b"], "s": [0.1, 0.2]})
    with naming_flags({"pos_label": "--pos-label"}), pytest.raises(InputError) as caught:
        rows.select(pe.roc_auc("y", "s")).collect(engine=engine)
    assert str(caught.value).endswith('Pass --pos-label "a" pos_label=" or --pos-label "b".')
    assert keyword("pos_label", "b") == 'pos_label="b"'


def test_a_restated_error_names_its_caller_once():
    error = MemoryLimitError("fit: too little: 1 MiB.")
    assert str(error.restated("fit", "fold 2")) == "fit: fold 2: too little: 1 MiB."
    assert str(error.restated("tune")) == "tune: fit: too little: 1 MiB."
    assert repr(error.restated("tune", instead_of="fit")) == "MemoryLimitError('tune: too little: 1 MiB.')"
    assert without_caller(error, "tune") == str(error)
