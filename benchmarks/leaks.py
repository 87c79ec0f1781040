"""`find_leaks`: its time, and with `simulate` how often it errs on honest frames and finds planted leaks.

python -m benchmarks.leaks [simulate [frames of each kind]]
"""

import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

TARGETS = ["binary", "rare", "classes", "number", "count"]


def target_of(signal, kind, rng):
    """A target of that kind from a signal on the scale of log odds."""
    latent = signal + rng.logistic(size=len(signal))
    if kind == "number":
        return latent
    if kind == "count":
        return rng.poisson(np.exp(latent / latent.std() / 2))
    if kind == "classes":
        return np.array(["a", "b", "c", "d"])[np.digitize(latent, np.quantile(latent, [0.3, 0.6, 0.85]))]
    return (latent > np.quantile(latent, 0.5 if kind == "binary" else 0.95)).astype(int)


def ordinary(rng, n, kind, extra=0.0, strength=1.0):
    """Numbers, a skewed amount, a category, an age and nulls. `extra` is added to the signal."""
    x = rng.normal(size=(n, rng.integers(3, 12)))
    city = rng.integers(0, rng.integers(2, 50), n)
    age = rng.integers(18, 90, n)
    amount = rng.lognormal(size=n)
    weights = rng.normal(size=x.shape[1])
    signal = (
        x @ weights / np.linalg.norm(weights) + rng.normal(size=50)[city] / 2 + (age - 54) / 40 + np.log(amount) / 3
    )
    return pl.DataFrame(x).with_columns(
        city=pl.Series(city).cast(pl.String),
        age=age,
        amount=amount.round(2),
        patchy=pl.Series(np.where(rng.random(n) < 0.3, np.nan, x[:, 0] + rng.normal(size=n)), nan_to_null=True),
        y=target_of(strength * signal + extra, kind, rng),
    )


def numeric(frame):
    return frame["y"].rank("dense").to_numpy() - 1.0 if frame["y"].dtype == pl.String else frame["y"].to_numpy() * 1.0


def one_strong(rng, n, kind, *, is_skewed=False):
    cause = rng.normal(size=n)
    return ordinary(rng, n, kind, 3 * cause).with_columns(cause=np.exp(cause) if is_skewed else cause)


def discrete(rng, n, kind):
    """Dependent features of a few values each, so that most rows have twins."""
    common = rng.normal(size=(n, 1))
    x = (common * rng.uniform(0, 2) + rng.normal(size=(n, rng.integers(2, 12)))).round().clip(-1, rng.integers(0, 4))
    return pl.DataFrame(x).with_columns(y=target_of(x @ rng.normal(size=x.shape[1]) * rng.uniform(0, 3), kind, rng))


def true_mean(rng, n, kind):
    """A key's rate from another period, which is honest."""
    key = rng.integers(0, 40, n)
    effect = rng.normal(size=40)
    return ordinary(rng, n, kind, effect[key]).with_columns(key=key, rate=1 / (1 + np.exp(-effect[key])))


