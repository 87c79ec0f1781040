"""From a `folds=` value to the role of each row in each split."""
