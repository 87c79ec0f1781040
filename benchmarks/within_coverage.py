"""How often the 95% interval of ROC AUC with `within=` covers the truth, and how often equal models are told apart.

Each trial is a slice of one call. The truth is the mean of the trials' values.
"""

import numpy as np
import polars as pl

import plframe_eval as pe

TRIALS, AT_ONCE = 1000, 250
CASES = {
    "200 users of 2 to 40 rows, within user": (200, "user", None),
    "40 users, within user": (40, "user", None),
    "100 users in 4 months, within month, clustered by user": (100, "month", "user"),
    "100 users in 4 months, within month, a row's user unrelated to its score": (100, "month", None),
}


def trials(rng, users, *, related):
    """Two equally good models. Each suits some users better than others, and months differ in their positives."""
    user = np.arange(AT_ONCE * users).repeat(np.minimum(1 + rng.geometric(0.15, AT_ONCE * users), 40))
    month = rng.integers(0, 4, len(user))
    y = rng.random(len(user)) < 0.15 + 0.1 * month
    old, new = rng.normal(y * rng.normal(1, 0.7 * related, (2, AT_ONCE * users))[:, user]) + month
    return pl.DataFrame({"trial": user // users, "user": user, "month": month, "y": y, "old": old, "new": new})


def main():
    print(f"\n## ROC AUC within strata: {TRIALS:,} trials\n")
    print("| Case | 95% interval covers | Equal models rejected at 5% |\n|---|---|---|")
    for case, (users, within, cluster) in CASES.items():
        rng, options = np.random.default_rng(0), {"by": "trial", "within": within, "cluster": cluster, "ci": 0.95}
        frames = [trials(rng, users, related="user" in (within, cluster)) for _ in range(TRIALS // AT_ONCE)]
        values = pl.concat(pe.evaluate(frame, "y", "old", metrics="roc_auc", **options) for frame in frames)
        tests = pl.concat(pe.compare(frame, "y", ["old", "new"], **options) for frame in frames)
        covered = values.select(pl.col("value").mean().is_between("lower", "upper").fill_null(False).mean()).item()
        print(f"| {case} | {covered:.1%} | {(tests['p_value'] < 0.05).mean():.1%} |", flush=True)


if __name__ == "__main__":
    main()
