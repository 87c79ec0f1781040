"""Results without a truth, and own sums: `speed` times them, `large` on 20 million rows, and `coverage` simulates."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats
from statsmodels.api import OLS
from statsmodels.stats.proportion import proportion_confint

import plframe_eval as pe
from benchmarks.harness import MIB, best_time, heading, in_fresh_process, report, report_memory

SAMPLES = 2000
LIMIT = 300 * MIB
OWN_WAPE = pe.ratio_of(lambda y, p: (p - y).abs(), lambda y, p: y.abs())
EQUAL = {"within": "benchmark", "within_weight": "equal"}
SUITES = {
    "30, 200 and 1,000 rows": ([30, 200, 1000], [0.4, 0.7, 0.9]),
    "15 rows at 90%, 400 at 99.5%": ([15, 400], [0.9, 0.995]),
    "five of 20 rows at 95%": ([20] * 5, [0.95] * 5),
    "3 rows, 100 and 100": ([3, 100, 100], [0.6, 0.5, 0.7]),
    "twelve of 40 rows, 20% to 90%": ([40] * 12, np.linspace(0.2, 0.9, 12)),
    "twelve of 15 rows, 60% to 99%": ([15] * 12, np.linspace(0.6, 0.99, 12)),
    "twenty of 25 rows at 97%": ([25] * 20, [0.97] * 20),
}


def rows_of(n):
    random = np.random.default_rng(0)
    y = random.gamma(4, size=n)
    return pl.DataFrame({"y": y, "p": y + random.normal(size=n), "right": y > 3, "question": np.arange(n) // 20})


def speed():
    heading("Results and own sums", "statsmodels")
    for n in (1000, 2_000_000):
        speed_on(rows_of(n))


def speed_on(rows):
    right, question = rows["right"].to_numpy(), rows["question"].to_numpy()
    evaluate = partial(pe.evaluate, rows)

    def pass_at_5():
        n_samples, n_right = np.bincount(question), np.bincount(question, right)
        return 1 - np.prod([(n_samples - n_right - i).clip(0) / (n_samples - i) for i in range(5)], axis=0).mean()

    def clustered():
        return OLS(right * 1.0, np.ones(len(right))).fit(cov_type="cluster", cov_kwds={"groups": question}).conf_int()

    cases = {
        "share with its interval": (
            partial(evaluate, None, "right", metrics="mean", ci=0.95),
            "statsmodels",
            lambda: proportion_confint(right.sum(), len(right), method="wilson"),
        ),
        "share in clusters": (
            partial(evaluate, None, "right", metrics="mean", ci=0.95, cluster="question"),
            "statsmodels",
            clustered,
        ),
        "pass@5": (partial(evaluate, None, "right", metrics="pass@5", query="question"), "NumPy", pass_at_5),
        "own ratio with its interval": (
            partial(evaluate, "y", "p", metrics=OWN_WAPE, ci=0.95),
            "our wape",
            partial(evaluate, "y", "p", metrics="wape", ci=0.95),
        ),
    }
    repeats = 30 if rows.height < 10**5 else 3
    for work, (ours, peer, theirs) in cases.items():
        seconds = [best_time(call, repeats=repeats)[0] for call in (ours, theirs)]
        report(f"{work}, {rows.height:,} rows", seconds[0], peer, seconds[1])


def prepared(path, is_own):
    metric = OWN_WAPE if is_own else "wape"
    return pe.evaluate(pl.scan_parquet(path), "y", "p", metrics=metric, ci=0.95, memory_limit=LIMIT).collect


def large():
    heading("An own ratio beyond the memory limit")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        pl.concat([rows_of(10**6)["y", "p"].lazy()] * 20).sink_parquet(path, row_group_size=2**17)
        own, ours = (in_fresh_process(prepared, path, is_own) for is_own in (True, False))
    report("own ratio with its interval, 20 million rows", own["seconds"], "our wape", ours["seconds"], at_most=1.2)
    report_memory("the memory that it adds", own["added"], "", LIMIT)


def answers(sizes, chances, *, repeats=1):
    """Samples of two equally good models. With `repeats`, a question has a chance of its own, and as many answers."""
    random = np.random.default_rng(0)
    benchmark = np.tile(np.repeat(np.arange(len(sizes)), sizes), SAMPLES)
    chance = np.array(chances)[benchmark]
    chance = chance if repeats == 1 else random.beta(chance, 1 - chance)
    questions = {"sample": np.arange(SAMPLES).repeat(sum(sizes)), "benchmark": benchmark, "chance": chance}
    rows = pl.concat([pl.DataFrame(questions).with_row_index("question")] * repeats)
    return rows.with_columns(**{model: random.random(rows.height) < rows["chance"].to_numpy() for model in "ab"})


def print_case(case, rows, truth, metric="mean", **options):
    result = pe.evaluate(rows, None, "a", metrics=metric, by="sample", ci=0.95, **options)
    covered = result.select(pl.lit(truth).is_between("lower", "upper").fill_null(False).mean()).item()
    unbounded = result["lower"].is_null().mean()
    tests = pe.compare(rows, None, ["a", "b"], metric=metric, by="sample", **options)
    false = (tests["p_value"] < 0.05).fill_null(False).mean()
    width = (result["upper"] - result["lower"]).mean()
    print(f"| {case} | {covered:.1%} | {unbounded:.1%} | {width:.3f} | {false:.1%} |", flush=True)


def coverage():
    print("| Case | Covers | No bounds | Width | Equal models found to differ |\n|---|---|---|---|---|")
    for n, chance in [(10, 0.5), (10, 0.95), (50, 0.98), (300, 0.995)]:
        print_case(f"{n} rows at {chance:.1%}", answers([n], [chance]), chance)
    for n, chance in [(10, 0.7), (30, 0.95), (100, 0.7)]:
        rows = answers([n], [chance], repeats=4)
        print_case(f"{n} questions of 4 samples at {chance:.0%}", rows, chance, cluster="question")
        all_fail = stats.beta(1 - chance, chance).moment(2)
        print_case("the same, pass@2", rows, 1 - all_fail, "pass@2", query="question")
    for case, (sizes, chances) in SUITES.items():
        print_case(f"equal strata: {case}", answers(sizes, chances), np.mean(chances), **EQUAL)
    rows = answers([15, 100], [0.9, 0.6], repeats=3)
    print_case("equal strata: 15 and 100 questions of 3 samples", rows, 0.75, cluster="question", **EQUAL)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "large", "coverage"]:
        {"speed": speed, "large": large, "coverage": coverage}[name]()
