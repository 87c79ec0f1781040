"""Three ways to split the 2013 New York flights, and what the audit finds in each.

Random folds share aircraft and train on the future. Folds by aircraft cure the first fault and forward months the
second. Which one matters depends on how the model will be used, and the error of a simple model shows the price.
"""

import tempfile
from pathlib import Path

import polars as pl
from flights import scan_flights

import plframe_eval as pe

SPLITS = {
    "random": pe.kfold(5, stratify="late"),
    "by aircraft": pe.kfold(5, stratify="late", group="tailnum"),
    "by month": pe.forward_splits("time_hour", every="1mo", min_train=7, gap="1d"),
}


def gain_from_means(flights: pl.DataFrame, folds, key: str) -> str:
    """How much squared error is saved by predicting the mean training delay of a flight's `key`, not of all flights."""
    delay = pl.col("arr_delay")
    known = delay.filter(role="train").mean()
    rows = pe.expand(flights.lazy(), folds).with_columns(overall=known.over("split"), own=known.over("split", key))
    error, plain_error = delay - pl.coalesce("own", "overall"), delay - pl.col("overall")
    gain = rows.filter(role="test").select(1 - error.pow(2).sum() / plain_error.pow(2).sum())
    return f"{gain.collect().item():.1%}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flights = (
            scan_flights(Path(folder))
            .drop_nulls(["tailnum", "arr_delay"])
            .select(
                "tailnum", "time_hour", "arr_delay", day=pl.col("time_hour").dt.date(), late=pl.col("arr_delay") > 15
            )
            .collect()
        )

    gains = []
    with pl.Config(
        tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, fmt_str_lengths=120, tbl_width_chars=160
    ):
        for name, folds in SPLITS.items():
            audit = pe.audit_split(flights, folds, group="tailnum", time="time_hour", target="late")
            worst = pl.col("detail").sort_by("ok", maintain_order=True).first()
            print(f"\nSplit {name}, {audit['split'].n_unique()} splits:")
            print(audit.group_by("check", maintain_order=True).agg(failed=(~pl.col("ok")).sum(), example=worst))
            gains.append(
                {
                    "split": name,
                    "mean of the aircraft": gain_from_means(flights, folds, "tailnum"),
                    "mean of the day": gain_from_means(flights, folds, "day"),
                }
            )
        print("\nSquared error of the arrival delay saved, against predicting the overall mean:")
        print(pl.DataFrame(gains))
    print("A day's mean delay looks useful until the split stops the model from seeing the day that it predicts.")


if __name__ == "__main__":
    main()
