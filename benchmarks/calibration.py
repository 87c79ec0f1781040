"""Calibration statistics beside their peers, and how often their intervals and tests are right.

python -m benchmarks.calibration [timings | large | intervals | tests]
"""

import sys

import numpy as np
import polars as pl
from scipy import stats
from scipy.special import expit, logit

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

METRICS = ["calibration_ratio", "calibration_slope", "calibration_intercept", "excess_log_loss", "normalized_entropy"]


def loans(n_samples, n_rows, *, level=-3.0, spread=1.0, n_clusters=None, shock=0.0, slope=1.0, seed=0):
    """Simulated samples of `y` and its probability `p`, with a `weight` and a `cluster` whose rows share a shock.

    `p` is right on average over the shocks, unless it is bent to have another calibration `slope`.
    """
    random = np.random.default_rng(seed)
    shape = n_samples, n_rows
    chance = expit(random.normal(level, spread, shape))
    cluster = np.arange(n_rows) * (n_clusters or n_rows) // n_rows
    # A one-factor model of defaults: `shock` is the correlation of two borrowers' assets within a cluster.
    shared = random.normal(size=(n_samples, cluster[-1] + 1))[:, cluster]
    assets = np.sqrt(shock) * shared + np.sqrt(1 - shock) * random.normal(size=shape)
    columns = {
        "sample": np.arange(n_samples).repeat(n_rows),
        "y": assets < stats.norm.ppf(chance),
        "p": expit(level + (logit(chance) - level) / slope),
        "cluster": np.tile(cluster, n_samples),
        "weight": random.lognormal(0, 1, shape),
    }
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def coverage(n_samples, n_rows, options, **case):
    """For each metric, the share of its 95% intervals that hold its value in many rows, and the share that exist."""
    many = loans(1, 10**6, seed=1, **case | {"shock": 0.0})
    truths = pe.evaluate(many, "y", "p", metrics=METRICS).select("metric", truth="value")
    samples = loans(n_samples, n_rows, **case)
    result = pe.evaluate(samples, "y", "p", metrics=METRICS, by="sample", ci=0.95, **options).join(truths, on="metric")
    covers = pl.col("truth").is_between("lower", "upper")
    shares = result.group_by("metric").agg(covers=covers.mean(), exists=covers.is_not_null().mean())
    return {metric: (covered, exists) for metric, covered, exists in shares.rows()}


def false_differences(metric, n_samples, n_rows, *, level):
    """The share of the comparisons in which one of two equally good models differs at 5%."""
    random = np.random.default_rng(0)
    first, second = random.normal(0, 0.8, (2, n_samples * n_rows))
    y = random.random(len(first)) < expit(level + first + second)
    rows = pl.DataFrame({"y": y, "a": expit(level + first), "b": expit(level + second)})
    tested = pe.compare(rows, "y", ["a", "b"], metric=metric, by=pl.int_range(pl.len()) // n_rows)
    return (tested["p_value"] < 0.05).mean()


def rejections(samples, probability="p", **options):
    """The share of the samples in which `calibration_test` has a p-value below 0.05."""
    return (pe.calibration_test(samples, "y", probability, by="sample", **options)["p_value"] < 0.05).mean()


def intervals():
    print(f"| Case | {' | '.join(METRICS)} |\n|---|{'---|' * len(METRICS)}")
    cases = {
        "100 rows, half positive": (100, {}, {"level": 0}),
        "100 rows, 7 positives": (100, {}, {}),
        "300 rows, 3 positives": (300, {}, {"level": -5}),
        "1,000 rows, slope 0.6": (1000, {}, {"slope": 0.6}),
        "1,000 rows, weighted": (1000, {"sample_weight": "weight"}, {}),
        "1,000 rows in 20 clusters": (1000, {"cluster": "cluster"}, {"n_clusters": 20, "shock": 0.15}),
    }
    for title, (n_rows, options, case) in cases.items():
        shares = coverage(1000, n_rows, options, **case)
        cells = (f"{shares[name][0]:.1%} of {shares[name][1]:.0%}" for name in METRICS)
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    shares = (false_differences(name, 2000, 300, level=-5) for name in METRICS)
    print(f"| False differences, 4 positives | {' | '.join(f'{share:.1%}' for share in shares)} |")


def tests():
    print("| Case | Right, rejected | The same, as plain rows | Halved, rejected |\n|---|---|---|---|")
    clustered = {"cluster": "cluster"}
    cases = {
        "50 rows, 0.5 positives": (50, {}, {"level": -5}),
        "500 rows, 35 positives": (500, {}, {}),
        "the same, weighted": (500, {"sample_weight": "weight"}, {}),
        "the same, 20 clusters that share nothing": (500, clustered, {"n_clusters": 20}),
        "the same, 20 clusters, correlation 0.15": (500, clustered, {"n_clusters": 20, "shock": 0.15}),
        "the same, 20 periods, correlation 0.15": (500, {"time": "cluster"}, {"n_clusters": 20, "shock": 0.15}),
        "the same, 8 clusters, correlation 0.15": (500, clustered, {"n_clusters": 8, "shock": 0.15}),
        "the same, 20 clusters, correlation 0.9": (500, clustered, {"n_clusters": 20, "shock": 0.9}),
        "2,000 rows, 20 positives, 10 clusters, 0.3": (2000, clustered, {"level": -5, "n_clusters": 10, "shock": 0.3}),
    }
    for title, (n_rows, options, case) in cases.items():
        samples = loans(1000, n_rows, **case)
        shares = rejections(samples, **options), rejections(samples), rejections(samples, pl.col("p") / 2, **options)
        print(f"| {title} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def timings(sizes=(1000, 20_000)):
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression

    heading("Calibration", "statsmodels", "scikit-learn", "scipy")

    def at_size(n_rows):
        rows = loans(1, n_rows, slope=0.8)
        y = rows["y"].to_numpy()
        p = rows["p"].to_numpy()

        def beside(work, ours, peer, theirs):
            seconds = [best_time(call, repeats=20, budget=1.5)[0] for call in (ours, theirs)]
            report(f"{work}, {n_rows:,} rows", seconds[0], peer, seconds[1])

        def by_statsmodels():
            return sm.Logit(y, sm.add_constant(logit(p))).fit(disp=0, cov_type="HC0").conf_int()

        def evaluated(name, **options):
            return lambda: pe.evaluate(rows, "y", "p", metrics=name, **options)

        def by_scikit_learn():
            return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(logit(p)[:, None], y)

        def with_offset():
            return sm.GLM(y, np.ones(n_rows), sm.families.Binomial(), offset=logit(p)).fit()

        def tested():
            return pe.calibration_test(rows, "y", "p")

        beside("Slope", lambda: rows.select(pe.calibration_slope("y", "p")), "scikit-learn", by_scikit_learn)
        beside("Slope by evaluate", evaluated("calibration_slope"), "scikit-learn", by_scikit_learn)
        beside("Slope and interval", evaluated("calibration_slope", ci=0.95), "statsmodels", by_statsmodels)
        beside("Intercept and interval", evaluated("calibration_intercept", ci=0.95), "statsmodels", with_offset)
        if n_rows <= 20_000:
            beside("Test", tested, "SciPy's poisson_binom", lambda: stats.poisson_binom.cdf(y.sum(), p))
        else:
            beside("Test", tested, "our own log loss", evaluated("log_loss"))

    for n_rows in sizes:
        at_size(n_rows)


if __name__ == "__main__":
    parts = {"timings": timings, "large": lambda: timings([2_000_000]), "intervals": intervals, "tests": tests}
    for part in sys.argv[1:] or parts:
        parts[part]()
