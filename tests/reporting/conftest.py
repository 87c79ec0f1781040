import html
import json
import re

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def scored():
    random = np.random.default_rng(0)
    y, x = random.random(400) < 0.4, random.normal(size=400)
    old, new = (1 / (1 + np.exp(lead / 2 - lead * y - random.normal(size=400))) for lead in (1, 2))
    return pl.DataFrame({"y": y, "old": old, "new": new, "x": x, "t": 3 * x + old, "g": np.arange(400) % 4})


@pytest.fixture(scope="session")
def words():
    """The text of a report, without its charts."""

    def read(report):
        main = report.to_html().partition("<main>")[2].partition("</main>")[0]
        assert main
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", main)).split())

    return read


@pytest.fixture(scope="session")
def charted():
    """For each chart of a report, the rows of all its data."""

    def read(report):
        specs = json.loads(re.search('id="charts">(.*?)</script>', report.to_html())[1])
        return [[row for rows in spec["datasets"].values() for row in rows] for spec in specs]

    return read


@pytest.fixture
def no_charts(monkeypatch):
    """Writing out the charts takes much of a report's time, so tests of its words do without."""
    for chart in ("LayerChart", "ConcatChart"):
        monkeypatch.setattr(f"altair.{chart}.to_dict", lambda *_, **__: {})
