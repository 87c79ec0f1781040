from datetime import date, datetime, timedelta

import polars as pl
import pytest

import plframe_eval as pe


def pieces(data, chart):
    return data(chart, "role").sort("split", "start")


def test_each_row_of_a_small_frame(data):
    found = pieces(data, pe.plot.folds(pl.DataFrame({"fold": [0, 0, 1, 0]}), "fold")).filter(split=1)
    assert found.select("role", "start", "end").rows() == [("train", 0, 2), ("test", 2, 3), ("train", 3, 4)]


def test_periods_and_their_gap_have_sharp_edges_whatever_the_row_order(data, draw):
    days = pl.DataFrame({"day": pl.date_range(date(2020, 1, 1), date(2020, 3, 31), eager=True).shuffle(0)})
    chart = pe.plot.folds(days.lazy(), pe.forward_splits("day", every="1mo", gap="7d"), time="day")
    found = pieces(data, chart).filter(split=0)
    starts = [date(1970, 1, 1) + timedelta(milliseconds=start) for start in found["start"]]
    assert found["role"].to_list() == ["train", "unused", "test", "unused"]
    assert starts == [date(2020, 1, 1), date(2020, 1, 25), date(2020, 2, 1), date(2020, 3, 1)]
    assert all(bar["width"] > 0 for bar in draw(chart).marks("rect")[0])


def test_shuffled_folds_share_each_stretch_in_proportion(scored, data):
    found = pieces(data, pe.plot.folds(scored, pe.kfold(4)))
    area = (pl.col("end") - pl.col("start")) * (pl.col("bottom") - pl.col("top"))
    assert found.select(area.filter(pl.col("role") == "test").sum() / area.sum()).item() == pytest.approx(
        0.25, abs=0.005
    )


def test_many_splits_are_sampled_and_stay_small(scored):
    chart = pe.plot.folds(scored, pe.bootstrap_splits(50))
    assert chart.title.subtitle == ["30 of 50 splits"]
    assert len(chart.to_json()) < 500_000


def test_an_awkward_time_with_a_zone(awkward, draw):
    times = pl.Series([datetime(2020, 1, 1, hour) for hour in range(4)]).dt.replace_time_zone("Asia/Tokyo")
    texts = draw(pe.plot.folds(times.to_frame(awkward), pe.kfold(2), time=awkward)).texts
    assert {awkward, "02 AM"} <= set(texts)


def test_a_missing_time_is_refused():
    with pytest.raises(pe.InputError, match="1 null"):
        pe.plot.folds(pl.DataFrame({"t": [1, None], "fold": [0, 1]}), "fold", time="t")


def test_a_draw_that_leaves_nothing_out(data):
    found = pieces(data, pe.plot.folds(pl.DataFrame({"g": [0, 1, 2]}), pe.bootstrap_splits(20, group="g")))
    assert found.filter(role="test")["split"].n_unique() < found["split"].n_unique() == 20


@pytest.mark.parametrize(
    "scheme", [pe.forward_splits("day", n_splits=3), pe.purged_splits("day", n_groups=4, n_test=1)]
)
def test_a_scheme_in_time_is_drawn_along_its_own_time(scheme):
    unsorted = pl.DataFrame({"day": range(40, 0, -1)})
    assert pe.plot.folds(unsorted, scheme).to_dict() == pe.plot.folds(unsorted, scheme, time="day").to_dict()
