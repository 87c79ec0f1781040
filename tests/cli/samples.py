"""The rows that the tests of the command save in many forms, and what they must give."""

import json
import sys

import polars as pl
import pytest

CLEAN = "y,score,city\n1,0.9,Köln\n0,0.8,Köln\n1,0.4,NA\n0,0.1,NA\n1,0.85,Köln\n"
ROWS = pl.read_csv(CLEAN.encode())
COLUMNS = ["--target", "y", "--score", "score"]
BY_CITY = [*COLUMNS, "--by", "city", "--metric", "brier", "--format", "json"]
EXPECTED = [
    {"city": "Köln", "model": "score", "metric": "brier", "value": pytest.approx((0.01 + 0.64 + 0.0225) / 3), "n": 3},
    {"city": "NA", "model": "score", "metric": "brier", "value": pytest.approx((0.36 + 0.01) / 2), "n": 2},
]
SEMICOLONS = CLEAN.replace(",", ";")


ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, limits on files and /dev/full")


def save(name, content):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def value(command, *arguments):
    return json.loads(command("metrics", *arguments, *COLUMNS, "--format", "json"))[0]["value"]
