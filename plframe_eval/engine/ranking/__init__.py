"""Rows in the order of their scores: sorted in runs, then merged range by range."""
