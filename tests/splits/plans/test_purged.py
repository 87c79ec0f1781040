from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import inner_plan, resolve

TIMES = np.random.default_rng(0).permutation(120) // 2


def overlaps(known, embargo, block):
    """The rows that last into the block, or start before its last outcome and the embargo are over."""
    return (np.maximum(known, TIMES) >= TIMES[block].min()) & (np.maximum(known, TIMES)[block].max() + embargo >= TIMES)


@given(
    st.integers(4, 6),
    st.integers(1, 2),
    st.integers(0, 3),
    st.integers(0, 99),
    st.sampled_from([pl.Int8, pl.Float32, pl.Date]),
)
def test_splits_follow_the_definition_at_any_depth(n_groups, n_test, embargo, seed, dtype):
    known = TIMES + np.random.default_rng(seed).choice([-1, 0, 1, 3, 30], 120, p=[0.1, 0.3, 0.3, 0.29, 0.01])
    blocks = [TIMES // (60 // n_groups) == block for block in range(n_groups)]

    def sides(tested):
        return ~np.any([overlaps(known, embargo, block) for block in tested], axis=0), np.any(tested, axis=0)

    frame, length = (
        pl.DataFrame({"t": TIMES, "known": known}).cast(dtype),
        f"{embargo}d" if dtype == pl.Date else embargo,
    )
    folds = pe.purged_splits("t", n_groups=n_groups, n_test=n_test, known_at="known", embargo=length)
    wanted = [sides(tested) for tested in combinations(blocks, n_test)]
    if not all(train.any() for train, _ in wanted):
        with pytest.raises(pe.InputError, match="no training rows are left for the block"):
            pe.indices(frame, folds)
        return
    plan = resolve(frame, folds)
    assert np.array_equal([(split.mask("fit"), split.mask("test")) for split in plan], wanted)
    train = wanted[0][0]
    if inner := [pair for block in blocks if (pair := np.array(sides([block])) & train).any(axis=1).all()]:
        assert np.array_equal([(split.mask("fit"), split.mask("test")) for split in inner_plan(plan[0])], inner)


def test_six_blocks_in_twos_make_fifteen_splits_and_five_paths():
    rows = pe.expand(pl.DataFrame({"t": TIMES}).with_row_index(), pe.purged_splits("t", n_groups=6, n_test=2))
    assert rows["split"].n_unique() == 15
    assert rows.filter(role="test").group_by("index").len()["len"].to_list() == [5] * 120


def test_the_audit_finds_equal_times_whole_and_says_that_later_rows_train():
    audit = pe.audit_split(pl.DataFrame({"t": TIMES}), pe.purged_splits("t", n_groups=3, n_test=1), group="t", time="t")
    assert audit.filter(~pl.col("ok")).select("split", "check").rows() == [(0, "time"), (1, "time")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_groups": 1}, "n_groups must be"),
        ({"n_test": 4}, "n_test must be below n_groups"),
        ({"n_groups": 40, "n_test": 20}, "limit of 20,000"),
        ({"n_groups": 10**9, "n_test": 10**8}, "limit of 20,000"),
        ({"n_groups": 61}, "61 blocks of 60 distinct times"),
        ({"embargo": -1}, "embargo must be a positive"),
        ({"embargo": "1d"}, "so embargo must be a number"),
        ({"embargo": 60}, "no training rows are left for the block from 0 .* shorten the embargo"),
    ],
)
def test_splits_that_cannot_be_made(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.indices(pl.DataFrame({"t": TIMES}), pe.purged_splits("t", **{"n_groups": 4, "n_test": 1} | options))
