"""How long the diagnoses take on many rows; with `noise`, how often `weak_slices` finds something that is not there."""

import sys

import numpy as np
import polars as pl

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import best_time, heading, report

ROWS, RUNS = 10_000_000, 200
PLANTED = (pl.col("number 0") >= 0.5) & (pl.col("text 0") == "c")


def traits(n, random, each):
    """`each` columns of numbers, and as many of text."""
    numbers = {f"number {at}": random.normal(size=n) for at in range(each)}
    return pl.DataFrame(
        numbers | {f"text {at}": pl.Series(list("abcde"))[random.integers(0, 5, n)] for at in range(each)}
    )


def timings():
    heading("Diagnosis, 10 million rows")
    over = traits(ROWS, np.random.default_rng(1), 10)
    rows = scored_rows(ROWS).hstack(over).with_columns(weak=pl.when(PLANTED).then(0.3).otherwise("score"))
    seconds, found = best_time(lambda: pe.weak_slices(rows, "y", "weak", over=over.columns), repeats=2)
    assert rows.select((pl.sql_expr(found["slice"][0]) == PLANTED).mean()).item() > 0.995
    alone, _ = best_time(lambda: pe.evaluate(rows, "y", "weak", metrics="log_loss", by="text 0", ci=0.95))
    report("`weak_slices` over 20 columns", seconds, "log loss by one of them, with intervals", alone)
    columns = ["score", "number 0", "text 0"]
    seconds, _ = best_time(lambda: pe.drift(rows.head(ROWS // 10), rows, columns=columns), repeats=2)
    alone, _ = best_time(lambda: np.sort(rows["score"].to_numpy()))
    report("`drift` of two numbers and a text, from a million rows", seconds, "one `numpy.sort`", alone)


def noise():
    def finds(seed, users):
        random = np.random.default_rng(seed)
        user = random.integers(0, users, 3000) if users else np.arange(3000)
        over = traits(3000, random, 2)[user]
        chance = 1 / (1 + np.exp(2 - random.normal(size=3000)[user] * bool(users) - random.normal(size=3000)))
        rows = over.with_columns(y=random.random(3000) < chance, score=random.beta(2, 8, 3000), user=user)
        return pe.weak_slices(rows, "y", "score", over=over.columns, cluster="user" if users else None).height > 0

    print(f"\n| Noise: 3,000 rows, 4 columns, {RUNS} runs | Runs that list a slice |\n|---|---|")
    for name, users in {"independent rows": 0, "300 clusters": 300, "60 clusters": 60}.items():
        print(f"| {name} | {np.mean([finds(seed, users) for seed in range(RUNS)]):.1%} |", flush=True)


if __name__ == "__main__":
    noise() if sys.argv[1:] == ["noise"] else timings()
