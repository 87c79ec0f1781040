import datetime
import json

import polars as pl
import pytest
import xlsxwriter

from tests.cli.samples import BY_CITY, CLEAN, COLUMNS, EXPECTED, ROWS, save, value

HEADER = ROWS.columns
TABLE = [HEADER, *ROWS.rows()]


def workbook(name="book.xlsx", **sheets):
    with xlsxwriter.Workbook(name, {"default_date_format": "dd/mm/yyyy"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return name


@pytest.mark.parametrize(
    "sheets",
    [
        {"rows": TABLE},
        {"rows": [[], ["Scores, March"], ["Made on", datetime.date(2024, 3, 1)], [], *TABLE]},
        {"rows": [[], *([None, None, *row] for row in TABLE)]},
        {"rows": [HEADER, [], *TABLE[1:3], [" "], *TABLE[3:]]},
        {"rows": [HEADER, *ROWS.cast(str).rows()[:3], *TABLE[4:]]},
        {"rows": [HEADER, *ROWS.cast({"y": bool}).rows()]},
        {"notes": [["y", "the outcome"], ["score", "the model's"]], "empty": [], "rows": TABLE},
    ],
)
def test_forms_of_a_workbook_give_the_same_result(command, sheets):
    assert json.loads(command("metrics", workbook(**sheets), *BY_CITY)) == EXPECTED


@pytest.mark.parametrize("score", [1.234567890123456e-12, 0.1234567890123456])
def test_numbers_keep_all_their_digits(command, score):
    assert value(command, workbook(rows=[["y", "score"], [0, score]]), "--metric", "mae") == score


def test_codes_stay_text_and_dates_are_dates(command):
    day = datetime.date(2024, 3, 1)
    workbook(rows=[["y", "score", "code", "day"], [1, 1, "007", day], [1, 0, 7, day]])
    table = json.loads(command("metrics", "book.xlsx", *BY_CITY[:4], *BY_CITY[6:], "--by", "code", "--by", "day"))
    assert [(row["code"], row["day"], row["value"]) for row in table] == [("007", str(day), 0), ("7", str(day), 1)]


def test_text_with_decimal_commas_may_stand_beside_numbers(command):
    workbook(rows=[HEADER, [1, "0,9", "Köln"], *TABLE[2:]])
    assert "--decimal-comma" in command("metrics", "book.xlsx", *BY_CITY, fails=True)
    assert json.loads(command("metrics", "book.xlsx", *BY_CITY, "--decimal-comma")) == EXPECTED


def test_of_several_sheets_with_the_columns_the_user_chooses(command):
    workbook(first=[HEADER, *ROWS.filter(city="Köln").rows()], second=[HEADER, *ROWS.filter(city="NA").rows()])
    assert 'the sheets "first" and "second"' in command("metrics", "book.xlsx", *BY_CITY, fails=True)
    assert 'Did you mean "first"' in command("metrics", "book.xlsx", *BY_CITY, "--sheet", "frist", fails=True)
    assert json.loads(command("metrics", "book.xlsx", *BY_CITY, "--sheet", "second")) == EXPECTED[1:]
    assert json.loads(command("metrics", "book.xlsx", *BY_CITY, "--sheet", "first", "--sheet", "second")) == EXPECTED
    line = "drift book.xlsx --sheet second --reference book.xlsx --reference-sheet first --column city --format csv"
    assert pl.read_csv(command(*line.split()).encode())["psi"].item() > 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*TABLE, [3, 3.05, "Total"]], 'sheet "rows": the last row of "book.xlsx" is marked "Total"'),
        ([*TABLE, [1, "pending", "NA"]], 'holds "pending", which is no number'),
        ([["y", "scores", "city"], *TABLE[1:]], 'Did you mean "scores"'),
        ([HEADER], "there are no rows"),
        ([], "is empty"),
    ],
)
def test_faults_are_named(command, rows, message):
    assert message in command("metrics", workbook(rows=rows), *BY_CITY, fails=True)


def test_a_file_that_is_no_workbook_or_a_missing_reader_is_named(command, monkeypatch):
    assert "rename it to .csv" in command("metrics", save("rows.xlsx", CLEAN), *COLUMNS, fails=True)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "plframe-eval[xlsx]" in command("metrics", "rows.xlsx", *COLUMNS, fails=True)


def test_the_mark_of_an_open_workbook_is_passed_over(command, tmp_path):
    (tmp_path / "books").mkdir()
    workbook("books/a.xlsx", rows=TABLE)
    save("books/~$a.xlsx", "someone")
    for files in "books", "books/*.xlsx":
        assert json.loads(command("metrics", files, *BY_CITY)) == EXPECTED


@pytest.mark.parametrize("left", [0, 25])
def test_a_merged_cell_counts_in_every_row_that_it_spans(command, left):
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet("notes").merge_range("A1:A9", "Made in March")
        sheet = book.add_worksheet("R&D")
        sheet.merge_range(1, left, 2, left + 2, "Scores")
        sheet.write_row(3, left, ["y", "city", "score"])
        for row, score in {4: 1, 6: 3, 7: 10, 8: 20, 9: 40, 10: 100}.items():
            sheet.write_row(row, left, [0, None, score])
        sheet.merge_range(4, left + 1, 6, left + 1, "Köln")
        sheet.merge_range(7, left + 1, 8, left + 1, "")
        sheet.merge_range(10, left + 1, 12, left + 1, "Paris")
    table = json.loads(command("metrics", "book.xlsx", *COLUMNS, "--by", "city", "--metric", "mae", "--format", "json"))
    assert {row["city"]: row["value"] for row in table} == {"Köln": 2, "Paris": 100, None: pytest.approx(70 / 3)}
