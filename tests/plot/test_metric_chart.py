import datetime as dt

import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe


def test_dots_lie_within_their_bars(scored, draw):
    table = pe.evaluate(scored.lazy(), "y", ["old", "new"], metrics="roc_auc", by="w", ci=0.95)
    drawing = draw(pe.plot.metrics(table))
    (dots,), (bars,) = drawing.marks("symbol"), drawing.marks("rule")
    assert len({dot["y"] for dot in dots}) == 6
    assert all(bar["x"] < dot["x"] < bar["x2"] and bar["y"] == dot["y"] for dot, bar in zip(dots, bars, strict=True))


def test_a_comparison_shows_differences_in_the_models_own_colour(scored, draw, data):
    table = pe.compare(scored, "y", ["new", "old"])
    chart = pe.plot.metrics(table)
    assert data(chart, "lane")["value"].item() == pytest.approx(table["difference"].item(), rel=1e-5)
    assert (
        draw(chart).marks("symbol")[0][0]["fill"]
        == draw(pe.plot.roc(scored, "y", ["new", "old"])).lines()[1][0]["stroke"]
    )


def test_awkward_names_nulls_and_undefined_values(awkward, draw):
    table = pl.DataFrame({f"{awkward} ": [awkward, None], "model": awkward, "metric": awkward, "value": [1.0, None]})
    drawing = draw(pe.plot.metrics(table))
    assert drawing.texts.count(awkward) == 4
    assert {"null", "undefined"} <= set(drawing.texts)
    assert len(drawing.marks("symbol")[0]) == 1


def test_many_slices_are_cut_short_and_none_are_said_to_be_none(scored, draw):
    table = pe.evaluate(scored, "y", "new", metrics="roc_auc", by="g")
    assert "The first 30 of 40 slices" in draw(pe.plot.metrics(table)).texts
    assert "No rows" in draw(pe.plot.metrics(table.clear())).texts


def test_another_table_is_refused(scored):
    with pytest.raises(pe.InputError, match="expected a result of evaluate"):
        pe.plot.metrics(scored)


def test_ordered_slices_are_lines(draw):
    table = pl.DataFrame({"horizon": [3, 1, 2], "model": "m", "metric": "mae", "value": [3.0, 1.0, None]})
    assert [point["defined"] for point in draw(pe.plot.metrics(table)).lines()[0]] == [True, False, True]
    steps = table.rename({"horizon": "step"})
    assert [len(draw(pe.plot.metrics(steps, along=along)).lines()) for along in (None, "step")] == [0, 1]
    with pytest.raises(pe.InputError, match="hold numbers, times or an Enum"):
        pe.plot.metrics(steps.cast({"step": pl.String}), along="step")


def test_each_month_in_time_order_with_its_band(scored, draw, data):
    frame = scored.head(600).with_columns(day=pl.date(2023, 12, 1) + pl.duration(days=2 * pl.col("g")))
    chart = pe.plot.over_time(frame.lazy(), "y", ["old", "new"], time="day", every="1mo", metrics="roc_auc", ci=0.9)
    points = data(chart, "name").filter(model="new")
    months = frame.sort("day").with_columns(pl.col("day").dt.month()).partition_by("day")
    assert points["name"].to_list() == ["2023-12-01", "2024-01-01", "2024-02-01"]
    assert points["value"].to_list() == pytest.approx([sk.roc_auc_score(one["y"], one["new"]) for one in months], 1e-5)
    drawing = draw(chart)
    assert [[point["x"] for point in line] for line in drawing.lines()] == [pytest.approx([8, 280, 552])] * 2
    assert len(drawing.marks("area")) == 2


def test_an_enums_own_order_and_awkward_names(awkward, draw):
    times = pl.Series(awkward, ["a", awkward, "z"], pl.Enum(["z", awkward, "a"]))
    drawing = draw(pe.plot.over_time(times.to_frame().with_columns(y=1, p=2), "y", "p", time=awkward, metrics="mae"))
    assert drawing.texts[:4] == ["z", awkward, "a", awkward]


def test_very_many_periods_are_thinned_and_none_are_said_to_be_none(scored, draw):
    frame = scored.with_columns(t=pl.datetime(2024, 1, 1) + pl.duration(hours=pl.int_range(pl.len())))
    options = {"time": "t", "every": dt.timedelta(hours=1), "metrics": "brier"}
    chart = pe.plot.over_time(frame, "y", ["old", "new"], **options)
    assert chart.title.subtitle == ["An even selection of 750 of 8,000 points"]
    assert len(chart.to_json(validate=False)) < 500_000
    assert "No rows" in draw(pe.plot.over_time(frame.clear(), "y", "new", **options)).texts


def test_slices_are_refused(scored):
    with pytest.raises(pe.InputError, match='takes only a column called "model"'):
        pe.plot.over_time(scored, "y", "new", time="g", by="w", metrics="brier")


def test_a_leaderboard_has_a_bar_over_each_models_possible_ranks(data, draw, awkward):
    board = pl.DataFrame(
        {
            "rank": [1, 2, 3, None],
            "model": ["a", awkward, "c", "undefined"],
            "value": [0.9, 0.8, 0.5, None],
            "lower": [0.85, 0.7, None, None],
            "upper": [0.95, 0.9, None, None],
            "best_rank": [1, 1, 3, None],
            "worst_rank": [2, 2, 3, None],
        }
    )
    chart = pe.plot.leaderboard(board.insert_column(0, pl.Series(awkward + " ", ["x"] * 4)), metric="roc_auc")
    draw(chart)
    assert data(chart, "standing")["start", "end", "text", "standing"].rows() == [
        *[(0.6, 2.4, "1 to 2", "Could be the best")] * 2,
        (2.6, 3.4, "3", "Clearly beaten"),
    ]
    draw(pe.plot.leaderboard(board.clear()))
    draw(pe.plot.leaderboard(board.tail(1)))
    with pytest.raises(pe.InputError, match="expected a result of leaderboard"):
        pe.plot.leaderboard(board.drop("best_rank"))
    with pytest.raises(pe.InputError, match="twice"):
        pe.plot.leaderboard(pl.concat([board, board]))


def test_weeks_have_their_ticks_on_their_mondays(draw):
    rows = pl.select(day=pl.date(2024, 1, 3) + pl.duration(days=pl.int_range(24)), y=pl.int_range(24), p=1)
    texts = draw(pe.plot.over_time(rows, "y", "p", time="day", every="1w", metrics="mae")).texts
    assert [text for text in texts if text.startswith("Jan")] == ["Jan 01", "Jan 08", "Jan 15", "Jan 22"]
