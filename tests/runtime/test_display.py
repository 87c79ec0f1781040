from xml.etree import ElementTree

import polars as pl

from plframe_eval.runtime.display import as_html

MARKUP = "<script>&"


def texts(html, tag):
    return [one.text for one in ElementTree.fromstring(html).iter(tag)]


def test_text_stays_text_and_empty_parts_are_left_out():
    table = pl.DataFrame({MARKUP: [MARKUP, None], "x": [1 / 3, 2.0]})
    html = as_html(MARKUP, {MARKUP: MARKUP, "absent": None, "Scores": table, "Empty": table.clear()})
    assert (texts(html, "b"), texts(html, "li")) == ([MARKUP, "Scores"], [f"{MARKUP}: {MARKUP}"])
    assert (texts(html, "th"), texts(html, "td")) == ([MARKUP, "x"], [MARKUP, "0.333333", "null", "2"])


def test_every_column_is_shown_and_rows_beyond_the_limit_are_counted():
    with pl.Config(tbl_cols=2):
        html = as_html("Wide", {"Table": pl.DataFrame({str(at): range(45) for at in range(80)})})
    assert (len(texts(html, "th")), texts(html, "td")[-1]) == (80, "and 5 more")
