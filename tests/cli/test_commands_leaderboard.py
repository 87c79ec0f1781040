import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.cli import main
from tests.cli.samples import save

RANDOM = np.random.default_rng(0)
RESULTS = pl.DataFrame(
    {
        "system": np.repeat(["a", "b", "c"], 400),
        "question": np.tile(np.arange(400), 3),
        "correct": RANDOM.random(1200) < np.repeat([0.5, 0.8, 0.75], 400),
        "misjudged": RANDOM.random(1200) < 0.05,
    }
).with_columns(
    suite=pl.col("question") % 5 // 4,
    judge=pl.col("correct") ^ pl.col("misjudged"),
    human=pl.when(pl.col("question") % 3 == 0).then("correct"),
)
MODEL = pl.col("system").alias("model")
LONG = "rows.csv --metric mean --model system"


def assert_prints(command, line, expected):
    printed = command(*line.split(), "--format", "csv")
    assert_frame_equal(pl.read_csv(io.StringIO(printed), schema=expected.schema), expected)


@pytest.mark.parametrize(
    ("line", "function", "score", "options"),
    [
        ("leaderboard --by suite", pe.leaderboard, "correct", {"by": [MODEL, "suite"]}),
        ("leaderboard --proxy human=judge", pe.leaderboard, "human", {"proxy": {"human": "judge"}}),
        ("compare --pairs all", pe.compare, "correct", {"pairs": "all"}),
        ("compare --baseline b", pe.compare, "correct", {"baseline": "b"}),
        (
            "compare --within suite --within-weight equal",
            pe.compare,
            "correct",
            {"within": "suite", "within_weight": "equal"},
        ),
    ],
)
def test_long_results_give_the_librarys_tables(command, line, function, score, options):
    RESULTS.write_csv("rows.csv")
    expected = function(RESULTS, None, score, metric="mean", on="question", **{"by": MODEL, **options})
    name, flags = line.split(maxsplit=1)
    assert_prints(command, f"{name} {LONG} --on question --score {score} {flags}", expected)


def test_wide_scores_are_ranked_by_the_usual_metric_or_one_with_limits(command):
    rows = RESULTS.select(y="correct", good=pl.col("correct") + RANDOM.normal(size=1200), poor=RANDOM.normal(size=1200))
    rows.write_parquet("rows.parquet")
    line = "rows.parquet --target y --score poor --score good"
    assert_prints(command, f"leaderboard {line}", pe.leaderboard(rows, "y", ["poor", "good"], metric="roc_auc"))
    metric = pe.metric("recall", at_least={"specificity": 0.8}, at_most={"flag_rate": 0.2}, name="r")
    flag = "recall,at_least.specificity=0.8,at_most.flag_rate=0.2,name=r"
    assert_prints(command, f"metrics {line} --metric {flag}", pe.evaluate(rows, "y", ["poor", "good"], metrics=metric))


def test_a_stand_in_for_a_target_of_words_is_read_as_words(command):
    words = RESULTS.select(pl.col("human", "judge").replace_strict({True: "ill", False: "well"}), s="question")
    words.write_csv("rows.csv")
    expected = pe.evaluate(words, "human", "s", metrics="roc_auc", pos_label="ill", proxy={"human": "judge"})
    line = "metrics rows.csv --target human --score s --pos-label ill --metric roc_auc --proxy human=judge"
    assert_prints(command, line, expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"leaderboard {LONG}", "and --on with"),
        (f"leaderboard {LONG} --on suite", "Repeat --on"),
        ("leaderboard rows.csv --metric mean --on question", "Pass it as --model"),
        (f"leaderboard {LONG} --on question --metric flag_rate", "one metric"),
        (f"compare {LONG} --on question --pairs all --margin 0", "cannot test all pairs"),
        (f"metrics {LONG} --proxy judge", "as in correct=judge"),
        ("metrics rows.csv --metric roc_auc", "as --target"),
    ],
)
def test_faults_name_the_flag_to_pass(command, line, message):
    RESULTS.write_csv("rows.csv")
    assert message in command(*line.split(), "--score", "correct", fails=True)


def test_a_forgotten_target_is_bad_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "rows.csv", "--score", "old", "--score", "new", "--margin", "0"])
    assert "pass --target" in capsys.readouterr().err


def test_an_empty_result_is_missing_and_not_skipped(command):
    line = ["metrics", save("rows.csv", "correct\n1\n\n1\n"), "--score", "correct", "--metric", "mean"]
    assert "1 missing value" in command(*line, fails=True)
