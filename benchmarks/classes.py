"""Many classes beside scikit-learn, from an Array and from a struct."""

import numpy as np
import polars as pl
from sklearn import metrics as sk

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

ROWS = 20_000
FORMS = {"array": "an Array", "struct": "a struct"}


def main():
    heading("Many classes", "scikit-learn")
    for n_classes in (10, 100, 1000):
        frame, y, scores = class_rows(n_classes)
        auc = best_time(lambda: [sk.roc_auc_score(y, scores, multi_class="ovr")], repeats=3)  # noqa: B023
        beside(f"macro AUC, {n_classes:,} classes", frame, ["roc_auc"], auc, {"array": 1, "struct": 1})
    three = best_time(
        lambda: [
            sk.log_loss(y, scores),
            sk.f1_score(y, scores.argmax(axis=1), average="macro"),
            sk.top_k_accuracy_score(y, scores, k=5),
        ],
        repeats=3,
    )
    work = "log loss, macro F1 and top-5 accuracy, 1,000 classes"
    beside(work, frame, ["log_loss", "f1", "accuracy@5"], three, {"array": 5, "struct": 1})


def class_rows(n_classes):
    random = np.random.default_rng(0)
    y = np.arange(ROWS) % n_classes
    scores = random.random((ROWS, n_classes))
    scores[np.arange(ROWS), y] += 0.5
    scores /= scores.sum(axis=1, keepdims=True)
    fields = pl.DataFrame(scores, schema=[str(one) for one in range(n_classes)]).to_struct()
    return pl.DataFrame({"y": y, "array": scores, "struct": fields}), y, scores


def beside(work, frame, names, peer, targets):
    """A row for each form of the scores, as expressions and in `evaluate`."""
    metrics, (theirs, values) = [pe.metric(name) for name in names], peer
    for column, form in FORMS.items():
        exprs = [one.function("y", column, **one.options) for one in metrics]
        ways = {
            "`select`": lambda exprs=exprs: frame.select(exprs).row(0),
            "`evaluate`": lambda column=column: pe.evaluate(frame, "y", column, metrics=metrics)["value"],
        }
        for way, run in ways.items():
            ours, found = best_time(run, repeats=3)
            np.testing.assert_allclose(found, values)
            report(f"{work}, {form}, {way}", ours, "scikit-learn", theirs, at_least=targets[column])


if __name__ == "__main__":
    main()
