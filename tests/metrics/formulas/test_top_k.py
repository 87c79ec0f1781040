import polars as pl
import pytest

import plframe_eval as pe

LIST = pl.DataFrame({"y": [1, 0, 1, 1, 1], "s": [5, 4, 3, 2, 1]})


@pytest.mark.parametrize(("denominator", "expected"), [("relevant", 5 / 12), ("k", 5 / 9)])
def test_average_precision_divides_as_asked(denominator, expected):
    found = LIST.select(pe.average_precision_at_k("y", "s", k=3, denominator=denominator)).item()
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(("scores", "expected"), [([0.9, None, None], 1 / 3), ([None, None, None], 0)])
def test_an_unlisted_item_stays_in_the_truth(scores, expected, engine):
    rows = pl.LazyFrame({"y": [1, 1, 1], "s": pl.Series(scores, dtype=pl.Float64)})
    assert rows.select(pe.average_precision_at_k("y", "s", missing="drop")).collect(engine=engine).item() == expected


@pytest.mark.parametrize(("grade", "gain"), [(1e-20, 1e-20 * 0.6931471805599453), (0.5, 2**0.5 - 1), (1000, 2.0**1000)])
def test_exponential_gain_keeps_its_digits(grade, gain):
    found = pl.DataFrame({"y": [grade], "s": [1]}).select(pe.dcg("y", "s", gain="exponential")).item()
    assert found == pytest.approx(gain, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.average_precision_at_k("y", "s", denominator="k"), "needs k="),
        (lambda: pe.average_precision_at_k("y", "s", denominator="all"), "denominator must be"),
        (lambda: pe.ndcg("y", "s", gain="squared"), "gain must be"),
        (lambda: pe.ndcg(pl.col("y") * 2000, "s", gain="exponential"), "from 0 to 1000 .* found 2000"),
    ],
)
def test_wrong_options_and_grades_are_refused(make, message):
    with pytest.raises(pe.InputError, match=message):
        LIST.select(make())


def test_a_dcg_too_large_for_a_float_is_an_error():
    ranked = pl.DataFrame({"gain": [1.5e308] * 3, "score": [3, 2, 1], "user": 1})
    assert ranked.select(pe.dcg("gain", "score", k=1)).item() == 1.5e308
    with pytest.raises(pe.InputError, match="add up to more than a Float64"):
        ranked.select(pe.dcg("gain", "score"))
    with pytest.raises(pe.InputError, match="add up to more than a Float64"):
        pe.evaluate(ranked, "gain", "score", metrics=["dcg"], query="user")
