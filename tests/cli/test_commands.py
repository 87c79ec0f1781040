import csv
import gzip
import io
import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from plframe_eval.cli import main

CLEAN = "y,score,city\n1,0.9,Köln\n0,0.8,Köln\n1,0.4,NA\n0,0.1,NA\n1,0.85,Köln\n"
ROWS = pl.read_csv(CLEAN.encode())
COLUMNS = ["--target", "y", "--score", "score"]
BY_CITY = [*COLUMNS, "--by", "city", "--metric", "brier", "--format", "json"]
EXPECTED = [
    {"city": "Köln", "model": "score", "metric": "brier", "value": pytest.approx((0.01 + 0.64 + 0.0225) / 3), "n": 3},
    {"city": "NA", "model": "score", "metric": "brier", "value": pytest.approx((0.36 + 0.01) / 2), "n": 2},
]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder: its output, or with `fails=True` its one line of error."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))

    def run(*arguments, fails=False):
        status = main(arguments)
        out, err = capsys.readouterr()
        assert (status, out if fails else err, err.count("\n")) == (fails, "", fails)
        assert list((tmp_path / "temporary").iterdir()) == []
        return err if fails else out

    return run


def save(name, content):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, []),
        (SEMICOLONS, []),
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
        (SEMICOLONS.replace(".", ","), 'holds "0,1", which is no number. Pass --decimal-comma'),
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
        ("\n", "is empty"),
        (CLEAN[:13], "no rows below the header"),
    ],
)
def test_what_is_ambiguous_or_wrong_gets_one_message(command, content, message):
    assert message in command("metrics", save("rows.csv", content), *BY_CITY, fails=True)


@pytest.mark.parametrize(
    "files",
    [["one [1].PARQUET"], ["rows.arrow"], ["rows.CSV.GZ"], ["hive"], ["parts/*.pq"], ["parts", "parts/0.pq"]],
)
def test_files_folders_and_globs(command, tmp_path, files):
    ROWS.write_parquet("one [1].PARQUET")
    ROWS.write_ipc("rows.arrow")
    save("rows.CSV.GZ", gzip.compress(CLEAN.encode()))
    for city, folder in ("Köln", "hive/city=Köln"), ("NA", "hive/city=NA"), ("NA", "hive/_temporary"):
        ROWS.filter(city=city).drop("city").write_parquet(f"{folder}/0.parquet", mkdir=True)
    for number, part in enumerate(ROWS.iter_slices(2)):
        part.write_parquet(f"parts/{number}.pq", mkdir=True)
    assert json.loads(command("metrics", *files, *BY_CITY)) == EXPECTED


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.parquet"], 'no file or folder "none.parquet"'),
        (["*.feather"], "leads to no file"),
        (["rows.xlsx"], 'cannot tell the format of "rows.xlsx"'),
        (["rows.parquet", "cut.parquet"], '"cut.parquet" is cut off'),
        (["cut.arrow"], '"cut.arrow" is cut off'),
        (["cut.csv.gz"], 'cannot read "cut.csv.gz"'),
        (["rows.parquet", "rows.csv"], "different formats"),
        (["rows.parquet", "text.parquet"], '"y" holds Int64 in "rows.parquet" and String in "text.parquet"'),
        (["rows.parquet", "--by", "cty"], 'Did you mean "city"?'),
        (["rows.parquet", "--metric", "rocauc"], 'Did you mean "roc_auc"?'),
        (["rows.parquet", "--metric", "f1"], "pass --threshold."),
        (["rows.parquet", "--metric", "fbeta"], "--metric NAME,beta=VALUE"),
        (["rows.parquet", "--memory-limit", "1KiB"], '--memory-limit "1KiB" is too small'),
        (["rows.parquet", "--pos-label", "yes"], '--pos-label "yes"'),
        (["rows.parquet", "--ci", "95"], "--ci must be"),
        (["rows.parquet", "--score", "score"], "Pass each --score once."),
        (["rows.parquet", "--metric", "f1,threshold=high"], "f1,threshold=high: threshold must be a number"),
        (["rows.parquet", "--metric", "f1,average=per_class"], 'with average="per_class", "f1,average=per_class"'),
        (["cluster=3"], '"cluster=3/cut.parquet" is cut off'),
        (["rows.parquet", "narrow.parquet"], '"narrow.parquet" has no column "score"'),
        (["rows.csv", "--encoding", "klingon"], 'no encoding "klingon"'),
        (["rows.csv", "--spill-dir", "nowhere"], "nowhere"),
    ],
)
def test_bad_files_and_options_get_one_message(command, arguments, message):
    ROWS.write_parquet("rows.parquet")
    ROWS.cast(pl.String).write_parquet("text.parquet")
    save("rows.csv", CLEAN)
    save("rows.xlsx", "PK")
    save("cut.arrow", ROWS.write_ipc(None).getvalue()[:-30])
    save("cut.csv.gz", gzip.compress(CLEAN.encode())[:-12])
    with open("rows.parquet", "rb") as whole:
        save("cut.parquet", whole.read()[:-30])
    os.mkdir("cluster=3")
    save("cluster=3/cut.parquet", "PAR1")
    ROWS.drop("score").write_parquet("narrow.parquet")
    assert message in command("metrics", *arguments, *COLUMNS, fails=True)


