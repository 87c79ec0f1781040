"""`drift`: its speed beside SciPy and NumPy by hand, and how often it raises an alarm.

python -m benchmarks.drift             the timings
python -m benchmarks.drift chance      false alarms on independent rows; a further word picks kinds of columns
python -m benchmarks.drift periods     false alarms on days that differ
python -m benchmarks.drift real [PATH] the flights, and the UCI bike-sharing hours if PATH is their Parquet file
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.stats import ks_2samp

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report
from plframe_eval.diagnosis.drifting import stability


def by_hand(reference, current):
    """The PSI and the Kolmogorov-Smirnov distance of each column."""
    results = []
    for name in reference.columns:
        old, new = reference[name].to_numpy(), current[name].to_numpy()
        edges = np.quantile(old, np.arange(1, 10) / 10)
        was, now = (np.bincount(edges.searchsorted(values), minlength=10) / len(values) for values in (old, new))
        was, now = np.maximum(was, 1e-4), np.maximum(now, 1e-4)
        results.append((((now - was) * np.log(now / was)).sum(), ks_2samp(old, new, method="asymp").statistic))
    return results


def from_scratch(reference, current):
    """`drift`, without the limits that an earlier repeat has cached."""
    stability._chance_limit.cache_clear()
    return pe.drift(reference, current, columns=reference.columns)


def timings():
    heading("Drift", "scipy")
    random = np.random.default_rng(0)
    shapes = [(50, 5000, 1), (20, 1_000_000, 4), (1, 5000, None), (200, 500, None), (50, 100, None), (5, 100_000, None)]
    for n_columns, n_rows, target in shapes:
        for kind in ("normal", "rounded") if n_rows == 5000 else ("normal",):
            numbers = random.normal(size=(2, n_rows, n_columns))
            old, new = map(pl.DataFrame, numbers.round(1) if kind == "rounded" else numbers)
            ours, _ = best_time(lambda: from_scratch(old, new), budget=2)  # noqa: B023
            theirs, _ = best_time(lambda: by_hand(old, new), budget=2)  # noqa: B023
            report(f"{n_columns} {kind} columns of {n_rows:,} rows", ours, "SciPy and NumPy", theirs, at_least=target)


def zipf(random, size, n_levels):
    chances = 1 / np.arange(1, n_levels + 1)
    return pl.Series(random.choice(n_levels, size, p=chances / chances.sum())).cast(pl.String)


COLUMNS = {
    "numbers": lambda random, n: random.normal(size=n),
    "numbers, 1% null": lambda random, n: np.where(random.random(n) < 0.01, np.nan, random.normal(size=n)),
    "counts, mostly 0": lambda random, n: random.poisson(0.2, n),
    "Booleans, 2% true": lambda random, n: random.random(n) < 0.02,
    "30 levels": lambda random, n: zipf(random, n, 30),
    "3,000 levels, most rare": lambda random, n: zipf(random, n, 3000),
    "numbers that are their weights": lambda random, n: random.lognormal(size=n),
}


def share_with_alarm(table, key):
    return table.group_by(key).agg(pl.any("alarm"))["alarm"].mean()


def chance_alarms(kind, n_reference, n_current, n_columns, n_references=20, n_days=50):
    """The share of days of independent rows that raise an alarm."""
    shares = []
    for seed in range(n_references):
        random = np.random.default_rng(seed)
        old, new = (
            pl.DataFrame({f"x{number}": COLUMNS[kind](random, n) for number in range(n_columns)})
            for n in (n_reference, n_current * n_days)
        )
        new = new.with_columns(day=pl.int_range(pl.len()) % n_days)
        weight = "x0" if "weights" in kind else None
        shares.append(share_with_alarm(pe.drift(old, new, columns=old.columns, by="day", sample_weight=weight), "day"))
    return np.mean(shares)


def chance(word=""):
    cases = [(5000, 10, 1), (5000, 50, 1), (5000, 1000, 1), (200, 1000, 1), (5000, 50, 20), (5000, 500, 20)]
    titles = " | ".join(f"{old:,}, {new:,}, {width}" for old, new, width in cases)
    print(f"| Reference rows, rows a day, columns | {titles} |\n{'|---' * (len(cases) + 1)}|")
    for kind in [kind for kind in COLUMNS if word in kind]:
        shares = (chance_alarms(kind, *case, n_references=30 if case[2] > 1 else 100) for case in cases)
        print(f"| {kind} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def period_alarms(n_periods, n_columns, day_effect, memory, n_references=20, n_days=40, n_rows=200):
    """The share of days that raise an alarm, if each day's mean is off by `day_effect`, which lasts by `memory`."""
    shares = []
    for seed in range(n_references):
        random = np.random.default_rng(seed)
        shocks = random.normal(0, day_effect * np.sqrt(1 - memory**2), (50 + n_periods + n_days, n_columns))
        means = lfilter([1], [1, -memory], shocks, axis=0)[50:]
        day = np.arange(len(means)).repeat(n_rows)
        rows = pl.DataFrame(random.normal(means[day]))
        dated = rows.with_columns(day=day)
        old, new = dated[: n_periods * n_rows], dated[n_periods * n_rows :]
        shares.append(share_with_alarm(pe.drift(old, new, columns=rows.columns, time="day", every=1), "day"))
    return np.mean(shares)


def periods():
    lengths = [5, 10, 20, 40, 150]
    print(f"| Reference days | {' | '.join(map(str, lengths))} |\n{'|---' * (len(lengths) + 1)}|")
    for title, effects in {
        "days alike": (0, 0),
        "days differ": (0.3, 0),
        "and that lasts, AR(0.8)": (0.3, 0.8),
    }.items():
        for n_columns in (1, 10):
            shares = (period_alarms(length, n_columns, *effects) for length in lengths)
            print(f"| {title}, {n_columns} columns | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def real(bike_path=None):
    from examples.flights import scan_flights

    def show(title, old, new, columns):
        table = pe.drift(old, new, columns=columns, time="date", every="1d")
        fixed = share_with_alarm(table.with_columns(alarm=pl.col("psi") > 0.2), "date")
        print(f"| {title} | {table['date'].n_unique()} | {share_with_alarm(table, 'date'):.1%} | {fixed:.1%} |")

    print("| Rows | Days | With an alarm | With a PSI above 0.2 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        flights = scan_flights(Path(folder)).with_columns(date=pl.date("year", "month", "day")).collect()
    old, new = flights.filter(pl.col("month") <= 7), flights.filter(pl.col("month") > 7)
    schedule = ["distance", "hour", "carrier", "origin"]
    for columns in schedule, [*schedule, "dep_delay"], [*schedule, "dest", "dep_delay", "arr_delay", "air_time"]:
        show(f"{len(columns)} columns of the flights from August on, against those before", old, new, columns)
        show("the same in kilometres", old, new.with_columns(pl.col("distance") * 1.609344), columns)
    if bike_path:
        hours = pl.read_parquet(bike_path).with_columns(date=pl.col("dteday").str.to_date())
        old, new = hours.filter(yr=0), hours.filter(yr=1)
        columns = ["temp", "hum", "windspeed", "weathersit"]
        show("the bikes' weather in 2012, against 2011", old, new, columns)
        show("the same with humidity in percent", old, new.with_columns(pl.col("hum") * 100), columns)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or ["timings"]
    {"timings": timings, "chance": chance, "periods": periods, "real": real}[name](*arguments)
