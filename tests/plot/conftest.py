from dataclasses import dataclass
from functools import cached_property
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import vl_convert

AWKWARD = ["auc.test", "loss [val]", "model:a", "a \"b\" 'c' \\", "</script><!--", "constructor", "^x$", "value"]


@dataclass
class Drawing:
    """What Vega really drew, so that a chart which is valid but empty cannot pass."""

    spec: dict

    @cached_property
    def svg(self):
        return ElementTree.fromstring(vl_convert.vegalite_to_svg(self.spec))

    @cached_property
    def scene(self):
        return vl_convert.vegalite_to_scenegraph(self.spec)["scenegraph"]

    @property
    def texts(self):
        found = ["".join(one.itertext()) for one in self.svg.iter("{http://www.w3.org/2000/svg}text")]
        return [text.replace("\u2060", "").replace("\u2002", " ") for text in found]

    @property
    def aria(self):
        return [one.get("aria-label") for one in self.svg.iter() if one.get("aria-label")]

    def marks(self, kind):
        """The items of each mark of that type."""

        def walk(node):
            if node.get("marktype") == kind and node.get("role") == "mark" and node["items"]:
                yield node["items"]
            for child in node.get("items", []):
                yield from walk(child)

        return list(walk(self.scene))

    def lines(self, stroke_width=1.75):
        return [line for line in self.marks("line") if line[0]["strokeWidth"] == stroke_width]


@pytest.fixture(scope="session")
def draw():
    return lambda chart: Drawing(chart.to_dict())


@pytest.fixture(scope="session")
def data():
    """The rows of the chart's data that have all these fields, with their lists unpacked."""

    def rows(chart, *fields):
        found = [
            pl.DataFrame(one)
            for one in chart.to_dict(validate=False)["datasets"].values()
            if one and set(fields) <= set(one[0])
        ]
        table = pl.concat(found, how="diagonal_relaxed")
        return table.explode([name for name, dtype in table.schema.items() if dtype == pl.List], empty_as_null=False)

    return rows


@pytest.fixture(scope="session")
def scored():
    random = np.random.default_rng(0)
    y = random.random(8000) < 0.3
    scores = {
        name: 1 / (1 + np.exp(1 - lead * y - random.normal(size=len(y)))) for name, lead in [("old", 1), ("new", 2)]
    }
    return pl.DataFrame({"y": y, **scores, "g": random.integers(0, 40, len(y)), "w": random.integers(0, 3, len(y))})


@pytest.fixture(scope="session")
def awkward_names():
    """For a chart that has room for them all at once."""
    return AWKWARD


# The characters that are awkward anywhere in a name, and the names that are awkward whole.
@pytest.fixture(params=[".[]:\"'\\</script><!--", "constructor", "^x$", "value"])
def awkward(request):
    return request.param