def test_the_files_of_a_folder_may_differ_in_what_does_not_matter(command):
    parts = [
        ROWS[:2].cast({"y": pl.Int8, "city": pl.Categorical}),
        ROWS[2:4].select("city", "y", extra=1, Score="score").cast({"city": pl.Enum(["NA"])}),
        ROWS[4:].cast({"score": pl.Float32}),
    ]
    for number, part in enumerate(parts):
        part.write_parquet(f"parts/{number}.parquet", mkdir=True)
    assert json.loads(command("metrics", "parts", *BY_CITY)) == EXPECTED


@pytest.mark.parametrize(
    ("folders", "slices"),
    [
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["007", "7"], ["007", "7"]),
        (["1", "a%20b"], ["1", "a b"]),
        (["10", "9", "__HIVE_DEFAULT_PARTITION__"], [9, 10, None]),
    ],
)
def test_folders_give_slices_as_they_are_written_and_replace_no_column(command, folders, slices):
    files = [f"score=1/v={folder}/0.parquet" for folder in folders]
    for file in files:
        ROWS.write_parquet(file, mkdir=True)
    for given in ["score=1"], files:
        rows = json.loads(command("metrics", *given, *COLUMNS, "--by", "v", "--metric", "roc_auc", "--format", "json"))
        assert [(row["v"], row["value"]) for row in rows] == [(name, pytest.approx(5 / 6)) for name in slices]


def test_a_metrics_options_are_typed_like_the_commands(command):
    rows = save("rows.csv", CLEAN.replace("\n1,", "\n2,").replace("\n0,", "\n1,"))
    result = command(
        "metrics", rows, *COLUMNS, "--metric", "recall,threshold=.5,pos_label=2,name=1", "--format", "json"
    )
    assert [(row["metric"], row["value"]) for row in json.loads(result)] == [("1", pytest.approx(2 / 3))]


def test_a_class_may_be_called_none(command):
    rows = save("rows.csv", "y,score\nNone,None\nMild,None\n")
    assert "0.500000  2" in command("metrics", rows, *COLUMNS, "--metric", "accuracy", "--pos-label", "Mild")


@pytest.mark.parametrize(
    ("form", "expected"), [("table", b"K\\xf6ln"), ("csv", "Köln".encode()), ("json", "Köln".encode())]
)
def test_csv_and_json_are_utf_8_in_any_locale(command, monkeypatch, form, expected):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    command("metrics", save("rows.csv", CLEAN), *BY_CITY, "--format", form)
    assert expected in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_any_type_of_slice_can_be_printed(command, form):
    ROWS.with_columns(b=pl.lit(b"id"), d=pl.duration(days=1), l=pl.lit([123])).write_parquet("rows.parquet")
    result = command("metrics", "rows.parquet", *COLUMNS, "--by", "b", "--by", "d", "--by", "l", "--format", form)
    assert "b'id'" in result
    assert "[123]" in result


def test_the_table_has_the_usual_metrics_and_assumes_no_threshold(command):
    lines = command("metrics", save("rows.csv", CLEAN), *COLUMNS).splitlines()
    assert lines[:2] == ["model  metric                value  n", "score  roc_auc            0.833333  5"]
    assert [line.split()[1] for line in lines[2:]] == ["average_precision", "log_loss", "brier"]


