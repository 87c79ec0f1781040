"""The search for leaks in features and folds."""
