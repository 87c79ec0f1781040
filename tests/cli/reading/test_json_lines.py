import gzip
import json

import pytest

from tests.cli.samples import BY_CITY, COLUMNS, EXPECTED, ROWS, save, value

LINES = ROWS.write_ndjson()


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.rstrip(),
        LINES.replace('"score"', '"Score"'),
        ROWS.cast(str).write_ndjson(),
        LINES.replace("0.4", '"0.4"').replace('"y":1', '"y":1.0', 1),
        LINES.replace("}", ',"loss":NaN,"trace":{"steps":[1,"a"]}}'),
        gzip.compress(LINES.encode()),
    ],
)
def test_forms_of_json_lines_give_the_same_result(command, content):
    assert json.loads(command("metrics", save("rows.jsonl", content), *BY_CITY)) == EXPECTED


def test_a_key_may_first_appear_far_down_and_nan_is_missing(command):
    save("rows.jsonl", '{"y": 1}\n' * 200 + '{"y": 1, "score": NaN}\n{"y": 0, "score": 1e-12}\n')
    assert '"score" has 201 missing' in command("metrics", "rows.jsonl", *COLUMNS, "--metric", "mae", fails=True)
    assert value(command, "rows.jsonl", "--metric", "mae", "--missing", "drop") == 1e-12


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES * 30 + '{"y": 1, "sco', 'line 151 of "rows.json" is no JSON object'),
        (ROWS.write_json(), "Turn a JSON list into lines"),
        (json.dumps(ROWS.row(0, named=True), indent=1), "indented"),
        (LINES.replace("score", "scores"), 'has no column "score". Did you mean "scores"?'),
        (LINES.replace("0.4", "[0.4]"), 'holds "[0.4]", which is no number'),
        (LINES.encode("utf-16"), "--encoding utf-16"),
        ("", "there are no rows"),
        ("\n", "there are no rows"),
    ],
)
def test_faults_are_named(command, content, message):
    assert message in command("metrics", save("rows.json", content), *BY_CITY, fails=True)


def test_a_folder_may_hold_json_lines(command, tmp_path):
    (tmp_path / "run" / "city=Köln").mkdir(parents=True)
    save("run/city=Köln/part.json", ROWS.filter(city="Köln").drop("city").write_ndjson())
    assert json.loads(command("metrics", "run", *BY_CITY)) == EXPECTED[:1]
