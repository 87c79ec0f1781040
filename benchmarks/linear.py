"""The linear models beside scikit-learn, on many classes, many levels and many features; and the time to import."""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

MODELS = {
    "Logistic(1)": (pe.Logistic(1), LogisticRegression(), "label"),
    "Logistic()": (pe.Logistic(), LogisticRegression(C=np.inf), "label"),
    "Ridge": (pe.Ridge(), Ridge(), "amount"),
    "Linear": (pe.Linear(), LinearRegression(), "amount"),
}
# The model; the numbers of rows, numeric features and classes; the levels of each text feature; the ratio to reach.
FITS = [
    ("Logistic(1)", 5000, 20, 200, (), 0.5),
    ("Logistic()", 5000, 10, 200, (), 0.5),
    ("Logistic(1)", 50_000, 20, 10, (), 0.5),
    ("Logistic(1)", 10_000, 20, 1000, (), 0.5),
    ("Logistic(1)", 20_000, 10, 2, (1500,), 0.5),
    ("Ridge", 20_000, 10, 2, (1500,), 0.5),
    ("Linear", 20_000, 10, 2, (1500,), 0.5),
    ("Logistic(1)", 20_000, 10, 5, (1500,), 0.5),
    ("Logistic(1)", 20_000, 10, 2, (1000, 300, 20), None),
    ("Ridge", 20_000, 10, 2, (1000, 300, 20), None),
    ("Logistic(1)", 10_000, 500, 2, (), None),
    ("Ridge", 10_000, 500, 2, (), None),
]


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    heading("Linear models", "scikit-learn")
    for case in FITS:
        fit(*case)
    predictions()
    imports()


def rows_of(n_rows, n_numbers, n_classes, levels=(), signal=1.5):
    """Features, a `label` drawn from a softmax of scores that spread by about `signal`, and a noisy `amount`."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(n_rows, n_numbers))
    scores = numbers @ random.normal(size=(n_numbers, n_classes)) * signal / np.sqrt(n_numbers)
    frame = pl.DataFrame(numbers, orient="row")
    for at, n_levels in enumerate(levels):
        codes = random.integers(n_levels, size=n_rows)
        scores += random.normal(size=(n_levels, n_classes))[codes] / 2
        frame = frame.with_columns(pl.Series(f"text_{at}", codes).cast(pl.String))
    label = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    return frame.with_columns(label=label, amount=scores[:, 0] + random.normal(size=n_rows)), frame.columns


def fit(name, n_rows, n_numbers, n_classes, levels, at_least):
    model, peer, target = MODELS[name]
    frame, features = rows_of(n_rows, n_numbers, n_classes, levels)
    if levels:
        encoder = make_column_transformer((OneHotEncoder(), features[n_numbers:]), remainder="passthrough")
        peer = make_pipeline(encoder, peer)
    ours, _ = best_time(partial(model.fit, frame, features=features, target=target), repeats=3, budget=1)
    theirs, _ = best_time(partial(peer.fit, frame.select(features), frame[target]), repeats=3, budget=1)
    work = f"{name}, {n_rows:,} rows, {n_numbers} numbers"
    work += f", {n_classes:,} classes" * (n_classes > 2) + "".join(f", {count:,} levels" for count in levels)
    report(work, ours, "scikit-learn", theirs, at_least=at_least)


def predictions():
    for name, n_classes in [("Ridge", 2), ("Logistic(1)", 2), ("Logistic(1)", 10)]:
        model, peer, target = MODELS[name]
        frame, features = rows_of(100_000, 20, n_classes)
        training = frame.head(2000)
        fitted = model.fit(training, features=features, target=target)
        as_array = training.select(features).to_numpy()
        predict = getattr(peer, "predict_proba", peer.predict)
        for n_rows, repeats, at_least in [(1, 300, 0.4), (100_000, 20, 1)]:
            rows = frame.select(features).head(n_rows)
            ours, _ = best_time(partial(fitted.predict, rows), repeats=repeats)
            work = f"predict of {name}, {n_rows:,} rows" + f", {n_classes} classes" * (n_classes > 2)
            for form, peer_rows in {"the frame": rows, "an array": rows.to_numpy()}.items():
                peer.fit(training.select(features) if peer_rows is rows else as_array, training[target])
                theirs, _ = best_time(partial(predict, peer_rows), repeats=repeats)
                report(work, ours, f"scikit-learn on {form}", theirs, at_least=at_least)


def imports():
    def seconds(code):
        return best_time(partial(subprocess.run, [sys.executable, "-c", code], check=True))[0]

    polars = seconds("import polars")
    report("import plframe_eval", seconds("import plframe_eval"), "import polars", polars, at_least=0.7)
    rows = "pl.DataFrame({'y': [0, 1], 's': [0.2, 0.7]})"
    first_uses = {
        "and a first roc_auc": f"{rows}.select(pe.roc_auc('y', 's'))",
        "and a first evaluate": f"pe.evaluate({rows}, 'y', 's', metrics='roc_auc')",
        "and every name but the charts": "pe.Tuned",
        "and the command line": "import plframe_eval.cli",
    }
    for work, code in first_uses.items():
        report(work, seconds(f"import plframe_eval as pe, polars as pl; {code}"), "import polars", polars)


if __name__ == "__main__":
    main()