def test_metric_options_thresholds_and_intervals(command):
    options = [
        "--metric",
        "fbeta,beta=2",
        "--metric",
        "recall",
        "--threshold",
        "0.5",
        "--ci",
        "0.9",
        "--format",
        "json",
    ]
    fbeta, recall = json.loads(command("metrics", save("rows.csv", CLEAN), *COLUMNS, *options))
    assert (fbeta["metric"], fbeta["value"]) == ("fbeta,beta=2", pytest.approx(2 / 3))
    assert (recall["lower"], recall["method"]) == (pytest.approx(0.2535, abs=1e-4), "wilson")


def test_keys_stay_as_they_are_written(command):
    rows = "y,score,zip,week\n1,1,007,10\n0,0,7,9\n"
    result = command("metrics", save("rows.csv", rows), *COLUMNS, "--by", "week", "--by", "zip", "--format", "json")
    assert list(dict.fromkeys((row["week"], row["zip"]) for row in json.loads(result))) == [(9, "7"), (10, "007")]


def test_users_text_stays_text(command):
    names = ["\t=1", "+1", "-1", "=SUM(A1)", "@x", "a\x1b[2J"]
    pl.DataFrame({"y": 1.5, "-s": 2.5, "=by": names}).write_parquet("rows.parquet")
    arguments = [
        "metrics",
        "rows.parquet",
        "--target",
        "y",
        "--score=-s",
        "--by",
        "=by",
        "--metric",
        "gaussian_log_likelihood",
    ]
    header, *rows = csv.reader(io.StringIO(command(*arguments, "--format", "csv")))
    assert header[0] == "'=by"
    assert [row[:2] for row in rows] == [[name if name[0] == "a" else f"'{name}", "'-s"] for name in names]
    assert float(rows[0][3]) == pytest.approx(-1.4189385)
    assert "a\\x1b[2J" in command(*arguments)


def test_a_report_is_written_but_never_over_its_input(command, tmp_path):
    arguments = ["report", save("rows.csv", CLEAN), *COLUMNS, "--title", "Late <again>", "-o"]
    assert command(*arguments, "out.html") == "out.html\n"
    assert "Late &lt;again&gt;" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "would overwrite" in command(*arguments, "./rows.csv", fails=True)
    assert (tmp_path / "rows.csv").read_text(encoding="utf-8") == CLEAN


