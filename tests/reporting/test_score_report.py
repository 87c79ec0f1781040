from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plframe_eval as pe
from plframe_eval.reporting import analysis


def test_published_values_and_their_test(published, words, no_charts):
    frame = published("asah").with_columns(pl.col("wfns").to_physical())
    text = words(pe.report(frame, "outcome", ["s100b", "wfns"], pos_label="Poor"))
    assert "“wfns” has the best ROC AUC, 0.824 (95% interval 0.749 to 0.899)." in text
    assert "“wfns” is better than “s100b”" in text
    assert "+0.092 0.010 to 0.174 0.027 Better" in text
    assert "no threshold was given" in text


def test_a_lower_error_is_better_and_the_highest_is_the_worst_slice(scored, words, no_charts):
    rough = pl.col("t") + pl.col("g") * pl.col("new")
    models = {"rough": rough, "close": pl.col("t") + 0.01 * pl.col("new") * (1 + 2 * (pl.col("g") == 2))}
    text = words(pe.report(scored.lazy(), "t", models, by=pl.col("g").alias("value")))
    assert "“close” is better than “rough”" in text
    assert "For “close”, the weakest slice by value is “2”" in text
    assert f"{sk.root_mean_squared_error(scored['t'], scored['t'] + scored['g'] * scored['new']):.3f}" in text


def test_equal_models_cannot_be_told_apart_and_a_worse_one_is_worse(scored, words, no_charts):
    models = {"a": "new", "b": pl.col("new") + 0.01 * pl.col("x"), "c": "old"}
    text = words(pe.report(scored, "y", models, metrics="roc_auc"))
    assert "“c” is worse than “a”" in text
    assert "“b” cannot be told apart from “a”" in text


