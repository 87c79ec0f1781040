from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plframe_eval.engine.sorting import runs
from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import key_changes

# Clusters of near neighbours far apart, so that the leading bits cannot order them.
WORDS = st.builds(
    lambda centre, offset: centre + offset, st.sampled_from([-(2**63), -(2**40), 0, 2**63 - 2**20]), st.integers(0, 300)
)
UPPER = st.sampled_from([[0], [3, 4], [0, 1, 2, 3, 9, 77], [0, 2**31], [0, 5, 2**62]])


def assert_sorted(rows, threads=1):
    before = {name: column.copy() for name, column in rows.items()}
    result = sort_rows([rows], threads)
    keys = [name for name in ("word", "high 0", "slice") if name in rows]
    order = np.lexsort([rows[name] >> (name == "word") for name in keys])
    for name in keys:
        np.testing.assert_array_equal(result[name] >> (name == "word"), rows[name][order] >> (name == "word"))
    for name, column in rows.items():
        np.testing.assert_array_equal(column, before[name])
        np.testing.assert_array_equal(result[name], column[result["row"]] if "row" in rows else result[name])
        np.testing.assert_array_equal(np.sort(result[name]), np.sort(column))
    rough = sort_rows([rows], threads, exact=False)
    np.testing.assert_array_equal(key_changes(rough), key_changes(result))
    np.testing.assert_array_equal(sort_rows([rough])["word"] >> 1, rough["word"] >> 1)
    np.testing.assert_array_equal(rough["word"] & 1, result["word"] & 1)
    for name in rows.keys() - {"word"}:
        np.testing.assert_array_equal(rough[name], result[name])


@settings(max_examples=200)
@given(st.lists(WORDS, max_size=200), st.lists(UPPER, max_size=2), st.booleans(), st.sampled_from([7, 2**16]))
def test_rows_sort_by_their_keys_and_keep_what_they_carry(words, uppers, carries, chunk):
    random = np.random.default_rng(len(words))
    rows = {name: random.choice(values, len(words)) for name, values in zip(["slice", "high 0"], uppers, strict=False)}
    rows["word"] = np.array(words, np.int64)
    with mock.patch.object(runs, "CHUNK", chunk):
        assert_sorted(rows | ({"row": np.arange(len(words))} if carries else {}))


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_a_long_sort(threads):
    assert_sorted({"word": np.random.default_rng(0).integers(-(2**62), 2**62, 600_000)}, threads)


def test_a_few_ties_and_near_ties_among_many_rows_keep_their_order_across_chunks():
    random = np.random.default_rng(0)
    words = random.integers(-(2**62), 2**62, 300_000)
    words[:20_000] = words[20_000:40_000] + random.integers(-4, 5, 20_000)
    assert_sorted({"slice": (words >> 40 & 7).astype(np.uint32), "word": words, "row": np.arange(len(words))}, 2)


@pytest.mark.parametrize("values", [np.uint8([0, 1]), np.uint32([7, 9]), np.int64([2**63 - 3, 2**63 - 1])])
def test_words_stay_with_their_group_when_the_groups_are_few(values):
    random = np.random.default_rng(0)
    rows = {"slice": random.choice(values, 1000), "word": random.integers(-(2**63), 2**63, 1000)}
    result = sort_rows([rows])
    assert list(zip(*result.values(), strict=True)) == sorted(zip(*rows.values(), strict=True))
    assert result["slice"].dtype == values.dtype
