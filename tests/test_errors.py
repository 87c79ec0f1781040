import pickle
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.errors import (
    InputError,
    MemoryLimitError,
    concerning,
    in_this_call,
    keyword,
    naming_flags,
    public,
    warn,
)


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


@public
def inner(step):
    with concerning("fold 2"), concerning("fold 2"):
        return step()


@public
def outer(step):
    return inner(step)


def refuse():
    raise MemoryLimitError("too little: 1 MiB.")


def test_an_error_names_the_users_call_and_then_each_subject_once():
    with pytest.raises(MemoryLimitError, match=r"^outer: fold 2: too little: 1 MiB\.$"):
        outer(refuse)
    with pytest.raises(MemoryLimitError, match=r"^inner: fold 2: too little: 1 MiB\.$"):
        inner(refuse)
    with pytest.raises(MemoryLimitError, match=r"^too little"):
        refuse()


def test_a_callback_names_the_call_that_made_it_on_any_thread():
    refusal = outer(lambda: in_this_call(refuse))
    warning = outer(lambda: in_this_call(warn))
    with ThreadPoolExecutor(1) as pool:
        assert str(pool.submit(refusal).exception()) == "outer: fold 2: too little: 1 MiB."
        with pytest.warns(pe.InputWarning, match=r"^outer: fold 2: look\.$"):
            pool.submit(warning, "look.").result()


def test_a_callback_that_runs_under_further_subjects_names_the_call_once():
    @public
    def search():
        with concerning("ndcg"):
            refusal = in_this_call(refuse)
        with concerning("Tuned"), concerning("fold 3"):
            refusal()

    with pytest.raises(MemoryLimitError, match=r"^search: Tuned: fold 3: ndcg: too little: 1 MiB\.$"):
        search()


@pytest.mark.parametrize("is_lazy", [False, True])
def test_calls_with_equal_plans_keep_their_own_names_on_shared_threads(is_lazy):
    rows = pl.DataFrame({"y": [0, 1, 2], "s": [0.1, 0.2, 0.3]})

    def scores():
        return pe.evaluate(rows.lazy() if is_lazy else rows, "y", "s", metrics="roc_auc")

    calls = {
        "evaluate: roc_auc": scores,
        "outer: fold 2: roc_auc": lambda: outer(scores),
        "inner: fold 2: roc_auc": lambda: inner(scores),
        "roc_auc": lambda: rows.lazy().select(pe.roc_auc("y", "s")),
    }
    with ThreadPoolExecutor(3) as pool:
        runs = [(words, pool.submit(lambda call: call().collect(), call)) for words, call in [*calls.items()] * 5]
    for words, run in runs:
        assert str(run.exception()).startswith(f'{words}: "y" must hold two labels')
