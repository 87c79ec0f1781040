"""Dates and times in text. Only forms that start with the year are read, since 01/02/2024 is ambiguous."""

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import streamed

_DAY = r"^(?<year>\d{4})[-/](?<month>\d\d?)(?:[-/](?<day>\d\d?)"
_CLOCK = r"(?<minute>\d\d?:\d\d)(?<second>:\d\d(?:\.\d+)?)?"
_OFFSET = r"(?<zone>Z|UTC|(?<hours>[-+]\d\d):?(?<minutes>\d\d)?)"
_PARTS = rf"{_DAY}(?:[T ]{_CLOCK} ?{_OFFSET}?)?)?$"
LIKE_A_TIME = r"^\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:|$)"
_ADVICE = "Write it as 2024-03-01 or 2024-03-01T14:30:00, and leave missing ones empty."


def as_times(rows: pl.LazyFrame, text: pl.Expr, subject: str, zone: str | None = None) -> pl.Expr:
    """The text as Dates, or as Datetimes if any has a time of day. `subject` names the column in messages.

    Times with an offset become UTC. Those without are the clock times of `zone`, if one is given.
    """
    part = text.str.extract_groups(_PARTS).struct.field
    day = [part("year"), part("month"), part("day").fill_null("1")]
    clock = pl.concat_str(part("minute").fill_null("00:00"), part("second").fill_null(":00"))
    time = pl.concat_str(pl.concat_str(day, separator="-"), clock, separator=" ")
    time = time.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    has_offset = part("zone").is_not_null()
    survey = rows.select(
        unread=pl.when(time.is_null()).then(text).min(),
        has_clock=part("minute").is_not_null().any(),
        with_offset=pl.when(has_offset).then(text).min(),
        without_offset=pl.when(~has_offset).then(text).min(),
    )
    unread, has_clock, with_offset, without_offset = streamed(survey).row(0)
    if unread is not None:
        raise InputError(f"{subject} holds {show(unread)}, which is no date or time. {_ADVICE}")
    if with_offset is not None and without_offset is not None:
        raise InputError(
            f"{subject} holds {show(with_offset)} and {show(without_offset)}. Give every time an offset, or none."
        )
    if with_offset is not None:
        sign = pl.when(part("hours").str.starts_with("-")).then(-1).otherwise(1)
        hours, minutes = (part(name).cast(pl.Int32).fill_null(0) for name in ("hours", "minutes"))
        time = (time - pl.duration(hours=hours, minutes=sign * minutes)).dt.replace_time_zone("UTC")
    elif zone is not None:
        time = time.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        skipped = streamed(rows.select(pl.when(time.is_null()).then(text).min())).item()
        if skipped is not None:
            raise InputError(
                f"{subject} holds {show(skipped)}, which the clocks skipped in {zone}, the other side's time zone. "
                "Give every time its offset, such as Z for UTC."
            )
    elif not has_clock:
        time = time.dt.date()
    return time.alias(text.meta.output_name())