def idle_keys(rng, n, kind):
    """Ids and times on which nothing depends, and many columns of noise."""
    noise = {f"noise_{at}": rng.integers(0, rng.integers(2, n), n) for at in range(40)}
    return ordinary(rng, n, kind).with_columns(**noise, _user=rng.integers(0, n // 4, n), _event_date=dates(n))


def daily_cycle(rng, n, kind):
    hour = np.arange(n) % 24
    return ordinary(rng, n, kind, 1.5 * np.sin(hour * np.pi / 12)).with_columns(hour=hour, _event_date=dates(n))


def dates(n):
    return pl.Series(np.arange(n) + 10_000).cast(pl.Date)


def afterwards(rng, n, kind):
    frame = ordinary(rng, n, kind)
    y = numeric(frame)
    return frame.with_columns(leak=y + y.std() * rng.uniform(0.02, 0.35) * rng.normal(size=n))


def running_amount(rng, n, kind):
    frame = ordinary(rng, n, kind if kind in ("binary", "rare") else "binary")
    return frame.with_columns(leak=rng.gamma(2, 100, n) * (1 + rng.uniform(2.5, 6) * numeric(frame)))


def telling_id(rng, n, kind):
    frame = ordinary(rng, n, kind)
    y = numeric(frame)
    return frame.with_columns(leak=(y + 0.3 * y.std() * rng.normal(size=n)).argsort().argsort())


def null_for_some(rng, n, kind):
    frame = ordinary(rng, n, kind)
    y = numeric(frame)
    is_filled = (y > np.median(y)) & (rng.random(n) < rng.uniform(0.9, 1))
    return frame.with_columns(leak=pl.when(pl.Series(is_filled)).then(pl.Series(rng.random(n))))


def target_mean(rng, n, kind):
    frame = ordinary(rng, n, kind).with_columns(_key=rng.integers(0, n // rng.integers(2, 15), n))
    y = pl.col("y") == "a" if kind == "classes" else pl.col("y")
    total = y.sum().over("_key")
    rows = pl.len().over("_key")
    means = [total / rows, (total + 10 * y.mean()) / (rows + 10), (total - y + y.mean()) / rows]
    return frame.with_columns(leak=means[rng.integers(3)])


def oversampled(rng, n, kind, *, jitter=0.0):
    frame = ordinary(rng, n * 2 // 3, kind)
    y = numeric(frame)
    rows = np.concatenate([np.arange(len(y)), rng.choice(np.flatnonzero(y > np.median(y)), n - len(y))])
    frame = frame[rng.permutation(rows)]
    moved = [frame[name] + jitter * rng.normal(size=n) for name in frame.columns if name.startswith("column")]
    return frame.with_columns(moved) if jitter else frame.with_columns(leak=rng.random(n))


def users(rng, n, kind):
    user = rng.integers(0, max(n // rng.integers(4, 40), 40), n)
    return ordinary(rng, n, kind, 2.5 * rng.normal(size=n)[user]).with_columns(_leak=user)


def drifting(rng, n, kind):
    walk = rng.normal(size=n).cumsum()
    frame = ordinary(rng, n, kind, 2 * (walk - walk.mean()) / walk.std()).with_columns(_leak=dates(n))
    return frame[rng.permutation(n)]


def parts(rng, n, kind):
    frame = ordinary(rng, n, kind if kind in ("number", "count") else "number")
    other_part = rng.normal(size=n) * 2
    return frame.with_columns(leak=pl.col("y") - other_part, other_part=other_part)


HONEST = {
    "Ordinary features": ordinary,
    "No signal": partial(ordinary, strength=0),
    "Strong features": partial(ordinary, strength=5),
    "One strong feature": one_strong,
    "One strong, skewed amount": partial(one_strong, is_skewed=True),
    "Discrete features, many twins": discrete,
    "A key's true rate": true_mean,
    "Idle ids, times and noise": idle_keys,
    "A daily cycle that a feature has": daily_cycle,
    "Sorted by a feature": lambda *arguments: ordinary(*arguments).sort("column_0"),
    "Sorted by the target": lambda *arguments: ordinary(*arguments).sort("y"),
}
PLANTED = {
    "A noisy copy of the target": afterwards,
    "An amount that runs until the outcome": running_amount,
    "An id in the target's order, with noise": telling_id,
    "Null for the lower outcomes": null_for_some,
    "A target mean": target_mean,
    "Oversampled, with a noise column": oversampled,
    "Oversampled, with jitter": partial(oversampled, jitter=0.02),
    "Users across folds": users,
    "Shuffled time": drifting,
    "Parts of the target": parts,
}


def leaks_of(frame, folds=None):
    """Columns whose names start with an underscore are no features."""
    features = [name for name in frame.collect_schema() if name != "y" and not name.startswith("_")]
    leaks = pe.find_leaks(frame, features=features, target="y", folds=pe.kfold(5) if folds is None else folds)
    return leaks.lazy().collect()


def is_found(frame, leaks):
    """Whether a finding names the planted column or, where there is none, says that rows are copies."""
    planted = {"leak", "_leak"}.intersection(frame.columns)
    return any(planted.intersection(names) for names in leaks["columns"]) if planted else "copies" in leaks["kind"]


def simulate(n_frames):
    for title, makers, sizes in ("Any finding", HONEST, [40, 200, 2000]), ("Leak named", PLANTED, [300, 3000]):
        print(f"\n| {title}, of {n_frames} frames | {' | '.join(f'{n} rows' for n in sizes)} | Errors |")
        print("|---" * (len(sizes) + 2) + "|")
        for name, make in makers.items():
            counts = Counter()
            errors = Counter()
            for n in sizes:
                for seed in range(n_frames):
                    kind = TARGETS[seed % len(TARGETS)]
                    frame = make(np.random.default_rng([seed, n]), n, kind)
                    leaks = leaks_of(frame, pe.holdout({"train": 0.75, "test": 0.25}) if seed % 7 == 6 else None)
                    if makers is HONEST:
                        counts[n] += leaks.height > 0
                        errors.update(leaks["kind"])
                    elif is_found(frame, leaks):
                        counts[n] += 1
                    else:
                        errors[kind] += 1
            print(f"| {name} | {' | '.join(str(counts[n]) for n in sizes)} | {dict(errors) or ''} |", flush=True)


def time_it():
    from sklearn.feature_selection import mutual_info_classif

    heading("find_leaks", "scikit-learn")
    rng = np.random.default_rng(0)
    frame = ordinary(rng, 50_000, "binary").drop("city", "patchy")
    ours, _ = best_time(lambda: leaks_of(frame))
    theirs, _ = best_time(
        lambda: mutual_info_classif(frame.drop("y").to_numpy(), frame["y"], random_state=0), repeats=1
    )
    report("Every test, 50,000 rows", ours, "mutual_info_classif, which only ranks features", theirs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.parquet"
        wide = pl.DataFrame(rng.random((500_000, 300), np.float32)).with_columns(y=rng.integers(0, 2, 500_000))
        cases = {"500,000 by 300, honest": lambda: wide}
        for make in oversampled, target_mean, users:
            cases[f"5,000,000 rows, {make.__name__}"] = partial(make, rng, 5_000_000, "binary")
        for name, make in cases.items():
            make().write_parquet(path)
            seconds, leaks = best_time(lambda: leaks_of(pl.scan_parquet(path)), repeats=1)
            print(f"| Parquet, {name} | {seconds:.1f} s | found: {', '.join(leaks['kind']) or 'nothing'} | | |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["simulate"]:
        simulate(int(sys.argv[2]) if sys.argv[2:] else 200)
    else:
        time_it()
