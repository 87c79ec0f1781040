"""The commands. Each reads the files that its flags name, makes one library call and prints the result.

A command takes `args`, the parsed flags, and returns the exit status. It says which columns it needs with a `Wanted`,
and `scan_files` gives it those columns of all the files as one lazy query.
"""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import polars as pl
import polars.selectors as cs

from plframe_eval.cli.flags import value_of
from plframe_eval.cli.printing import print_table, write_out
from plframe_eval.cli.reading.files import find_files, holds_text, scan_files
from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.row_filter import RowFilter
from plframe_eval.cli.reading.text_files import TextOptions
from plframe_eval.cli.reading.text_values import tidied
from plframe_eval.diagnosis.drifting.drift import drift
from plframe_eval.diagnosis.gate import gate
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.errors import InputError, listing, show, warn, warn_unused
from plframe_eval.evaluation.comparing.compare import compare
from plframe_eval.evaluation.comparing.leaderboard import leaderboard
from plframe_eval.evaluation.evaluate import evaluate
from plframe_eval.evaluation.problem import choose
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.spans import Span, require_fitting_span, require_span
from plframe_eval.metrics.catalogue import metric
from plframe_eval.metrics.declaration import LIMITS, Metric, shared_options
from plframe_eval.runtime.interruption import unwinding_on_termination
from plframe_eval.splits.arguments import named
from plframe_eval.splits.periods import period_start
from plframe_eval.splits.times import checked_times

# The exit statuses of a gate that does not pass, and of drift that is past its limit.
_FAILED = 3
_UNDECIDED = 4
_ALARM = 3
# The flags whose values go to the library as they are, under the same names.
_PASSED_ON = {
    *("by", "cluster", "query", "within", "time", "over", "sample_weight", "missing", "memory_limit", "spill_dir"),
    *("ci", "seed", "adjust", "margin", "looks", "n_bins", "title"),
    *("on", "baseline", "pairs", "within_weight", "every", "false_alarms"),
}


def run_metrics(args: Namespace) -> int:
    """Print the table of `evaluate`."""
    with _scored_rows(args) as rows:
        table = evaluate(rows, args.target, args.score, **_table_options(args, rows))
        print_table(table.collect(), args.format)
    return 0


def run_compare(args: Namespace) -> int:
    """Print the table of `compare`. With a margin, print that of `gate`, whose worst verdict decides the status."""
    _require_models(args)
    if args.margin is not None and args.pairs == "all":
        raise InputError(
            "--margin judges each model against the baseline, so it cannot test all pairs. Pass one of them."
        )
    with _scored_rows(args) as rows:
        options = _table_options(args, rows, most=1)
        options["metric"] = options.pop("metrics")
        table = (compare if args.margin is None else gate)(rows, args.target, args.score, **options).collect()
    print_table(table, args.format)
    if args.margin is None or set(table["verdict"]) == {"pass"}:
        return 0
    return _FAILED if "fail" in table["verdict"] else _UNDECIDED


def run_leaderboard(args: Namespace) -> int:
    """Print the table of `leaderboard`."""
    _require_models(args)
    if len(args.metric) > 1:
        raise InputError("a leaderboard ranks by one metric. Pass --metric once.")
    with _scored_rows(args) as rows:
        options = _table_options(args, rows, most=1)
        (options["metric"],) = options.pop("metrics")
        table = leaderboard(rows, args.target, args.score, **options).collect()
    print_table(table, args.format)
    return 0


def run_drift(args: Namespace) -> int:
    """Print the table of `drift`, which with `--alarm` decides the status. Text is read as the other side's types."""
    times = [args.time] if args.time else []
    weights = [args.sample_weight] if args.sample_weight else []
    types = _text_types(args, args.column)
    files = {"reference": args.reference, "current": args.files}
    sheets = {"reference": args.reference_sheet, "current": args.sheet}
    text_sides = [side for side in files if holds_text(files[side])]
    rows = {}
    with ExitStack() as stack:
        # The side that is read first settles the types: the one with types of its own, or else the reference.
        for side in sorted(files, key=lambda side: side in text_sides):
            wanted = Wanted(None, [], weights, args.within, args.column, times, types)
            if side == "current":
                wanted = replace(wanted, keys=[*args.by, *args.within], optional=times, needs_rows=not args.alarm)
            rows[side] = stack.enter_context(_scanned(args, files[side], wanted, sheets[side]))
            if text_sides and side not in text_sides:
                # Levels must be spelled as those of the text file will be.
                levels = cs.by_name(args.column) & (cs.string(include_categorical=True) | cs.enum())
                rows[side] = rows[side].with_columns(tidied(levels.cast(pl.String)))
            types = {name: dtype for name, dtype in rows[side].collect_schema().items() if dtype != pl.Null} | types
        if args.time:
            rows["current"] = _with_known_time(
                rows["current"], args.time, rows["reference"].collect_schema()[args.time]
            )
        table = drift(rows["reference"], rows["current"], columns=args.column, **_passed_on(args)).lazy().collect()
    print_table(table, args.format)
    return _ALARM if args.alarm and table["alarm"].any() else 0


