"""Why a stack must learn from out-of-fold predictions.

A deep tree is perfect on its own training rows, so a blend that learns from those predictions trusts it alone. Shown
how the tree does on rows it has not seen, the blend weighs it properly, and beats both of its parts.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeRegressor

import plframe_eval as pe

FIRST = {"tree": pe.Estimator(DecisionTreeRegressor(random_state=0)), "line": pe.Linear()}


class InSampleStack:
    """The mistake, written as a model of one's own so that `cross_validate` can judge it."""

    def fit(self, frame, *, features, target):
        first = {name: model.fit(frame, features=features, target=target) for name, model in FIRST.items()}
        blend = pe.Linear().fit(with_predictions(frame, first), features=list(first), target=target)
        return FittedInSampleStack(first, blend)


@dataclass
class FittedInSampleStack:
    first: dict
    blend: pe.FittedLinear

    def predict(self, frame):
        return self.blend.predict(with_predictions(frame, self.first))


def with_predictions(frame: pl.DataFrame, fits: dict) -> pl.DataFrame:
    for name, fitted in fits.items():
        frame = fitted.predict(frame, name=name)
    return frame


def main() -> None:
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(3000, 4)), list("abcd"))
    rows = rows.with_columns(y=pl.sum_horizontal("a", "b", "c") + 2 * pl.col("d").abs() + rng.normal(size=3000))
    stack = pe.Stack([FIRST, {"blend": pe.Linear()}], passthrough=False)
    options = {"features": list("abcd"), "target": "y", "folds": pe.kfold(5)}

    models = {**FIRST, "in-sample stack": InSampleStack(), "out-of-fold stack": stack}
    cv = pe.cross_validate(rows, models, metrics="rmse", **options)
    print(cv.summary.select("model", "metric", "mean", "lower", "upper"))
    print(cv.compare(baseline="line").select("model", "baseline", "difference", "p_adjusted"))

    blends = {
        "in-sample": InSampleStack().fit(rows, features=list("abcd"), target="y").blend,
        "out-of-fold": stack.fit(rows, **options).layers[-1]["blend"],
    }
    for name, blend in blends.items():
        _, tree, line = blend.coefficients["estimate"].abs()
        print(f"The {name} blend gives the tree a weight of {tree:.2f} and the line {line:.2f}.")


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    main()
