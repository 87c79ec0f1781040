import pytest

from plframe_eval.plot.parts.wording import estimate, inert, labels, number, percent, threshold_names


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0.000"),
        (0.8124, "0.812"),
        (0.00042, "0.00042"),
        (-12345.6, "-12,346"),
        (3e-9, "3e-09"),
        (None, "undefined"),
    ],
)
def test_number(value, text):
    assert number(value) == text


def test_rounding_hides_no_difference():
    assert estimate(0.80012, 0.80002, 0.80022)[1].startswith("0.8000")
    assert len(set(estimate(0.80012, 0.80002, 0.80022)[1].split(" to "))) == 2
    assert (percent(0.00002), percent(0.99998), percent(1)) == ("0.002%", "99.998%", "100.0%")
    assert number(0.99996) == "0.99996"
    assert threshold_names([40.0000001, 40.0]) == ["40.0000001", "40"]


def test_labels_are_short_distinct_and_valid_in_svg():
    assert labels(["abc1xyz", "abc2xyz", "ab…yz (2)"], 5) == ["ab…yz", "ab…yz (2)", "ab…2)"]
    assert inert("a\x00b\n") == "a b "
