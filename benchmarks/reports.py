"""`report` beside the values of its own metrics: how often it reads its source, and how long it takes."""

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import best_time, heading, report
from plframe_eval.plot.curve_panels import MOST_POINTS

ROWS = 10_000_000
MODELS = ["score", "rival"]


def reads_of(rows):
    """How often a report starts to read a lazy source of these rows."""
    starts = []

    def source(columns, predicate, n_rows, batch_size):
        starts.append(columns)
        yield (rows if predicate is None else rows.filter(predicate)).select(columns or rows.columns)

    pe.report(register_io_source(source, schema=rows.schema), "y", MODELS)
    return len(starts)


def rendered(*arguments):
    """A report whose HTML has been made too, since that waits until it is asked for."""
    page = pe.report(*arguments)
    page.to_html()
    return page


def two_models():
    rows = scored_rows(ROWS)
    noise = np.random.default_rng(1).uniform(0.5, 1.5, ROWS)
    rows = rows.select("y", "score", rival=pl.col("score") ** pl.Series(noise))
    seconds, page = best_time(lambda: rendered(rows.lazy(), "y", MODELS), repeats=3, budget=20)
    names = page.tables["metrics"]["metric"].unique(maintain_order=True).to_list()
    values, _ = best_time(lambda: pe.evaluate(rows, "y", MODELS, metrics=names, threshold=0.1))
    report("two models, 10 million rows", seconds, f"the values of its {len(names)} metrics", values, at_most=5)
    largest_parts = {
        "its metrics with intervals": lambda: pe.evaluate(rows, "y", MODELS, metrics=names, threshold=0.1, ci=0.95),
        "its test": lambda: pe.compare(rows, "y", MODELS, method="delta"),
        "its curves": lambda: pe.curves(rows, "y", MODELS, kind="counts", max_points=4 * MOST_POINTS),
    }
    for name, part in largest_parts.items():
        seconds, _ = best_time(part, repeats=2)
        print(f"| {name} alone | {seconds:.3g} s | | {seconds / values:.2g}x the time | |", flush=True)
    print(f"| reads of the source | {reads_of(rows)} | | |", flush=True)


def many_classes(n=5000, classes=50):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=n)
    odds = np.exp(2 * np.eye(classes)[y] + random.normal(size=(n, classes)))
    rows = pl.DataFrame({"y": y, "p": odds / odds.sum(axis=1, keepdims=True)})
    seconds, _ = best_time(lambda: rendered(rows, "y", "p"), repeats=3)
    print(f"| {classes} classes, {n:,} rows | {seconds:.3g} s | | |", flush=True)


def main():
    heading("report")
    two_models()
    many_classes()


if __name__ == "__main__":
    main()
