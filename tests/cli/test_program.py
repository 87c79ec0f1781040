import gzip
import os

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.cli import main
from tests.cli.samples import CLEAN, COLUMNS, ROWS, save, value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.parquet"], 'no file or folder "none.parquet"'),
        (["*.feather"], "leads to no file"),
        (["rows.ods"], 'cannot tell the format of "rows.ods"'),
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
    save("rows.ods", "PK")
    save("cut.arrow", ROWS.write_ipc(None).getvalue()[:-30])
    save("cut.csv.gz", gzip.compress(CLEAN.encode())[:-12])
    with open("rows.parquet", "rb") as whole:
        save("cut.parquet", whole.read()[:-30])
    os.mkdir("cluster=3")
    save("cluster=3/cut.parquet", "PAR1")
    ROWS.drop("score").write_parquet("narrow.parquet")
    assert message in command("metrics", *arguments, *COLUMNS, fails=True)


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


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"plframe-eval {pe.__version__}\n"


@pytest.mark.parametrize("threshold", ["-1e-3", "-.5E0", "-inf"])
def test_a_value_may_be_any_negative_number(command, threshold):
    assert value(command, save("a.csv", CLEAN), "--metric", "recall", "--threshold", threshold) == 1