def test_tiny_and_undefined_slices_are_counted_not_ranked(scored, words, no_charts):
    key = pl.when(pl.int_range(pl.len()) < 60).then(pl.int_range(pl.len()) // 2 + 10).when(pl.col("g") > 0).then("g")
    text = words(pe.report(scored, "y", "new", by=key.alias("k"), ci=None))
    mixed = scored.head(60).group_by(pl.int_range(60) // 2).agg(pl.col("y").n_unique()).filter(y=2).height
    assert "Shown: 4 of 34 slices." in text
    assert f"fewer than 30 rows: {mixed} slices." in text
    assert f"undefined in {30 - mixed} slices" in text
    assert "interval" not in text


def test_what_was_dropped_or_undefined(scored, words, no_charts):
    models = {"all": pl.col("new") / 4, "some": pl.when(pl.col("g") > 0).then("new")}
    report = pe.report(scored, "y", models, missing="drop")
    assert "Dropped for a missing value for “some”: 100 rows." in words(report)
    assert "no row called positive: precision of “all”." in words(report)
    assert "different rows, from 300 to 400" in report.warnings[0]
    with pytest.raises(pe.InputError, match="100 missing values"):
        pe.report(scored, "y", models)


@pytest.mark.parametrize(
    ("truth", "score", "warning"),
    [
        ("y", pl.col("new") / 4, "no more accurate than always guessing “false”"),
        ("y", pl.col("new") / 4, "That is at the threshold 0.5, and another may do better."),
        ("y", 1 - pl.col("new"), "below 0.5"),
        ("y", pl.col("x"), "not clearly better than chance"),
        ("y", pl.col("y") + pl.col("new") / 2, "nearly perfect"),
        ("y", pl.col("new") ** 20, "worse log loss"),
        (pl.col("new") > 0.96, pl.col("old"), "of the rows are positive"),
        (pl.col("new") > 0.96, pl.col("old"), "little to go on for “true”"),
        ("t", pl.col("t") - pl.col("old"), "predicts too little on average"),
        ("t", -pl.col("t"), "R² is 0 or less"),
        ("t", pl.col("t") + 9 * (pl.int_range(pl.len()) == 0), "a few very large errors"),
    ],
)
def test_warnings(scored, truth, score, warning, no_charts):
    assert any(warning in one for one in pe.report(scored, truth, {"m": score}).warnings)


def test_one_class_is_drawn_and_warned_of(scored):
    assert "Every row of “new” is “false”" in pe.report(scored, pl.col("new") > 2, "old").warnings[0]


def test_each_threshold_is_stated(scored, words, no_charts):
    metrics = ["recall", "precision", pe.metric("f1", threshold=0.2)]
    text = words(pe.report(scored, "y", "new", metrics=metrics, ci=None))
    assert "For recall and precision, the threshold is 0.5. For F1, the threshold is 0.2." in text


def calibrated(name, lead):
    """The true probability, given a score of the fixture whose classes are `lead` standard deviations apart."""
    return (1 / (1 + 1.5 * (1 / pl.col(name) - 1) ** lead)).alias(name)


def test_a_sound_model_gets_no_warning(scored, no_charts):
    assert pe.report(scored, "y", calibrated("new", 2)).warnings == ()


def test_the_common_class_is_common_by_weight(no_charts):
    frame = pl.DataFrame({"y": [1, 0, 0] * 40, "p": [1, 0, 1] * 40, "w": [8, 1, 1] * 40})
    assert pe.report(frame, "y", "p", sample_weight="w", ci=None).warnings == ()
    assert "guessing “1”, which is right 80.0%" in pe.report(frame, "y", 1 - pl.col("p"), sample_weight="w").warnings[0]


def test_multiclass(words):
    random = np.random.default_rng(0)
    scores = random.dirichlet([1, 1, 1], 200)
    y = [random.choice(list("abc"), p=row) for row in scores]
    frame = pl.DataFrame({"y": y, "p": pl.DataFrame(scores, schema=list("abc")).to_struct()})
    text = words(pe.report(frame, "y", "p"))
    assert f"ROC AUC of “p” is {sk.roc_auc_score(y, scores, multi_class='ovr'):.3f}" in text
    assert "y has 3 classes" in text


def test_long_predictions_are_models_but_not_pairs(scored, words):
    long = scored.unpivot(["old", "new"], index=["y", "g"], variable_name="model")
    text = words(pe.report(long, "y", "value", by=["g", "model"]))
    assert "400 rows · 2 models" in text
    assert f"“new” has the best ROC AUC, {sk.roc_auc_score(scored['y'], scored['new']):.3f}" in text
    assert "Left out: the test of the models" in text


def test_clusters_reach_the_intervals(scored, words, no_charts):
    scored = scored.with_columns(g=pl.int_range(pl.len()) // 10)
    expected = pe.evaluate(scored, "y", "new", metrics="roc_auc", ci=0.9, cluster="g", seed=3).row(0, named=True)
    text = words(pe.report(scored, "y", "new", metrics="roc_auc", ci=0.9, cluster="g", seed=3))
    assert f"90% interval {expected['lower']:.3f} to {expected['upper']:.3f}" in text
    assert "The rows of each “g” count as one unit." in text


def test_too_many_rows_cost_only_the_bootstrap(scored, words, monkeypatch, no_charts):
    monkeypatch.setattr(analysis, "_MOST_WORK", 400 * 300)
    metrics = ["log_loss", SQUARED]
    assert "300 resamples were drawn" in words(pe.report(scored, "y", "new", metrics=metrics))
    report = pe.report(scored, "y", ["old", "new"], metrics=metrics)
    assert "Left out: the intervals of squared." in words(report)
    assert report.tables["metrics"]["lower"].is_null().to_list() == [False, False, True, True]


def test_a_small_memory_limit_changes_no_interval(scored, tmp_path, no_charts):
    limited = {"memory_limit": f"{128 + 32 * pl.thread_pool_size() + 64}MiB", "spill_dir": tmp_path}
    small, free = (pe.report(scored.lazy(), "y", ["old", "new"], **one).tables["metrics"] for one in (limited, {}))
    assert small["lower"].to_list() == pytest.approx(free["lower"].to_list())
    assert (small["lower"].null_count(), list(tmp_path.iterdir())) == (0, [])


def test_the_source_is_read_once(scored, no_charts):
    reads = []

    def source(columns, *_):
        reads.append(columns)
        yield scored.select(columns or scored.columns)

    pe.report(register_io_source(source, schema=scored.schema), "y", ["old", "new"], by="g", time="x", over="t")
    assert len(reads) == 1


def test_the_tables_are_those_of_the_public_functions(scored, no_charts):
    tables = pe.report(scored, "y", ["old", "new"], by="g", sample_weight="old").tables
    rows, weighted = (scored, "y", ["old", "new"]), {"sample_weight": "old"}
    expected = {
        "slices": pe.evaluate(*rows, metrics="roc_auc", by="g", ci=0.95, **weighted),
        "comparison_within_slices": pe.compare(*rows, within="g", **weighted),
        "lift": pe.lift_table(scored, "y", ["new"], **weighted),
        "calibration": pe.curves(*rows, kind="calibration", ci=0.95, **weighted),
    }
    for name, table in expected.items():
        assert_frame_equal(tables[name], table, check_column_order=False)


def test_the_curves_and_bands_are_those_of_the_charts(scored, charted):
    rows = scored.head(80), "y", "new"
    page = charted(pe.report(*rows))
    for found, chart in zip(page, [pe.plot.roc, pe.plot.pr], strict=False):
        alone = [row for data in chart(*rows, ci=0.95).to_dict(validate=False)["datasets"].values() for row in data]
        own, expected = (next(row for row in table if "threshold" in row) for table in (found, alone))
        for name, values in expected.items():
            assert own[name] == values, name


def simpson():
    """Two months, 5% and 55% positive. The challenger knows the month and little else."""
    random, month = np.random.default_rng(0), np.arange(2000) // 1000
    y = random.random(2000) < 0.05 + 0.5 * month
    scores = {"champion": random.normal(y), "challenger": random.normal(0.3 * y) + 9 * month}
    return pl.DataFrame({"y": y, "month": month, **scores})


@pytest.mark.parametrize(("argument", "each", "plural"), [("by", "month", "slices"), ("time", "period", "periods")])
def test_a_pooled_winner_that_loses_everywhere_is_warned_of(argument, each, plural, words, no_charts):
    frame = simpson()
    report = pe.report(frame, "y", ["champion", "challenger"], metrics="roc_auc", **{argument: "month"})
    within = np.mean([sk.roc_auc_score(one["y"], one["champion"]) for one in frame.partition_by("month")])
    assert "“challenger” has the best ROC AUC" in words(report)
    assert f"over the {plural} by {each}, “champion” does better: {within:.3f} against" in words(report)
    assert f"“champion” beats it in 2 of 2 {plural}" in report.warnings[0]
    assert report.tables[f"comparison_within_{plural}"]["upper"].item() < 0


def test_rivals_that_were_not_tested_against_each_other(words, no_charts):
    frame = simpson().with_columns(coin=pl.int_range(2000) % 7)
    options = {"metrics": "roc_auc", "by": "month"}
    report = pe.report(frame, "y", ["coin", "champion", "challenger"], **options)
    assert "“champion” beats it in 2 of 2 slices" in report.warnings[0]


def test_files_read_on_a_cluster_give_the_same_tables(scored, client, tmp_path, no_charts):
    scored.write_parquet(tmp_path / "scored.parquet")
    options = {"metrics": "brier", "time": pl.col("g") // 2, "ci": None}
    far = pe.report(pl.scan_parquet(tmp_path / "scored.parquet"), "y", "new", client=client, **options).tables
    for name, table in pe.report(scored, "y", "new", **options).tables.items():
        assert_frame_equal(far[name], table)


def test_a_model_that_wins_within_slices_too_is_not_warned_of(scored, no_charts):
    assert pe.report(scored, "y", [calibrated("old", 1), calibrated("new", 2)], by="g", time="g").warnings == ()


def test_a_decline_and_a_shift_over_time(words, no_charts):
    random, day = np.random.default_rng(0), np.arange(1500) % 91
    y = random.normal(size=1500)
    frame = pl.DataFrame({"day": day, "y": y, "p": y + random.normal(size=1500) / 2 + 2 * (day >= 60)})
    report = pe.report(frame, "y", "p", time=(pl.date(2024, 1, 1) + pl.duration(days="day")).alias("day"), every="1mo")
    assert "the RMSE of “p” rose from" in words(report)
    assert any("have shifted: from January 2024 to March 2024" in warning for warning in report.warnings)
    expected = pe.drift(frame.filter(pl.col("day") < 31), frame.filter(pl.col("day") >= 60), columns="p")["psi"].item()
    assert report.tables["score_drift"]["psi"].gather([0, 2]).to_list() == pytest.approx([0, expected])
    assert report.tables["levels"]["actual"][2] == pytest.approx(y[day >= 60].mean())


def test_a_planted_weak_slice_is_named_and_noise_is_not(scored, words, no_charts):
    frame = scored.with_columns(
        town=pl.format("t{}", "g"), p=pl.col("t") + pl.col("new") * (1 + 9 * (pl.col("g") == 2))
    )
    report = pe.report(frame, "t", "p", over=cs.string())
    assert frame.filter(pl.sql_expr(report.tables["weak_slices"]["slice"][0]))["g"].unique().to_list() == [2]
    assert "“p” does worst where town = “t2”" in words(report)
    assert "found no slice in which “new” is clearly weak" in words(pe.report(frame, "y", "new", over="town"))


def test_rare_positives_are_not_judged_at_one_half(scored, words, no_charts):
    frame = scored.with_columns(y=pl.col("y") & (pl.col("g") == 0), new=pl.col("new") / 4)
    report, cut = pe.report(frame, "y", "new", ci=None), float(f"{frame['y'].mean():.2g}")
    values = dict(report.tables["metrics"]["metric", "value"].rows())
    assert f"at least {cut}, the share of positives" in words(report)
    assert (values["recall"], "accuracy" in values) == (sk.recall_score(frame["y"], frame["new"] >= cut), False)
    assert "the threshold is 0.5" in words(pe.report(frame, "y", "new", threshold=0.5, ci=None))


def test_counts_get_their_own_metrics_and_negative_predictions_a_warning(scored, no_charts):
    report = pe.report(scored, "g", {"m": pl.col("g") + pl.col("new")}, ci=None)
    assert report.tables["metrics"]["metric"].to_list()[-3:] == ["bias", "wape", "poisson_deviance"]
    below = scored.filter(pl.col("g") + pl.col("x") < 0).height
    assert f"less than 0 in {below} rows" in pe.report(scored, "g", {"m": pl.col("g") + pl.col("x")}).warnings[-1]


def test_ranked_lists(scored, words):
    frame = scored.with_columns(user=pl.int_range(400) // 20, old=pl.when(pl.col("g") > 0).then("old"))
    report = pe.report(frame, "y", ["old", "new"], query="user", missing="drop", by=(pl.col("user") < 9).alias("early"))
    lists = frame.partition_by("user")
    expected = np.mean([sk.ndcg_score([one["y"].cast(int)], [one["new"]], k=10) for one in lists])
    assert report.tables["cutoffs"].filter(k=10, model="new")["value"].item() == pytest.approx(expected)
    assert f"{expected:.3f} (95% interval" in words(report)
    assert ("20 ranked lists" in words(report), report.warnings) == (True, ())


@pytest.mark.parametrize("is_long", [False, True])
def test_the_cutoffs_end_at_the_longest_list(scored, no_charts, is_long):
    # Each list has 8 rows, of which the models score 7 and 4.
    place = pl.int_range(400) % 8
    rows = scored.select(
        "y", user=pl.int_range(400) // 8, old=pl.when(place < 7).then("old"), new=pl.when(place < 4).then("new")
    )
    options = {"y_score": ["new", "old"]}
    if is_long:
        rows = rows.unpivot(["new", "old"], index=["y", "user"], variable_name="model")
        options = {"y_score": "value", "by": "model"}
    report = pe.report(rows, "y", query="user", missing="drop", **options)
    assert set(report.tables["cutoffs"]["k"]) == {1, 2, 3, 5, 7}


def test_classes_and_their_commonest_confusion(words, no_charts):
    y = np.arange(800) % 40
    called = np.where((y == 7) | (np.arange(800) == 0), 9, y)
    report = pe.report(pl.DataFrame({"y": y, "p": np.eye(40)[called] * 0.6 + 0.01}), "y", "p")
    assert "the class “7” clearly less often than others: its recall there is 0.000." in words(report)
    assert "Its commonest error on these rows is to take “7” for “9”." in words(report)
    assert report.tables["confused_pairs"].drop("model").rows() == [("7", "9", 20, 1), ("0", "9", 1, 0.05)]
    assert report.tables["classes"]["f1"].to_list() == pytest.approx(sk.f1_score(y, called, average=None))


@pytest.mark.parametrize(
    ("truth", "scores", "metrics"),
    [
        ("tags", "called", None),
        ("tags", {"m": {0: "old", 1: "new", 2: "x", 3: "t"}}, None),
        ("t", {"m": {0.1: "low", 0.9: "high"}}, ["pinball"]),
        ("t", {"a": {"lower": "low", "upper": "high"}, "b": {"lower": "low", "upper": "t"}}, ["interval_width"]),
        ("t", ["x", "low"], ["bias", pe.metric("mase", scale="old")]),
        (
            "y",
            ["old", "new"],
            [pe.metric("recall", top=0.1), pe.metric("expected_cost", cost_fp=1, cost_fn="g", threshold=0.3)],
        ),
    ],
)
def test_other_kinds_of_truth_prediction_and_metric(truth, scores, metrics, scored):
    frame = scored.head(100).with_columns(low=pl.col("t") - pl.col("old"), high=pl.col("t") + pl.col("new"))
    frame = frame.with_columns(tags=pl.concat_list("g", 1).list.unique(), called=pl.concat_list(pl.col("g") // 2))
    found = pe.report(frame, truth, scores, metrics=metrics, by=pl.col("x") > 0, time="x").tables["metrics"]
    options = {"metrics": found["metric"].unique(maintain_order=True), "average": "macro"}
    expected = pe.evaluate(frame, truth, scores, **({"metrics": metrics} if metrics else options))
    assert found.sort("model", "metric")["value"].to_list() == pytest.approx(
        expected.sort("model", "metric")["value"].to_list()
    )


@pytest.mark.parametrize("by", [None, "g", pl.col("g").alias("model")])
def test_no_rows(scored, by):
    assert pe.report(scored.clear(), "y", "new", by=by).warnings == ("There are no rows to judge.",)


def loss(y_true, y_pred, power):
    return (y_true.cast(pl.Float64) - y_pred).abs().pow(power).mean()


SQUARED = pe.metric(partial(loss, power=2), name="squared", higher_is_better=False)


@pytest.mark.parametrize("beside", [[], ["f1"]])
def test_an_undeclared_metric_sees_scores_in_every_section(beside, scored, words, no_charts):
    rows = scored.head(100)
    text = words(pe.report(rows, "y", ["old", "new"], metrics=[SQUARED, *beside], by=pl.col("g") > 0))
    old, new = (sk.brier_score_loss(rows["y"], rows[name]) for name in ("old", "new"))
    assert f"“new” has the best squared, {new:.3f}" in text
    assert f"new all rows {new - old:.3f}" in text
    assert f"false 25 {sk.brier_score_loss(*rows.filter(g=0).select('y', 'old')):.3f}" in text
    assert "For squared, the scores are taken as they are." in text
    assert (f"{sk.f1_score(rows['y'], rows['new'] >= 0.5):.3f}" in text) == bool(beside)


def test_a_threshold_that_misses_an_undeclared_metric_is_warned_of(scored, words, no_charts):
    with pytest.warns(UserWarning, match="takes="):
        report = pe.report(scored, "y", "new", metrics=[SQUARED, "f1"], threshold=0.3, ci=None)
    assert "For squared, the scores are taken as they are. For F1, the threshold is 0.3." in words(report)


def test_the_confusion_matrix_is_at_the_metrics_own_threshold(scored, words, charted):
    metrics = [pe.metric("recall", threshold=0.2), pe.metric("roc_auc", max_fpr=0.1)]
    report = pe.report(scored, "y", "new", metrics=metrics, ci=None)
    expected = sk.confusion_matrix(scored["y"], scored["new"] >= 0.2).tolist()
    assert [row["count"] for row in charted(report)[-2]] == expected
    assert "For ROC AUC, max_fpr=0.1 was set, which does not reach the charts." in words(report)


@pytest.mark.parametrize("is_long", [False, True])
def test_fifty_models_are_all_tabled_and_the_best_are_drawn(is_long, scored, words, charted):
    models = {f"m{at}": pl.col("t") + 50 - at for at in range(50)}
    rows = scored.head(20).select("t", g=pl.col("g") % 2, **models)
    given = (
        (rows.unpivot(index=["t", "g"], variable_name="model"), "t", "value") if is_long else (rows, "t", list(models))
    )
    report = pe.report(*given, by=["g", "model"][: 1 + is_long], metrics="mae", ci=None)
    text = words(report)
    assert "m49 1.000 m48 2.000" in text
    assert "m0 50.00" in text
    assert "show the 12 best of 50 models by MAE" in text
    assert (text.count(" m38 "), text.count(" m37 ")) == (2, 1)
    assert {round(row["residual"][0]) for row in charted(report)[0] if "count" in row and "residual" in row} == set(
        range(-12, 0)
    )


@pytest.mark.parametrize(
    ("scores", "note"),
    [
        (
            {"m": {False: 0.9 - pl.col("new") * 0.9, True: pl.col("new") * 0.9, "other": pl.lit(0)}},
            'log loss and the calibration chart, since the class scores of "m" sum to 0.9 in a row',
        ),
        ({"m": {False: -pl.col("g"), True: "new", "other": "old"}}, '"m" has scores outside 0 to 1, such as -3'),
        (
            {"a": "new", "b": "g"},
            'log loss, Brier score and the calibration chart, since "b" has scores outside 0 to 1',
        ),
        ("g", "Left out: the confusion matrix."),
        ({"a": "new", "b": pl.col("old") > 0.5}, 'since the predictions of "b" are labels'),
        (pl.col("old") > 0.5, "ROC AUC, log loss, Brier score and the curves, since the predictions are labels"),
    ],
)
def test_nothing_is_left_out_without_a_note(scores, note, scored, words, no_charts):
    assert note in words(pe.report(scored, "y", scores, ci=None))


@pytest.mark.parametrize("labels", [(0, 1), ("ok", "bad")])
def test_scores_for_two_classes_are_a_binary_problem(scored, labels, no_charts):
    rows = scored.with_columns(pl.col("y").replace_strict([False, True], labels))
    options = {"pos_label": labels[1], "ci": None}
    expected = pe.report(rows, "y", {"m": "new"}, **options).tables["metrics"]
    pair = dict(zip(labels, [1 - pl.col("new"), pl.col("new")], strict=True))
    assert_frame_equal(pe.report(rows, "y", {"m": pair}, **options).tables["metrics"], expected)
    logits = {label: score.log() + 9 * pl.col("x") for label, score in pair.items()}
    assert pe.report(rows, "y", {"m": logits}, **options).tables["metrics"]["value"][0] == expected["value"][0]


def test_a_random_query_is_drawn_once(scored, words):
    drawn = []

    def sample(rows):
        drawn.append(rows.sample(300))
        return drawn[-1]

    text = words(pe.report(scored.lazy().map_batches(sample, projection_pushdown=False), "t", "x", by="g", ci=None))
    (rows,) = drawn
    assert f"RMSE of “x” is {sk.root_mean_squared_error(rows['t'], rows['x']):.3f}" in text


def test_pandas_categories_as_labels_and_slices(words, charted):
    grades = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"y": ["low", "mid", "high"] * 4, "p": ["low", "high", "high"] * 4, "age": range(12)})
    frame = frame.astype({"y": grades, "p": "category"}).assign(age=pd.cut(frame["age"], [-1, 1, 11]))
    report = pe.report(frame, "y", "p", by="age", ci=None)
    assert "(-1, 1] 2 0.500" in words(report)
    assert [row["count"] for row in charted(report)[-1]] == [[4, 0, 0], [0, 0, 4], [0, 0, 4]]


def test_options_that_cannot_take_effect(scored):
    with pytest.raises(UserWarning, match="report: seed= has no effect"):
        pe.report(scored, "y", "new", ci=None, seed=1)
    with pytest.raises(pe.InputError, match="scores ranked lists"):
        pe.report(scored, "y", "new", metrics="ndcg")
    with pytest.raises(pe.InputError, match="every= is the length of the periods of time="):
        pe.report(scored, "y", "new", every="1mo")


def test_a_time_column_whose_name_looks_like_a_pattern(scored, no_charts):
    tables = pe.report(scored.rename({"g": "^g$"}), "t", "x", time="^g$", ci=None).tables
    assert_frame_equal(
        tables["periods"].rename({"^g$": "g"}), pe.report(scored, "t", "x", time="g", ci=None).tables["periods"]
    )


@pytest.mark.parametrize("argument", ["time", "cluster", "over"])
def test_a_column_without_a_name_reads_like_any_other(scored, words, no_charts, argument):
    frame = scored.with_columns(g=pl.int_range(400) % 40)
    named, nameless = (
        words(pe.report(frame.rename({"g": name}), "y", "new", **{argument: name})) for name in ("REGION", "")
    )
    assert "REGION" in named
    assert nameless.split() == named.replace("REGION", "").split()


def test_months_are_named_though_their_column_looks_like_a_pattern(scored, words, no_charts):
    frame = scored.with_columns(pl.date(2024, pl.col("g") + 1, 1).alias("^day$"))
    assert "April 2024 100" in words(pe.report(frame, "t", "x", time="^day$", every="1mo", ci=None))


def test_the_legend_has_the_calibration_error_of_the_bins_drawn(scored):
    rare = scored.with_columns(y=pl.col("y") & (pl.col("g") == 0))
    report = pe.report(rare, "y", "new", metrics="calibration_error")
    # Rare positives get balanced bins, where the metric's own are ten equal ranges.
    bins = pe.curves(rare, "y", "new", kind="calibration", strategy="balanced")
    assert report.tables["calibration"]["count"].equals(bins["count"])
    error = np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["count"])
    assert f'"{error:.3f}\\u2002new"' in report.to_html()
