import gzip
import io
import json

import pytest

from tests.cli.samples import BY_CITY, CLEAN, EXPECTED, ROWS, SEMICOLONS, save


def written(form):
    file = io.BytesIO()
    getattr(ROWS, f"write_{form}")(file)
    return file.getvalue()


@pytest.fixture
def pipe(monkeypatch):
    return lambda content: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize(
    "content",
    [
        *map(written, ["csv", "parquet", "ipc", "ndjson", "excel"]),
        f"Scores\n\n{SEMICOLONS}".encode(),
        gzip.compress(written("csv")),
        gzip.compress(written("ndjson")),
    ],
    ids=range(8),
)
def test_standard_input_may_be_in_any_format(command, pipe, content):
    pipe(content)
    assert json.loads(command("metrics", "-", *BY_CITY)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "standard input is empty"),
        (b"y,city\n1,a\n", 'standard input has no column "score"'),
        (written("parquet")[:-20], "standard input is cut off"),
        (gzip.compress(written("csv"))[:-20], "cannot read standard input"),
    ],
    ids=range(4),
)
def test_faults_name_standard_input(command, pipe, content, message):
    pipe(content)
    assert message in command("metrics", "-", *BY_CITY, fails=True)


def test_either_side_of_drift_may_be_piped_but_not_both(command, pipe):
    save("rows.csv", CLEAN)
    expected = command("drift", "rows.csv", "--reference", "rows.csv", "--column", "score")
    for current, reference in ("-", "rows.csv"), ("rows.csv", "-"):
        pipe(CLEAN.encode())
        assert command("drift", current, "--reference", reference, "--column", "score") == expected
    with pytest.raises(SystemExit):
        command("drift", "-", "--reference", "-", "--column", "score")