def run_report(args: Namespace) -> int:
    """Write the page of `report`, and print its path."""
    from plframe_eval.reporting.score_report import report  # Only this command pays for loading Altair.

    if os.path.exists(args.output) and any(path.samefile(args.output) for path in find_files(args.files)):
        raise InputError(f"the report would overwrite {show(args.output)}, which it reads. Pass another name to -o.")
    with _scored_rows(args) as rows:
        options = _named_metrics(args, rows) | _passed_on(args)
        page = report(rows, args.target, args.score, task=args.task, sections=args.section, **options)
    with unwinding_on_termination():
        page.save(args.output)
    write_out(f"{args.output}\n")
    return 0


COMMANDS = {
    "metrics": run_metrics,
    "compare": run_compare,
    "leaderboard": run_leaderboard,
    "drift": run_drift,
    "report": run_report,
}


def _with_known_time(current: pl.LazyFrame, time: str, dtype: pl.DataType) -> pl.LazyFrame:
    """The current rows, less their time if none has one: they are then one period. `dtype` is the reference's."""
    n_times, n_rows = current.select(times=as_expr(time).count(), rows=pl.len()).collect().row(0)
    if not n_rows:
        # A day without rows must print the same columns as any other.
        return current.with_columns(as_expr(time).cast(dtype, strict=False))
    return current if n_times else current.drop(cs.by_name(time))


def _require_models(args: Namespace) -> None:
    """Refuse a comparison of one model, before any file is read."""
    if len(args.score) < 2 and not args.on:
        raise InputError(
            "there is only one model. Pass --score for the baseline, and again for each other model. If each model has "
            "rows of its own, pass --model with the column of their names, and --on with what each row predicts."
        )


@contextmanager
def _scored_rows(args: Namespace) -> Iterator[pl.LazyFrame]:
    """The files' target and scores, and every other column that a flag or a metric's option names."""
    numbers = [args.sample_weight] if args.sample_weight else []
    numbers += [str(column) for text in args.metric for column in _metric(text).columns.values()]
    models = [args.model] if args.model else []
    keys = [*models, *args.by, *args.on, *args.cluster, *args.query, *args.within]
    scores = [*args.score, *_stand_ins(args).values()]
    times = [args.time] if args.time else []
    wanted = Wanted(args.target, scores, numbers, keys, args.over, times, _text_types(args, args.over))
    has_worded_results = args.target is None and args.pos_label is not None
    with _scanned(args, args.files, replace(wanted, has_worded_results=has_worded_results), args.sheet) as rows:
        worded = [name for name in scores if has_worded_results and is_text(rows.collect_schema()[name])]
        if worded:
            rows = _as_passes(rows, worded, args.pos_label)
            # The label has done its work, and the metrics get Booleans.
            args.pos_label = None
        if args.command != "report" and args.missing == "drop" and args.time and args.every is not None:
            # Their slice would have no rows left to score, and keep a gate undecided for ever.
            rows = rows.filter(_period(rows, args.time, args.every).is_not_null())
        yield rows


def _as_passes(rows: pl.LazyFrame, results: Sequence[str], pos_label: str) -> pl.LazyFrame:
    """The rows with these columns of two words, such as yes and no, as whether each result is `pos_label`."""
    texts = [as_expr(name).cast(pl.String) for name in dict.fromkeys(results)]
    words = streamed(pl.concat(rows.select(word=text) for text in texts).drop_nulls().unique().sort("word"))["word"]
    if len(words) > 2 or pos_label not in words:
        raise InputError(
            f"--pos-label {show(pos_label)} must be one of the results' two words, but they hold {listing(words)}. "
            "Spell each kind of result in one way, and leave missing ones empty."
        )
    return rows.with_columns(text == pos_label for text in texts)


def _scanned(
    args: Namespace, files: Sequence[str], wanted: Wanted, sheets: Sequence[str]
) -> AbstractContextManager[pl.LazyFrame]:
    """The wanted columns of these files, read as the flags say."""
    Budget.of(args.memory_limit)  # A bad limit is refused before any file is read.
    options = TextOptions(
        args.separator, args.decimal_comma, args.skip_rows, args.encoding, args.empty_rows, tuple(sheets)
    )
    return scan_files(files, wanted, options, RowFilter(args.where), args.spill_dir)


def _text_types(args: Namespace, features: Sequence[str]) -> dict[str, pl.DataType]:
    """The types that `--text` asks for. It applies only to `features`."""
    warn_unused("on a column that is not watched or searched", text=not set(args.text) <= set(features))
    return {name: pl.String() for name in args.text if name in features}


