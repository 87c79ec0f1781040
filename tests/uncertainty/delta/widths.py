"""The delta method's errors, held against those of the full bootstrap."""

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


def drawn(n):
    """Two models' scores of four classes, `kind`, and of the first against the rest, `y`."""
    random = np.random.default_rng(0)
    user, kind = np.arange(n) % (n // 4), random.integers(4, size=n)
    shift = random.normal(0, 0.5, n // 4)[user]
    columns = {"kind": kind, "y": kind == 0, "user": user, "g": user % 2, "w": random.uniform(0.5, 2, n)}
    for model in "ab":
        shares = np.exp(np.eye(4)[kind] * (1 + shift[:, None]) + random.normal(size=(n, 4)))
        shares /= shares.sum(axis=1, keepdims=True)
        columns |= {f"kind {model}": shares, f"y {model}": np.sqrt(shares[:, 0]).round(3)}
    return pl.DataFrame(columns | {"amount": random.gamma(2, 3, n)})


def assert_as_wide_as_the_bootstrap(rows, truth, metrics, **options):
    """For the models `{truth} a` and `{truth} b`. With 300 resamples, the bootstrap's error is good to about 4%."""
    found = {}
    for method, more in ("auto", {}), ("bootstrap", {"n_resamples": 300}):
        tests = pe.compare(rows, truth, [f"{truth} a", f"{truth} b"], metric=metrics, method=method, **options, **more)
        own = pe.evaluate(rows, truth, f"{truth} a", metrics=metrics, method=method, ci=0.8, **options, **more)
        errors, widths = tests["difference"] / tests["statistic"], own["upper"] - own["lower"]
        found[frozenset([*tests["method"], *own["method"]])] = errors.to_list(), widths.to_list()
    (errors, widths), resampled = found[frozenset(["delta"])], found[frozenset(["bootstrap"])]
    assert errors == pytest.approx(resampled[0], rel=0.12)
    assert widths == pytest.approx(resampled[1], rel=0.2)