def test_a_closed_pipe_is_no_error(tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    program = [sys.executable, "-c", "import sys, plframe_eval.cli as cli; sys.exit(cli.main())"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*program, "metrics", tmp_path / "rows.parquet", *COLUMNS], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def value(command, *arguments):
    return json.loads(command("metrics", *arguments, *COLUMNS, "--format", "json"))[0]["value"]


def save_scores(**files):
    for name, scores in files.items():
        pl.DataFrame({"y": [0, 1], "score": scores}).write_parquet(f"{name}.parquet")
    return [f"{name}.parquet" for name in files]


@pytest.mark.parametrize("narrow", [pl.Float16, pl.Float32])
@pytest.mark.parametrize("cut", [0.3, 0.7, 0.9])
def test_floats_of_two_widths_keep_their_thresholds_and_ties(command, narrow, cut):
    files = save_scores(a=pl.Series([0.1, cut], dtype=narrow), b=[0.1, cut], c=[cut, cut])
    assert value(command, *files[:2], "--metric", "recall", "--threshold", str(cut)) == 1
    assert value(command, *files[::2], "--metric", "roc_auc") == 0.75


@pytest.mark.parametrize(
    ("exact", "other"),
    [
        (pl.Series([2**53, 2**53 + 1]), [0.5, 1.5]),
        (pl.Series(["0.1", "0.10000000000000000001"]).cast(pl.Decimal(38, 20)), [0.5, 1.5]),
        (pl.Series([2**127, 2**127 + 1], dtype=pl.UInt128), [-1, 1]),
    ],
)
def test_numbers_that_other_files_would_change_are_refused(command, exact, other):
    assert '"score" in "a.parquet" holds' in command("metrics", *save_scores(a=exact, b=other), *COLUMNS, fails=True)


def test_integers_that_other_files_leave_alone_are_read(command):
    assert value(command, *save_scores(a=[0, 2], b=[0.5, 1.5]), "--metric", "roc_auc") == 1
    files = save_scores(a=pl.Series([2**63, 2**63 + 1], dtype=pl.UInt64), b=[-1, 2**62])
    assert value(command, *files, "--metric", "roc_auc") == 0.75


@pytest.mark.parametrize("large", [2**53, 2**63, 2**100])
def test_large_integers_in_text_stay_apart(command, large):
    rows = f"y,score\n0,{large}\n1,{large + 1}\n"
    assert value(command, save("a.csv", rows), "--metric", "roc_auc") == 1
    assert value(command, "a.csv", "--metric", "precision", "--threshold", str(large + 1)) == 1
    assert str(large + 1) in command("metrics", save("a.csv", rows + "0,0.5\n"), *COLUMNS, fails=True)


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


def test_the_table_has_every_row_and_column_whole(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    keys = [f"{number:03}{'x' * 200}" for number in range(150)]
    ROWS.join(pl.DataFrame({"key": keys}), how="cross").write_parquet("rows.parquet")
    header, *rows = command(
        "metrics", "rows.parquet", *COLUMNS, "--by", "key", "--metric", "roc_auc", "--ci", "0.9"
    ).splitlines()
    assert header.split() == ["key", "model", "metric", "value", "n", "lower", "upper", "method", "n_undefined"]
    assert [row.split()[0] for row in rows] == keys


@pytest.mark.parametrize(
    "options",
    [
        ["--separator", ";"],
        ["--decimal-comma"],
        ["--skip-rows", "1"],
        ["--encoding", "cp1252"],
        ["--task", "regression"],
        ["--seed", "3"],
        ["--threshold", "0.5"],
    ],
)
@pytest.mark.filterwarnings("always")
def test_an_option_without_effect_is_named(options, tmp_path, capsys):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    assert main(["metrics", str(tmp_path / "rows.parquet"), *COLUMNS, "--metric", "roc_auc", *options]) == 0
    assert capsys.readouterr().err.startswith(f"plframe-eval: warning: {options[0]} has no effect")


def test_a_bad_memory_limit_is_refused_before_any_file_is_read(command):
    assert "--memory-limit" in command("metrics", "absent.csv", *COLUMNS, "--memory-limit", "1MB", fails=True)


def run_apart(preparation, *arguments, **options):
    code = f"import os, sys\n{preparation}\nfrom plframe_eval.cli import main\nsys.exit(main())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, "-c", code, *arguments], env=environment, text=True, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals, limits on files and /dev/full")
class TestStoppedShort:
    def test_termination_while_copying_leaves_nothing(self, command):
        stop = "import pyarrow.parquet as pq; pq.ParquetWriter.write_table = lambda *_: os.kill(os.getpid(), 15)"
        done = run_apart(stop, "metrics", save("a.csv", CLEAN), *COLUMNS, "--spill-dir", "temporary")
        assert (done.returncode, os.listdir("temporary")) == (-signal.SIGTERM, [])

    def test_termination_while_saving_keeps_the_old_report(self, command, monkeypatch):
        monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            main(["report", save("a.csv", CLEAN), *COLUMNS, "-o", save("temporary/report.html", "old")])
        assert [(entry.name, entry.stat().st_size) for entry in os.scandir("temporary")] == [("report.html", 3)]

    @pytest.mark.parametrize("rows", [5, 20_000])
    def test_a_full_disk_names_the_folder(self, command, rows):
        pl.select(y=pl.int_range(rows) % 2, score=pl.int_range(rows).sqrt()).write_csv("a.csv")
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); sys.dont_write_bytecode = True"
        done = run_apart(limit, "metrics", "a.csv", *COLUMNS, "--spill-dir", "temporary")
        assert (done.returncode, done.stderr.count("\n"), os.listdir("temporary")) == (1, 1, [])
        assert 'the folder "temporary"' in done.stderr

    def test_a_full_output_is_one_line_of_error(self, command):
        with open("/dev/full", "w") as full:
            done = run_apart("", "metrics", save("a.csv", CLEAN), *COLUMNS, stdout=full)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert "standard output" in done.stderr
