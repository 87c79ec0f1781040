import json

import pytest

from tests.cli.samples import BY_CITY, CLEAN, COLUMNS, EXPECTED, SEMICOLONS, save, value


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, []),
        (SEMICOLONS, []),
        (CLEAN.replace("Köln", "Köln\0\0", 1), []),
        (CLEAN.replace(",", "\t"), []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r"), []),
        (CLEAN.replace("ö", "o\u0308", 1), []),
        ("\n\n" + CLEAN.replace("\n", "\n\n  \n,,\n"), []),
        (CLEAN.replace(",", " , ").replace("y", "Y").rstrip(), []),
        (CLEAN.replace("\n1,", "\nTRUE,").replace("\n0,", "\nFalse,"), []),
        (CLEAN.replace("\n", ',"a;b;c;d\n,e"\n').replace('"a;b;c;d\n,e"', "note", 1), []),
        (CLEAN.replace("\n", ",x\r\n").replace("x", '"wrapped\nheading"', 1), []),
        (CLEAN.replace("\n1,", "\nyes,").replace("\n0,", "\nno,"), ["--pos-label", "yes"]),
        (CLEAN.replace("\n1,", "\n2,").replace("\n0,", "\n1,"), ["--pos-label", "2"]),
        (CLEAN + "1,N/A,Köln\n,0.5,NA\n", ["--missing", "drop"]),
        (SEMICOLONS.replace(".", ","), ["--decimal-comma"]),
        ("Scores, by city\n\n" + CLEAN, ["--skip-rows", "1"]),
        ("Scores, by city\n\n" + CLEAN, []),
        ('y and score;;\nThe 3" run;2024;\n;;\n' + SEMICOLONS, []),
        ("a,b,c\n1,2,3\n" + CLEAN, ["--skip-rows", "2"]),
        (("\ufeff" + CLEAN).encode("utf-16-le"), ["--encoding", "utf-16-le"]),
        (CLEAN.replace(",", ":"), ["--separator", ":"]),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_text_as_people_save_it_reads_like_the_clean_file(command, content, options):
    assert json.loads(command("metrics", save("rows.csv", content), *BY_CITY, *options)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SEMICOLONS.replace(".", ","), 'holds "0,9", which is no number. Pass --decimal-comma'),
        (CLEAN.replace(".", ","), "4 fields where the header has 3"),
        ("1,0.5,NA\n\n" + CLEAN, "on line 3, below lines that could be rows of data. Pass --skip-rows 2"),
        ("a,b,c\nd,e,f\n" + CLEAN, "Pass --skip-rows 2"),
        (CLEAN.encode("cp1252"), "If it has another encoding, pass that, such as --encoding cp1252"),
        ((CLEAN[:13] + "1,0.5,a\n" * 5000 + CLEAN[13:]).encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
        (CLEAN.replace(",", ":"), "Pass the --separator"),
        (CLEAN[:-8], "The file may be cut off"),
        (CLEAN.replace("0.8,", '0.8,"'), 'a quote on line 3 of "rows.csv" is not closed'),
        (CLEAN.replace("0.8,", '0.8,"').replace("0.1,", '0.1,"'), "a quote on line 3"),
        (CLEAN.replace("0.4", "40%"), 'holds "40%", which is no number'),
        (CLEAN.replace("score", "scores"), 'has no column "score". Did you mean "scores"?'),
        (CLEAN.replace("city", "score"), 'has 2 columns called "score"'),
        (CLEAN.replace("\n0,", "\n2,"), "found 1 and 2. Pass --pos-label 1 or --pos-label 2."),
        (CLEAN + "1,,NA\n", 'has 1 missing value (null or NaN). Fill them, or pass --missing "drop"'),
        (CLEAN + "3,3.05,Grand total\n,,\n", 'is marked "Grand total", like a row of totals'),
        ("\n", "is empty"),
        (CLEAN[:13], "no rows below the header"),
    ],
)
def test_what_is_ambiguous_or_wrong_gets_one_message(command, content, message):
    assert message in command("metrics", save("rows.csv", content), *BY_CITY, fails=True)


@pytest.mark.parametrize("separator", [";", "\t", " "])
def test_the_quoted_row_names_of_r_are_left_out(command, separator):
    content = '"y","score"\n"1",1,0.9\n"2",0,0.2\n'.replace(",", separator)
    assert value(command, save("r.txt", content), "--metric", "brier") == pytest.approx(0.025)


@pytest.mark.parametrize(("separator", "quote"), [(",", '"'), (",", ""), ("\t", ""), (" ", "")])
def test_other_row_names_could_be_stray_separators(command, separator, quote):
    content = '"y","score"\n"1",0,0.1\n"2",1,0.9\n'.replace(",", separator).replace('"', quote)
    message = command("metrics", save("r.txt", content + "\n"), *COLUMNS, "--separator", separator, fails=True)
    assert "row.names = FALSE" in message
    mended = save("r.txt", f"name{separator}{content}")
    assert value(command, mended, "--separator", separator, "--metric", "roc_auc") == 1


@pytest.mark.parametrize("header", ["y,score", "\ufeffy,score", '\ufeff"y","score"', "Y, Score"])
def test_the_headers_of_joined_files_are_no_rows(command, header):
    joined = save("all.csv", "y,score\ncat,cat\ny,y\n" + f"{header}\ndog,dog\n" * 2)
    (row,) = json.loads(command("metrics", joined, *COLUMNS, "--metric", "accuracy,average=macro", "--format", "json"))
    assert (row["value"], row["n"]) == (1, 4)


def test_joined_files_that_cannot_be_told_apart_are_refused(command):
    assert "another order" in command("metrics", save("a.csv", "y,score\na,b\nscore,y\nb,a\n"), *COLUMNS, fails=True)
    one_column = save("b.csv", "plan\na\nplan\nb\n")
    assert "as a value" in command("drift", one_column, "--reference", one_column, "--column", "plan", fails=True)
