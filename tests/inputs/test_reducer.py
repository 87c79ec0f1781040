import math

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plframe_eval as pe
from plframe_eval.inputs.reducer import InMemory, OnePass, Recorder
from plframe_eval.metrics.declaration import recipe_of

# Each of these breaks some rule, of finite numbers, probabilities, weights, amounts or labels.
VALUES = [0.0, 1.0] * 6 + [None, math.nan, math.inf, -math.inf, -1.0, -2.5, 0.5, 3.0, 1e308, -1e308]


@pytest.mark.slow
@pytest.mark.skipif(pl.get_index_type() != pl.UInt32, reason="only 32-bit counts can wrap")
def test_counts_do_not_wrap():
    rows = pl.concat([pl.select(flag=pl.repeat(True, 2**26)).lazy()] * 64 + [pl.LazyFrame({"flag": [True, False]})])
    counts = rows.select(pe.confusion_matrix("flag", "flag")).collect().item()
    assert counts == {"tp": 2**32 + 1, "fp": 0, "fn": 0, "tn": 1}


@pytest.mark.parametrize("has_size", [False, True])
@pytest.mark.parametrize("first", [0, 1, 30, 31, 69])
def test_a_tally_gives_the_count_of_the_first_kind_of_fault(first, has_size, engine):
    x = pl.col("x")
    recorder = OnePass()
    counts = [recorder.faults(x == kind).alias(str(kind)) for kind in range(70)]
    rows = pl.LazyFrame({"x": [*range(first + 1, 70)] * 1000 + [first] * 3 + [-1]})
    totals = rows.select(recorder.aggregates([*counts, *[recorder.size(x)] * has_size])).collect(engine=engine)
    assert totals.select(counts).row(0)[: first + 1] == (0,) * first + (3,)


def outcome(query, engine):
    try:
        return query.collect(engine=engine).to_series(-1).to_list()
    except pe.InputError as error:
        return str(error).removeprefix(f"{query.collect_schema().names()[-1]}: ")


@pytest.mark.parametrize("name", ["mae", "rmse", "max_error", "poisson_deviance", "brier", "log_loss", "mcc"])
@given(
    rows=st.lists(st.tuples(*[st.sampled_from(VALUES)] * 3), max_size=5),
    options=st.fixed_dictionaries({}, optional={"sample_weight": st.just("w"), "missing": st.just("drop")}),
    engine=st.sampled_from(["in-memory", "streaming"]),
    is_grouped=st.booleans(),
)
def test_one_pass_gives_the_values_and_messages_of_plain_aggregates(name, rows, options, engine, is_grouped):
    frame = pl.LazyFrame(rows, dict.fromkeys("ypw", pl.Float64), orient="row").with_columns(g=0)
    if is_grouped:
        frame = pl.concat([pl.LazyFrame({"y": 1.0, "p": 1.0, "w": 1.0}).with_columns(g=1), frame])
    recipe = recipe_of(pe.metric(name), "y", "p", **options)
    plain = recipe.reader.read([pl.Float64()] * len(recipe.reader.columns), InMemory())
    value = recipe.value(plain)
    expected = recipe.checked(plain, value, [*plain.checks, *recipe.reader.check_result(plain, value)])
    run = frame.group_by("g", maintain_order=True).agg if is_grouped else frame.select
    assert outcome(run(getattr(pe, name)("y", "p", **options)), engine) == pytest.approx(
        outcome(run(expected), "in-memory")
    )


def test_equal_aggregates_share_a_column_and_formulas_read_only_theirs():
    recorder = Recorder()
    mean = recorder.sum(pl.col("x") * 2) / recorder.size(pl.col("x"))
    again = recorder.sum(pl.col("x") * 2) / recorder.size(pl.col("y"))
    greatest = recorder.max(pl.col("x") * 2)
    assert mean.meta.eq(again)
    assert [total.kind for total in recorder.read_by([mean, again]).values()] == ["sum", "size"]
    aggregates = {name: total.aggregate for name, total in recorder.read_by([mean, greatest]).items()}
    totals = pl.DataFrame({"x": [1, 2]}).select(**aggregates)
    assert totals.select(mean=mean, greatest=greatest).row(0) == (3, 4)


@pytest.mark.parametrize("metric", [pe.rmse, pe.brier, pe.f1])
def test_the_checks_do_not_fork_the_stream_so_no_rows_pile_up(metric):
    rows = pl.LazyFrame({"g": 0, "y": 1, "p": 1.0, "w": 1.0})
    expr = metric("y", "p", sample_weight="w")
    for query in rows.select(expr), rows.group_by("g").agg(expr):
        plan = query.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
        assert "multiplexer" not in plan
        assert "in-memory-map" not in plan


@pytest.mark.parametrize("name", ["mae", "mse", "rmse", "mape"])
@pytest.mark.parametrize("error", [0.0, 1.0])
def test_a_formula_that_asks_for_any_row_can_be_bootstrapped(name, error):
    rows = pl.DataFrame({"y": [1.0] * 30, "p": 1.0 + error, "w": [0.0, 1.0, 2.0] * 10})
    result = pe.evaluate(rows, "y", "p", metrics=name, sample_weight="w", ci=0.95, method="bootstrap")
    assert result["value"].item() == error
