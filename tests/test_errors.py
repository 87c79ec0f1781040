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


SCORED = pl.DataFrame({"y": [0, 1, 0, 1], "a": [0.1, 0.8, 0.4, 0.3], "b": [0.2, 0.9, 0.1, 0.7]})
LEARNT = {"features": "a", "target": "y"}


def cross_validated(**options):
    return pe.cross_validate(SCORED, pe.Ridge(), **LEARNT, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pe.compare(SCORED, "y", ["a", "b"], metrics="f1"), "^compare: .* metrics=. Pass metric= instead.$"),
        (lambda: pe.gate(SCORED, "y", ["a", "b"], metrics="f1", margin=0), "^gate: .*Pass metric= instead"),
        (lambda: pe.gate(SCORED, "y", ["a", "b"], metric="mse", margin=0, random_state=1), "^gate: .*Pass seed="),
        (lambda: pe.evaluate(SCORED, "y", "a", metric="f1"), "^evaluate: .*Pass metrics= instead"),
        (lambda: pe.evaluate(SCORED, "y", "a", groups="b"), "Pass by= .* or cluster="),
        (lambda: pe.evaluate(SCORED, "y", y_pred="a"), "Pass y_score= instead"),
        (lambda: pe.evaluate(SCORED, "y", "a", treshold=0.5), 'Did you mean "threshold"'),
        (lambda: cross_validated(metric="mse"), "^cross_validate: .*Pass metrics= instead"),
        (lambda: cross_validated(scoring="r2"), "Pass metrics=, with a name from"),
        (lambda: cross_validated(cv=2), r"Pass folds=, such as folds=pe.kfold\(5\)"),
        (lambda: cross_validated(n_splits=2), "Pass folds="),
        (lambda: cross_validated(groups="b"), r'pe.kfold\(5, group="user"\).*query='),
        (lambda: cross_validated(random_state=1), r"pe.kfold\(5, seed=1\)"),
        (lambda: pe.nested_cv(SCORED, pe.Ridge(), {"alpha": [1]}, metric="mse", cv=2), "^nested_cv: .*Pass folds="),
        (lambda: pe.kfold(5, random_state=1), "^kfold: .*Pass seed= instead"),
        (lambda: pe.kfold(5, groups="b"), "Pass group="),
        (lambda: pe.holdout(test_size=0.2), "Pass sizes="),
        (lambda: pe.Tuned(pe.Ridge(), param_grid={}), "^Tuned: .*Pass space= instead"),
        (lambda: pe.Calibrated(pe.Logistic(), cv=3), "^Calibrated: .*Pass folds= to fit or cross_validate"),
        (lambda: pe.TargetMean("b", smothing=1), "^TargetMean: there is no argument smothing="),
        (lambda: pe.Lag("y", groups="b"), "^Lag: .*Pass by= instead"),
        (lambda: pe.Ridge().fit(SCORED, **LEARNT, qid="b"), "^Ridge.fit: .*Pass query= instead"),
        (lambda: pe.roc_auc("y", "a", weights="b"), "^roc_auc: .*Pass sample_weight= instead"),
        (lambda: pe.plot.roc(SCORED, "y", "a", clusters="b"), '^plot.roc: .*Did you mean "cluster"'),
    ],
)
def test_a_wrong_keyword_is_answered_with_the_right_one(call, message):
    with pytest.raises(InputError, match=message) as caught:
        call()
    assert isinstance(caught.value, TypeError)


def test_a_type_error_with_another_cause_stays_as_it_is():
    @public
    def summed(*, metrics, **options):
        return metrics + 1

    with pytest.raises(TypeError, match="concatenate"):
        summed(metrics="a", metric="b", scoring="c")


@pytest.mark.parametrize("as_ids", [pl.Int64, pl.String])
@pytest.mark.parametrize(("bought", "expected"), [([[5, 9], [3], [7]], 0.5), ([5, 8, 7], 1 / 3)])
def test_the_advice_for_lists_of_ids_runs(as_ids, bought, expected):
    frame = pl.DataFrame({"user": [1, 2, 3], "bought": bought, "shown": [[2, 5, 9], [3, 4], []]})
    frame = frame.with_columns(pl.col(pl.List(pl.Int64)).cast(pl.List(as_ids)))
    frame = frame if frame["bought"].dtype.is_nested() else frame.cast({"bought": as_ids})
    with pytest.raises(InputError, match='"shown" holds lists'):
        frame.select(pe.recall_at_k("bought", "shown", k=2))
    with pytest.raises(InputError, match='"shown" holds lists') as caught:
        pe.evaluate(frame, "bought", "shown", metrics="recall@2", query="user")
    names = {"frame": frame, "pe": pe, "pl": pl}
    exec("\n".join(line.strip() for line in str(caught.value).splitlines() if line.startswith("  ")), names)
    recall = pe.evaluate(names["rows"], "relevance", "model", metrics="recall@2", query="user", missing="drop")
    assert recall["value"].item() == pytest.approx(expected)


def test_lists_of_scores_or_samples_are_to_be_exploded():
    frame = pl.DataFrame({"user": [1], "liked": [[False, True]], "score": [[0.9, 0.2]]})
    with pytest.raises(InputError, match=r'frame.explode\("liked", "score"\)'):
        pe.evaluate(frame, "liked", "score", metrics="ndcg", query="user")
    with pytest.raises(InputError, match=r'each sample needs a row. Use frame.explode\("liked"\)'):
        pe.evaluate(frame, None, "liked", metrics="pass@1", query="user")
