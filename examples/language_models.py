"""Which language model is best? A table of results, an automatic judge, and a few answers that were checked.

Everything here is simulated: the models, their answers, the judge and the checks.
"""

import numpy as np
import polars as pl

import plframe_eval as pe

# Five models answer 4,000 questions, twice each. The judge is often too kind, above all to the wordy model.
SKILL = {"large": 1.5, "large, tuned": 1.55, "wordy": 0.9, "medium": 0.85, "small": 0.0}
random = np.random.default_rng(0)
questions = pl.DataFrame({"question": range(4000), "ease": random.normal(0, 1.5, 4000)})
# The questions to check are drawn at random. Picking the doubtful ones would bias the result, and is refused.
questions = questions.with_columns(is_checked=random.random(4000) < 0.1)
answers = (
    pl.DataFrame({"model": list(SKILL)}).join(questions, how="cross").join(pl.DataFrame({"run": [1, 2]}), how="cross")
)
is_correct = pl.col("model").replace_strict(SKILL) + pl.col("ease") > pl.Series(random.logistic(size=answers.height))
fools_judge = pl.Series(random.random(answers.height)) < pl.when(model="wordy").then(0.45).otherwise(0.08)
results = answers.select(
    "model", "question", "run", judge=is_correct | fools_judge, correct=pl.when("is_checked").then(is_correct)
)

pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, tbl_cols=-1, float_precision=3)
# A row is one answer. The models are paired on the same questions, and a question's runs count as one unit.
paired = {"metric": "mean", "by": "model", "on": ["question", "run"], "cluster": "question"}
corrected = {"proxy": {"correct": "judge"}, **paired}

print("By the judge alone, the wordy model wins:")
print(pe.leaderboard(results, None, "judge", **paired))

print("\nThe checked answers alone are right, but few:")
print(pe.leaderboard(results.drop_nulls("correct"), None, "correct", **paired))

print("\nTogether they are right and more precise. Each model with a best_rank of 1 could be the best:")
print(pe.leaderboard(results, None, "correct", **corrected))

print("\nMay another model replace the large one, if it can lose up to 4 points?")
verdicts = pe.gate(results, None, "correct", baseline="large", margin=0.04, looks=1, **corrected)
print(verdicts.select("model", "difference", "lower", "upper", "verdict"))