def _passed_on(args: Namespace) -> dict[str, Any]:
    """The library's arguments that are plain flags. One that was not given is left to the library's default."""
    options = {name: value for name, value in vars(args).items() if name in _PASSED_ON and value not in (None, [])}
    if args.model:
        options["by"] = [as_expr(args.model).alias("model"), *(name for name in args.by if name != args.model)]
    if args.proxy:
        options["proxy"] = _stand_ins(args)
    return options


def _table_options(args: Namespace, rows: pl.LazyFrame, *, most: int | None = None) -> dict[str, Any]:
    """The arguments for a table of metrics, comparisons or ranks. With `--every`, each period is a slice."""
    options = _chosen_metrics(args, rows, most=most) | _passed_on(args)
    if (every := options.pop("every", None)) is None:
        return options
    if (time := options.get("time")) is None:
        raise InputError("--every is the length of a period of --time. Pass --time with the column of times.")
    if time in args.by:
        raise InputError(f"--every slices by the periods of {show(time)} already. Leave out --by {show(time)}.")
    period = _period(rows, time, every)
    has_intervals = args.command != "metrics" or args.ci is not None
    if not (has_intervals and _has_several_times(rows, time, period)):
        del options["time"]
    return options | {"by": [*options.get("by", []), period.alias(time)]}


def _has_several_times(rows: pl.LazyFrame, time: str, period: pl.Expr) -> bool:
    """Whether any period holds more than one time. If none does, an interval has no movement in time to allow for."""
    times = as_expr(time)
    periods = rows.group_by(period.alias("start")).agg(varies=times.min() != times.max())
    return bool(streamed(periods)["varies"].any())


def _period(rows: pl.LazyFrame, time: str, every: Span) -> pl.Expr:
    """The start of each row's period, which is null for a row without a time."""
    dtype = rows.collect_schema()[time]
    require_span("every", every, zero=False)
    require_fitting_span("every", every, checked_times("time", named(pl.Series(dtype=dtype), time)))
    times = as_expr(time)
    return period_start(pl.when(times.is_finite()).then(times) if dtype.is_float() else times, dtype, every)


def _stand_ins(args: Namespace) -> dict[str, str]:
    """Each scarce column's stand-in, from the flags `--proxy SCARCE=STAND_IN`."""
    stand_ins = {}
    for text in args.proxy:
        # A column's name may hold "=" too.
        named = [name for name in (args.target, *args.score) if name is not None and text.startswith(f"{name}=")]
        scarce = max(named, key=len, default=None)
        if scarce is None or scarce in stand_ins:
            raise InputError(
                f"--proxy takes the target or a score, once, with its stand-in, as in "
                f"{args.target or args.score[0]}=judge; got {show(text)}."
            )
        stand_ins[scarce] = text.removeprefix(f"{scarce}=")
    return stand_ins


def _named_metrics(args: Namespace, rows: pl.LazyFrame) -> dict[str, Any]:
    """The arguments `metrics`, `threshold` and `pos_label` as the flags give them, with labels of the target's type."""
    has_words = args.target is not None and is_text(rows.collect_schema()[args.target])
    return {
        "metrics": [_metric(text, has_words) for text in args.metric] or None,
        "threshold": args.threshold,
        "pos_label": args.pos_label if has_words or args.pos_label is None else value_of(args.pos_label),
    }


def _chosen_metrics(args: Namespace, rows: pl.LazyFrame, *, most: int | None = None) -> dict[str, Any]:
    """As `_named_metrics`, with `average` too. Without `--metric`, the metrics are the `most` usual for the task."""
    options = _named_metrics(args, rows)
    if metrics := options.pop("metrics"):
        is_other_kind = all((asked.takes == "number") != (args.task == "regression") for asked in metrics)
        warn_unused("on these metrics", task=args.task is not None and is_other_kind)
        average = "macro" if args.task == "multiclass" else None
    else:
        choice = choose(rows, args.target, args.score, task=args.task, **options)
        metrics = choice.table_metrics[:most]
        average = choice.average
    return {"metrics": metrics, **shared_options(metrics, average=average), **options}


def _metric(text: str, has_words: bool = True) -> Metric:
    """The metric of a `--metric` such as `f1`, `fbeta,beta=2` or `recall,at_least.specificity=0.9`.

    If the target `has_words`, a label stays text.
    """
    name, *settings = text.split(",")
    options: dict[str, Any] = {}
    for setting in settings:
        option, _, value = setting.partition("=")
        if option in options:
            warn(f"{show(text)} sets an option twice, and only the last counts.")
        options[option] = value if option == "name" or (option == "pos_label" and has_words) else value_of(value)
    for side in LIMITS:
        limited = [option for option in options if option.startswith(f"{side}.")]
        if limited and side not in options:
            options[side] = {option.removeprefix(f"{side}."): options.pop(option) for option in limited}
    options.setdefault("name", text)
    return metric(name, **options)
