"""A neural net's outputs, as they come: one array of class probabilities a row."""

import polars as pl
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import plframe_eval as pe

images, digits = load_digits(return_X_y=True)
train, test = slice(None, 1000), slice(1000, None)

scored = pl.DataFrame({"digit": digits[test]})
for name, width in {"narrow": 8, "wide": 64}.items():
    net = MLPClassifier([width], learning_rate_init=0.02, tol=0.01, random_state=0).fit(
        images[train] / 16, digits[train]
    )
    # A two-dimensional array becomes one Array column, whose position i is the digit i.
    scored = scored.with_columns(pl.Series(name, net.predict_proba(images[test] / 16)))

pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, tbl_rows=-1, float_precision=3)

metrics = ["accuracy", "accuracy@3", "f1", "roc_auc", "log_loss", "calibration_error"]
print(pe.evaluate(scored, "digit", ["narrow", "wide"], metrics=metrics))

print("\nWhich digits does the wide net find hardest?")
print(pe.class_report(scored, "digit", "wide").sort("f1").head(3))

print("\nIs it really better than the narrow one?")
tests = pe.compare(scored, "digit", ["narrow", "wide"], metric=["accuracy", "log_loss"])
print(tests.select("metric", "difference", "lower", "upper", "p_value"))
