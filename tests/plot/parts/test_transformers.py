import os

import altair as alt
import pytest
import vl_convert

import plframe_eval as pe


@pytest.fixture(scope="module")
def chart(scored):
    return pe.plot.roc(scored.head(100), "y", ["old", "new"], by="g", max_slices=2)


@pytest.mark.parametrize("transformer", ["csv", "json"])
def test_a_chart_keeps_its_data_under_a_transformer_to_files(chart, transformer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = chart.to_dict()
    with alt.data_transformers.enable(transformer):
        assert chart.to_dict() == plain
    assert not os.listdir()


def test_vegafusion_draws_the_same_lines(chart):
    pytest.importorskip("vegafusion")

    def paths(svg):
        return [part.partition('"')[0] for part in svg.split(' d="')[1:]]

    plain = paths(vl_convert.vegalite_to_svg(chart.to_dict()))
    with alt.data_transformers.enable("vegafusion"):
        assert paths(vl_convert.vega_to_svg(chart.to_dict(format="vega"))) == plain
